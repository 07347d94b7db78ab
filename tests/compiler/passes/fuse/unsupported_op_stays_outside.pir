// Generated code does not invert, so the loops on either side stay apart.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[3,3],stop_gradient:[true]} : () -> tensor<3x3xf32>
    (%1) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<3x3xf32>) -> tensor<3x3xf32>
    (%2) = "pd_op.expm" (%1) {stop_gradient:[true]} : (tensor<3x3xf32>) -> tensor<3x3xf32>
    (%3) = "pd_op.tanh" (%2) {stop_gradient:[true]} : (tensor<3x3xf32>) -> tensor<3x3xf32>
    () = "pd_op.fetch" (%3) {name:"a"} : (tensor<3x3xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[3,3],stop_gradient:[true]} : () -> tensor<3x3xf32>
    (%1) = "piragua.fusion" () {kind:"loop",order:[0,1],stop_gradient:[true]} -> tensor<3x3xf32> {
        (%2) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<3x3xf32>) -> tensor<3x3xf32>
        () = "cf.yield" (%2) {} : (tensor<3x3xf32>) ->
    }
    (%3) = "pd_op.expm" (%1) {stop_gradient:[true]} : (tensor<3x3xf32>) -> tensor<3x3xf32>
    (%4) = "piragua.fusion" () {kind:"loop",order:[0,1],stop_gradient:[true]} -> tensor<3x3xf32> {
        (%5) = "pd_op.tanh" (%3) {stop_gradient:[true]} : (tensor<3x3xf32>) -> tensor<3x3xf32>
        () = "cf.yield" (%5) {} : (tensor<3x3xf32>) ->
    }
    () = "pd_op.fetch" (%4) {name:"a"} : (tensor<3x3xf32>) ->
}
