// The loop runs in the order of memory, whichever way the axes are counted.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[2,3,4],stop_gradient:[true]} : () -> tensor<2x3x4xf32>
    (%1) = "pd_op.transpose" (%0) {perm:[-1,0,-2],stop_gradient:[true]} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
    (%2) = "pd_op.exp" (%1) {stop_gradient:[true]} : (tensor<4x2x3xf32>) -> tensor<4x2x3xf32>
    () = "pd_op.fetch" (%2) {name:"a"} : (tensor<4x2x3xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[2,3,4],stop_gradient:[true]} : () -> tensor<2x3x4xf32>
    (%1) = "pd_op.transpose" (%0) {perm:[-1,0,-2],stop_gradient:[true]} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
    (%2) = "piragua.fusion" () {kind:"loop",order:[1,2,0],stop_gradient:[true]} -> tensor<4x2x3xf32> {
        (%3) = "pd_op.exp" (%1) {stop_gradient:[true]} : (tensor<4x2x3xf32>) -> tensor<4x2x3xf32>
        () = "cf.yield" (%3) {} : (tensor<4x2x3xf32>) ->
    }
    () = "pd_op.fetch" (%2) {name:"a"} : (tensor<4x2x3xf32>) ->
}
