// What depends on no input is computed now, and a copy is dropped.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.assign" (%0) {stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x2xf32>
    (%2) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[1,2])} : () -> tensor<2xf32>
    (%3) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[3,4])} : () -> tensor<2xf32>
    (%4) = "pd_op.multiply" (%2, %3) {stop_gradient:[true]} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    (%5) = "pd_op.subtract" (%1, %4) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%5) {name:"y"} : (tensor<-1x2xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[3,8])} : () -> tensor<2xf32>
    (%2) = "pd_op.subtract" (%0, %1) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%2) {name:"y"} : (tensor<-1x2xf32>) ->
}
