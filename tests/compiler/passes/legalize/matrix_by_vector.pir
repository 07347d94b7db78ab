// A matmul with one column is a reduction.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,64],stop_gradient:[true]} : () -> tensor<-1x64xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[64],stop_gradient:[true]} : () -> tensor<64xf32>
    (%2) = "pd_op.matmul" (%0, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x64xf32>, tensor<64xf32>) -> tensor<-1xf32>
    () = "pd_op.fetch" (%2) {name:"fetch_name_0"} : (tensor<-1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,64],stop_gradient:[true]} : () -> tensor<-1x64xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[64],stop_gradient:[true]} : () -> tensor<64xf32>
    (%2) = "pd_op.reshape" (%1) {shape:[1,64],stop_gradient:[true]} : (tensor<64xf32>) -> tensor<1x64xf32>
    (%3) = "pd_op.multiply" (%0, %2) {stop_gradient:[true]} : (tensor<-1x64xf32>, tensor<1x64xf32>) -> tensor<-1x64xf32>
    (%4) = "pd_op.sum" (%3) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x64xf32>) -> tensor<-1x1xf32>
    (%5) = "pd_op.reshape" (%4) {shape:[dim(%0,0)],stop_gradient:[true]} : (tensor<-1x1xf32>) -> tensor<-1xf32>
    () = "pd_op.fetch" (%5) {name:"fetch_name_0"} : (tensor<-1xf32>) ->
}
