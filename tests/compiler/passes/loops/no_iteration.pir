// A loop may have no iteration, so what could fail, as a sum of unknown shapes can, stays in it.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1],stop_gradient:[true]} : () -> tensor<-1xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[-1],stop_gradient:[true]} : () -> tensor<-1xf32>
    (%2) = "pd_op.sum" (%0) {axis:[0],keepdim:false,stop_gradient:[true]} : (tensor<-1xf32>) -> tensor<f32>
    (%3) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:9} : () -> tensor<f32>
    (%4) = "pd_op.less_than" (%2, %3) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<b>
    (%5) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:0} : () -> tensor<f32>
    (%6) = "pd_op.while" (cond=%4, inputs=%5) {
    ^%arg_0 {stop_gradient:false}
        (%7) = "pd_op.add" (%0, %1) {stop_gradient:[true]} : (tensor<-1xf32>, tensor<-1xf32>) -> tensor<-1xf32>
        (%8) = "pd_op.sum" (%7) {axis:[0],keepdim:false,stop_gradient:[true]} : (tensor<-1xf32>) -> tensor<f32>
        (%9) = "pd_op.add" (%arg_0, %8) {stop_gradient:[false]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
        (%10) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<-1xf32>) -> tensor<-1xf32>
        (%11) = "pd_op.sum" (%10) {axis:[0],keepdim:false,stop_gradient:[true]} : (tensor<-1xf32>) -> tensor<f32>
        (%12) = "pd_op.add" (%9, %11) {stop_gradient:[false]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
        (%13) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:2} : () -> tensor<f32>
        (%14) = "pd_op.less_than" (%12, %13) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<b>
        () = "cf.yield" (%14, %12) {} : (tensor<b>, tensor<f32>) ->
    }
    () = "pd_op.fetch" (%6) {name:"fetch_name_0"} : (tensor<f32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1],stop_gradient:[true]} : () -> tensor<-1xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[-1],stop_gradient:[true]} : () -> tensor<-1xf32>
    (%2) = "pd_op.sum" (%0) {axis:[0],keepdim:false,stop_gradient:[true]} : (tensor<-1xf32>) -> tensor<f32>
    (%3) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:9} : () -> tensor<f32>
    (%4) = "pd_op.less_than" (%2, %3) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<b>
    (%5) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:0} : () -> tensor<f32>
    (%6) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<-1xf32>) -> tensor<-1xf32>
    (%7) = "pd_op.sum" (%6) {axis:[0],keepdim:false,stop_gradient:[true]} : (tensor<-1xf32>) -> tensor<f32>
    (%8) = "pd_op.while" (cond=%4, inputs=%5) {
    ^%arg_0 {stop_gradient:false}
        (%9) = "pd_op.add" (%0, %1) {stop_gradient:[true]} : (tensor<-1xf32>, tensor<-1xf32>) -> tensor<-1xf32>
        (%10) = "pd_op.sum" (%9) {axis:[0],keepdim:false,stop_gradient:[true]} : (tensor<-1xf32>) -> tensor<f32>
        (%11) = "pd_op.add" (%arg_0, %10) {stop_gradient:[false]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
        (%12) = "pd_op.add" (%11, %7) {stop_gradient:[false]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
        (%13) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:2} : () -> tensor<f32>
        (%14) = "pd_op.less_than" (%12, %13) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<b>
        () = "cf.yield" (%14, %12) {} : (tensor<b>, tensor<f32>) ->
    }
    () = "pd_op.fetch" (%8) {name:"fetch_name_0"} : (tensor<f32>) ->
}
