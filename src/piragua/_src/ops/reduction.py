"""The reduction family: ops that reduce some axes with a scalar functor."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Amp, Array, Axes, OpDef, Tag, Tensor, public
from piragua._src.dispatch.attributes import as_axes
from piragua._src.dispatch.calls import cached
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.primitive import Payoff, Workload
from piragua._src.dispatch.state import state
from piragua._src.ops import work
from piragua._src.ops.basic import (
    array_total,
    as_type,
    detach,
    filled_like,
    inverse_permutation,
    meta_of,
    reshape,
    spread,
    transpose,
    widened,
)
from piragua._src.ops.blockwise import blockwise, needs_blocks
from piragua._src.ops.comparison import where
from piragua._src.ops.complex import sign
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.exponential import exp, log
from piragua._src.ops.scans import inexact_dtype, product_of_others, summand_dtype
from piragua._src.ops.slicing import concat

__all__ = ["all", "amax", "amin", "any", "logsumexp", "max", "mean", "min", "prod", "sum"]

_MAX_SHORT_ROW = 128


class Reduction(OpDef[Tensor]):
    """An op of `(x, axis, keepdim)`. Generated code reduces with `combine`, from `start`.

    With `averages`, the result is then divided by the number of elements that went into it.
    """

    def __init__(
        self,
        meta_rule: Callable[..., Meta],
        *,
        combine: Callable[[Scalar, Scalar], Scalar],
        start: float,
        averages: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(meta_rule, **options)
        self.tags |= Tag.TOTAL | Tag.SIZE_FREE | Tag.ACCUMULATES
        self.payoff = Payoff(_pays)
        self.combine, self.start, self.averages = combine, start, averages

    def of_terms(
        self,
        terms: Callable[..., Tensor],
        x: Tensor,
        dtype: DType,
        axis: Any,
        keepdim: bool,
        *beside: Tensor,
    ) -> Tensor:
        """Reduce the elementwise `terms(x, *beside)`, which are worked out in `dtype`.

        If that is not the dtype of a large `x`, they are made block by block. Each of `beside`
        has the shape of the result with `keepdim`.
        """
        if not needs_blocks(x, dtype):
            return self(terms(x, *beside), axis, keepdim)
        shape = x.meta.shape
        axes = self._converted((axis, keepdim), x.ndim)[0]
        partial = reduce_sum if self.averages else self
        term_dtypes = []

        def reduce(block: Tensor, *others: Tensor) -> Tensor:
            values = terms(block, *others)
            self.result_metas([values.meta], [axes, True])  # so that an error names this op
            term_dtypes.append(values.dtype)
            return partial(widened(values), axes, True)

        def combine(first: Tensor, second: Tensor) -> Tensor:
            return partial(concat([first, second], axes[0]), axes[0], True)

        result = blockwise(reduce, combine, axes, x, *beside)
        if self.averages:
            result = result / sizes.product(shape[n] for n in axes)
        return as_type(reshape(result, reduced_shape(shape, axes, keepdim)), term_dtypes[0])

    def in_dtype(self, x: Tensor, dtype: DType, axis: Any, keepdim: bool) -> Tensor:
        """Reduce `x`, converted to `dtype`."""
        if meta_of(x).dtype is dtype:
            return self(x, axis, keepdim)
        return _in_dtype(self, x, dtype, *self.settings(x, axis, keepdim))

    def settings(self, x: Tensor, axis: Any, keepdim: Any) -> tuple[Axes, bool]:
        """Return the attributes of a call on `x`, in the form that a fused function can take."""
        axes, keeps = self._converted((axis, keepdim), meta_of(x).rank)
        return axes, keeps


fused_reduction = fused(least=work.MIN_STREAMED)  # which makes no terms in memory


@fused_reduction
def _in_dtype(op: Reduction, x: Tensor, dtype: DType, axes: Axes, keepdim: bool) -> Tensor:
    return op.of_terms(lambda block: as_type(block, dtype), x, dtype, axes, keepdim)


def _pays(call: Workload) -> bool:
    """NumPy's vectors hold more lanes of narrow types, but it starts anew at each short row."""
    x, axes = call.args["x"], call.args["axis"]
    if call.device is None and x.dtype.kind in "biu" and x.numel >= work.MIN_STREAMED:
        return work.streams(call) or (len(axes) < x.rank and x.shape[-1] <= _MAX_SHORT_ROW)
    return work.streams(call)


def reduction(**options: Any) -> Callable[[Callable[..., Meta]], Reduction]:
    """Make a reduction from its meta rule. The options are those of `Reduction` and `OpDef`."""
    return functools.partial(Reduction, **options)


def reduced_shape(shape: Shape, axis: Axes, keepdim: bool) -> Shape:
    """Return `shape` without the axes in `axis`, or with a 1 for each."""
    return tuple(
        1 if n in axis else size for n, size in enumerate(shape) if keepdim or n not in axis
    )


def reduced(x: Meta, axis: Axes, keepdim: bool) -> Meta:
    """Return the Meta of a reduction that keeps the dtype."""
    return Meta(reduced_shape(x.shape, axis, keepdim), x.dtype)


def aligned(result: Tensor, x_meta: Meta, axis: Axes) -> Tensor:
    """Return a reduction's result, or its gradient, shaped to broadcast against the operand."""
    return reshape(result, reduced_shape(x_meta.shape, axis, keepdim=True))


def _reduced_by(method: str, x: Array, axis: Axes, keepdim: bool, *dtype: Any) -> Array:
    kept: Array = np.asarray(getattr(x, method)(axis, *dtype, keepdims=True), like=x)
    return kept if keepdim else kept.squeeze(axis)


@reduction(
    name="pd_op.sum",
    accepts=dtypes.NUMBERS,
    combine=operator.add,
    start=0,
    amp=Amp.FLOAT32,
    amp_names=["reduce_sum"],
)
def reduce_sum(x: Meta, axis: Axes = (), keepdim: bool = False) -> Meta:
    """Return the sum over `axis`, in the dtype of `x`."""
    return reduced(x, axis, keepdim)


@reduce_sum.reference
def _(x: Array, axis: Axes, keepdim: bool, *, x_meta: Meta) -> Array:
    return array_total(x, axis, keepdim, x_meta.dtype)


@reduce_sum.vjp("x")
def _(grad: Tensor, x_meta: Meta, axis: Axes) -> Tensor:
    return spread(aligned(grad, x_meta, axis), x_meta.shape)


@cached
@public_with(amp=Amp.FLOAT32, amp_names=["reduce_sum"])
def sum(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> Tensor:
    """Return the sum over `axis`, or over all axes. Bools and integers are summed as int64."""
    if isinstance(dtype, bool):  # PyTorch's order: sum(input, dim, keepdim)
        dtype, keepdim = None, dtype
    return reduce_sum.in_dtype(x, summand_dtype(x, dtype), axis, keepdim)


@reduction(
    name="pd_op.mean",
    accepts=dtypes.INEXACT,
    combine=operator.add,
    start=0,
    averages=True,
    amp=Amp.FLOAT32,
    amp_names=["reduce_mean"],
)
def reduce_mean(x: Meta, axis: Axes = (), keepdim: bool = False) -> Meta:
    """Return the mean over `axis`. That of no elements is NaN."""
    return reduced(x, axis, keepdim)


@reduce_mean.reference
def _(x: Array, axis: Axes, keepdim: bool, *, x_meta: Meta) -> Array:
    total = array_total(x, axis, keepdim, x_meta.dtype)
    return total / math.prod(x.shape[n] for n in axis)


@reduce_mean.vjp("x")
def _(grad: Tensor, x_meta: Meta, axis: Axes) -> Tensor:
    count: Any = sizes.product(x_meta.shape[n] for n in axis)
    share = as_type(aligned(grad, x_meta, axis), dtypes.widened(grad.dtype)) / count
    return spread(share, x_meta.shape)


@cached
@public_with(amp=Amp.FLOAT32, amp_names=["reduce_mean"])
def mean(x: Tensor, axis: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Return the mean over `axis`, or over all axes. That of integers is cut to an integer."""
    result = meta_of(x).dtype if dtype is None else dtypes.as_dtype(dtype)
    if result is x.dtype and result.kind in "fc":
        return reduce_mean(x, axis, keepdim)
    return _converted_mean(x, result, *reduce_mean.settings(x, axis, keepdim))


@fused_reduction
def _converted_mean(x: Tensor, result: DType, axis: Axes, keepdim: bool) -> Tensor:
    inexact = result if result.kind in "fc" else dtypes.float64

    def converted(block: Tensor) -> Tensor:
        return as_type(as_type(block, result), inexact)

    return as_type(reduce_mean.of_terms(converted, x, inexact, axis, keepdim), result)


def reduced_extreme(x: Meta, axis: Axes, keepdim: bool) -> Meta:
    """Return the Meta of a reduction that has no value for an empty axis."""
    if not builtins.all(sizes.may_be_at_most(1, x.shape[n]) for n in axis):
        raise ValueError(f"cannot reduce an empty axis of the shape {list(x.shape)}")
    return reduced(x, axis, keepdim)


@reduction(accepts=dtypes.REALS | dtypes.BOOL, combine=scalar.maximum, start=-math.inf)
def amax(x: Meta, axis: Axes = (), keepdim: bool = False) -> Meta:
    """Return the largest value over `axis`. Equal largest values share the gradient."""
    return reduced_extreme(x, axis, keepdim)


@amax.reference
def _(x: Array, axis: Axes, keepdim: bool) -> Array:
    return _reduced_by("max", x, axis, keepdim)


@reduction(accepts=dtypes.REALS | dtypes.BOOL, combine=scalar.minimum, start=math.inf)
def amin(x: Meta, axis: Axes = (), keepdim: bool = False) -> Meta:
    """Return the smallest value over `axis`. Equal smallest values share the gradient."""
    return reduced_extreme(x, axis, keepdim)


@amin.reference
def _(x: Array, axis: Axes, keepdim: bool) -> Array:
    return _reduced_by("min", x, axis, keepdim)


@amax.vjp("x")
@amin.vjp("x")
@fused_reduction
def _extreme_grad(grad: Tensor, x: Tensor, out: Tensor, axis: Axes) -> Tensor:
    chosen = x == aligned(out, x.meta, axis)
    return where(chosen, aligned(grad, x.meta, axis) / sum(chosen, axis, grad.dtype, True), 0)


@cached
@public
def max(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
    """Return the largest value over `axis`, or over all axes, as `amax` does."""
    return amax(x, axis, keepdim)


@cached
@public
def min(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
    """Return the smallest value over `axis`, or over all axes, as `amin` does."""
    return amin(x, axis, keepdim)


def _moved_last(rank: int, axis: Axes) -> Axes:
    return (*(n for n in range(rank) if n not in axis), *axis)


def as_rows(x: Tensor, axis: Axes) -> Tensor:
    """Return `x` with the axes in `axis` merged into one, which comes last."""
    shape = x.meta.shape
    merged = sizes.product(shape[n] for n in axis)
    moved = transpose(x, _moved_last(x.ndim, axis))
    return reshape(moved, (*reduced_shape(shape, axis, False), merged))


@reduction(
    name="pd_op.prod",
    accepts=dtypes.NUMBERS,
    combine=operator.mul,
    start=1,
    amp=Amp.FLOAT32,
    amp_names=["reduce_prod"],
)
def reduce_prod(x: Meta, axis: Axes = (), keepdim: bool = False) -> Meta:
    """Return the product over `axis`, in the dtype of `x`."""
    return reduced(x, axis, keepdim)


@reduce_prod.reference
def _(x: Array, axis: Axes, keepdim: bool, *, x_meta: Meta) -> Array:
    return _reduced_by("prod", x, axis, keepdim, dtypes.widened(x_meta.dtype).numpy)


@reduce_prod.on_sizes
def _(x: Array, axis: Axes, keepdim: bool) -> Array:
    return _reduced_by("prod", x, axis, keepdim)


@fused_reduction
def _product_gradient(grad: Tensor, x: Tensor, axis: Axes) -> Tensor:
    """Divide each factor out of a product in float64. Those that cannot be are only counted.

    That is far quicker than two scans, but its own gradient is wrong at a factor of 0.
    """
    kinds = (x == 0, 0.0), (abs(x) == math.inf, math.inf), (x != x, math.nan)
    is_plain = (x != 0) & (abs(x) < math.inf)
    factors = as_type(where(is_plain, x, where(x < 0, -1, filled_like(x, 1))), dtypes.float64)
    others = reduce_prod(factors, axis, True) / factors
    for is_such, value in kinds:
        own = as_type(is_such, dtypes.int32)
        others = where(reduce_sum(own, axis, True) > own, sign(others) * value, others)
    return grad * as_type(others, x.dtype)


@reduce_prod.vjp("x")
def _(grad: Tensor, x: Tensor, axis: Axes) -> Tensor:
    is_final = state.tracer is None and not state.grad_enabled
    if is_final and dtypes.widened(x.dtype) is dtypes.float32 and x.meta.numel >= work.MIN_STREAMED:
        return _product_gradient(aligned(grad, x.meta, axis), x, axis)
    order = _moved_last(x.ndim, axis)
    others = reshape(product_of_others(as_rows(x, axis)), [x.meta.shape[n] for n in order])
    derivative = transpose(others, inverse_permutation(order))
    return aligned(grad, x.meta, axis) * conj_if_complex(derivative)


@public_with(amp=Amp.FLOAT32, amp_names=["reduce_prod"])
def prod(
    x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = None, out: Tensor | None = None
) -> Tensor:
    """Return the product over `axis`, or over all axes."""
    own = dtypes.int64 if meta_of(x).dtype is dtypes.bool_ else x.dtype
    result = reduce_prod.in_dtype(
        x, own if dtype is None else dtypes.as_dtype(dtype), axis, keepdim
    )
    return result if out is None else overwrite(out, result)


@reduction(name="pd_op.all", accepts=dtypes.BOOL, combine=operator.and_, start=True)
def reduce_all(x: Meta, axis: Axes = (), keepdim: bool = False) -> Meta:
    """Tell whether every bool over `axis` is true."""
    return reduced(x, axis, keepdim)


@reduce_all.reference
def _(x: Array, axis: Axes, keepdim: bool) -> Array:
    return _reduced_by("all", x, axis, keepdim)


@reduction(name="pd_op.any", accepts=dtypes.BOOL, combine=operator.or_, start=False)
def reduce_any(x: Meta, axis: Axes = (), keepdim: bool = False) -> Meta:
    """Tell whether some bool over `axis` is true."""
    return reduced(x, axis, keepdim)


@reduce_any.reference
def _(x: Array, axis: Axes, keepdim: bool) -> Array:
    return _reduced_by("any", x, axis, keepdim)


@public
def all(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
    """Tell whether every element over `axis`, or over all axes, is other than zero."""
    return reduce_all.in_dtype(x, dtypes.bool_, axis, keepdim)


@public
def any(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
    """Tell whether some element over `axis`, or over all axes, is other than zero."""
    return reduce_any.in_dtype(x, dtypes.bool_, axis, keepdim)


@public
def logsumexp(x: Tensor, axis: Any = None, keepdim: bool = False) -> Tensor:
    """Return `log(sum(exp(x)))` over `axis`, without overflow."""
    return _logsumexp(x, as_axes(axis, meta_of(x).rank), bool(keepdim))


@fused()
def _logsumexp(x: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    dtype = inexact_dtype(x)
    if 0 in x.meta.shape:
        return log(reduce_sum.in_dtype(x, dtype, axes, keepdim))
    wide = dtypes.widened(dtype)
    x = x if needs_blocks(x, wide) else as_type(x, wide)
    peak = amax.in_dtype(detach(x), wide, axes, True)
    peak = where((peak > -math.inf) & (peak < math.inf), peak, 0)

    def powers(block: Tensor, shift: Tensor) -> Tensor:
        return exp(as_type(block, wide) - shift)

    result = log(reduce_sum.of_terms(powers, x, wide, axes, True, peak)) + peak
    return as_type(reshape(result, reduced_shape(x.meta.shape, axes, keepdim)), dtype)
