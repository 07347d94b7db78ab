"""Where each private module of Paddle gets its names.

A key lists modules. Its row gives, for each source under `piragua`, the names to take: `name`,
`new=old`, or `*` for all that are public. A module with `__wrapped__` can be called, as that
function. A module may be in several rows.
"""

_FRAMEWORK = "_src.compat.framework"
_DISTRIBUTED = "_src.distributed"
_FLEET = "_src.compat.fleet"
_PIR = "_src.compat.pir"
_FUSED = "_src.compat.fused"
_INTERNALS = "_src.compat.internals"


def _under(package: str, names: str) -> str:
    return " ".join(f"{package}.{name}" for name in names.split())


# Other names of whole packages.
RENAMED = {
    "fluid": "base",
    "framework.base": "base.dygraph",
    "framework.core": "base.core",
    "core": "base.core",
    "base.libpaddle": "base.core",
}

MODULES: dict[str, dict[str, str]] = {
    # The modules in which Paddle defines its public names.
    "tensor": {"": "* __wrapped__=as_tensor"},
    _under("tensor", "attribute creation einsum linalg logic manipulation math ops"): {"": "*"},
    _under("tensor", "random search stat"): {"": "*"},
    "tensor tensor.linalg": {"linalg": "*"},
    "tensor tensor.search": {"_src.ops.sampling": "top_p_sampling"},
    "tensor.search": {_INTERNALS: "_restrict_nonzero"},
    "tensor.einsum": {"": "__wrapped__=einsum"},
    "tensor tensor.array": {
        "_src.control": "array_length array_read array_write create_array tensor_array_to_tensor"
    },
    "nn.layer nn.loss nn.clip": {"nn": "*"},
    _under("nn.layer", "activation common container conv distance layers loss norm"): {"nn": "*"},
    _under("nn.layer", "pooling rnn transformer vision"): {"nn": "*"},
    "nn.layer.conv": {"_src.nn.layers.conv": "_ConvNd"},
    "nn.layer.norm": {"_src.nn.layers.norm": "_BatchNormBase _InstanceNormBase"},
    "nn.layer.layers": {
        "_src.nn.hooks": "HookRemoveHelper",
        _FRAMEWORK: "in_declarative_mode in_to_static_mode",
    },
    "nn.layer.transformer": {
        "_src.nn.layers.transformer": "_convert_param_attr_to_list=attr_for_each",
        "_src.ops.nn.attention": "_convert_attention_mask=as_bias",
    },
    "nn.parameter": {"nn": "Parameter"},
    "nn.modules nn.modules.container nn.modules.module": {"nn": "*"},
    "nn.functional.conv": {_INTERNALS: "_conv_nd"},
    "nn.initializer.lazy_init": {"": "LazyGuard", _INTERNALS: "lazy_init_helper"},
    "nn.decode": {"_src.nn.decoding": "* Decoder"},
    "nn.functional.flash_attention": {
        "_src.ops.nn.attention": "* flash_attention",
        "_src.ops.nn.packed_attention": "* flash_attn_unpadded",
        "nn.functional": "sdp_kernel",
    },
    "nn.quant": {"_src.quantization.layers": "Stub", "_src.ops.weight_only": "*"},
    "nn.quant.quantized_linear": {"_src.ops.weight_only": "* _get_arch_info=default_arch"},
    "nn.quant.quant_layers": {"_src.quantization.fake_layers": "*"},
    "nn.quant.qat": {"_src.quantization.layers": "QuantedConv2D QuantedLinear"},
    "nn.quant.format": {
        "_src.quantization.converted": """ConvertibleQuantedLayer LinearDequanter LinearQuanter
            LinearQuanterDequanter"""
    },
    "nn.clip": {"_src.optimizer.clip": "ClipGradBase", _FRAMEWORK: "_squared_l2_norm"},
    _under("nn.functional", "activation common conv extension input loss norm pooling vision"): {
        "nn.functional": "*"
    },
    _under(
        "nn.initializer",
        "assign bilinear constant dirac initializer kaiming normal orthogonal uniform xavier",
    ): {"nn.initializer": "*"},
    _under("optimizer", "adam adamw momentum optimizer sgd"): {"optimizer": "*"},
    _under("optimizer", "adadelta adagrad adamax asgd lamb lbfgs nadam radam rmsprop rprop"): {
        "optimizer": "*"
    },
    "hapi hapi.model": {"": "Model"},
    "hapi.model": {_INTERNALS: "_all_gather"},
    "hapi hapi.model_summary": {"": "summary"},
    "hapi hapi.dynamic_flops": {"": "flops"},
    "hapi.callbacks": {"callbacks": "*"},
    "hapi.hub": {"hub": "*"},
    "metric.metrics": {"metric": "*"},
    "amp.grad_scaler": {"amp": "GradScaler"},
    _under("quantization", "base_observer base_quanter config ptq qat"): {"quantization": "*"},
    "quantization.imperative": {
        "_src.quantization.imperative": "ImperativeQuantAware",
        _INTERNALS: "SUPPORT_ACT_QUANTIZERS=NONE_SUPPORTED SUPPORT_WT_QUANTIZERS=NONE_SUPPORTED",
    },
    "static.quantization.quant_config": {
        _INTERNALS: """SUPPORT_ACT_QUANTIZATION_OP_DICT=NONE_SUPPORTED
            SUPPORT_WEIGHT_QUANTIZATION_OP_DICT=NONE_SUPPORTED"""
    },
    "vision.image": {"_src.vision.images": "*"},
    _under("vision.models", "densenet inceptionv3 lenet shufflenetv2 squeezenet"): {
        "vision.models": "*"
    },
    _under("vision.models", "mobilenetv1 mobilenetv2 mobilenetv3"): {"vision.models": "*"},
    "jit.translated_layer": {"jit": "TranslatedLayer"},
    "static.io": {"static": "*", "_src.compat.fluid.saving": "load_vars save_vars"},
    "static.input": {"static": "InputSpec data"},
    # PyTorch's modules.
    "functional": {
        "": """atleast_1d atleast_2d atleast_3d broadcast_shapes einsum meshgrid norm
            unique_consecutive""",
        "compat": "split",
    },
    "special": {"": "expm1 logsumexp", "compat.nn.functional": "softmax"},
    "random": {_INTERNALS: "initial_seed"},
    _under(
        "distribution",
        """bernoulli beta binomial categorical cauchy chi2 continuous_bernoulli dirichlet
        distribution exponential exponential_family gamma geometric gumbel independent kl laplace
        lkj_cholesky lognormal multinomial multivariate_normal normal poisson student_t transform
        transformed_distribution uniform""",
    ): {"distribution": "*"},
    "io.reader io.dataloader": {"io": "*"},
    _under("io.dataloader", "batch_sampler dataset sampler worker"): {"io": "*"},
    "io.reader": {_INTERNALS: "use_pinned_memory"},
    "io.dataloader.collate": {"_src.data.batches": "default_collate_fn default_convert_fn"},
    "io.dataloader.dataloader_iter": {"_src.data.loader": "_DataLoaderIterBase=Epoch"},
    "cuda": {
        "device": """device device_count empty_cache is_available is_bf16_supported manual_seed
            manual_seed_all=manual_seed synchronize Event Stream StreamContext current_stream
            get_device_capability get_device_name get_device_properties get_rng_state
            get_stream_from_external ipc_collect max_memory_allocated memory_allocated
            memory_reserved reset_peak_memory_stats set_device set_rng_state set_stream
            stream=stream_guard""",
        "_src.tensor.devices": "current_device",
        "_src.tensor.memory": "mem_get_info",
    },
    "jit.api": {"jit": "*", _INTERNALS: "set_dynamic_shape"},
    "jit.marker": {"jit": "not_to_static", _FRAMEWORK: "unified"},
    "jit.dy2static.program_translator": {"_src.jit.function": "StaticFunction"},
    "profiler.profiler profiler.utils": {"profiler": "*"},
    "vision.models.resnet": {"_src.vision.models.resnet": "*"},
    "utils.download": {
        "_src.download": "* _decompress=unpack _get_unique_endpoints=one_for_each_host"
    },
    "utils.layers_utils": {"_src.core.nests": "*"},
    # The framework, as it was before Paddle 2 and still is underneath.
    "base base.framework framework": {
        "": "CPUPlace CUDAPinnedPlace CUDAPlace ParamAttr get_flags is_compiled_with_cuda set_flags"
    },
    "base base.framework": {
        "static": """Program Variable cpu_places default_main_program default_startup_program
            device_guard name_scope program_guard"""
    },
    "base base.executor": {"static": "CompiledProgram Executor global_scope scope_guard"},
    "base base.core": {
        "_src.static.scopes": "DenseTensor LoDTensor=DenseTensor Scope Tensor=DenseTensor"
    },
    "base": {"_src.compat.lod_tensors": "create_lod_tensor create_random_int_lodtensor"},
    "base base.framework framework common_ops_import": {
        "": "in_dygraph_mode=in_dynamic_mode in_dynamic_mode",
        _FRAMEWORK: "in_dynamic_or_pir_mode in_pir_mode use_pir_api",
    },
    "base.framework framework": {
        "pir": "Block",
        _FRAMEWORK: """_current_expected_place _current_expected_place_=_current_expected_place
            dygraph_only non_static_only""",
    },
    "base.framework framework framework.io": {"nn": "EagerParamBase=Parameter Parameter"},
    "base.framework base.data_feeder framework common_ops_import": {
        _FRAMEWORK: "convert_dtype",
        "_src.core.dtypes": "convert_np_dtype_to_dtype_=as_dtype",
    },
    "base.core": {
        "": "CPUPlace CUDAPinnedPlace CUDAPlace is_compiled_with_cuda is_compiled_with_xpu",
        "_src.core.cores": "set_num_threads",
        _INTERNALS: "_has_grad _set_has_grad default_cuda_generator",
        "_src.core.places": "Place",
        _PIR: "call_vjp has_vjp",
        "_src.formats.storage": "MmapStorage frombuffer",
        "inference": "AnalysisConfig=Config PaddleDType=DataType",
        "_src.inference.first_predictor": "PaddleBuf PaddleTensor create_paddle_predictor",
        _FRAMEWORK: """DataType VarDesc default_cpu_generator size_of_dtype
            _set_prim_all_enabled=set_decomposition set_prim_eager_enabled=set_decomposition""",
    },
    "base.core.eager": {
        "": "Tensor",
        _INTERNALS: "register_saved_tensors_hooks reset_saved_tensors_hooks",
    },
    # PIR, as Paddle's own tests and passes use it.
    "base.core.pir": {
        "pir": "*",
        "_src.static.insertion": "InsertionPoint",
        "_src.static.inspection": "IfOp WhileOp",
        _PIR: "append_shadow_output build_pipe_for_block clone_program get_used_external_value",
    },
    "pir.core": {
        "static": "default_main_program default_startup_program program_guard",
        "_src.core.dtypes": "convert_np_dtype_to_dtype_=as_dtype",
        _PIR: "create_parameter",
    },
    "pir_utils": {
        _PIR: """DygraphOldIrGuard=DygraphPirGuard DygraphPirGuard IrGuard OldIrGuard=IrGuard
            test_with_pir_api=in_static_mode"""
    },
    "autograd.ir_backward": {_PIR: "calc_gradient calc_gradient_helper grad"},
    "autograd.backward_utils": {_PIR: "ValueDict ValueSet"},
    "autograd.ir_backward base.backward": {"static": "append_backward"},
    "base.backward": {"static": "calc_gradient=gradients gradients"},
    "base.compiler": {"static": "BuildStrategy CompiledProgram"},
    "tensor tensor.creation": {_PIR: "fill_constant"},
    "incubate.layers incubate.layers.nn": {_PIR: "shuffle_batch"},
    "static.nn.control_flow": {
        "static": "Print",
        "static.nn": "case cond switch_case while_loop",
        "_src.static.blocks": "Assert Switch While",
    },
    "static.nn.common static.nn.sequence_lod": {"static.nn": "*"},
    "base base.core framework": {"_src.core.places": "*"},
    "framework base.framework": {
        _INTERNALS: """_create_tensor _dygraph_tracer _no_check_dy2st_diff
            _stride_in_no_check_dy2st_diff=_no_check_dy2st_diff"""
    },
    "base.dygraph base.dygraph.base": {
        "": "grad no_grad to_variable=to_tensor",
        _FRAMEWORK: "guard in_declarative_mode in_to_static_mode",
    },
    "base.param_attr": {"": "ParamAttr"},
    "base.unique_name": {"utils.unique_name": "*"},
    "framework": {"": "get_default_dtype no_grad seed set_default_dtype"},
    "framework framework.io": {"": "load save"},
    "framework.random": {
        "": "get_cuda_rng_state get_rng_state seed set_rng_state",
        _INTERNALS: "_manual_program_seed",
    },
    "framework.recall_error": {_FRAMEWORK: "LOSS_INF_ERROR LOSS_NAN_ERROR"},
    "static.amp": {_FRAMEWORK: "fp16_guard"},
    "dataset.common": {"_src.download": "md5file"},
    # Every op that a file can hold.
    "_C_ops": {"_src.compat.c_ops": "*"},
    "_legacy_C_ops base.core.ops": {"_src.compat.legacy_c_ops": "*"},
    "base.layer_helper common_ops_import framework": {"_src.compat.legacy_ops": "LayerHelper"},
    "base.data_feeder common_ops_import": {
        "_src.compat.checks": "check_dtype check_type check_variable_and_dtype"
    },
    "common_ops_import": {"static": "Variable"},
    "incubate.optimizer": {"optimizer": "LBFGS"},
    "incubate incubate.optimizer": {"_src.compat.averaging": "LookAhead ModelAverage"},
    "incubate.optimizer.functional": {"_src.compat.minimizers": "minimize_bfgs minimize_lbfgs"},
    "incubate.optimizer.functional.bfgs": {"_src.compat.minimizers": "minimize_bfgs"},
    "incubate.optimizer.functional.lbfgs": {"_src.compat.minimizers": "minimize_lbfgs"},
    "incubate.autograd incubate.autograd.functional": {
        "_src.compat.products": "Hessian Jacobian jvp vjp"
    },
    "incubate incubate.operators": {
        "_src.compat.graphs": """graph_khop_sampler graph_reindex graph_sample_neighbors
            graph_send_recv"""
    },
    "incubate incubate.tensor incubate.tensor.math": {
        "geometric": "segment_max segment_mean segment_min segment_sum"
    },
    # Fused ops, as the ops that they stand for.
    "incubate": {_FUSED: "identity_loss softmax_mask_fuse softmax_mask_fuse_upper_triangle"},
    "incubate.jit": {_FRAMEWORK: "is_inference_mode"},
    "incubate.nn incubate.nn.layer.fused_linear": {_FUSED: "FusedLinear"},
    "incubate.nn incubate.nn.layer.fused_transformer": {
        "_src.compat.fused_layers": """FusedBiasDropoutResidualLayerNorm FusedFeedForward
            FusedMultiHeadAttention FusedTransformerEncoderLayer"""
    },
    "incubate.nn incubate.nn.layer.fused_dropout_add": {
        "_src.compat.fused_layers": "FusedDropoutAdd"
    },
    "incubate.nn.functional": {
        "_src.compat.fused_blocks": """fused_bias_act fused_bias_dropout_residual_layer_norm
            fused_dropout_add fused_feedforward fused_layer_norm fused_linear_activation
            fused_matmul_bias fused_multi_head_attention fused_rms_norm""",
        "nn.functional": "swiglu",
        _FUSED: "fused_linear fused_rms_norm_ext fused_rotary_position_embedding",
    },
    # Training in many processes.
    _under("distributed", "collective communication communication.group parallel"): {
        "distributed": "*",
        "_src.core.groups": "Group",
        f"{_DISTRIBUTED}.environment": "_get_global_group=init_parallel_env",
    },
    "distributed.parallel": {f"{_DISTRIBUTED}.data_parallel": "sync_params_buffers"},
    "distributed.communication.reduce": {"distributed": "ReduceOp __wrapped__=reduce reduce"},
    "distributed.communication.stream": {"distributed.stream": "*"},
    "distributed.flex_checkpoint.dcp.sharded_weight": {
        "distributed": "ShardedWeight build_sharded_state_dict shard_weight"
    },
    "distributed.flex_checkpoint.dcp.save_state_dict": {
        f"{_DISTRIBUTED}.checkpoints": "clear_async_save_task_queue save_state_dict"
    },
    "distributed.flex_checkpoint.dcp.metadata": {
        "_src.formats.shard_metadata": "LocalTensorIndex LocalTensorMetadata Metadata"
    },
    "distributed.fleet.fleet": {"distributed.fleet": "*"},
    "distributed.fleet.base.role_maker": {"distributed.fleet": "PaddleCloudRoleMaker"},
    "distributed.fleet.base.topology": {
        f"{_DISTRIBUTED}.topology": "HybridCommunicateGroup ParallelMode"
    },
    _under("distributed.fleet", "layers.mpu layers.mpu.mp_layers meta_parallel"): {
        f"{_DISTRIBUTED}.layers": "*"
    },
    _under(
        "distributed.fleet", "layers.mpu.random meta_parallel meta_parallel.parallel_layers.random"
    ): {
        f"{_DISTRIBUTED}.streams": "get_rng_state_tracker",
        f"{_DISTRIBUTED}.fleet": "model_parallel_random_seed",
    },
    "distributed.fleet.utils": {f"{_DISTRIBUTED}.recompute": "recompute"},
    "distributed.fleet.recompute distributed.fleet.recompute.recompute": {
        f"{_DISTRIBUTED}.recompute": """__wrapped__=recompute recompute recompute_sequential
            switch_rng_state_tracker"""
    },
    "distributed.fleet.utils.hybrid_parallel_util": {
        f"{_DISTRIBUTED}.data_parallel": "fused_allreduce_gradients_with_group",
        f"{_DISTRIBUTED}.fleet": "fused_allreduce_gradients",
        f"{_DISTRIBUTED}.optimizer": "obtain_optimizer_parameters_list=parameters_of",
    },
    "distributed.fleet.utils.timer_helper": {_FLEET: "get_timers"},
    "distributed.fleet.utils.log_util": {_FLEET: "logger"},
    # Packages import these, and seldom use anything of them.
    "distributed.fleet.layers.mpu.mp_ops": {},
    "incubate.multiprocessing": {},
}
