"""Ops that reduce axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.dispatch import Axes, Tensor
from piragua._src.formats.forms import (
    Bool,
    I64s,
    MaybeType,
    attr,
    first_present,
    legacy,
    reads,
    same,
    slot,
    slots,
    writes,
    written,
)
from piragua._src.ops import reduction
from piragua._src.ops.basic import as_type

same("amax", reduction.amax, "x", axis=I64s, keepdim=Bool)
same("amin", reduction.amin, "x", axis=I64s, keepdim=Bool)
same("mean_all", reduction.mean, "x")


@reads("sum")
def _sum(x: Tensor, axis: Any, *, dtype: MaybeType = None, keepdim: Bool = False) -> Any:
    return reduction.sum(x, axis, dtype, keepdim)


@reads("mean")
def _mean(x: Tensor, axis: Any, *, keepdim: Bool = False) -> Any:
    return reduction.mean(x, axis, keepdim)


@writes(reduction.reduce_sum)
def _(x: Tensor, axis: Axes, keepdim: bool) -> Any:
    return written("sum", x, axis, dtype=x.dtype, keepdim=keepdim)


@writes(reduction.reduce_mean)
def _(x: Tensor, axis: Axes, keepdim: bool) -> Any:
    return written("mean", x, axis, keepdim=keepdim)


def _over_dim(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(
        x: Tensor,
        dim: Any = (0,),
        *,
        keep_dim: Bool = False,
        reduce_all: Bool = False,
        out_dtype: MaybeType = None,
    ) -> Tensor:
        x = as_type(x, out_dtype or x.dtype)
        return function(x, None if reduce_all else dim, keepdim=keep_dim)

    return apply


for _name, _function in {
    "sum": reduction.sum,
    "mean": reduction.mean,
    "amax": reduction.amax,
    "amin": reduction.amin,
}.items():
    legacy(
        f"reduce_{_name}",
        _over_dim(_function),
        dim=first_present(slot("AxisTensor"), slots("AxisTensorList"), attr("dim")),
        ignore=["in_dtype"],
    )
legacy("mean", "mean_all")
