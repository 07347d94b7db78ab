"""Ops that reduce axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.dispatch import Axes, Tensor
from piragua._src.formats.forms import reads, same, writes, writes_as, written
from piragua._src.formats.kinds import F32, F64, I32, Bool, Hint, I32s, I64s, MaybeType
from piragua._src.formats.rows import attr, first_present, legacy, slot, slots
from piragua._src.formats.table.shapes import as_matrix
from piragua._src.ops import reduction, statistics
from piragua._src.ops.basic import as_type
from piragua._src.ops.exponential import sqrt

same("amax", reduction.amax, "x", axis=I64s, keepdim=Bool)
same("amin", reduction.amin, "x", axis=I64s, keepdim=Bool)
same("max", reduction.max, "x", "axis", keepdim=Bool)
same("min", reduction.min, "x", "axis", keepdim=Bool)
same("all", reduction.reduce_all, "x", axis=I64s, keepdim=Bool)
same("any", reduction.reduce_any, "x", axis=I64s, keepdim=Bool)
same("mean_all", reduction.mean, "x")


@reads("sum")
def _sum(x: Tensor, axis: Any, *, dtype: MaybeType = None, keepdim: Bool = False) -> Any:
    return reduction.sum(x, axis, dtype, keepdim)


@reads("mean")
def _mean(x: Tensor, axis: Any, *, keepdim: Bool = False) -> Any:
    return reduction.mean(x, axis, keepdim)


@reads("prod")
def _prod(x: Tensor, axis: Any, *, keepdim: Bool = False, reduce_all: Bool = False) -> Any:
    return reduction.reduce_prod(x, None if reduce_all else axis, keepdim)


@reads("logsumexp")
def _logsumexp(
    x: Tensor, *, axis: I32s = (), keepdim: Bool = False, reduce_all: Bool = False
) -> Any:
    return reduction.logsumexp(x, None if reduce_all else axis, keepdim)


@reads("nansum")
def _nansum(x: Tensor, *, axis: I64s = (), dtype: MaybeType = None, keepdim: Bool = False) -> Any:
    return statistics.nansum(x, list(axis) or None, dtype, keepdim)


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(
        x: Tensor,
        *,
        axis: I64s = (),
        keepdim: Bool = False,
        unbiased: Hint[Bool] = True,  # `correction` already follows from it
        correction: F64 = 1,
    ) -> Tensor:
        return function(x, list(axis) or None, None, keepdim, correction=correction)

    return apply


reads("var")(_spread(statistics.var))
reads("std")(_spread(statistics.std))


@reads("variance")
def _variance(x: Tensor, *, axis: I64s = (), keepdim: Bool = False) -> Tensor:
    return statistics.var(x, list(axis) or None, False, keepdim)


@reads("norm", results=2)
def _normalised(x: Tensor, *, axis: I32, epsilon: F32 = 1e-10, is_test: Hint[Bool] = True) -> Any:
    length = sqrt(reduction.reduce_sum(x * x, axis, True) + epsilon)
    return x / length, length


def _cos_sim(x: Tensor, y: Tensor) -> Tensor:
    x, y = as_matrix(x), as_matrix(y)
    product, *squares = (reduction.reduce_sum(z, 1, True) for z in (x * y, x * x, y * y))
    return product / (sqrt(squares[0]) * sqrt(squares[1]))


writes_as(reduction.amax, "max")
writes_as(reduction.amin, "min")
writes_as(reduction.reduce_mean, "mean")


@writes(reduction.reduce_prod)
def _(x: Tensor, axis: Axes, keepdim: bool) -> Any:
    return written("prod", x, axis, keepdim=keepdim, reduce_all=len(axis) == x.ndim)


@writes(reduction.reduce_sum)
def _(x: Tensor, axis: Axes, keepdim: bool) -> Any:
    return written("sum", x, axis, dtype=x.dtype, keepdim=keepdim)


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


for _name in ("sum", "mean", "amax", "amin", "max", "min", "prod", "all", "any"):
    legacy(
        f"reduce_{_name}",
        _over_dim(getattr(reduction, _name)),
        dim=first_present(slot("AxisTensor"), slots("AxisTensorList"), attr("dim")),
        ignore=["in_dtype"],
    )
legacy("mean", "mean_all")
legacy("logsumexp")
legacy("norm", outputs=["Out", "Norm"])
legacy("cos_sim", _cos_sim)
for _name in ("var", "std", "variance"):
    legacy(_name, outputs=["out"])
legacy("nansum", outputs=["out"])
