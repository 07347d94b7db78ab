// Two sums over rows of one shape meet in the division.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[3,8],stop_gradient:[true]} : () -> tensor<3x8xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[3,8],stop_gradient:[true]} : () -> tensor<3x8xf32>
    (%2) = "pd_op.sum" (%0) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x1xf32>
    (%3) = "pd_op.sum" (%1) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x1xf32>
    (%4) = "pd_op.divide" (%2, %3) {stop_gradient:[true]} : (tensor<3x1xf32>, tensor<3x1xf32>) -> tensor<3x1xf32>
    () = "pd_op.fetch" (%4) {name:"a"} : (tensor<3x1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[3,8],stop_gradient:[true]} : () -> tensor<3x8xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[3,8],stop_gradient:[true]} : () -> tensor<3x8xf32>
    (%2) = "piragua.fusion" () {kind:"rows",order:[0,1],stop_gradient:[true]} -> tensor<3x1xf32> {
        (%3) = "pd_op.sum" (%0) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x1xf32>
        (%4) = "pd_op.sum" (%1) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<3x8xf32>) -> tensor<3x1xf32>
        (%5) = "pd_op.divide" (%3, %4) {stop_gradient:[true]} : (tensor<3x1xf32>, tensor<3x1xf32>) -> tensor<3x1xf32>
        () = "cf.yield" (%5) {} : (tensor<3x1xf32>) ->
    }
    () = "pd_op.fetch" (%2) {name:"a"} : (tensor<3x1xf32>) ->
}
