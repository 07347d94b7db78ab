"""The flags that tune Paddle's allocator, executor, compiler and libraries, with their defaults."""

from __future__ import annotations

_MANY: list[tuple[bool | int | str, str]] = [
    (
        True,
        """add_dependency_for_communication_op auto_free_cudagraph_allocations_on_launch
        communicator_is_sgd_optimizer comp_skip_default_ops convert_all_blocks
        eager_delete_scope enable_api_kernel_fallback enable_auto_detect_gpu_topo
        enable_auto_layout_pass enable_auto_rdma_trans enable_cse_in_dy2st
        enable_fuse_parallel_matmul_pass enable_pir_api enable_pir_in_executor
        enable_pir_with_pt_in_dy2st fast_eager_deletion_mode gpugraph_load_node_list_into_hbm
        graph_embedding_split_infer_mode logging_trunc_pir_py_code
        multi_node_sample_use_gpu_table new_executor_use_local_scope offload_inplace_tensor
        pir_apply_inplace_pass prim_skip_dynamic sync_nccl_allreduce tcp_store_using_libuv
        use_pinned_memory use_stream_safe_cuda_allocator use_stride_compute_kernel""",
    ),
    (
        False,
        """all_blocks_convert_trt allreduce_record_one_event ap_enable_classic_gemm_epilogue
        apply_pass_to_program async_fast_eager_deletion_mode batch_norm_use_miopen benchmark
        benchmark_nccl blha_use_fp32_qk_sum cache_inference_while_scope check_cuda_error
        check_infer_symbolic cinn_debug conv2d_disable_cudnn cpu_deterministic
        cublas_allow_tf32 cuda_core_int8_gemm cudnn_allow_tf32
        cudnn_batchnorm_spatial_persistent cudnn_deterministic cudnn_exhaustive_search
        dataloader_use_file_descriptor disable_dyshape_in_train dump_vmm_allocation_info
        eager_communication_connection einsum_opt enable_all2all_use_fp16 enable_ap
        enable_async_trace enable_auto_growth_allocator_add_lock
        enable_auto_layout_pass_in_inference enable_auto_parallel_align_mode
        enable_auto_recompute enable_blaslt_global_search enable_cinn_accuracy_check
        enable_cinn_kernel_cache enable_collect_shape enable_compact_mem
        enable_cublas_tensor_op_math enable_cudnn_frontend enable_dependency_builder_debug_info
        enable_exit_when_partial_worker enable_fusion_fallback enable_fusion_result_check
        enable_graph_multi_node_sampling enable_neighbor_list_use_uva enable_opt_get_features
        enable_pir_in_executor_trace_run enable_record_memory enable_sparse_inner_gather
        enable_tracker_all2all enable_unique_name force_stride_compute_contig_out
        fused_multi_transformer_op_use_mbfmha gemm_use_half_precision_compute_type
        gpugraph_debug_gpu_memory gpugraph_enable_gpu_direct_access
        gpugraph_enable_hbm_table_collision_stat gpugraph_enable_print_op_debug
        gpugraph_enable_segment_merge_grads gpugraph_force_device_batch_num_equal
        graph_get_neighbor_id graph_load_in_parallel graph_metapath_split_opt
        init_allocated_mem log_memory_stats logging_pir_py_code_dump_symbolic_dims
        manually_trans_conv_filter merge_all_horizontal_groups native_compact
        nccl_blocking_wait new_executor_sequential_run new_executor_serial_run
        new_executor_static_build new_executor_use_cuda_graph new_executor_use_inplace
        npu_storage_format parameters_persistent_mode_in_dy2st pinned_memory_as_cpu_backend
        pir_interpreter_record_stream_for_gc_cache prim_all prim_backward prim_check_ops
        prim_enable_dynamic prim_forward prim_log print_kernel_run_info print_offload_info
        query_dest_rank_by_multi_node reader_queue_speed_test_mode record_alloc_event
        run_kp_kernel save_cf_stack_op share_tensor_for_grad_tensor_holder sort_sum_gradient
        specialize_device_in_dy2st sync_after_alloc tensor_md5_checksum_use_binary_format
        trt_ibuilder_cache try_allocate use_accuracy_compatible_kernel
        use_auto_growth_pinned_allocator use_auto_growth_v2 use_autotune use_cinn
        use_cuda_malloc_async_allocator use_cuda_managed_memory use_default_stream
        use_fast_math use_legacy_gemm use_legacy_linear use_mkldnn use_onednn use_shm_cache
        use_system_allocator use_virtual_memory_auto_growth use_xqa_optim""",
    ),
    (
        "",
        """allow_cinn_ops cinn_kernel_cache_save_path cublas_dir cublaslt_device_best_config
        cuda_cccl_dir cuda_dir cuda_graph_blacklist cudnn_dir cupti_dir curand_dir cusolver_dir
        cusparse_dir cusparselt_dir deny_cinn_ops disable_logging_op_attr_list
        enable_custom_engine force_sync_ops hml_dir ir_inplace_kernel_blacklist lapack_dir
        mkl_dir mklml_dir nccl_dir nvidia_package_dir op_dir prim_backward_blacklist
        prim_forward_blacklist selected_gpus tensorrt_dir tracer_onednn_ops_off
        tracer_onednn_ops_on win_cuda_bin_dir""",
    ),
    (
        0,
        """auto_growth_chunk_size_in_mb cublaslt_exhaustive_search_times
        deep_ep_comm_prealloc_in_mb dist_threadpool_size dygraph_debug embedding_deterministic
        enable_adjust_op_order executor_log_deps_every_microseconds gpu_memory_limit_mb
        gpugraph_dedup_pull_push_mode gpugraph_offload_param_stat
        gpugraph_sparse_table_storage_mode initial_gpu_memory_in_mb inner_op_parallelism
        large_pool_auto_growth_chunk_size_in_mb large_pool_pre_alloc_in_mb max_inplace_grad_add
        reallocate_gpu_memory_in_mb small_pool_auto_growth_chunk_size_in_mb
        small_pool_pre_alloc_in_mb small_pool_size_in_mb vmm_large_pool_min_growth_size_in_mb
        vmm_large_pool_pre_alloc_in_mb vmm_pre_alloc_in_mb vmm_small_pool_min_growth_size_in_mb
        vmm_small_pool_pre_alloc_in_mb""",
    ),
    (
        1,
        """call_stack_level fuse_parameter_groups_size gpugraph_storage_mode host_trace_level
        multiple_of_cupti_buffer_size paddle_num_threads vmm_small_pool_size_in_mb""",
    ),
]

HINTS: dict[str, bool | int | float | str] = {
    **{name: default for default, names in _MANY for name in names.split()},
    "accuracy_check_atol_bf16": 0.001,
    "accuracy_check_atol_fp16": 0.001,
    "accuracy_check_atol_fp32": 1e-06,
    "accuracy_check_rtol_bf16": 0.001,
    "accuracy_check_rtol_fp16": 0.001,
    "accuracy_check_rtol_fp32": 1e-06,
    "alignment_size": 256,
    "allocator_strategy": "auto_growth",
    "async_trace_count": 5,
    "communicator_max_merge_var_num": 20,
    "communicator_send_queue_size": 20,
    "conv_workspace_size_limit": 512,
    "cse_max_count": -1,
    "cuda_malloc_async_pool_memory_throttle_ratio": 0.8,
    "cudnn_exhaustive_search_times": -1,
    "cur_allocated_threshold_in_gb": 55,
    "eager_delete_tensor_gb": 0.0,
    "flash_attn_version": 2,
    "fraction_of_cpu_memory_to_use": 1.0,
    "fraction_of_cuda_pinned_memory_to_use": 0.5,
    "fraction_of_gpu_memory_to_use": 0.92,
    "fuse_parameter_memory_size": -1.0,
    "get_host_by_name_time": 120,
    "gpu_allocator_retry_time": 10000,
    "gpugraph_hbm_table_load_factor": 0.75,
    "gpugraph_merge_grads_segment_size": 128,
    "gpugraph_offload_gather_copy_maxsize": 16,
    "gpugraph_offload_param_extends": ".w_0_moment,.b_0_moment",
    "gpugraph_parallel_copyer_split_maxsize": 64,
    "gpugraph_parallel_stream_num": 8,
    "gpugraph_slot_feasign_max_num": 5,
    "graph_neighbor_size_percent": 1.0,
    "initial_cpu_memory_in_mb": 500,
    "jit_engine_type": "Predictor",
    "local_exe_sub_scope_limit": 256.0,
    "logging_pir_py_code_int_tensor_element_limit": 2048,
    "max_reserved_threshold_in_gb": 70,
    "memory_fraction_of_eager_deletion": 1.0,
    "multi_block_attention_min_partition_size": 1024,
    "offload_retry_times": -1,
    "pir_broadcast_tree_limit": 32,
    "rpc_deadline": 180000,
    "rpc_retry_times": 3,
    "search_cache_max_number": 1000000,
    "static_runtime_data_save_path": "./",
    "tcp_max_syn_backlog": 2048,
    "tensor_md5_checksum_precision": 3,
    "tensor_operants_mode": "eager",
    "tracer_profile_fname": "xxgperf",
    "trt_engine_serialized_path": "./",
    "trt_min_group_size": 3,
}
