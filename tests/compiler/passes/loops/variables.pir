// A variable that never changes is its first value, so its exponential is made once.
// One that is never read goes.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[],stop_gradient:[true]} : () -> tensor<f32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[],stop_gradient:[true]} : () -> tensor<f32>
    (%2) = "pd_op.full" () {dtype:bool,shape:[],stop_gradient:[true],value:true} : () -> tensor<b>
    (%3) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:0} : () -> tensor<f32>
    (%4) = "pd_op.multiply" (%1, %3) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
    (%5) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:2} : () -> tensor<f32>
    (%6) = "pd_op.multiply" (%0, %5) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
    (%7, %8, %9) = "pd_op.while" (cond=%2, inputs=%4, %0, %6) {
    ^%arg_0 {stop_gradient:false}, %arg_1 {stop_gradient:false}, %arg_2 {stop_gradient:false}
        (%10) = "pd_op.exp" (%arg_1) {stop_gradient:[false]} : (tensor<f32>) -> tensor<f32>
        (%11) = "pd_op.add" (%arg_0, %10) {stop_gradient:[false]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
        (%12) = "pd_op.less_than" (%11, %1) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<b>
        (%13) = "pd_op.tanh" (%arg_0) {stop_gradient:[false]} : (tensor<f32>) -> tensor<f32>
        () = "cf.yield" (%12, %11, %arg_1, %13) {} : (tensor<b>, tensor<f32>, tensor<f32>, tensor<f32>) ->
    }
    () = "pd_op.fetch" (%7) {name:"fetch_name_0"} : (tensor<f32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[],stop_gradient:[true]} : () -> tensor<f32>
    (%1) = "pd_op.data" () {dtype:float32,lod_level:0,name:"y",shape:[],stop_gradient:[true]} : () -> tensor<f32>
    (%2) = "pd_op.full" () {dtype:bool,shape:[],stop_gradient:[true],value:true} : () -> tensor<b>
    (%3) = "pd_op.full" () {dtype:float32,shape:[],stop_gradient:[true],value:0} : () -> tensor<f32>
    (%4) = "pd_op.multiply" (%1, %3) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
    (%5) = "pd_op.exp" (%0) {stop_gradient:[false]} : (tensor<f32>) -> tensor<f32>
    (%6) = "pd_op.while" (cond=%2, inputs=%4) {
    ^%arg_0 {stop_gradient:false}
        (%7) = "pd_op.add" (%arg_0, %5) {stop_gradient:[false]} : (tensor<f32>, tensor<f32>) -> tensor<f32>
        (%8) = "pd_op.less_than" (%7, %1) {stop_gradient:[true]} : (tensor<f32>, tensor<f32>) -> tensor<b>
        () = "cf.yield" (%8, %7) {} : (tensor<b>, tensor<f32>) ->
    }
    () = "pd_op.fetch" (%6) {name:"fetch_name_0"} : (tensor<f32>) ->
}
