"""Data that is known when a plan is made: weights, and what passes and kernels derive from them.

A constant is held once. Its key says how it was derived, so deriving it again finds it in the
store. When its packed forms hold all of its elements, they take its place.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tensor
from piragua._src.ir.program import Literal
from piragua._src.kernels.store import WeightStore

MIN_LARGE = 1 << 12  # elements; a copy of fewer is not worth avoiding
MIN_GROUP = 8  # codes that share a scale, unless the scales go along a single axis

Unpack: TypeAlias = Callable[[Array, Array], None]  # writes a packed form back to its region


class MemoryLayout(NamedTuple):
    """How a constant fills its memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: tuple[int, ...]  # the axes from the outermost, so that a transpose is no copy

    @classmethod
    def of(cls, array: Array) -> MemoryLayout:
        """Return the layout that is nearest to an array's."""
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        return cls(array.shape, array.dtype, tuple(order))

    def flattened(self, array: Array) -> Array:
        """Return an array as memory of this layout, copied only if need be."""
        return np.require(array.transpose(self.order), requirements=["C", "A"]).reshape(-1)

    def shaped(self, memory: Array) -> Array:
        """Undo `flattened`."""
        stored = memory.reshape([self.shape[axis] for axis in self.order])
        return stored.transpose([self.order.index(axis) for axis in range(stored.ndim)])


class StridedRange(NamedTuple):
    """Some elements of a constant's memory. Its numbers count elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, memory: Array) -> Array:
        """Return those elements, without a copy."""
        strides = [stride * memory.itemsize for stride in self.strides]
        return np.ndarray(self.shape, memory.dtype, memory, self.offset * memory.itemsize, strides)


class _PackedPart(NamedTuple):
    region: StridedRange
    form: Constant
    unpack: Unpack


# What a constant has: its memory, packed forms that cover it, or a way to read or compute it again.
_Source: TypeAlias = "Array | tuple[_PackedPart, ...] | Callable[[], Array]"


class Constant(Literal):
    """A Literal that belongs to a `WeightStore`."""

    def __init__(self, store: WeightStore, key: str, layout: MemoryLayout, source: _Source) -> None:
        self.store, self.key, self.layout = store, key, layout
        self._source = self._shared(source) if isinstance(source, np.ndarray) else source
        self._parts: dict[StridedRange, _PackedPart] = {}
        self.summaries: set[Constant] = set()  # small forms, kept to spare a pass over the data
        self.on_gpus: dict[int, Array] = {}
        store.constants[key] = self

    @classmethod
    def of(cls, array: Array, store: WeightStore | None = None, key: str | None = None) -> Constant:
        """Return one that holds `array`. Without a key, it is known by its content."""
        layout = MemoryLayout.of(array)
        memory = layout.flattened(array)
        key = key or _digest(layout, memory)
        return cls(store or WeightStore(is_private=True), key, layout, memory)

    def __reduce__(self) -> tuple[object, ...]:
        source = self.memory() if callable(self._source) else self._source
        return Constant, (self.store, self.key, self.layout, source)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self.layout.dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def array(self) -> Array:  # type: ignore[override]
        """The data, which may have to be unpacked or computed."""
        return self.layout.shaped(self.memory())

    @property
    def is_deferred(self) -> bool:
        """Whether it is read or computed again each time that it is needed."""
        return callable(self._source)

    def memory(self) -> Array:
        """Return the data as it lies in memory. All that keep it meanwhile get the same copy."""
        source = self._source
        if isinstance(source, np.ndarray):
            return source
        if (found := self.store.find(self.key)) is not None:
            return found.view(self.dtype)
        if callable(source):
            return self._shared(self.layout.flattened(source()))
        memory = np.empty(self.size, self.dtype)
        for part in source:
            part.unpack(part.form.array, part.region.of(memory))
        return self._shared(memory)

    def note_packed(self, region: StridedRange, form: Constant, unpack: Unpack) -> None:
        """Learn that `form` holds a region. Once such forms hold everything, only they are kept."""
        if isinstance(self._source, tuple):
            return
        self._parts[region] = _PackedPart(region, form, unpack)
        if sum(math.prod(each.shape) for each in self._parts) < self.size:
            return
        is_held = np.zeros(self.size, bool)
        for each in self._parts:
            in_memory_order = np.argsort(np.abs(each.strides))[::-1]
            each.of(is_held).transpose(in_memory_order)[...] = True
        if is_held.all():
            self._source = tuple(self._parts.values())

    def _shared(self, memory: Array) -> Array:
        return self.store.share(self.key, memory).view(self.dtype)


class Widened(Constant):
    """The float32 values of a weight that is stored in 8-bit integers or 16-bit floats.

    They are `codes` times `scales`. Along each axis, the scales are for equal blocks of codes.
    Only those two are held: a matmul or a convolution widens the codes as it runs.
    """

    def __init__(self, codes: Constant, scales: Array | None = None) -> None:
        self.codes, self.scales = codes, scales
        key = _digest((codes.key, None if scales is None else scales.shape), scales)
        layout = codes.layout._replace(dtype=np.dtype(np.float32))
        super().__init__(codes.store, key, layout, functools.partial(_widened, codes, scales))

    def __reduce__(self) -> tuple[object, ...]:
        return Widened, (self.codes, self.scales)

    def note_packed(self, region: StridedRange, form: Constant, unpack: Unpack) -> None:
        """Keep the codes, which are smaller than any form of the values."""

    def scales_of(self, region: StridedRange) -> Array | None:
        """Return the scales of a region, each for as large a block as can be."""
        if self.scales is None:
            return None
        if (axes := self._as_transpose(region)) is not None:
            return without_repeats(self.scales.transpose(axes))
        each = np.broadcast_to(per_code(self.scales, self.shape), self.shape)
        return without_repeats(region.of(self.layout.flattened(each)))

    def _as_transpose(self, region: StridedRange) -> list[int] | None:
        """Return the order of axes in which a region is all of the weight, if it is."""
        order = self.layout.order
        inner = (order[order.index(axis) + 1 :] for axis in range(len(order)))
        strides = [math.prod(self.shape[axis] for axis in axes) for axes in inner]
        own = list(zip(self.shape, strides, strict=True))
        wanted = list(zip(region.shape, region.strides, strict=True))
        return list(map(own.index, wanted)) if sorted(wanted) == sorted(own) else None


def _widened(codes: Constant, scales: Array | None) -> Array:
    values = codes.array.astype(np.float32)
    if scales is not None:
        values *= per_code(scales, values.shape)
    return values


def per_code(scales: Array, shape: Sequence[int]) -> Array:
    """Return the scales of blocks, repeated so that they broadcast to `shape`."""
    for axis, (count, length) in enumerate(zip(scales.shape, shape, strict=True)):
        if 1 < count < length:
            scales = scales.repeat(length // count, axis)
    return scales


def without_repeats(scales: Array) -> Array:
    """Return the smallest array that `per_code` makes these float32 values of."""
    bits = scales.view(np.int32)  # as floats, 0 and -0 would be equal
    for axis in range(bits.ndim):
        lines = np.moveaxis(bits, axis, 0)
        differs = (lines[1:] != lines[:-1]).any(tuple(range(1, bits.ndim)))
        block = np.gcd.reduce(np.flatnonzero(differs) + 1, initial=len(lines))
        bits = np.moveaxis(lines[::block], 0, axis)
    return bits.copy().view(np.float32)


def _digest(description: object, array: Array | None = None) -> str:
    digest = hashlib.sha256(repr(description).encode())
    if array is not None:
        digest.update(np.ravel(array).view(np.uint8).data)
    return digest.hexdigest()[:32]


def key_of(how: object, operands: Sequence[Constant], number: int = 0) -> str:
    """Return the key of a result of `derive`."""
    return _digest((how, [operand.key for operand in operands], number))


def derive(
    how: object,
    operands: Sequence[Constant],
    function: Callable[..., Sequence[Array]],
    count: int = 1,
    may_defer: bool = False,
) -> list[Constant]:
    """Return the `count` constants that `function` makes of the operands' arrays.

    It is not called if the store has them. The `repr` of `how` must tell it from all others.
    With `may_defer`, a large result is not held unless the operands are.
    """
    stores = (operand.store for operand in sorted(operands, key=lambda x: -x.size))
    store = min(stores, key=lambda x: x.is_private, default=None) or WeightStore(is_private=True)
    keys = [key_of(how, operands, number) for number in range(count)]
    found = [store.constants.get(key) for key in keys]
    if all(constant is not None for constant in found):
        return [constant for constant in found if constant is not None]
    arrays = function(*(operand.array for operand in operands))
    is_deferred = may_defer and any(x.is_deferred and x.size >= MIN_LARGE for x in operands)
    results = []
    for number, (key, array) in enumerate(zip(keys, arrays, strict=True)):
        if is_deferred and array.size >= MIN_LARGE:
            again = functools.partial(_derived_again, function, operands, number)
            results.append(Constant(store, key, MemoryLayout.of(array), again))
        else:
            results.append(Constant.of(array, store, key))
    return results


def _derived_again(
    function: Callable[..., Sequence[Array]], operands: Sequence[Constant], number: int
) -> Array:
    return function(*(operand.array for operand in operands))[number]


class StoredWeight(Tensor):
    """A model's weight, whose data is only fetched from the store if an op asks for it."""

    def __init__(self, constant: Constant, meta: Meta) -> None:
        self.constant, self.meta = constant, meta

    @functools.cached_property
    def _array(self) -> Array:  # type: ignore[override]
        return self.constant.array
