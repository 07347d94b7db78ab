// A dot product of bytes needs at least 16 terms, so this stays in floats.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.full" () {dtype:float32,shape:[1],stop_gradient:[true],value:2} : () -> tensor<1xf32>
    (%2) = "pd_op.quantize_linear" (%0, %1) {qmax:127,quant_axis:-1,round_type:0,stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<1xf32>) -> tensor<-1x2xf32>
    (%3) = "pd_op.full" () {dtype:float32,shape:[1],stop_gradient:[true],value:2} : () -> tensor<1xf32>
    (%4) = "pd_op.dequantize_linear" (%2, %3) {qmax:127,quant_axis:-1,stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<1xf32>) -> tensor<-1x2xf32>
    (%5) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2,1],[1,2])} : () -> tensor<2x1xf32>
    (%6) = "pd_op.full" () {dtype:float32,shape:[1],stop_gradient:[true],value:4} : () -> tensor<1xf32>
    (%7) = "pd_op.dequantize_linear" (%5, %6) {qmax:127,quant_axis:-1,stop_gradient:[true]} : (tensor<2x1xf32>, tensor<1xf32>) -> tensor<2x1xf32>
    (%8) = "pd_op.matmul" (%4, %7) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x2xf32>, tensor<2x1xf32>) -> tensor<-1x1xf32>
    () = "pd_op.fetch" (%8) {name:"y"} : (tensor<-1x1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.full" () {dtype:float32,shape:[1],stop_gradient:[true],value:2} : () -> tensor<1xf32>
    (%2) = "pd_op.quantize_linear" (%0, %1) {qmax:127,quant_axis:-1,round_type:0,stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<1xf32>) -> tensor<-1x2xf32>
    (%3) = "pd_op.full" () {dtype:float32,shape:[1],stop_gradient:[true],value:2} : () -> tensor<1xf32>
    (%4) = "pd_op.reshape" (%3) {shape:[],stop_gradient:[true]} : (tensor<1xf32>) -> tensor<f32>
    (%5) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:127} : () -> tensor<f32>
    (%6) = "pd_op.divide" (%4, %5) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
    (%7) = "pd_op.multiply" (%2, %6) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<f32>) -> tensor<-1x2xf32>
    (%8) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2,1],[1,2])} : () -> tensor<2x1xf32>
    (%9) = "pd_op.full" () {dtype:float32,shape:[1],stop_gradient:[true],value:4} : () -> tensor<1xf32>
    (%10) = "pd_op.reshape" (%9) {shape:[],stop_gradient:[true]} : (tensor<1xf32>) -> tensor<f32>
    (%11) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:127} : () -> tensor<f32>
    (%12) = "pd_op.divide" (%10, %11) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
    (%13) = "pd_op.multiply" (%8, %12) {stop_gradient:[true]} : (tensor<2x1xf32>, tensor<f32>) -> tensor<2x1xf32>
    (%14) = "pd_op.matmul" (%7, %13) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x2xf32>, tensor<2x1xf32>) -> tensor<-1x1xf32>
    () = "pd_op.fetch" (%14) {name:"y"} : (tensor<-1x1xf32>) ->
}
