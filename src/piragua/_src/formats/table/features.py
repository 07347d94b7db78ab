"""The remaining ops of text and recommendation models, and small ones of no family."""

from __future__ import annotations

import functools
import operator
from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_int
from piragua._src.formats.forms import numbers_in, reads, same
from piragua._src.formats.kinds import F32, I32, Bool, Hint
from piragua._src.formats.rows import legacy, slot, slots
from piragua._src.formats.table.anchors import with_lod_of
from piragua._src.ops import closeness, random, rounding, shapes
from piragua._src.ops.basic import as_type, reshape
from piragua._src.ops.comparison import isinf, isnan, minimum
from piragua._src.ops.exponential import log1p, sqrt
from piragua._src.ops.gather import positions
from piragua._src.ops.nn import linear, noisy_activation
from piragua._src.ops.ragged import Spans
from piragua._src.ops.reduction import reduce_any, reduce_sum
from piragua._src.ops.scans import running_sum
from piragua._src.ops.scatter import shard_index
from piragua._src.ops.slicing import OPEN, concat, slice_axis
from piragua._src.ops.trigonometry import cos, sin

same("bilinear", linear.bilinear, "x", "y", "weight", "bias")
same(
    "shard_index", shard_index, "input", index_num=I32, nshards=I32, shard_id=I32, ignore_value=I32
)
same("gumbel_softmax", noisy_activation.gumbel_softmax, "x", temperature=F32, hard=Bool, axis=I32)
same("trunc_divide", rounding.trunc_divide, "x", "y")
same("is_empty", shapes.is_empty, "x")


@reads("add_position_encoding")
def _add_position_encoding(x: Tensor, *, alpha: F32 = 1, beta: F32 = 1) -> Tensor:
    half = as_int(x.meta.shape[-1] // 2)
    steps = positions(x.meta.shape[1]) if x.ndim == 3 else Spans.of(x).steps
    powers = as_type(positions(half), dtypes.float64) / (1 if half == 1 else half - 1)
    angles = as_type(reshape(steps, (-1, 1)), dtypes.float64) / 1e4 ** (powers + int(half == 1))
    return alpha * x + beta * as_type(concat([sin(angles), cos(angles)], 1), x.dtype)


@reads("cvm")
def _cvm(x: Tensor, cvm: Hint[Tensor], *, use_cvm: Bool = True) -> Tensor:
    """The first two columns count how often an item was shown, and clicked."""
    shown, clicked = (log1p(slice_axis(x, 1, n, n + 1)) for n in (0, 1))
    rest = slice_axis(x, 1, 2, OPEN)
    return with_lod_of(concat([shown, clicked - shown, rest], 1) if use_cvm else rest, x)


def _data_norm(
    x: Tensor,
    batch_size: Tensor,
    batch_sum: Tensor,
    batch_square_sum: Tensor,
    scale_w: Tensor | None,
    bias: Tensor | None,
    *,
    slot_dim: I32 = -1,
    enable_scale_and_shift: Bool = False,
) -> Any:
    means, scales = batch_sum / batch_size, sqrt(batch_size / batch_square_sum)
    y = (x - means) * scales
    y = y * scale_w + bias if enable_scale_and_shift else y
    if slot_dim > 0:  # a slot whose first entry is 0 was never shown, and stays zero
        slotted = reshape(x, (x.meta.shape[0], -1, slot_dim))
        is_shown = as_type(abs(slice_axis(slotted, 2, 0, 1)) >= 1e-7, x.dtype)
        y = reshape(reshape(y, slotted.meta.shape) * is_shown, x.meta.shape)
    return y, means, scales


def _columns(x: list[Tensor], start: int, length: int) -> list[Tensor]:
    first = start + x[0].meta.shape[1] if start < 0 else start
    return [slice_axis(each, 1, first, OPEN if length < 0 else first + length) for each in x]


@reads("partial_concat")
def _partial_concat(x: list[Tensor], *, start_index: I32 = 0, length: I32 = -1) -> Tensor:
    return concat(_columns(x, start_index, length), 1)


@reads("partial_sum")
def _partial_sum(x: list[Tensor], *, start_index: I32 = 0, length: I32 = -1) -> Tensor:
    return functools.reduce(operator.add, _columns(x, start_index, length))


def _sampling_id(x: Tensor, *, min: F32 = 0, max: F32 = 1, seed: I32 = 0) -> Tensor:
    draws = random.uniform((x.meta.shape[0], 1), x.dtype, min, max, seed)
    passed = reduce_sum(as_type(running_sum(x, 1) <= draws, dtypes.int64), 1)
    return minimum(passed, x.meta.shape[1] - 1)


@reads("rrelu", results=2)
def _rrelu(x: Tensor, *, lower: F32 = 1 / 8, upper: F32 = 1 / 3, is_test: Bool = False) -> Tensor:
    return noisy_activation.rrelu(x, lower, upper, not is_test)


def _closeness(function: Any) -> Any:
    def apply(
        input: Tensor, other: Tensor, rtol: Any = 1e-5, atol: Any = 1e-8, *, equal_nan: Bool = False
    ) -> Tensor:
        bounds = [float(x) if isinstance(x, str) else numbers_in(x)[0] for x in (rtol, atol)]
        return function(input, other, *bounds, equal_nan)

    return apply


def _has_inf(x: Tensor) -> Tensor:
    return reshape(reduce_any(isinf(x), None, False), (1,))


def _has_nan(x: Tensor) -> Tensor:
    return reshape(reduce_any(isnan(x), None, False), (1,))


def _all_finite(x: Tensor) -> Tensor:
    return ~(_has_inf(x) | _has_nan(x))


legacy("isfinite", _all_finite)
legacy("bilinear_tensor_product", "bilinear")
legacy("shard_index", input=slot("X"))
legacy("cvm", cvm=slot("CVM"), outputs=["Y"])
legacy(
    "data_norm",
    _data_norm,
    outputs=["Y", "Means", "Scales"],
    ignore=["epsilon", "summary_decay_rate", "data_layout", "sync_stats"],  # for training
)
legacy("partial_concat", x=slots("X"))
legacy("partial_sum", x=slots("X"))
legacy("sampling_id", _sampling_id)
legacy("isclose", _closeness(closeness.isclose))
legacy("allclose", _closeness(closeness.allclose))
legacy("isinf", _has_inf)
legacy("isnan", _has_nan)
legacy("minus", "subtract")
legacy("trunc_divide", outputs=["out"])
for _name in ("gumbel_softmax", "is_empty", "add_position_encoding", "rrelu"):
    legacy(_name)
