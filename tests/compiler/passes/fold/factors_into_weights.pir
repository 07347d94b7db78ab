// Constant factors and terms after a matmul move into its weights and one bias.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2,2],[0.5,1.5,2.5,3.5])} : () -> tensor<2x2xf32>
    (%2) = "pd_op.matmul" (%0, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x2xf32>, tensor<2x2xf32>) -> tensor<-1x2xf32>
    (%3) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[1,2])} : () -> tensor<2xf32>
    (%4) = "pd_op.add" (%2, %3) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    (%5) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[3,5])} : () -> tensor<2xf32>
    (%6) = "pd_op.multiply" (%4, %5) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    (%7) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[0.25,0.5])} : () -> tensor<2xf32>
    (%8) = "pd_op.add" (%6, %7) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%8) {name:"y"} : (tensor<-1x2xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2,2],[1.5,7.5,7.5,17.5])} : () -> tensor<2x2xf32>
    (%2) = "pd_op.matmul" (%0, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x2xf32>, tensor<2x2xf32>) -> tensor<-1x2xf32>
    (%3) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[3.25,10.5])} : () -> tensor<2xf32>
    (%4) = "pd_op.add" (%2, %3) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%4) {name:"y"} : (tensor<-1x2xf32>) ->
}
