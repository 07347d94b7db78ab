// The convolution's channels are innermost in memory, and stay so through the reshape.
// So a mean over the last axis reduces columns.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[2,4,5,5],stop_gradient:[true]} : () -> tensor<2x4x5x5xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[6,4,3,3],stop_gradient:[true]} : () -> tensor<6x4x3x3xf32>
    (%2) = "pd_op.conv2d" (%0, %1) {channels_last:false,dilations:[1,1],groups:1,paddings:[0,0,0,0],stop_gradient:[true],strides:[1,1]} : (tensor<2x4x5x5xf32>, tensor<6x4x3x3xf32>) -> tensor<2x6x3x3xf32>
    (%3) = "pd_op.reshape" (%2) {shape:[2,6,9],stop_gradient:[true]} : (tensor<2x6x3x3xf32>) -> tensor<2x6x9xf32>
    (%4) = "pd_op.mean" (%3) {axis:[2],keepdim:true,stop_gradient:[true]} : (tensor<2x6x9xf32>) -> tensor<2x6x1xf32>
    () = "pd_op.fetch" (%4) {name:"a"} : (tensor<2x6x1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[2,4,5,5],stop_gradient:[true]} : () -> tensor<2x4x5x5xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[6,4,3,3],stop_gradient:[true]} : () -> tensor<6x4x3x3xf32>
    (%2) = "piragua.fusion" () {kind:"tuned",order:[0,2,3,1],stop_gradient:[true]} -> tensor<2x6x3x3xf32> {
        (%3) = "pd_op.conv2d" (%0, %1) {channels_last:false,dilations:[1,1],groups:1,paddings:[0,0,0,0],stop_gradient:[true],strides:[1,1]} : (tensor<2x4x5x5xf32>, tensor<6x4x3x3xf32>) -> tensor<2x6x3x3xf32>
        () = "cf.yield" (%3) {} : (tensor<2x6x3x3xf32>) ->
    }
    (%4) = "pd_op.reshape" (%2) {shape:[2,6,9],stop_gradient:[true]} : (tensor<2x6x3x3xf32>) -> tensor<2x6x9xf32>
    (%5) = "piragua.fusion" () {kind:"columns",order:[0,2,1],stop_gradient:[true]} -> tensor<2x6x1xf32> {
        (%6) = "pd_op.mean" (%4) {axis:[2],keepdim:true,stop_gradient:[true]} : (tensor<2x6x9xf32>) -> tensor<2x6x1xf32>
        () = "cf.yield" (%6) {} : (tensor<2x6x1xf32>) ->
    }
    (%7) = "piragua.fusion" () {kind:"tuned",order:[0,2,1],stop_gradient:[true]} -> tensor<2x6x1xf32> {
        (%8) = "piragua.combine_partials" (%5) {stop_gradient:[true]} : (tensor<2x6x1xf32>) -> tensor<2x6x1xf32>
        () = "cf.yield" (%8) {} : (tensor<2x6x1xf32>) ->
    }
    () = "pd_op.fetch" (%7) {name:"a"} : (tensor<2x6x1xf32>) ->
}
