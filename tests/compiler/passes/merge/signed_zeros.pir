// Zeros of two signs are not equal attributes.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:0} : () -> tensor<f32>
    (%2) = "pd_op.copysign" (%0, %1) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<f32>) -> tensor<-1x2xf32>
    (%3) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:-0} : () -> tensor<f32>
    (%4) = "pd_op.copysign" (%0, %3) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<f32>) -> tensor<-1x2xf32>
    (%5) = "pd_op.subtract" (%2, %4) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<-1x2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%5) {name:"y"} : (tensor<-1x2xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:0} : () -> tensor<f32>
    (%2) = "pd_op.copysign" (%0, %1) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<f32>) -> tensor<-1x2xf32>
    (%3) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:-0} : () -> tensor<f32>
    (%4) = "pd_op.copysign" (%0, %3) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<f32>) -> tensor<-1x2xf32>
    (%5) = "pd_op.subtract" (%2, %4) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<-1x2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%5) {name:"y"} : (tensor<-1x2xf32>) ->
}
