"""Where a tensor's elements lie. Reshaping, transposing, slicing and broadcasting move no data."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeVar, cast

import numpy as np

from piragua._src.codegen.language import Expr, Index, as_expr, constant, known, vector
from piragua._src.codegen.memory import SCALAR, Lanes, Pointer, is_exactly
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType, as_dtype, int64
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Array
from piragua._src.kernels.constants import Constant, StridedRange, Unpack, Widened, derive, key_of

_TYPICAL_LENGTH = 256
_MIN_SUMMARY_RATIO = 64
_ROUGH = {**sizes.ARITHMETIC, "floordiv": lambda a, b: a // (b or 1)}  # a guess may be 0


def estimate(size: Size) -> int:
    """Return a size for typical unknowns. It may guide a choice, but never decide what is right."""
    return size if isinstance(size, int) else max(sizes.Evaluator(_typical, _ROUGH)(size), 1)


def has_magnitude(size: Size) -> bool:
    """Tell whether its `estimate` is more than a guess."""
    return all(symbol.typical for symbol in sizes.symbols_in(size))


def estimate_stride(stride: Size) -> int:
    """Do what `estimate` does, for a size that is negative along a reversed axis."""
    return sizes.Evaluator(_typical, _ROUGH)(stride)


def _typical(symbol: sizes.Symbol) -> int:
    is_batch = symbol.is_length and symbol.index == 0 and symbol.origin.meta.rank > 2
    return symbol.typical or (1 if is_batch else _TYPICAL_LENGTH)


@dataclasses.dataclass(eq=False)
class Storage:
    """A block of memory: a constant, an input, an output, or a part of the arena."""

    dtype: DType
    count: Size
    constant: Constant | None = None
    varies: bool = False  # whether a loop changes its count. It then keeps its contents.


@dataclasses.dataclass(frozen=True)
class Address:
    """An element of a Storage. A generator gets a `Pointer` in its place."""

    storage: Storage
    offset: Size = 0
    read_as: DType | None = None  # if not as the storage's dtype; `offset` counts these

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.read_as or self.storage.dtype

    def __add__(self, offset: Size) -> Address:
        return Address(self.storage, self.offset + offset, self.read_as)


@dataclasses.dataclass(frozen=True)
class FlatIndex:
    """The base of a view of no memory, in which each element is its own offset.

    A fused expression loads from it as from a Pointer, and any other kernel needs a copy.
    """

    offset: Any = 0  # a Size, and in a generator an Index
    storage: ClassVar[Storage] = Storage(int64, 0)
    dtype: ClassVar[DType] = int64

    def __add__(self, offset: Size | Index) -> FlatIndex:
        return FlatIndex(self.offset + offset)

    def load(self, lanes: Lanes = SCALAR, stride: Index = 1) -> Expr:
        """Generate the offsets that lie `stride` apart."""
        first = as_expr(self.offset, int64, lanes.width)
        steps = vector([constant(n, int64) for n in range(lanes.width)], lanes.width)
        return first + steps * stride


# What a launch is given has two forms: that of the plan, which is the default, and that in which
# its generator gets it.
if TYPE_CHECKING:
    import typing_extensions  # Python's own TypeVar takes no default before 3.13

    Base = typing_extensions.TypeVar("Base", Address, Pointer, default=Address)
    Length = typing_extensions.TypeVar("Length", Size, Index, default=Size)
else:
    Base, Length = TypeVar("Base"), TypeVar("Length")


@dataclasses.dataclass(frozen=True)
class View(Generic[Base, Length]):
    """Elements at `base + sum(index * strides)`.

    While a plan is made, `base` is an Address and sizes may be Dims. A generator gets it as a
    `MemRef`, whose `base` is a Pointer and whose sizes may be Exprs.
    """

    base: Base
    shape: tuple[Length, ...]
    strides: tuple[Length, ...]

    @staticmethod
    def new(
        dtype: DType,
        shape: Shape,
        order: Sequence[int] | None = None,
        gaps: Mapping[int, Size] | None = None,
    ) -> View:
        """Return fresh memory. `order` lists the axes from the outermost to the innermost.

        For an axis in `gaps`, so many elements are skipped after each index.
        """
        strides: list[Size] = [0] * len(shape)
        count: Size = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = count + gaps[axis] if gaps and axis in gaps else count
            count = strides[axis] * shape[axis]
        return View(Address(Storage(dtype, count)), tuple(shape), tuple(strides))

    @staticmethod
    def of_flat_indices(shape: Shape) -> View:
        """Return the number that each element has in C order."""
        return View.new(int64, shape).based_at(cast(Address, FlatIndex()))

    @staticmethod
    def of_constant(constant: Constant) -> View:
        """Return data that is known now."""
        view = View.new(as_dtype(constant.dtype), constant.shape, constant.layout.order)
        view.base.storage.constant = constant
        return view

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.base.dtype

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def is_constant(self: View) -> bool:
        """Tell whether its elements are known now."""
        numbers = (self.base.offset, *self.shape, *self.strides)
        return self.base.storage.constant is not None and sizes.is_known(numbers)

    @property
    def constant(self: View) -> Constant:
        """What it is a view of, if it `is_constant`."""
        constant = self.base.storage.constant
        assert constant is not None
        return constant

    @property
    def region(self: View) -> StridedRange:
        """Where it lies in that constant."""
        shape = tuple(map(known, self.shape))
        pairs = zip(shape, self.strides, strict=True)
        strides = tuple(0 if length == 1 else known(stride) for length, stride in pairs)
        return StridedRange(known(self.base.offset), shape, strides)

    @property
    def is_widened(self: View) -> bool:
        """Whether it is a constant that is held in lower precision."""
        return self.is_constant() and isinstance(self.constant, Widened)

    def codes(self: View) -> View:
        """Return what is stored of a view that `is_widened`."""
        weight = self.constant
        assert isinstance(weight, Widened)
        return self.based_at(View.of_constant(weight.codes).base + self.base.offset)

    def scales(self: View) -> Array | None:
        """Return the factors of those codes, each for a block of them."""
        weight = self.constant
        assert isinstance(weight, Widened)
        return weight.scales_of(self.region)

    def array(self: View) -> Array:
        """Return the elements of a constant."""
        return self.region.of(self.constant.memory())

    def check_finite(self: View) -> None:
        """Leave the work to the interpreter unless every element of a constant is finite."""
        if not np.isfinite(self.array()).all():
            raise NotImplementedError("a weight is not finite")

    def dense_constant(self: View) -> View:
        """Return a copy of a constant in C order, which takes its place."""
        if not self.is_widened:
            return self.derived(_copied, unpack=_copy_back)
        return View._in_c_order(Widened(self.codes().dense_constant().constant, self.scales()))

    def derived(
        self: View, function: Callable[..., Array], *args: object, unpack: Unpack | None = None
    ) -> View:
        """Return `function(self.array(), *args)` as a constant in C order, made once for a model.

        If `unpack` can undo that, the result takes the place of these elements.
        """
        constant, region = self.constant, self.region

        def compute(array: Array) -> list[Array]:
            elements = region.of(constant.layout.flattened(array))
            return [np.asarray(function(elements, *args), order="C")]

        (form,) = derive(self._derivation(function, args), [constant], compute)
        if unpack is not None:
            constant.note_packed(region, form, unpack)
        elif form.size * _MIN_SUMMARY_RATIO <= constant.size:
            constant.summaries.add(form)
        return View._in_c_order(form)

    @staticmethod
    def _in_c_order(constant: Constant) -> View:
        """Its own order may differ from that in axes of length 1."""
        view = View.new(as_dtype(constant.dtype), constant.shape)
        view.base.storage.constant = constant
        return view

    def has_derived(self: View, function: Callable[..., Array], *args: object) -> bool:
        """Tell whether the model already holds what `derived` would return."""
        return key_of(self._derivation(function, args), [self.constant]) in self.constant.store

    def _derivation(self: View, function: Callable[..., Array], args: object) -> object:
        return function.__module__, function.__qualname__, self.region, args

    def at(self, *index: Length) -> Base:
        """Return the address of an element. Axes that are left out start at 0."""
        offset: Length = 0
        for position, stride in zip(index, self.strides, strict=False):
            offset += position * stride
        return _advanced(self.base, offset)

    def based_at(self, base: Base) -> View[Base, Length]:
        """Return the same arrangement of elements from another address."""
        return View(base, self.shape, self.strides)

    def with_shape(self, shape: tuple[Length, ...]) -> View[Base, Length]:
        """Return it with other lengths, and the same strides."""
        return View(self.base, shape, self.strides)

    def part(self, *index: Length) -> View[Base, Length]:
        """Return what lies at an index on the leading axes."""
        return View(self.at(*index), self.shape[len(index) :], self.strides[len(index) :])

    def order(self: View) -> tuple[int, ...]:
        """Return the axes from the outermost in memory to the innermost."""
        steps = list(map(abs, sizes.Evaluator(lambda _: _TYPICAL_LENGTH, _ROUGH)(self.strides)))
        return tuple(sorted(range(self.rank), key=lambda n: (-steps[n], self.shape[n] == 1)))

    def is_dense(self: View) -> bool:
        """Tell whether it is certainly in C order, without gaps."""
        (merged,) = coalesced([self])
        return merged.shape[0] == 1 and merged.has_dense_rows()

    def has_dense_rows(self) -> bool:
        """Tell whether neighbours on the last axis are neighbours in memory."""
        return is_exactly(self.shape[-1], 1) or is_exactly(self.strides[-1], 1)

    def transposed(self, order: Sequence[int]) -> View[Base, Length]:
        """Return the axes in another order."""
        shape = tuple([self.shape[axis] for axis in order])
        strides = tuple([self.strides[axis] for axis in order])
        return View(self.base, shape, strides)

    def moved(self, axis: int, position: int) -> View[Base, Length]:
        """Return it with one axis in another place."""
        order = [other for other in range(self.rank) if other != axis % self.rank]
        order.insert(position % self.rank, axis)
        return self.transposed(order)

    def sliced(
        self, axis: int, first: Length, count: Length, step: Length | int = 1
    ) -> View[Base, Length]:
        """Return `count` indices of an axis."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        base = _advanced(self.base, first * self.strides[axis])
        return View(base, tuple(shape), tuple(strides))

    def split(self, axis: int, outer: Length, inner: Length) -> View[Base, Length]:
        """Return it with one axis as two."""
        shape, strides, axis = list(self.shape), list(self.strides), axis % self.rank
        shape[axis : axis + 1] = outer, inner
        strides.insert(axis, strides[axis] * inner)
        return View(self.base, tuple(shape), tuple(strides))

    def unsqueezed(self, axis: int) -> View[Base, Length]:
        """Return it with a new axis of length 1, which is `axis` in the result."""
        return self.with_rank(self.rank + 1).moved(0, axis)

    def with_rank(self, rank: int) -> View[Base, Length]:
        """Return it with leading axes of length 1."""
        new = rank - self.rank
        return View(self.base, (1,) * new + self.shape, (0,) * new + self.strides)

    def broadcast_to(self: View, shape: Shape) -> View:
        """Return it repeated along its axes of length 1. The other lengths must be equal."""
        if shape == self.shape and 1 not in shape:
            return self
        new = len(shape) - self.rank
        lengths = list(shape)
        strides: list[Size] = [0] * len(shape)
        for axis, (length, stride) in enumerate(zip(self.shape, self.strides, strict=True), new):
            if length != 1:
                sizes.require_equal(length, shape[axis])
                lengths[axis], strides[axis] = length, stride
        return View(self.base, tuple(lengths), tuple(strides))

    def reshaped(self: View, shape: Shape) -> View | None:
        """Return as many elements in another shape, or None if that needs a copy."""
        (merged,) = coalesced([self])
        runs = [run for run in zip(merged.shape, merged.strides, strict=True) if run[0] != 1]
        length, stride = runs.pop() if runs else (1, 1)
        covered: Size = 1
        strides = []
        for wanted in reversed(shape):
            strides.append(stride * covered)
            covered *= wanted
            if runs and covered == length:
                (length, stride), covered = runs.pop(), 1
        return None if runs else View(self.base, tuple(shape), tuple(reversed(strides)))


MemRef: TypeAlias = View[Pointer, Index]


def _advanced(base: Base, offset: Length) -> Base:
    return base + offset  # type: ignore[operator]  # the two are always of one form


def _copied(elements: Array) -> Array:
    return np.asarray(elements, order="C")


def _copy_back(copied: Array, elements: Array) -> None:
    elements[...] = copied


def coalesced(views: Sequence[View], columns_from: int = 0) -> list[View]:
    """Merge the neighbouring axes that all of `views` step through as one. Two or more remain.

    The last axis of the results is made of axes from `columns_from` on, and of no others.
    """
    rank = views[0].rank
    # Most views share one, and Dims multiply slowly.
    layouts = dict.fromkeys((view.shape, view.strides) for view in views)

    def continues(outer: int, inner: int) -> bool:
        for shape, strides in layouts:
            step = strides[inner]
            if strides[outer] != (0 if step == 0 else step * shape[inner]):
                return False
        return True

    def runs(axes: range) -> list[list[int]]:
        found: list[list[int]] = []
        for axis in (axis for axis in axes if views[0].shape[axis] != 1):
            if found and continues(found[-1][-1], axis):
                found[-1].append(axis)
            else:
                found.append([axis])
        return found

    columns = (runs(range(columns_from, rank)) or [[]])[-1]
    merged = [*(runs(range(columns[0] if columns else rank)) or [[]]), columns]
    shapes = {
        shape: tuple([sizes.product([shape[axis] for axis in run]) for run in merged])
        for shape in {shape for shape, _ in layouts}
    }
    return [
        View(x.base, shapes[x.shape], tuple([x.strides[run[-1]] if run else 0 for run in merged]))
        for x in views
    ]
