// An op that the back end has no rule for is taken apart.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.p_norm" (%0) {axis:[1],keepdim:false,porder:2,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1xf32>
    () = "pd_op.fetch" (%1) {name:"y"} : (tensor<-1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.multiply" (%0, %0) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<-1x2xf32>) -> tensor<-1x2xf32>
    (%2) = "pd_op.sum" (%1) {axis:[1],keepdim:false,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1xf32>
    (%3) = "pd_op.sqrt" (%2) {stop_gradient:[true]} : (tensor<-1xf32>) -> tensor<-1xf32>
    () = "pd_op.fetch" (%3) {name:"y"} : (tensor<-1xf32>) ->
}
