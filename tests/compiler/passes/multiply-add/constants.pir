// A constant factor and a constant term become one op.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[2,3])} : () -> tensor<2xf32>
    (%2) = "pd_op.multiply" (%0, %1) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    (%3) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[4,5])} : () -> tensor<2xf32>
    (%4) = "pd_op.add" (%2, %3) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%4) {name:"y"} : (tensor<-1x2xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[2,3])} : () -> tensor<2xf32>
    (%2) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[4,5])} : () -> tensor<2xf32>
    (%3) = "piragua.multiply_add" (%0, %1, %2) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%3) {name:"y"} : (tensor<-1x2xf32>) ->
}
