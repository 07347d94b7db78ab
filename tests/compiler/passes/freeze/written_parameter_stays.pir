// A parameter becomes a constant, unless the Program writes to it.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.sum" (%0) {axis:[0],keepdim:false,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<2xf32>
    (%2) = "builtin.parameter" () {dtype:float32,parameter_name:"total",shape:[2],stop_gradient:[true]} : () -> tensor<2xf32>
    (%3) = "pd_op.add" (%2, %1) {stop_gradient:[true]} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    () = "builtin.set_parameter" (%3) {parameter_name:"total"} : (tensor<2xf32>) ->
    (%4) = "builtin.parameter" () {dtype:float32,parameter_name:"weight",shape:[2],stop_gradient:[true]} : () -> tensor<2xf32>
    (%5) = "pd_op.multiply" (%0, %4) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%5) {name:"y"} : (tensor<-1x2xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.sum" (%0) {axis:[0],keepdim:false,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<2xf32>
    (%2) = "builtin.parameter" () {dtype:float32,parameter_name:"total",shape:[2],stop_gradient:[true]} : () -> tensor<2xf32>
    (%3) = "pd_op.add" (%2, %1) {stop_gradient:[true]} : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    () = "builtin.set_parameter" (%3) {parameter_name:"total"} : (tensor<2xf32>) ->
    (%4) = "builtin.constant" () {stop_gradient:[true],value:dense("float32",[2],[0.5,0.5])} : () -> tensor<2xf32>
    (%5) = "pd_op.multiply" (%0, %4) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<2xf32>) -> tensor<-1x2xf32>
    () = "pd_op.fetch" (%5) {name:"y"} : (tensor<-1x2xf32>) ->
}
