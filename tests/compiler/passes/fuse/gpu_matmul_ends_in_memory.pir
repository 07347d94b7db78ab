// target: cuda
// cuBLAS takes no epilogue, so the bias joins the reduction.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[8,4],stop_gradient:[true]} : () -> tensor<8x4xf32>
    (%2) = "pd_op.data" () {dtype:float32,lod_level:0,name:"b",shape:[4],stop_gradient:[true]} : () -> tensor<4xf32>
    (%3) = "pd_op.matmul" (%0, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x8xf32>, tensor<8x4xf32>) -> tensor<-1x4xf32>
    (%4) = "pd_op.add" (%3, %2) {stop_gradient:[true]} : (tensor<-1x4xf32>, tensor<4xf32>) -> tensor<-1x4xf32>
    (%5) = "pd_op.sum" (%4) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x4xf32>) -> tensor<-1x1xf32>
    () = "pd_op.fetch" (%5) {name:"a"} : (tensor<-1x1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,8],stop_gradient:[true]} : () -> tensor<-1x8xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"w",shape:[8,4],stop_gradient:[true]} : () -> tensor<8x4xf32>
    (%2) = "pd_op.data" () {dtype:float32,lod_level:0,name:"b",shape:[4],stop_gradient:[true]} : () -> tensor<4xf32>
    (%3) = "pd_op.matmul" (%0, %1) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<-1x8xf32>, tensor<8x4xf32>) -> tensor<-1x4xf32>
    (%4) = "piragua.fusion" () {kind:"rows",order:[0,1],stop_gradient:[true]} -> tensor<-1x1xf32> {
        (%5) = "pd_op.add" (%3, %2) {stop_gradient:[true]} : (tensor<-1x4xf32>, tensor<4xf32>) -> tensor<-1x4xf32>
        (%6) = "pd_op.sum" (%5) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x4xf32>) -> tensor<-1x1xf32>
        () = "cf.yield" (%6) {} : (tensor<-1x1xf32>) ->
    }
    () = "pd_op.fetch" (%4) {name:"a"} : (tensor<-1x1xf32>) ->
}
