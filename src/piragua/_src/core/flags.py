"""Paddle's global flags. Scripts set them to tune its allocator, executor and libraries."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from piragua._src.core.process_state import side_effect

__all__ = ["disable_signal_handler", "get_flags", "set_flags"]

# None of these can change a result, so they are only remembered.
_HINTS: dict[str, Any] = {
    "allocator_strategy": "auto_growth",
    "benchmark": False,
    "call_stack_level": 1,
    "check_nan_inf_level": 0,
    "conv_workspace_size_limit": 512,
    "cpu_deterministic": False,
    "cudnn_batchnorm_spatial_persistent": False,
    "cudnn_deterministic": False,
    "cudnn_exhaustive_search": False,
    "eager_delete_scope": True,
    "eager_delete_tensor_gb": 0.0,
    "embedding_deterministic": 0,
    "enable_pir_api": True,
    "enable_pir_in_executor": False,
    "enable_record_memory": False,
    "fast_eager_deletion_mode": True,
    "fraction_of_cpu_memory_to_use": 1.0,
    "fraction_of_cuda_pinned_memory_to_use": 0.5,
    "fraction_of_gpu_memory_to_use": 0.92,
    "gpu_memory_limit_mb": 0,
    "initial_cpu_memory_in_mb": 500,
    "initial_gpu_memory_in_mb": 0,
    "log_memory_stats": False,
    "max_inplace_grad_add": 0,
    "memory_fraction_of_eager_deletion": 1.0,
    "new_executor_use_inplace": False,
    "paddle_num_threads": 1,
    "pir_apply_inplace_pass": True,
    "reallocate_gpu_memory_in_mb": 0,
    "sort_sum_gradient": False,
    "use_autotune": False,
    "use_cinn": False,
    "use_mkldnn": False,
    "use_onednn": False,
    "use_pinned_memory": True,
    "use_system_allocator": False,
}
# These would change what a script does, so they can have only this value.
_FIXED: dict[str, Any] = {"check_nan_inf": False, "use_stride_kernel": True}
_OWN: dict[str, Any] = {"amp_on_cpu": False}  # Paddle does not have these
_values = {f"FLAGS_{name}": value for name, value in (_HINTS | _FIXED | _OWN).items()}


def get_flags(flags: str | Iterable[str]) -> dict[str, Any]:
    """Return the value of a flag, or of each of several, by name."""
    if not isinstance(flags, (str, list, tuple)):
        raise TypeError(f"get_flags: needs a name or a list of names, not {type(flags).__name__}")
    names = [flags] if isinstance(flags, str) else flags
    for name in names:
        if name not in _values:
            raise ValueError(f"there is no flag {name!r:.60}")
    return {name: _values[name] for name in names}


@side_effect
def set_flags(flags: Mapping[str, Any]) -> None:
    """Give flags new values. If one is refused, none changes."""
    if not isinstance(flags, dict):
        raise TypeError(f"set_flags: needs a dict, not {type(flags).__name__}")
    for name, value in get_flags(list(flags)).items():
        if name.removeprefix("FLAGS_") in _FIXED and flags[name] != value:
            raise NotImplementedError(f"set_flags: {name} can only be {value}")
    _values.update(flags)


def disable_signal_handler() -> None:
    """Leave signals to Python and to other libraries, which piragua does anyway."""
