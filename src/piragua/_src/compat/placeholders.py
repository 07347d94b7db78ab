"""Names that packages import whether they use them or not, and that piragua does not support.

Each can be imported and subclassed. Calling it raises an error that ends with the reason here.
"""

_FLEET = "distributed.fleet"
_SHARDS = "distributed.flex_checkpoint.dcp"
_OPTIMIZERS = f"{_FLEET}.meta_optimizers.dygraph_optimizer"
_PARALLEL = f"{_FLEET}.meta_parallel"

BY_REASON: dict[str, dict[str, str]] = {
    "such part of distributed training": {
        "base": "DistributeTranspiler DistributeTranspilerConfig",
        "distributed.communication.reduce": "_get_reduce_op",
        "distributed.communication.batch_isend_irecv": "_coalescing_manager",
        "distributed.auto_parallel._utils": "_patch_grads_for_step",
        "distributed.auto_parallel.intermediate.parallelize": "parallelize_model",
        "distributed.auto_parallel.local_layer": "LocalLayer",
        "distributed.auto_parallel.ring_attention": "shard_seq_load_balance",
        f"{_SHARDS}.sharded_weight": "create_sharded_weight_with_new_local",
        f"{_SHARDS}.load_state_dict": "_load_state_dict get_rank_to_read_files",
        f"{_SHARDS}.save_state_dict": "dedup_key_in_dict",
        f"{_SHARDS}.utils": "flatten_state_dict merge_state_dict_metadata",
        "optimizer.fusion_utils": "FusionStorageHelper _share_tensor_ipc_meta",
        "distributed.fsdp.fully_shard": "fully_shard",
        f"{_FLEET}.model": "PipelineParallel",
        f"{_FLEET}.recompute.recompute": "check_recompute_necessary",
        f"{_FLEET}.utils.hybrid_parallel_util": "unwrap_optimizer",
        f"{_FLEET}.utils.mix_precision_utils": "MixPrecisionOptimizer",
        f"{_FLEET}.utils.sequence_parallel_utils": """AllGatherOp ColumnSequenceParallelLinear
            GatherOp ReduceScatterOp RowSequenceParallelLinear ScatterOp all_gather
            is_sequence_parallel_parameter mark_as_sequence_parallel_parameter
            register_sequence_parallel_allreduce_hooks scatter""",
        f"{_OPTIMIZERS} {_OPTIMIZERS}.dygraph_sharding_optimizer": "DygraphShardingOptimizer",
        f"{_OPTIMIZERS}.dygraph_sharding_optimizer": "DygraphShardingOptimizerV2",
        f"{_OPTIMIZERS} {_OPTIMIZERS}.hybrid_parallel_optimizer": "HybridParallelOptimizer",
        f"{_PARALLEL} {_PARALLEL}.parallel_layers": """LayerDesc LocalSharedLayerDesc PipelineLayer
            SharedLayerDesc""",
        _PARALLEL: "LayerSpec NoPipelineParallel build_spec_layer",
        f"{_PARALLEL}.zero_bubble_utils": "WeightGradStore",
        f"{_PARALLEL}.sharding.group_sharded_optimizer_stage2": "GroupShardedOptimizerStage2",
    },
    "quantization of static Programs": {
        "static.quantization": """AddQuantDequantForInferencePass AddQuantDequantPass
            AddQuantDequantPassV2 ConvertToInt8Pass OutScaleForInferencePass OutScaleForTrainingPass
            PostTrainingQuantization PostTrainingQuantizationProgram QuantWeightPass
            QuantizationFreezePass QuantizationTransformPass QuantizationTransformPassV2
            WeightQuantization""",
        "static.quantization.utils": "load_variable_data",
        "base.framework framework": "IrGraph",
    },
    "calibration of Paddle 2's kind; use PTQ": {
        "quantization.imperative": """AbsmaxQuantizer HistQuantizer ImperativePTQ
            KLQuantizer PTQConfig PerChannelAbsmaxQuantizer""",
    },
    "such GPU kernel": {
        f"{_FLEET}.utils.timer_helper": "_GPUEventTimer",
        "incubate.nn.functional": """build_src_rank_and_local_expert_id cal_aux_loss
            expand_modality_expert_id int_bincount moe_combine moe_gate_dispatch
            moe_gate_dispatch_partial_nosoftmaxtopk""",
        "incubate.tensor.manipulation": "async_offload async_offload_with_offset create_async_load",
    },
}
