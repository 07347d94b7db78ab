// An op that the back end has no rule for is taken apart.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[2,2],stop_gradient:[true]} : () -> tensor<2x2xf32>
    (%2) = "pd_op.strided_slice" (%1) {axes:[0],ends:[1],starts:[0],stop_gradient:[true],strides:[1]} : (tensor<2x2xf32>) -> tensor<1x2xf32>
    (%3) = "pd_op.reshape" (%2) {shape:[2],stop_gradient:[true]} : (tensor<1x2xf32>) -> tensor<2xf32>
    (%4) = "pd_op.linear" (%0, %1, %3) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%4) {name:"fetch_name_0"} : (tensor<-1x2xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[2,2],stop_gradient:[true]} : () -> tensor<2x2xf32>
    (%2) = "pd_op.strided_slice" (%1) {axes:[0],ends:[1],starts:[0],stop_gradient:[true],strides:[1]} : (tensor<2x2xf32>) -> tensor<1x2xf32>
    (%3) = "pd_op.reshape" (%2) {shape:[2],stop_gradient:[true]} : (tensor<1x2xf32>) -> tensor<2xf32>
    (%4) = "pd_op.matmul" (%0, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x2xf32>, tensor<2x2xf32>) -> tensor<-1x2xf32>
    (%5) = "pd_op.add" (%4, %3) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%5) {name:"fetch_name_0"} : (tensor<-1x2xf32>) ->
}
