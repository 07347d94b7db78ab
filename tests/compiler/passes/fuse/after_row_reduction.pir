// Each row is divided by its sum, and the sum has a logarithm taken.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1) = "pd_op.sum" (%0) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x1xf32>
    (%2) = "pd_op.divide" (%0, %1) {stop_gradient:[true]} : (tensor<-1x8xf32>, tensor<-1x1xf32>) -> tensor<-1x8xf32>
    (%3) = "pd_op.log" (%1) {stop_gradient:[true]} : (tensor<-1x1xf32>) -> tensor<-1x1xf32>
    () = "pd_op.fetch" (%2) {name:"a"} : (tensor<-1x8xf32>) ->
    () = "pd_op.fetch" (%3) {name:"b"} : (tensor<-1x1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1, %2) = "piragua.fusion" () {kind:"rows",order:[0,1],stop_gradient:[true,true]} -> tensor<-1x8xf32>, tensor<-1x1xf32> {
        (%3) = "pd_op.sum" (%0) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x8xf32>) -> tensor<-1x1xf32>
        (%4) = "pd_op.divide" (%0, %3) {stop_gradient:[true]} : (tensor<-1x8xf32>, tensor<-1x1xf32>) -> tensor<-1x8xf32>
        (%5) = "pd_op.log" (%3) {stop_gradient:[true]} : (tensor<-1x1xf32>) -> tensor<-1x1xf32>
        () = "cf.yield" (%4, %5) {} : (tensor<-1x8xf32>, tensor<-1x1xf32>) ->
    }
    () = "pd_op.fetch" (%1) {name:"a"} : (tensor<-1x8xf32>) ->
    () = "pd_op.fetch" (%2) {name:"b"} : (tensor<-1x1xf32>) ->
}
