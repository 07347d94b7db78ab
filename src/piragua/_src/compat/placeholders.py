"""Names that packages import whether they use them or not, and that piragua does not support.

Each can be imported and subclassed. Calling it raises an error that ends with the reason here.
"""

_FLEET = "distributed.fleet"
_OPTIMIZERS = f"{_FLEET}.meta_optimizers.dygraph_optimizer"
_PARALLEL = f"{_FLEET}.meta_parallel"

BY_REASON: dict[str, dict[str, str]] = {
    "training across processes": {
        "distributed.communication.group": "Group _get_global_group",
        "distributed.communication.reduce": "_get_reduce_op",
        "distributed.flex_checkpoint.dcp.sharded_weight": "build_sharded_state_dict",
        "distributed.parallel": "sync_params_buffers",
        f"{_FLEET}.layers.mpu.mp_layers {_PARALLEL}": """ColumnParallelLinear ParallelCrossEntropy
            RowParallelLinear VocabParallelEmbedding""",
        f"{_FLEET}.layers.mpu.random {_PARALLEL} {_PARALLEL}.parallel_layers.random": """
            get_rng_state_tracker""",
        f"{_FLEET}.model": "PipelineParallel",
        f"{_FLEET}.recompute.recompute": "check_recompute_necessary switch_rng_state_tracker",
        f"{_FLEET}.utils.hybrid_parallel_util": "fused_allreduce_gradients",
        f"{_FLEET}.utils.sequence_parallel_utils": """AllGatherOp ColumnSequenceParallelLinear
            GatherOp ReduceScatterOp RowSequenceParallelLinear ScatterOp all_gather
            mark_as_sequence_parallel_parameter scatter""",
        f"{_OPTIMIZERS} {_OPTIMIZERS}.dygraph_sharding_optimizer": "DygraphShardingOptimizer",
        f"{_OPTIMIZERS} {_OPTIMIZERS}.hybrid_parallel_optimizer": "HybridParallelOptimizer",
        f"{_PARALLEL} {_PARALLEL}.parallel_layers": """LayerDesc LocalSharedLayerDesc PipelineLayer
            SharedLayerDesc""",
        f"{_PARALLEL}.sharding.group_sharded_optimizer_stage2": "GroupShardedOptimizerStage2",
    },
    "such GPU kernel": {
        "incubate.tensor.manipulation": "create_async_load",
        "nn.functional.flash_attention": "flashmask_attention",
        "nn.quant": "llm_int8_linear weight_dequantize weight_only_linear weight_quantize",
        "nn.quant.quantized_linear": "_get_arch_info",
    },
    "ops written in C++; `piragua.extend` defines ops in Python": {
        "common_ops_import base.layer_helper framework": "LayerHelper",
    },
}
