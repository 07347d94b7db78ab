// Ops get plain rows and offsets, and only an output has a LoD.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("int64",[3],[0,1,3])} : () -> tensor<3xi64>
    (%2) = "pd_op.with_lod" (%0, [%1]) {stop_gradient:[true]} : (tensor<-1x2xf32>, vec[tensor<3xi64>]) -> tensor<-1x2xf32>
    (%3) = "pd_op.tanh" (%2) {stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x2xf32>
    (%4) = "pd_op.sequence_pool" (%3) {pad_value:0,pooltype:"MAX",stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%4) {name:"fetch_name_0"} : (tensor<-1x2xf32>) ->
    () = "pd_op.fetch" (%3) {name:"fetch_name_1"} : (tensor<-1x2xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("int64",[3],[0,1,3])} : () -> tensor<3xi64>
    (%2) = "pd_op.checked_offsets" (%1) {count:2,rows:dim(%0,0),stop_gradient:[true]} : (tensor<3xi64>) -> tensor<3xi64>
    (%3) = "pd_op.tanh" (%0) {stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x2xf32>
    (%4) = "pd_op.with_lod" (%3, [%2]) {stop_gradient:[true]} : (tensor<-1x2xf32>, vec[tensor<3xi64>]) -> tensor<-1x2xf32>
    (%5) = "pd_op.ragged_pool" (%3, %2) {kind:"MAX",pad_value:0,stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<3xi64>) -> tensor<2x2xf32>
    () = "pd_op.fetch" (%5) {name:"fetch_name_0"} : (tensor<2x2xf32>) ->
    () = "pd_op.fetch" (%4) {name:"fetch_name_1"} : (tensor<-1x2xf32>) ->
}
