// A reduction keeps its axes until the elementwise ops after it are done.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.sum" (%0) {axis:[1],keepdim:false,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1xf32>
    (%2) = "pd_op.exp" (%1) {stop_gradient:[true]} : (tensor<-1xf32>) -> tensor<-1xf32>
    () = "pd_op.fetch" (%2) {name:"y"} : (tensor<-1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.sum" (%0) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x1xf32>
    (%2) = "pd_op.exp" (%1) {stop_gradient:[true]} : (tensor<-1x1xf32>) -> tensor<-1x1xf32>
    (%3) = "piragua.squeezed" (%2) {axes:[1],stop_gradient:[true]} : (tensor<-1x1xf32>) -> tensor<-1xf32>
    () = "pd_op.fetch" (%3) {name:"y"} : (tensor<-1xf32>) ->
}
