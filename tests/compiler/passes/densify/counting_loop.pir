// A loop that counts from 0 writes rows of a tensor, and not elements of an array.
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[],stop_gradient:[true]} : () -> tensor<f32>
    (%1) = "pd_op.full" () {dtype:bool,shape:[],stop_gradient:[true],value:true} : () -> tensor<b>
    (%2) = "pd_op.full" () {dtype:int64,shape:[],stop_gradient:[true],value:0} : () -> tensor<i64>
    (%3) = "pd_op.create_array" () {dtype:float32,shape:null,stop_gradient:[true]} : () -> pd_op.tensor_array<f32>
    (%4, %5, %6, %7) = "pd_op.while" (cond=%1, inputs=%1, %2, %0, %3) {
    ^%arg_0 {stop_gradient:true}, %arg_1 {stop_gradient:true}, %arg_2 {stop_gradient:true}, %arg_3 {stop_gradient:true}
        (%8) = "pd_op.full" () {dtype:int64,shape:[],stop_gradient:[true],value:1} : () -> tensor<i64>
        (%9) = "pd_op.add" (%arg_1, %8) {stop_gradient:[true]} : (tensor<i64>, tensor<i64>) -> tensor<i64>
        (%10) = "pd_op.full" () {dtype:int64,shape:[],stop_gradient:[true],value:3} : () -> tensor<i64>
        (%11) = "pd_op.less_than" (%9, %10) {stop_gradient:[true]} : (tensor<i64>, tensor<i64>) -> tensor<b>
        (%12) = "pd_op.neg" (%arg_2) {stop_gradient:[true]} : (tensor<f32>) -> tensor<f32>
        (%13) = "pd_op.array_write" (%arg_3, %arg_2) {i:item(%arg_1,0),stop_gradient:[true]} : (pd_op.tensor_array<f32>, tensor<f32>) -> pd_op.tensor_array<f32>
        () = "cf.yield" (%11, %11, %9, %12, %13) {} : (tensor<b>, tensor<b>, tensor<i64>, tensor<f32>, pd_op.tensor_array<f32>) ->
    }
    (%14, %15) = "pd_op.array_to_tensor" (%7) {axis:0,stop_gradient:[true,true],use_stack:true} : (pd_op.tensor_array<f32>) -> tensor<-1xf32>, tensor<-1xi32>
    () = "pd_op.fetch" (%14) {name:"y"} : (tensor<-1xf32>) ->
}
// ---->
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[],stop_gradient:[true]} : () -> tensor<f32>
    (%1) = "pd_op.full" () {dtype:bool,shape:[],stop_gradient:[true],value:true} : () -> tensor<b>
    (%2) = "pd_op.full" () {dtype:int64,shape:[],stop_gradient:[true],value:0} : () -> tensor<i64>
    (%3) = "pd_op.full" () {dtype:float32,shape:[3],stop_gradient:[true],value:0} : () -> tensor<3xf32>
    (%4, %5, %6, %7) = "pd_op.while" (cond=%1, inputs=%1, %2, %0, %3) {
    ^%arg_0 {stop_gradient:true}, %arg_1 {stop_gradient:true}, %arg_2 {stop_gradient:true}, %arg_3 {stop_gradient:true}
        (%8) = "pd_op.full" () {dtype:int64,shape:[],stop_gradient:[true],value:1} : () -> tensor<i64>
        (%9) = "pd_op.add" (%arg_1, %8) {stop_gradient:[true]} : (tensor<i64>, tensor<i64>) -> tensor<i64>
        (%10) = "pd_op.full" () {dtype:int64,shape:[],stop_gradient:[true],value:3} : () -> tensor<i64>
        (%11) = "pd_op.less_than" (%9, %10) {stop_gradient:[true]} : (tensor<i64>, tensor<i64>) -> tensor<b>
        (%12) = "pd_op.neg" (%arg_2) {stop_gradient:[true]} : (tensor<f32>) -> tensor<f32>
        (%13) = "piragua.write_row" (%arg_3, %arg_1, %arg_2) {stop_gradient:[true]} : (tensor<3xf32>, tensor<i64>, tensor<f32>) -> tensor<3xf32>
        () = "cf.yield" (%11, %11, %9, %12, %13) {} : (tensor<b>, tensor<b>, tensor<i64>, tensor<f32>, tensor<3xf32>) ->
    }
    () = "pd_op.fetch" (%7) {name:"y"} : (tensor<3xf32>) ->
}
