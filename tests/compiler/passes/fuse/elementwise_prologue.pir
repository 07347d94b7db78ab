// The images are channels-last in memory, so the convolution computes their tanh.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[2,5,5,4],stop_gradient:[true]} : () -> tensor<2x5x5x4xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[6,4,1,1],stop_gradient:[true]} : () -> tensor<6x4x1x1xf32>
    (%2) = "pd_op.transpose" (%0) {perm:[0,3,1,2],stop_gradient:[true]} : (tensor<2x5x5x4xf32>) -> tensor<2x4x5x5xf32>
    (%3) = "pd_op.tanh" (%2) {stop_gradient:[true]} : (tensor<2x4x5x5xf32>) -> tensor<2x4x5x5xf32>
    (%4) = "pd_op.conv2d" (%3, %1) {channels_last:false,dilations:[1,1],groups:1,paddings:[0,0,0,0],stop_gradient:[true],strides:[1,1]} : (tensor<2x4x5x5xf32>, tensor<6x4x1x1xf32>) -> tensor<2x6x5x5xf32>
    () = "pd_op.fetch" (%4) {name:"a"} : (tensor<2x6x5x5xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[2,5,5,4],stop_gradient:[true]} : () -> tensor<2x5x5x4xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[6,4,1,1],stop_gradient:[true]} : () -> tensor<6x4x1x1xf32>
    (%2) = "pd_op.transpose" (%0) {perm:[0,3,1,2],stop_gradient:[true]} : (tensor<2x5x5x4xf32>) -> tensor<2x4x5x5xf32>
    (%3) = "piragua.fusion" () {kind:"tuned",order:[0,2,3,1],stop_gradient:[true]} -> tensor<2x6x5x5xf32> {
        (%4) = "pd_op.tanh" (%2) {stop_gradient:[true]} : (tensor<2x4x5x5xf32>) -> tensor<2x4x5x5xf32>
        (%5) = "pd_op.conv2d" (%4, %1) {channels_last:false,dilations:[1,1],groups:1,paddings:[0,0,0,0],stop_gradient:[true],strides:[1,1]} : (tensor<2x4x5x5xf32>, tensor<6x4x1x1xf32>) -> tensor<2x6x5x5xf32>
        () = "cf.yield" (%5) {} : (tensor<2x6x5x5xf32>) ->
    }
    () = "pd_op.fetch" (%3) {name:"a"} : (tensor<2x6x5x5xf32>) ->
}
