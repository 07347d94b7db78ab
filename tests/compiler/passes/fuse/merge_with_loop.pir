// The addition takes the exponential along into the epilogue.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[3,8],stop_gradient:[true]} : () -> tensor<3x8xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[8,4],stop_gradient:[true]} : () -> tensor<8x4xf32>
    (%2) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[3,4],stop_gradient:[true]} : () -> tensor<3x4xf32>
    (%3) = "pd_op.exp" (%2) {stop_gradient:[true]} : (tensor<3x4xf32>) -> tensor<3x4xf32>
    (%4) = "pd_op.matmul" (%0, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<3x8xf32>, tensor<8x4xf32>) -> tensor<3x4xf32>
    (%5) = "pd_op.add" (%3, %4) {stop_gradient:[true]} : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
    () = "pd_op.fetch" (%5) {name:"a"} : (tensor<3x4xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[3,8],stop_gradient:[true]} : () -> tensor<3x8xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[8,4],stop_gradient:[true]} : () -> tensor<8x4xf32>
    (%2) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[3,4],stop_gradient:[true]} : () -> tensor<3x4xf32>
    (%3) = "piragua.fusion" () {kind:"tuned",order:[0,1],stop_gradient:[true]} -> tensor<3x4xf32> {
        (%4) = "pd_op.matmul" (%0, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<3x8xf32>, tensor<8x4xf32>) -> tensor<3x4xf32>
        (%5) = "pd_op.exp" (%2) {stop_gradient:[true]} : (tensor<3x4xf32>) -> tensor<3x4xf32>
        (%6) = "pd_op.add" (%5, %4) {stop_gradient:[true]} : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
        () = "cf.yield" (%6) {} : (tensor<3x4xf32>) ->
    }
    () = "pd_op.fetch" (%3) {name:"a"} : (tensor<3x4xf32>) ->
}
