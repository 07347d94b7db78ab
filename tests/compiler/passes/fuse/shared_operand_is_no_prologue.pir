// The tanh is an output too, so it is stored.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[2,5,5,4],stop_gradient:[true]} : () -> tensor<2x5x5x4xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[6,4,1,1],stop_gradient:[true]} : () -> tensor<6x4x1x1xf32>
    (%2) = "pd_op.tanh" (%0) {stop_gradient:[true]} : (tensor<2x5x5x4xf32>) -> tensor<2x5x5x4xf32>
    (%3) = "pd_op.conv2d" (%2, %1) {channels_last:true,dilations:[1,1],groups:1,paddings:[0,0,0,0],stop_gradient:[true],strides:[1,1]} : (tensor<2x5x5x4xf32>, tensor<6x4x1x1xf32>) -> tensor<2x5x5x6xf32>
    () = "pd_op.fetch" (%3) {name:"a"} : (tensor<2x5x5x6xf32>) ->
    () = "pd_op.fetch" (%2) {name:"b"} : (tensor<2x5x5x4xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[2,5,5,4],stop_gradient:[true]} : () -> tensor<2x5x5x4xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[6,4,1,1],stop_gradient:[true]} : () -> tensor<6x4x1x1xf32>
    (%2) = "piragua.fusion" () {kind:"loop",order:[0,1,2,3],stop_gradient:[true]} -> tensor<2x5x5x4xf32> {
        (%3) = "pd_op.tanh" (%0) {stop_gradient:[true]} : (tensor<2x5x5x4xf32>) -> tensor<2x5x5x4xf32>
        () = "cf.yield" (%3) {} : (tensor<2x5x5x4xf32>) ->
    }
    (%4) = "piragua.fusion" () {kind:"tuned",order:[0,1,2,3],stop_gradient:[true]} -> tensor<2x5x5x6xf32> {
        (%5) = "pd_op.conv2d" (%2, %1) {channels_last:true,dilations:[1,1],groups:1,paddings:[0,0,0,0],stop_gradient:[true],strides:[1,1]} : (tensor<2x5x5x4xf32>, tensor<6x4x1x1xf32>) -> tensor<2x5x5x6xf32>
        () = "cf.yield" (%5) {} : (tensor<2x5x5x6xf32>) ->
    }
    () = "pd_op.fetch" (%4) {name:"a"} : (tensor<2x5x5x6xf32>) ->
    () = "pd_op.fetch" (%2) {name:"b"} : (tensor<2x5x5x4xf32>) ->
}
