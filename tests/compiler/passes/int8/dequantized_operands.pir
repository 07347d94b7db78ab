// A matmul of dequantized operands reads the integers, and is scaled afterwards.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,16],stop_gradient:[true]} : () -> tensor<-1x16xf32>
    (%1) = "pd_op.full" () {dtype:float32,shape:[1],stop_gradient:[true],value:2} : () -> tensor<1xf32>
    (%2) = "pd_op.quantize_linear" (%0, %1) {qmax:127,quant_axis:-1,round_type:0,stop_gradient:[true]} : (tensor<-1x16xf32>, tensor<1xf32>) -> tensor<-1x16xf32>
    (%3) = "pd_op.full" () {dtype:float32,shape:[1],stop_gradient:[true],value:2} : () -> tensor<1xf32>
    (%4) = "pd_op.dequantize_linear" (%2, %3) {qmax:127,quant_axis:-1,stop_gradient:[true]} : (tensor<-1x16xf32>, tensor<1xf32>) -> tensor<-1x16xf32>
    (%5) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[16,1],[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15])} : () -> tensor<16x1xf32>
    (%6) = "pd_op.full" () {dtype:float32,shape:[1],stop_gradient:[true],value:4} : () -> tensor<1xf32>
    (%7) = "pd_op.dequantize_linear" (%5, %6) {qmax:127,quant_axis:-1,stop_gradient:[true]} : (tensor<16x1xf32>, tensor<1xf32>) -> tensor<16x1xf32>
    (%8) = "pd_op.matmul" (%4, %7) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x16xf32>, tensor<16x1xf32>) -> tensor<-1x1xf32>
    () = "pd_op.fetch" (%8) {name:"y"} : (tensor<-1x1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,16],stop_gradient:[true]} : () -> tensor<-1x16xf32>
    (%1) = "pd_op.full" () {dtype:float32,shape:[1],stop_gradient:[true],value:2} : () -> tensor<1xf32>
    (%2) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[16,1],[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15])} : () -> tensor<16x1xf32>
    (%3) = "pd_op.reshape" (%1) {shape:[],stop_gradient:[true]} : (tensor<1xf32>) -> tensor<f32>
    (%4) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:1e-30} : () -> tensor<f32>
    (%5) = "pd_op.less_equal" (%3, %4) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<b>
    (%6) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:1e-06} : () -> tensor<f32>
    (%7) = "pd_op.add" (%3, %6) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
    (%8) = "pd_op.where" (%5, %7, %3) {stop_gradient:[true]} : (tensor<b>, tensor<f32>, tensor<f32>) -> tensor<f32>
    (%9) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:1} : () -> tensor<f32>
    (%10) = "pd_op.divide" (%9, %8) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
    (%11) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:127} : () -> tensor<f32>
    (%12) = "pd_op.multiply" (%11, %10) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
    (%13) = "pd_op.multiply" (%0, %12) {stop_gradient:[true]} : (tensor<-1x16xf32>, tensor<f32>) -> tensor<-1x16xf32>
    (%14) = "pd_op.clip" (%13) {max:127,min:-128,stop_gradient:[true]} : (tensor<-1x16xf32>) -> tensor<-1x16xf32>
    (%15) = "piragua.to_code" (%14) {stop_gradient:[true]} : (tensor<-1x16xf32>) -> tensor<-1x16xu8>
    (%16) = "piragua.from_code" (%15) {stop_gradient:[true]} : (tensor<-1x16xu8>) -> tensor<-1x16xf32>
    (%17) = "pd_op.matmul" (%16, %2) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x16xf32>, tensor<16x1xf32>) -> tensor<-1x1xf32>
    (%18) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[1],[0.0004960009828209877])} : () -> tensor<1xf32>
    (%19) = "pd_op.multiply" (%17, %18) {stop_gradient:[true]} : (tensor<-1x1xf32>, tensor<1xf32>) -> tensor<-1x1xf32>
    () = "pd_op.fetch" (%19) {name:"y"} : (tensor<-1x1xf32>) ->
}
