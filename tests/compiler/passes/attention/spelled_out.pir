// The scale and the bias become operands, and the keys are not repeated.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"query",shape:[1,4,5,16],stop_gradient:[true]} : () -> tensor<1x4x5x16xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"key",shape:[1,2,7,16],stop_gradient:[true]} : () -> tensor<1x2x7x16xf32>
    (%2) = "pd_op.data" () {dtype:float32,lod_level:0,name:"bias",shape:[7],stop_gradient:[true]} : () -> tensor<7xf32>
    (%3) = "pd_op.reshape" (%1) {shape:[1,2,1,7,16],stop_gradient:[true]} : (tensor<1x2x7x16xf32>) -> tensor<1x2x1x7x16xf32>
    (%4) = "pd_op.expand" (%3) {shape:[1,2,2,7,16],stop_gradient:[true]} : (tensor<1x2x1x7x16xf32>) -> tensor<1x2x2x7x16xf32>
    (%5) = "pd_op.reshape" (%4) {shape:[1,4,7,16],stop_gradient:[true]} : (tensor<1x2x2x7x16xf32>) -> tensor<1x4x7x16xf32>
    (%6) = "pd_op.matmul" (%0, %5) {stop_gradient:[true],transpose_x:false,transpose_y:true} : (tensor<1x4x5x16xf32>, tensor<1x4x7x16xf32>) -> tensor<1x4x5x7xf32>
    (%7) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:4} : () -> tensor<f32>
    (%8) = "pd_op.divide" (%6, %7) {stop_gradient:[true]} : (tensor<1x4x5x7xf32>, tensor<f32>) -> tensor<1x4x5x7xf32>
    (%9) = "pd_op.add" (%8, %2) {stop_gradient:[true]} : (tensor<1x4x5x7xf32>, tensor<7xf32>) -> tensor<1x4x5x7xf32>
    (%10) = "pd_op.softmax" (%9) {axis:3,stop_gradient:[true]} : (tensor<1x4x5x7xf32>) -> tensor<1x4x5x7xf32>
    (%11) = "pd_op.matmul" (%10, %5) {stop_gradient:[true],transpose_x:false,transpose_y:false} : (tensor<1x4x5x7xf32>, tensor<1x4x7x16xf32>) -> tensor<1x4x5x16xf32>
    () = "pd_op.fetch" (%11) {name:"fetch_name_0"} : (tensor<1x4x5x16xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"query",shape:[1,4,5,16],stop_gradient:[true]} : () -> tensor<1x4x5x16xf32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"key",shape:[1,2,7,16],stop_gradient:[true]} : () -> tensor<1x2x7x16xf32>
    (%2) = "pd_op.data" () {dtype:float32,lod_level:0,name:"bias",shape:[7],stop_gradient:[true]} : () -> tensor<7xf32>
    (%3) = "pd_op.reshape" (%1) {shape:[1,2,1,7,16],stop_gradient:[true]} : (tensor<1x2x7x16xf32>) -> tensor<1x2x1x7x16xf32>
    (%4) = "pd_op.reshape" (%3) {shape:[1,2,7,16],stop_gradient:[true]} : (tensor<1x2x1x7x16xf32>) -> tensor<1x2x7x16xf32>
    (%5) = "pd_op.reshape" (%3) {shape:[1,2,7,16],stop_gradient:[true]} : (tensor<1x2x1x7x16xf32>) -> tensor<1x2x7x16xf32>
    (%6) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:0.25} : () -> tensor<f32>
    (%7, %8, %9) = "piragua.blocked_attention" (%0, %4, %5, %6, <<NULL VALUE>>, %2, <<NULL VALUE>>, <<NULL VALUE>>) {fill:0,groups:2,is_causal:false,stop_gradient:[true,true,true]} : (tensor<1x4x5x16xf32>, tensor<1x2x7x16xf32>, tensor<1x2x7x16xf32>, tensor<f32>, <<NULL TYPE>>, tensor<7xf32>, <<NULL TYPE>>, <<NULL TYPE>>) -> tensor<1x4x5x16xf32>, tensor<1x4x5xf32>, tensor<1x4x5xf32>
    () = "pd_op.fetch" (%7) {name:"fetch_name_0"} : (tensor<1x4x5x16xf32>) ->
}
