"""Extra attributes: what Paddle attaches to an op besides its meaning. They never reach our ops."""

from __future__ import annotations

from typing import Any

_BOOKKEEPING = (
    *("op_role", "op_role_var", "op_namescope", "op_device", "op_callstack", "op_dist_attr"),
    *("struct_name", "name", "origin_id", "chunk_id", "stop_gradient", "persistable"),
    *("skip_eager_deletion_vars", "grad_inplace", "inplace", "infer_flags", "is_test"),
    "@ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@",
    "@ENABLE_CACHE_RUNTIME_CONTEXT@",
)
_CHOICE_OF_KERNEL = (
    *("use_cudnn", "use_gpudnn", "use_mkldnn", "use_onednn", "mkldnn_data_type"),
    *("onednn_data_type", "use_quantizer", "force_fp32_output", "force_cpu", "place", "place_type"),
    *("workspace_size_MB", "exhaustive_search", "use_addto", "x_data_format", "y_data_format"),
    *("Scale_x", "Scale_y", "Scale_in", "Scale_in_eltwise", "Scale_weights", "Scale_out"),
    *("Scale_data", "Shift_data", "scale_data", "shift_data"),
    *("scale_x", "scale_y", "scale_in", "scale_in_eltwise", "scale_weights", "scale_out"),
)
_PARAMETER_SERVER = (
    *("is_sparse", "is_distributed", "remote_prefetch", "epmap", "table_names", "table_class"),
    *("height_sections", "trainer_id", "entry", "entry_config", "slot"),
)
_CALIBRATION = (
    *("with_quant_attr", "out_threshold", "skip_quant", "quantization_type", "bit_length"),
    *("activation_bits", "weight_bits", "support_int8"),
)
# These qualify a fusion, and mean nothing unless one of `SWITCHES` turns it on.
_FUSION_DETAILS = ("fuse_alpha", "fuse_beta", "fuse_brelu_threshold")

EXTRA_ATTRIBUTES = frozenset(
    _BOOKKEEPING + _CHOICE_OF_KERNEL + _PARAMETER_SERVER + _CALIBRATION + _FUSION_DETAILS
)

# Paddle's own passes set these, and then they do change results. They are extra only while off.
SWITCHES = frozenset(
    {
        *("fuse_activation", "fuse_relu", "fuse_brelu", "fuse_with_relu"),
        *("fuse_relu_before_depthwise_conv", "fuse_residual_connection"),
        *("fused_reshape_X", "fused_reshape_Y", "fused_reshape_Out"),
        *("fused_transpose_X", "fused_transpose_Y", "fused_transpose_Out"),
    }
)


def is_extra(name: str, value: Any) -> bool:
    """Tell whether an attribute that an op does not ask for can be left out."""
    if name in SWITCHES:
        return not value
    # Calibration also records a threshold for each slot, such as `Out0_threshold`.
    return name in EXTRA_ATTRIBUTES or (name[:1].isupper() and name.endswith("_threshold"))
