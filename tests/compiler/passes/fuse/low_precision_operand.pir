// Each matmul gets a copy of the decoder, so no floats are stored.
{
    (%0) = "pd_op.data" () {dtype:uint8,lod_level:0,name:"x",shape:[3,4],stop_gradient:[true]} : () -> tensor<3x4xu8>
    (%1) = "piragua.from_code" (%0) {stop_gradient:[true]} : (tensor<3x4xu8>) -> tensor<3x4xf32>
    (%2) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[4,2],[1,2,3,4,1,2,3,4])} : () -> tensor<4x2xf32>
    (%3) = "pd_op.matmul" (%1, %2) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<3x4xf32>, tensor<4x2xf32>) -> tensor<3x2xf32>
    (%4) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[4,2],[0,-1,5,2,0,-1,5,2])} : () -> tensor<4x2xf32>
    (%5) = "pd_op.matmul" (%1, %4) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<3x4xf32>, tensor<4x2xf32>) -> tensor<3x2xf32>
    () = "pd_op.fetch" (%3) {name:"a"} : (tensor<3x2xf32>) ->
    () = "pd_op.fetch" (%5) {name:"b"} : (tensor<3x2xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:uint8,lod_level:0,name:"x",shape:[3,4],stop_gradient:[true]} : () -> tensor<3x4xu8>
    (%1) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[4,2],[1,2,3,4,1,2,3,4])} : () -> tensor<4x2xf32>
    (%2) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[4,2],[0,-1,5,2,0,-1,5,2])} : () -> tensor<4x2xf32>
    (%3) = "piragua.fusion" () {kind:"tuned",order:[0,1],stop_gradient:[true]} -> tensor<3x2xf32> {
        (%4) = "piragua.from_code" (%0) {stop_gradient:[true]} : (tensor<3x4xu8>) -> tensor<3x4xf32>
        (%5) = "pd_op.matmul" (%4, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<3x4xf32>, tensor<4x2xf32>) -> tensor<3x2xf32>
        () = "cf.yield" (%5) {} : (tensor<3x2xf32>) ->
    }
    (%6) = "piragua.fusion" () {kind:"tuned",order:[0,1],stop_gradient:[true]} -> tensor<3x2xf32> {
        (%7) = "piragua.from_code" (%0) {stop_gradient:[true]} : (tensor<3x4xu8>) -> tensor<3x4xf32>
        (%8) = "pd_op.matmul" (%7, %2) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<3x4xf32>, tensor<4x2xf32>) -> tensor<3x2xf32>
        () = "cf.yield" (%8) {} : (tensor<3x2xf32>) ->
    }
    () = "pd_op.fetch" (%3) {name:"a"} : (tensor<3x2xf32>) ->
    () = "pd_op.fetch" (%6) {name:"b"} : (tensor<3x2xf32>) ->
}
