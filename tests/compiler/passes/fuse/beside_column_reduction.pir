// The pass that sums the columns also stores the tanh.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x8xf32>
    (%2) = "pd_op.sum" (%1) {axis:[0],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<1x8xf32>
    (%3) = "pd_op.tanh" (%1) {stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x8xf32>
    () = "pd_op.fetch" (%2) {name:"a"} : (tensor<1x8xf32>) ->
    () = "pd_op.fetch" (%3) {name:"b"} : (tensor<-1x8xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1, %2) = "piragua.fusion" () {kind:"columns",order:[0,1],stop_gradient:[true,true]} -> tensor<1x8xf32>, tensor<-1x8xf32> {
        (%3) = "pd_op.exp" (%0) {stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x8xf32>
        (%4) = "pd_op.sum" (%3) {axis:[0],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<1x8xf32>
        (%5) = "pd_op.tanh" (%3) {stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x8xf32>
        () = "cf.yield" (%4, %5) {} : (tensor<1x8xf32>, tensor<-1x8xf32>) ->
    }
    (%6) = "piragua.fusion" () {kind:"tuned",order:[0,1],stop_gradient:[true]} -> tensor<1x8xf32> {
        (%7) = "piragua.combine_partials" (%1) {stop_gradient:[true]} : (tensor<1x8xf32>) -> tensor<1x8xf32>
        () = "cf.yield" (%7) {} : (tensor<1x8xf32>) ->
    }
    () = "pd_op.fetch" (%6) {name:"a"} : (tensor<1x8xf32>) ->
    () = "pd_op.fetch" (%2) {name:"b"} : (tensor<-1x8xf32>) ->
}
