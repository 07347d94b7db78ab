// Equal ops on equal operands are computed once.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x2xf32>
    (%2) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x2xf32>
    (%3) = "pd_op.add" (%1, %2) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<-1x2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%3) {name:"y"} : (tensor<-1x2xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x2xf32>
    (%2) = "pd_op.add" (%1, %1) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<-1x2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%2) {name:"y"} : (tensor<-1x2xf32>) ->
}
