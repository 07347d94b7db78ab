"""`decorate`: parameters in low precision, with float32 masters in the optimizer."""

from __future__ import annotations

import functools
from typing import Any

from piragua._src.amp.casting import low_precision_dtype, takes_effect
from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import require
from piragua._src.core.trees import as_list
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import using
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers import norm
from piragua._src.ops.basic import cast
from piragua._src.optimizer.base import Optimizer

_BATCH_NORMS = norm.BatchNorm, norm.BatchNorm1D, norm.BatchNorm2D, norm.BatchNorm3D
_RANGE_NORMS = norm.LayerNorm, norm.InstanceNorm1D, norm.InstanceNorm2D, norm.InstanceNorm3D


def _lower(layers: list[Layer], dtype: DType, excluded: list[Any]) -> None:
    kinds = [*_BATCH_NORMS, norm.SyncBatchNorm, *(x for x in excluded if isinstance(x, type))]
    kinds += _RANGE_NORMS if dtype is dtypes.float16 else ()
    spared = {
        x for root in excluded if isinstance(root, Layer) for x in root.sublayers(include_self=True)
    }
    for layer in layers:
        if layer._cast_to_low_precision and not (layer in spared or isinstance(layer, (*kinds,))):
            layer._dtype = dtype
            for tensor in (*layer.parameters(False), *layer.buffers(False)):
                if tensor.dtype.kind == "f" and tensor.dtype is not dtype:
                    with using(tracer=None, grad_enabled=False):
                        overwrite(tensor, cast(tensor, dtype), rebind=True)


def _convert_state(dtype: DType, state_dict: dict[str, Tensor]) -> None:
    for key, tensor in state_dict.items():
        if tensor.dtype.kind == "f" and tensor.dtype is not dtype:
            with using(tracer=None, grad_enabled=False):
                state_dict[key] = cast(tensor, dtype)
            state_dict[key].name = tensor.name


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: Any = "float16",
    master_weight: bool | None = None,
    save_dtype: Any = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """At level O2, convert the models' parameters to `dtype`, except those of norms.

    The optimizers keep float32 masters, unless `master_weight` is False. With `master_grad`,
    gradients add up in float32. `state_dict` gives `save_dtype`. Return the first two arguments.
    """
    require(level in ("O0", "OD", "O1", "O2"), "level", level, "O0, OD, O1 or O2")
    low, excluded = low_precision_dtype(dtype), as_list(excluded_layers)
    saved = None if save_dtype is None else dtypes.as_dtype(save_dtype)
    require(saved is None or saved in dtypes.FLOATS, "save_dtype", save_dtype, "a float type")
    inner = [getattr(x, "_inner_opt", x) for x in as_list(optimizers)]  # `fleet` wraps them
    for what, items, kinds in (
        ("models", as_list(models), (Layer,)),
        ("optimizers", inner, (Optimizer,)),
        ("excluded_layers", excluded, (Layer, type)),
    ):
        for item in items:
            require(isinstance(item, kinds), what, item, f"of the class {kinds[0].__name__}")
    parameters = [x for model in as_list(models) for x in model.parameters()]
    if level == "O2" and takes_effect(parameters):
        layers = [
            layer for model in as_list(models) for layer in model.sublayers(include_self=True)
        ]
        _lower(layers, low, excluded)
        for optimizer in inner:
            optimizer._multi_precision = master_weight is not False
        for parameter in parameters:
            parameter._has_master_grad = master_grad
        for model in as_list(models):
            if saved:
                model.register_state_dict_hook(functools.partial(_convert_state, saved))
    return models if optimizers is None else (models, optimizers)
