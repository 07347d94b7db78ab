// A sum of bfloat16 is made in float32.
{
    (%0) = "pd_op.data" () {dtype:bfloat16,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xbf16>
    (%1) = "pd_op.sum" (%0) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x2xbf16>) -> tensor<-1x1xbf16>
    () = "pd_op.fetch" (%1) {name:"y"} : (tensor<-1x1xbf16>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:bfloat16,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xbf16>
    (%1) = "pd_op.cast" (%0) {dtype:float32,stop_gradient:[true]} : (tensor<-1x2xbf16>) -> tensor<-1x2xf32>
    (%2) = "pd_op.sum" (%1) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x1xf32>
    (%3) = "pd_op.cast" (%2) {dtype:bfloat16,stop_gradient:[true]} : (tensor<-1x1xf32>) -> tensor<-1x1xbf16>
    () = "pd_op.fetch" (%3) {name:"y"} : (tensor<-1x1xbf16>) ->
}
