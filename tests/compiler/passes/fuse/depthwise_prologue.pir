// The depthwise convolution and its activation feed the pointwise one.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[2,4,5,5],stop_gradient:[true]} : () -> tensor<2x4x5x5xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"d",shape:[4,1,3,3],stop_gradient:[true]} : () -> tensor<4x1x3x3xf32>
    (%2) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[6,4,1,1],stop_gradient:[true]} : () -> tensor<6x4x1x1xf32>
    (%3) = "pd_op.conv2d" (%0, %1) {channels_last:false,dilations:[1,1],groups:4,paddings:[0,0,0,0],stop_gradient:[true],strides:[1,1]} : (tensor<2x4x5x5xf32>, tensor<4x1x3x3xf32>) -> tensor<2x4x3x3xf32>
    (%4) = "pd_op.tanh" (%3) {stop_gradient:[true]} : (tensor<2x4x3x3xf32>) -> tensor<2x4x3x3xf32>
    (%5) = "pd_op.conv2d" (%4, %2) {channels_last:false,dilations:[1,1],groups:1,paddings:[0,0,0,0],stop_gradient:[true],strides:[1,1]} : (tensor<2x4x3x3xf32>, tensor<6x4x1x1xf32>) -> tensor<2x6x3x3xf32>
    () = "pd_op.fetch" (%5) {name:"a"} : (tensor<2x6x3x3xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[2,4,5,5],stop_gradient:[true]} : () -> tensor<2x4x5x5xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"d",shape:[4,1,3,3],stop_gradient:[true]} : () -> tensor<4x1x3x3xf32>
    (%2) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[6,4,1,1],stop_gradient:[true]} : () -> tensor<6x4x1x1xf32>
    (%3) = "piragua.fusion" () {kind:"tuned",order:[0,2,3,1],stop_gradient:[true]} -> tensor<2x6x3x3xf32> {
        (%4) = "pd_op.conv2d" (%0, %1) {channels_last:false,dilations:[1,1],groups:4,paddings:[0,0,0,0],stop_gradient:[true],strides:[1,1]} : (tensor<2x4x5x5xf32>, tensor<4x1x3x3xf32>) -> tensor<2x4x3x3xf32>
        (%5) = "pd_op.tanh" (%4) {stop_gradient:[true]} : (tensor<2x4x3x3xf32>) -> tensor<2x4x3x3xf32>
        (%6) = "pd_op.conv2d" (%5, %2) {channels_last:false,dilations:[1,1],groups:1,paddings:[0,0,0,0],stop_gradient:[true],strides:[1,1]} : (tensor<2x4x3x3xf32>, tensor<6x4x1x1xf32>) -> tensor<2x6x3x3xf32>
        () = "cf.yield" (%6) {} : (tensor<2x6x3x3xf32>) ->
    }
    () = "pd_op.fetch" (%3) {name:"a"} : (tensor<2x6x3x3xf32>) ->
}
