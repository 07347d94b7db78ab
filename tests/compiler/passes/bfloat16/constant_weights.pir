// The left operand of a matmul with constant weights is rounded.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,16],stop_gradient:[true]} : () -> tensor<-1x16xf32>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[16,1],[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15])} : () -> tensor<16x1xf32>
    (%2) = "pd_op.matmul" (%0, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x16xf32>, tensor<16x1xf32>) -> tensor<-1x1xf32>
    () = "pd_op.fetch" (%2) {name:"y"} : (tensor<-1x1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,16],stop_gradient:[true]} : () -> tensor<-1x16xf32>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[16,1],[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15])} : () -> tensor<16x1xf32>
    (%2) = "piragua.to_bfloat16" (%0) {stop_gradient:[true]} : (tensor<-1x16xf32>) -> tensor<-1x16xi16>
    (%3) = "piragua.from_bfloat16" (%2) {stop_gradient:[true]} : (tensor<-1x16xi16>) -> tensor<-1x16xf32>
    (%4) = "pd_op.matmul" (%3, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x16xf32>, tensor<16x1xf32>) -> tensor<-1x1xf32>
    () = "pd_op.fetch" (%4) {name:"y"} : (tensor<-1x1xf32>) ->
}
