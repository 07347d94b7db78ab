// A block is fused by itself, and what it captures is stored.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[3,8],stop_gradient:[true]} : () -> tensor<3x8xf32>
    (%1) = "pd_op.data" () {dtype:bool,lod_level:0,name:"c",shape:[],stop_gradient:[true]} : () -> tensor<b>
    (%2) = "pd_op.multiply" (%0, %0) {stop_gradient:[true]} : (tensor<3x8xf32>, tensor<3x8xf32>) -> tensor<3x8xf32>
    (%3) = "pd_op.if" (%1) {stop_gradient:[true]} -> tensor<3x8xf32> {
        (%4) = "pd_op.exp" (%2) {stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x8xf32>
        (%5) = "pd_op.tanh" (%4) {stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x8xf32>
        () = "cf.yield" (%5) {} : (tensor<3x8xf32>) ->
    } else {
        () = "cf.yield" (%2) {} : (tensor<3x8xf32>) ->
    }
    () = "pd_op.fetch" (%3) {name:"a"} : (tensor<3x8xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[3,8],stop_gradient:[true]} : () -> tensor<3x8xf32>
    (%1) = "pd_op.data" () {dtype:bool,lod_level:0,name:"c",shape:[],stop_gradient:[true]} : () -> tensor<b>
    (%2) = "piragua.fusion" () {kind:"loop",order:[0,1],stop_gradient:[true]} -> tensor<3x8xf32> {
        (%3) = "pd_op.multiply" (%0, %0) {stop_gradient:[true]} : (tensor<3x8xf32>, tensor<3x8xf32>) -> tensor<3x8xf32>
        () = "cf.yield" (%3) {} : (tensor<3x8xf32>) ->
    }
    (%4) = "pd_op.if" (%1) {stop_gradient:[true]} -> tensor<3x8xf32> {
        (%5) = "piragua.fusion" () {kind:"loop",order:[0,1],stop_gradient:[true]} -> tensor<3x8xf32> {
            (%6) = "pd_op.exp" (%2) {stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x8xf32>
            (%7) = "pd_op.tanh" (%6) {stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x8xf32>
            () = "cf.yield" (%7) {} : (tensor<3x8xf32>) ->
        }
        () = "cf.yield" (%5) {} : (tensor<3x8xf32>) ->
    } else {
        () = "cf.yield" (%2) {} : (tensor<3x8xf32>) ->
    }
    () = "pd_op.fetch" (%4) {name:"a"} : (tensor<3x8xf32>) ->
}
