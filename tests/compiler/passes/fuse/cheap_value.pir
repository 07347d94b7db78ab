// Both reductions square the input for themselves.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1) = "pd_op.multiply" (%0, %0) {stop_gradient:[true]} : (tensor<-1x8xf32>, tensor<-1x8xf32>) -> tensor<-1x8xf32>
    (%2) = "pd_op.sum" (%1) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x1xf32>
    (%3) = "pd_op.amax" (%1) {axis:[0],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<1x8xf32>
    () = "pd_op.fetch" (%2) {name:"a"} : (tensor<-1x1xf32>) ->
    () = "pd_op.fetch" (%3) {name:"b"} : (tensor<1x8xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1) = "piragua.fusion" () {kind:"rows",order:[0,1],stop_gradient:[true]} -> tensor<-1x1xf32> {
        (%2) = "pd_op.multiply" (%0, %0) {stop_gradient:[true]} : (tensor<-1x8xf32>, tensor<-1x8xf32>) -> tensor<-1x8xf32>
        (%3) = "pd_op.sum" (%2) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x1xf32>
        () = "cf.yield" (%3) {} : (tensor<-1x1xf32>) ->
    }
    (%4) = "piragua.fusion" () {kind:"columns",order:[0,1],stop_gradient:[true]} -> tensor<1x8xf32> {
        (%5) = "pd_op.multiply" (%0, %0) {stop_gradient:[true]} : (tensor<-1x8xf32>, tensor<-1x8xf32>) -> tensor<-1x8xf32>
        (%6) = "pd_op.amax" (%5) {axis:[0],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<1x8xf32>
        () = "cf.yield" (%6) {} : (tensor<1x8xf32>) ->
    }
    () = "pd_op.fetch" (%1) {name:"a"} : (tensor<-1x1xf32>) ->
    (%7) = "piragua.fusion" () {kind:"tuned",order:[0,1],stop_gradient:[true]} -> tensor<1x8xf32> {
        (%8) = "piragua.combine_partials" (%4) {stop_gradient:[true]} : (tensor<1x8xf32>) -> tensor<1x8xf32>
        () = "cf.yield" (%8) {} : (tensor<1x8xf32>) ->
    }
    () = "pd_op.fetch" (%7) {name:"b"} : (tensor<1x8xf32>) ->
}
