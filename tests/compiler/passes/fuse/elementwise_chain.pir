// Two elementwise ops are one loop.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x8xf32>
    (%2) = "pd_op.tanh" (%1) {stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x8xf32>
    () = "pd_op.fetch" (%2) {name:"a"} : (tensor<-1x8xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1) = "piragua.fusion" () {kind:"loop",order:[0,1],stop_gradient:[true]} -> tensor<-1x8xf32> {
        (%2) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x8xf32>
        (%3) = "pd_op.tanh" (%2) {stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x8xf32>
        () = "cf.yield" (%3) {} : (tensor<-1x8xf32>) ->
    }
    () = "pd_op.fetch" (%1) {name:"a"} : (tensor<-1x8xf32>) ->
}
