"""What every kernel of attention is given."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Generic, cast

from piragua._src.codegen.language import Expr, Index, constant, where
from piragua._src.codegen.memory import Lanes, Pointer, is_exactly
from piragua._src.core.dtypes import bfloat16, bool_, float32
from piragua._src.core.sizes import Size
from piragua._src.kernels.views import Base, FlatIndex, Length, MemRef, View
from piragua._src.ops import counting


@dataclasses.dataclass(frozen=True)
class Attention(Generic[Base, Length]):
    """The operands, which all begin with the axes [*batch, key head, head of its group]."""

    query: View[Base, Length]  # [query, feature]
    key: View[Base, Length]  # [key, feature]
    value: View[Base, Length]
    mask: View[Base, Length] | None  # [query, key]; where it is false, the score is `fill`
    bias: View[Base, Length] | None
    positions: View[Base, Length] | None  # of the weights in dropout's stream
    scale: View[Base, Length] | float
    seed: View[Base, Length] | None
    dropout: View[Base, Length] | float
    fill: float
    causal_bias: float | None  # what is added to the scores of the keys after a query

    @property
    def heads(self) -> tuple[Length, ...]:
        """The leading axes."""
        return self.query.shape[:-2]

    @property
    def queries(self) -> Length:
        """How many a head has."""
        return self.query.shape[-2]

    @property
    def keys(self) -> Length:
        """How many a head has."""
        return self.key.shape[-2]

    @property
    def widths(self) -> tuple[Length, Length]:
        """The features of a key and of a value."""
        return self.key.shape[-1], self.value.shape[-1]

    def part(self, index: Sequence[Length]) -> Attention[Base, Length]:
        """Return what lies at an index on the leading axes."""
        names = "query", "key", "value", "mask", "bias", "positions"
        views = {name: getattr(self, name) for name in names}
        parts = {name: view.part(*index) for name, view in views.items() if view is not None}
        return dataclasses.replace(self, **parts)


@dataclasses.dataclass(frozen=True)
class Results(Generic[Base, Length]):
    """What the forward pass gives. The axes are those of the query."""

    mixed: View[Base, Length]
    peaks: View[Base, Length]  # each query's largest score, or nearly that
    totals: View[Base, Length]  # the sum of `exp(score - peak)`

    def part(self, index: Sequence[Length]) -> Results[Base, Length]:
        """Return what lies at an index on the leading axes."""
        return Results(self.mixed.part(*index), self.peaks.part(*index), self.totals.part(*index))


KernelAttention = Attention[Pointer, Index]
KernelResults = Results[Pointer, Index]


def cycles_of(attention: Attention, rows: Size, lanes: int) -> Size:
    """Return the rough cost of both matmuls, for so many queries in all."""
    return rows * attention.keys * (sum(attention.widths) + 16) // (2 * lanes)


def number(setting: MemRef | float) -> Expr:
    """Generate a setting that may be known only at run time."""
    return setting.base.load() if isinstance(setting, View) else constant(setting, float32)


def scaled(attention: KernelAttention, query: Expr) -> Expr:
    """Generate the scaling of some features. In bfloat16 it rounds, as AMX needs it to."""
    product = query * number(attention.scale)
    return (
        product.astype(bfloat16).astype(float32) if attention.query.dtype is bfloat16 else product
    )


def floats(view: MemRef, index: Sequence[Index], lanes: Lanes) -> Expr:
    """Generate a load along the last axis, as float32. A bool is a bias that hides where false."""
    if is_exactly(view.strides[-1], 0):
        found = view.at(*index).load().repeated(lanes.width)
    else:
        found = view.at(*index).load(lanes, view.strides[-1])
    if view.dtype is bool_:
        return where(found, constant(0, float32), -math.inf)
    return found.astype(float32)


def in_use(x: Expr, lanes: Lanes, otherwise: float) -> Expr:
    """Return `x` with another number in the lanes that are not in use."""
    return x if is_exactly(lanes.count, lanes.width) else where(lanes.mask(), x, otherwise)


def larger(a: Expr, b: Expr) -> Expr:
    """Return the maximum in one instruction. A NaN in `b` is passed over."""
    return where(b > a, b, a)


def shift_for(peak: Expr) -> Expr:
    """Return what to subtract from scores with this peak. Hidden ones must not become NaN."""
    return where(peak == -math.inf, 0, peak)


class Dropout:
    """Generates the mask that `dropout` draws for the weights."""

    def __init__(self, attention: KernelAttention) -> None:
        self.divisor = constant(1, float32)  # of the weights that are kept
        if attention.seed is not None:
            self._start = counting.stream_start(*(attention.seed.at(n).load() for n in range(2)))
            self._p = number(attention.dropout)
            self.divisor = where(self._p == 1, 1, 1 - self._p)

    def for_queries(
        self, head: KernelAttention, first: Index, lanes: int
    ) -> Callable[[Index], Expr | bool]:
        """Return what tells which of a vector of queries keep the weight of a key."""
        if head.positions is None:
            return lambda key: True
        row = cast(FlatIndex, head.positions.at(first))
        positions = row.load(Lanes.full(lanes), head.positions.strides[0])
        starts = counting.advanced(self._start, positions)

        def is_kept(key: Index) -> Expr:
            unit: Expr = counting.unit_float32.functor(counting.random_bits.functor(key, starts))
            return unit >= self._p

        return is_kept
