"""Turning ids into vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import RangeError
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Amp, Array, Tensor, op, public
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.keywords import public_with
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import using
from piragua._src.ops import work
from piragua._src.ops.basic import as_type, detach, full, meta_of, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import check_index_dtype, gather_slices, scatter_at, summed_at
from piragua._src.ops.linalg.vector_norms import p_norm
from piragua._src.ops.reduction import amax
from piragua._src.ops.rows import send_rows_back

__all__ = ["embedding", "one_hot"]


def _look_up(weight: Tensor, ids: Tensor) -> Tensor:
    rows = weight.meta.shape[0]
    try:  # `gather` would count a negative id from the end, so it is moved out of range
        return gather_slices(weight, where(ids < 0, ids - rows, ids), 0)
    except RangeError:
        raise RangeError(f"embedding: every id must be at least 0 and below {rows}") from None


def _limit_norms(weight: Tensor, ids: Tensor, max_norm: float, norm_type: float) -> None:
    with using(grad_enabled=False):
        vectors = _look_up(weight, ids)
        norms = p_norm(vectors, norm_type, -1, True)
        limited = where(norms > max_norm, vectors * (max_norm / (norms + 1e-7)), vectors)
        overwrite(weight, scatter_at(weight, [ids], limited))


@public_with(amp=Amp.ALWAYS_FLOAT32, amp_names=["lookup_table", "lookup_table_v2"])
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
) -> Tensor:
    """Return the row of `weight` for each id in `x`, and zeros for `padding_idx`.

    With `max_norm`, the rows that are used are first scaled down to that norm, in place. With
    `scale_grad_by_freq`, a row's gradient is the mean over its uses. With `sparse`, the
    gradient holds only the rows that are used, and an optimizer in `lazy_mode` leaves the others.
    """
    check_index_dtype(meta_of(x).dtype, "embedding: x")
    if meta_of(weight, "weight").rank != 2:
        raise ValueError(f"embedding: weight must be a matrix, not {list(weight.meta.shape)}")
    rows, column = weight.meta.shape[0], (*x.meta.shape, 1)
    if max_norm:
        _limit_norms(weight, x, max_norm, norm_type)
    vectors = _look_up(weight, x)
    if sparse:
        weight._has_sparse_grad = True
        send_rows_back(weight, x, vectors)
    if scale_grad_by_freq:
        uses = gather_slices(summed_at((rows,), [x], full((), 1, dtypes.int64)), x)
        fixed = detach(vectors)
        vectors = fixed + (vectors - fixed) / as_type(reshape(uses, column), vectors.dtype)
    if padding_idx is None:
        return vectors
    if not (
        sizes.may_be_at_most(-rows, padding_idx) and sizes.may_be_at_most(padding_idx + 1, rows)
    ):
        raise RangeError(f"embedding: padding_idx {padding_idx} is out of range for {rows} rows")
    padding = rows + padding_idx if padding_idx < 0 else padding_idx
    return where(reshape(x == padding, column), 0, vectors)


@op(
    name="pd_op.one_hot",
    accepts=dtypes.INTEGERS,
    payoff=work.GATHERING._replace(varying=["num_classes"]),
)
def indicator_rows(x: Meta, num_classes: Size) -> Meta:
    """Return a float32 row for each label, with 1 at the label and 0 elsewhere."""
    if not sizes.may_be_at_most(0, num_classes):
        raise ValueError(f"num_classes cannot be {num_classes}")
    if not sizes.may_be_at_most(sizes.minimum(x.numel, 1), num_classes):
        raise RangeError("every label is out of range for 0 classes")
    return x.with_shape((*x.shape, num_classes)).with_dtype(dtypes.float32)


@indicator_rows.reference
def _(x: Array, num_classes: int) -> Array:
    for label in (x.min(), x.max()) if x.size else ():
        if not 0 <= label < num_classes:
            raise RangeError(f"one_hot: label {label} is out of range for {num_classes} classes")
    return x[..., None] == np.arange(num_classes, like=x)


@public
def one_hot(x: Tensor, num_classes: Any = -1) -> Tensor:
    """Return a float32 row for each label, with a 1 at it. By default the largest label is last."""
    count = as_size(num_classes)
    return indicator_rows(x, as_size(amax(x)) + 1 if count == -1 else count)
