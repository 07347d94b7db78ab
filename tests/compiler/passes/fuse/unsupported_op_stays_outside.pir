// Generated code does not sort, so the loops on either side stay apart.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[3,8],stop_gradient:[true]} : () -> tensor<3x8xf32>
    (%1) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x8xf32>
    (%2) = "pd_op.argsort" (%1) {axis:1,descending:false,stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x8xi64>
    (%3) = "pd_op.take_along_axis" (%1, %2) {axis:1,stop_gradient:[true]} : (tensor<3x8xf32>, tensor<3x8xi64>) -> tensor<3x8xf32>
    (%4) = "pd_op.tanh" (%3) {stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x8xf32>
    () = "pd_op.fetch" (%4) {name:"a"} : (tensor<3x8xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[3,8],stop_gradient:[true]} : () -> tensor<3x8xf32>
    (%1) = "piragua.fusion" () {kind:"loop",order:[0,1],stop_gradient:[true]} -> tensor<3x8xf32> {
        (%2) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x8xf32>
        () = "cf.yield" (%2) {} : (tensor<3x8xf32>) ->
    }
    (%3) = "pd_op.argsort" (%1) {axis:1,descending:false,stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x8xi64>
    (%4) = "pd_op.take_along_axis" (%1, %3) {axis:1,stop_gradient:[true]} : (tensor<3x8xf32>, tensor<3x8xi64>) -> tensor<3x8xf32>
    (%5) = "piragua.fusion" () {kind:"loop",order:[0,1],stop_gradient:[true]} -> tensor<3x8xf32> {
        (%6) = "pd_op.tanh" (%4) {stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x8xf32>
        () = "cf.yield" (%6) {} : (tensor<3x8xf32>) ->
    }
    () = "pd_op.fetch" (%5) {name:"a"} : (tensor<3x8xf32>) ->
}
