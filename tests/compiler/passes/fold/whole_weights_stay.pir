// Whole weights count things, and a factor in them would make their sums inexact.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2,2],[1,0,1,1])} : () -> tensor<2x2xf32>
    (%2) = "pd_op.matmul" (%0, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x2xf32>, tensor<2x2xf32>) -> tensor<-1x2xf32>
    (%3) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[0.30000001192092896,0.699999988079071])} : () -> tensor<2xf32>
    (%4) = "pd_op.multiply" (%2, %3) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%4) {name:"y"} : (tensor<-1x2xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2,2],[1,0,1,1])} : () -> tensor<2x2xf32>
    (%2) = "pd_op.matmul" (%0, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x2xf32>, tensor<2x2xf32>) -> tensor<-1x2xf32>
    (%3) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[0.30000001192092896,0.699999988079071])} : () -> tensor<2xf32>
    (%4) = "pd_op.multiply" (%2, %3) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%4) {name:"y"} : (tensor<-1x2xf32>) ->
}
