// Two transposes are one.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2,4],stop_gradient:[true]} : () -> tensor<-1x2x4xf32>
    (%1) = "pd_op.transpose" (%0) {perm:[1,0,2],stop_gradient:[true]} : (tensor<-1x2x4xf32>) -> tensor<2x-1x4xf32>
    (%2) = "pd_op.transpose" (%1) {perm:[0,2,1],stop_gradient:[true]} : (tensor<2x-1x4xf32>) -> tensor<2x4x-1xf32>
    () = "pd_op.fetch" (%2) {name:"y"} : (tensor<2x4x-1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2,4],stop_gradient:[true]} : () -> tensor<-1x2x4xf32>
    (%1) = "pd_op.transpose" (%0) {perm:[1,2,0],stop_gradient:[true]} : (tensor<-1x2x4xf32>) -> tensor<2x4x-1xf32>
    () = "pd_op.fetch" (%1) {name:"y"} : (tensor<2x4x-1xf32>) ->
}
