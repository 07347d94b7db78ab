// A norm is a sum of powers, which are rescaled if the largest is far from 1.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.p_norm" (%0) {axis:[1],keepdim:false,porder:2,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1xf32>
    () = "pd_op.fetch" (%1) {name:"fetch_name_0"} : (tensor<-1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.cast" (%0) {dtype:float64,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x2xf64>
    (%2) = "pd_op.multiply" (%1, %1) {stop_gradient:[true]} : (tensor<-1x2xf64>, tensor<-1x2xf64>) -> tensor<-1x2xf64>
    (%3) = "pd_op.sum" (%2) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x2xf64>) -> tensor<-1x1xf64>
    (%4) = "pd_op.sqrt" (%3) {stop_gradient:[true]} : (tensor<-1x1xf64>) -> tensor<-1x1xf64>
    (%5) = "pd_op.cast" (%4) {dtype:float32,stop_gradient:[true]} : (tensor<-1x1xf64>) -> tensor<-1x1xf32>
    (%6) = "piragua.squeezed" (%5) {axes:[1],stop_gradient:[true]} : (tensor<-1x1xf32>) -> tensor<-1xf32>
    () = "pd_op.fetch" (%6) {name:"fetch_name_0"} : (tensor<-1xf32>) ->
}
