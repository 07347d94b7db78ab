// The logarithm waits, so that one pass makes both reductions.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1) = "pd_op.mean" (%0) {axis:[0],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<1x8xf32>
    (%2) = "pd_op.log" (%1) {stop_gradient:[true]} : (tensor<1x8xf32>) -> tensor<1x8xf32>
    (%3) = "pd_op.amax" (%0) {axis:[0],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<1x8xf32>
    () = "pd_op.fetch" (%2) {name:"a"} : (tensor<1x8xf32>) ->
    () = "pd_op.fetch" (%3) {name:"b"} : (tensor<1x8xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1, %2) = "piragua.fusion" () {kind:"columns",order:[0,1],stop_gradient:[true,true]} -> tensor<1x8xf32>, tensor<1x8xf32> {
        (%3) = "pd_op.amax" (%0) {axis:[0],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<1x8xf32>
        (%4) = "pd_op.mean" (%0) {axis:[0],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<1x8xf32>
        () = "cf.yield" (%3, %4) {} : (tensor<1x8xf32>, tensor<1x8xf32>) ->
    }
    (%5) = "piragua.fusion" () {kind:"tuned",order:[0,1],stop_gradient:[true]} -> tensor<1x8xf32> {
        (%6) = "piragua.combine_partials" (%1) {stop_gradient:[true]} : (tensor<1x8xf32>) -> tensor<1x8xf32>
        () = "cf.yield" (%6) {} : (tensor<1x8xf32>) ->
    }
    (%7) = "piragua.fusion" () {kind:"tuned",order:[0,1],stop_gradient:[true]} -> tensor<1x8xf32> {
        (%8) = "piragua.combine_partials" (%2) {stop_gradient:[true]} : (tensor<1x8xf32>) -> tensor<1x8xf32>
        (%9) = "pd_op.log" (%8) {stop_gradient:[true]} : (tensor<1x8xf32>) -> tensor<1x8xf32>
        () = "cf.yield" (%9) {} : (tensor<1x8xf32>) ->
    }
    () = "pd_op.fetch" (%7) {name:"a"} : (tensor<1x8xf32>) ->
    () = "pd_op.fetch" (%5) {name:"b"} : (tensor<1x8xf32>) ->
}
