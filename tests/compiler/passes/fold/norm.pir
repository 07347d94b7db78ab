// A norm is a sum of powers, which are rescaled if the largest is far from 1.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.p_norm" (%0) {axis:[1],keepdim:false,porder:2,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1xf32>
    () = "pd_op.fetch" (%1) {name:"fetch_name_0"} : (tensor<-1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,2],stop_gradient:[true]} : () -> tensor<-1x2xf32>
    (%1) = "pd_op.abs" (%0) {stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x2xf32>
    (%2) = "piragua.peak" (%1) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x1xf32>
    (%3) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:0} : () -> tensor<f32>
    (%4) = "pd_op.less_than" (%2, %3) {stop_gradient:[true]} : (tensor<-1x1xf32>, tensor<f32>) -> tensor<-1x1xb>
    (%5) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:0} : () -> tensor<f32>
    (%6) = "pd_op.where" (%4, %5, %2) {stop_gradient:[true]} : (tensor<-1x1xb>, tensor<f32>, tensor<-1x1xf32>) -> tensor<-1x1xf32>
    (%7) = "pd_op.log" (%6) {stop_gradient:[true]} : (tensor<-1x1xf32>) -> tensor<-1x1xf32>
    (%8) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:2.8853900817779268} : () -> tensor<f32>
    (%9) = "pd_op.multiply" (%7, %8) {stop_gradient:[true]} : (tensor<-1x1xf32>, tensor<f32>) -> tensor<-1x1xf32>
    (%10) = "pd_op.abs" (%9) {stop_gradient:[true]} : (tensor<-1x1xf32>) -> tensor<-1x1xf32>
    (%11) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:60} : () -> tensor<f32>
    (%12) = "pd_op.greater_than" (%10, %11) {stop_gradient:[true]} : (tensor<-1x1xf32>, tensor<f32>) -> tensor<-1x1xb>
    (%13) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:0} : () -> tensor<f32>
    (%14) = "pd_op.greater_than" (%6, %13) {stop_gradient:[true]} : (tensor<-1x1xf32>, tensor<f32>) -> tensor<-1x1xb>
    (%15) = "pd_op.bitwise_and" (%12, %14) {stop_gradient:[true]} : (tensor<-1x1xb>, tensor<-1x1xb>) -> tensor<-1x1xb>
    (%16) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:inf} : () -> tensor<f32>
    (%17) = "pd_op.less_than" (%6, %16) {stop_gradient:[true]} : (tensor<-1x1xf32>, tensor<f32>) -> tensor<-1x1xb>
    (%18) = "pd_op.bitwise_and" (%15, %17) {stop_gradient:[true]} : (tensor<-1x1xb>, tensor<-1x1xb>) -> tensor<-1x1xb>
    (%19) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:1} : () -> tensor<f32>
    (%20) = "pd_op.where" (%18, %6, %19) {stop_gradient:[true]} : (tensor<-1x1xb>, tensor<-1x1xf32>, tensor<f32>) -> tensor<-1x1xf32>
    (%21) = "pd_op.divide" (%0, %20) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<-1x1xf32>) -> tensor<-1x2xf32>
    (%22) = "pd_op.multiply" (%21, %21) {stop_gradient:[true]} : (tensor<-1x2xf32>, tensor<-1x2xf32>) -> tensor<-1x2xf32>
    (%23) = "pd_op.sum" (%22) {axis:[1],keepdim:true,stop_gradient:[true]} : (tensor<-1x2xf32>) -> tensor<-1x1xf32>
    (%24) = "pd_op.sqrt" (%23) {stop_gradient:[true]} : (tensor<-1x1xf32>) -> tensor<-1x1xf32>
    (%25) = "pd_op.multiply" (%24, %20) {stop_gradient:[true]} : (tensor<-1x1xf32>, tensor<-1x1xf32>) -> tensor<-1x1xf32>
    (%26) = "piragua.squeezed" (%25) {axes:[1],stop_gradient:[true]} : (tensor<-1x1xf32>) -> tensor<-1xf32>
    () = "pd_op.fetch" (%26) {name:"fetch_name_0"} : (tensor<-1xf32>) ->
}
