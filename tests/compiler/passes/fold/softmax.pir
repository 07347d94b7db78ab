// Softmax becomes reductions and elementwise ops, which fuse.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.softmax" (%0) {axis:1,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%1) {name:"y"} : (tensor<-1x2xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "piragua.peak" (%0) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x1xf32>
    (%2) = "pd_op.subtract" (%0, %1) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<-1x1xf32>) -> tensor<-1x2xf32>
    (%3) = "pd_op.exp" (%2) {stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x2xf32>
    (%4) = "pd_op.sum" (%3) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x1xf32>
    (%5) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:1} : () -> tensor<f32>
    (%6) = "pd_op.divide" (%5, %4) {stop_gradient:[true]} : (tensor<f32>, tensor<-1x1xf32>) -> tensor<-1x1xf32>
    (%7) = "pd_op.multiply" (%3, %6) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<-1x1xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%7) {name:"y"} : (tensor<-1x2xf32>) ->
}
