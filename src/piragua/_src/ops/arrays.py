"""Tensor arrays as pure ops. `control.arrays` has the functions that users call.

An array's Meta describes its elements. The gradient of an array is an array with gaps, where an
element has none.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import ArgumentError, DTypeError, RangeError
from piragua._src.core.meta import Layout, Meta, normalize_axis
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Ints, Sizes, Symbolic, Tag, Tensor, devices, op
from piragua._src.dispatch.absence import absent_if
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.dispatcher import ArrayWithLod
from piragua._src.ir.program import UNWRITTEN, VARIES
from piragua._src.ops.basic import full
from piragua._src.ops.slicing import from_front


class Elements:
    """One version of an array's contents.

    The versions share one dict. The last one used holds it, and each other one holds how it
    differs from a neighbour, so a write takes constant time and changes no earlier version.
    """

    __slots__ = ("_state", "length")

    def __init__(self, items: dict[int, Any], length: int) -> None:
        self._state: Any = items
        self.length = length

    def items(self) -> dict[int, Any]:
        """Return the elements by position. It is valid until another version is used."""
        path = [self]
        while not isinstance(path[-1]._state, dict):
            path.append(path[-1]._state[0])
        holder = path.pop()
        for version in reversed(path):
            holder._hand_over(version, version._state[1])
            holder = version
        return self._state

    def _hand_over(self, heir: Elements, changes: Mapping[int, Any]) -> None:
        items = heir._state = self._state
        self._state = (heir, {position: items.pop(position, None) for position in changes})
        items.update({position: item for position, item in changes.items() if item is not None})

    def changed(self, changes: Mapping[int, Any], length: int) -> Elements:
        """Return a version in which some elements differ. None makes a gap."""
        version = Elements(self.items(), length)
        self._hand_over(version, changes)
        return version

    def copy(self) -> Elements:
        """Return this version, which never changes."""
        return self

    def device(self) -> int | None:
        """Return the GPU of the newest element, or None. Those on the host join it when read."""
        newest = next(reversed(self.items().values()), None)
        if newest is None or isinstance(newest, ArrayWithLod):  # only the host's arrays carry a LoD
            return devices.current()
        return newest.device() if isinstance(newest, Elements) else gpu.device_of(newest)

    def position(self, index: int) -> int:
        """Return `index` counted from the front."""
        if index < -self.length:
            raise RangeError(f"index {index} is out of range for an array of {self.length}")
        return index + self.length if index < 0 else index

    def element(self, index: int) -> Any:
        """Return the element at `index`."""
        found = self.items().get(self.position(index))
        if found is None:
            raise RangeError(f"nothing has been written at {index} in an array of {self.length}")
        return found

    def to_list(self) -> list[Any]:
        """Return the elements in order."""
        return [self.element(index) for index in range(self.length)]


def is_array(x: Any) -> bool:
    """Tell whether `x` is a tensor array."""
    return isinstance(x, Tensor) and x.meta.layout is Layout.ARRAY


def covering(a: Meta, b: Meta, subject: str) -> Meta:
    """Return a Meta that describes both `a` and `b`, with `VARIES` where their lengths differ."""
    if UNWRITTEN in (a.shape, b.shape):
        return b if a.shape == UNWRITTEN else a
    if a.dtype is not b.dtype:
        raise DTypeError(f"{subject} cannot hold both {a.dtype.label} and {b.dtype.label}")
    if a.rank != b.rank:
        raise ValueError(f"{subject} cannot hold tensors of both {a.rank} and {b.rank} axes")
    shape = tuple(m if m == n else VARIES for m, n in zip(a.shape, b.shape, strict=True))
    return Meta(shape, a.dtype, a.layout, a.lod if a.lod == b.lod else ())


def one_of(meta: Meta) -> Meta:
    """Return the Meta of one of the tensors that `meta` covers, with an unknown for what varies."""

    def varies(length: Size) -> bool:
        origins = (symbol.origin for symbol in sizes.symbols_in(length))
        return any(origin and origin.meta.layout is Layout.ARRAY for origin in origins)

    shape = tuple(sizes.unknown() if varies(length) else length for length in meta.shape)
    return Meta(shape, meta.dtype, lod=meta.lod)


def zeros_for(meta: Meta) -> Tensor:
    """Return the zero gradient of a tensor or an array."""
    if meta.layout is Layout.DENSE:
        return full(meta.shape, 0, meta.dtype)
    return create_array(meta.dtype, None if meta.shape == UNWRITTEN else (-1,) * meta.rank)


def accumulated(total: Tensor, grad: Tensor) -> Tensor:
    """Return the sum of two gradients of a tensor or an array."""
    return array_add(total, grad) if total.meta.layout is Layout.ARRAY else total + grad


def _checked(array: Meta) -> Meta:
    if array.layout is not Layout.ARRAY:
        raise ArgumentError("array must be a tensor array, not a Tensor")
    return array


def _element(array: Meta) -> Meta:
    if _checked(array).shape == UNWRITTEN:
        raise RangeError("nothing has been written to the array")
    return one_of(array)


def _from_front(array: Tensor, i: Size) -> Size:
    return i if sizes.is_non_negative(i) else from_front(i, as_size(array_length(array)))


@op()
def create_array(dtype: DType, shape: Sizes | None = None) -> Meta:
    """Return an empty array. Without `shape`, in which -1 varies, the first write decides."""
    lengths = UNWRITTEN if shape is None else tuple(VARIES if n == -1 else n for n in shape)
    return Meta(lengths, dtype, Layout.ARRAY)


@create_array.reference
def _(dtype: DType, shape: Ints | None) -> Elements:
    return Elements({}, 0)


@op(tags=Tag.HOST_RESULT)
def array_length(array: Meta) -> Meta:
    """Return the number of elements, as an int64 tensor with no axes."""
    _checked(array)
    return Meta((), dtypes.int64)


@array_length.reference
def _(array: Elements) -> int:
    return array.length


@op()
def array_write(array: Meta, x: Meta, i: Size) -> Meta:
    """Return `array` with `x` at `i`, grown as needed."""
    element = Meta(x.shape, x.dtype, Layout.ARRAY, (None,) * len(x.lod))
    return covering(_checked(array), element, "an array")


@array_write.reference
def _(array: Elements, x: Any, i: int, *, x_meta: Meta) -> Elements:
    if x_meta.lod and x_meta.layout is Layout.DENSE:
        x = ArrayWithLod.of(gpu.to_host(x), x_meta.lod)
    position = array.position(i)
    return array.changed({position: x}, max(array.length, position + 1))


@array_write.vjp("array", "x")
def _(grad: Tensor, array: Tensor, x_meta: Meta, i: Size) -> tuple[Tensor, Tensor | None]:
    position = _from_front(array, i)
    others = array_splice(grad, position, 0)
    if x_meta.layout is Layout.ARRAY:
        return others, array_read_array(grad, position)
    element, is_gap = array_read(grad, position, x_meta.shape), array_has_gap(grad, position)
    if isinstance(is_gap, Symbolic):
        return others, absent_if(element, is_gap, is_zero=True)
    return others, None if is_gap._array.item() else element


@op()
def array_has_gap(array: Meta, i: Size) -> Meta:
    """Tell whether there is no element at `i`, which counts from the front."""
    _checked(array)
    return Meta((), dtypes.bool_)


@array_has_gap.reference
def _(array: Elements, i: int) -> bool:
    return i not in array.items()


@op()
def array_read(array: Meta, i: Size, shape: Sizes | None = None) -> Meta:
    """Return the element at `i`. If its `shape` is given, a gap reads as zeros."""
    return _element(array) if shape is None else Meta(shape, _checked(array).dtype)


@array_read.reference
def _(array: Elements, i: int, shape: Ints | None, *, out_meta: Meta, xp: Any) -> Array:
    if shape is not None and i not in array.items():
        return xp.zeros(shape, out_meta.dtype.numpy)
    return array.element(i)


@op()
def array_read_array(array: Meta, i: Size) -> Meta:
    """Return the element at `i` of an array of arrays, as the gradient of a loop keeps them."""
    return _checked(array)


@array_read_array.reference
def _(array: Elements, i: int) -> Elements:
    return array.items().get(i) or Elements({}, 0)


@array_read.vjp("array")
@array_read_array.vjp("array")
def _(grad: Tensor, array: Tensor, i: Size) -> Tensor:
    return array_write(zeros_for(array.meta), grad, _from_front(array, i))


@op()
def array_splice(array: Meta, i: Size, growth: int) -> Meta:
    """Return `array` with the element at `i` removed (-1), or with a gap over (0) or before (1)."""
    return _checked(array)


@array_splice.reference
def _(array: Elements, i: int, growth: int) -> Elements:
    position, items = array.position(i), array.items()
    changes = {}
    if growth and position < array.length:
        later = range(position, array.length + 1)
        changes = {target: items.get(target - growth) for target in later}
    if growth >= 0:
        changes[position] = None
    return array.changed(changes, array.length + (growth if position < array.length else 0))


@array_splice.vjp("array")
def _(grad: Tensor, array: Tensor, i: Size, growth: int) -> Tensor:
    return array_splice(grad, _from_front(array, i), -growth)


@op()
def array_add(x: Meta, y: Meta) -> Meta:
    """Return the sum of two gradients of an array."""
    return covering(_checked(x), _checked(y), "an array")


@array_add.reference
def _added(x: Any, y: Any) -> Any:
    if not isinstance(y, Elements) or x is None:
        xp = gpu.namespace(x if gpu.is_on_gpu(x) else y)
        return y if x is None else xp.asarray(xp.asarray(x) + xp.asarray(y))
    # Starting from the fuller one keeps a long run of small additions linear.
    few, many = sorted((x, y), key=lambda array: len(array.items()))
    sums = {at: _added(many.items().get(at), item) for at, item in list(few.items().items())}
    return many.changed(sums, max(x.length, y.length))


@array_add.vjp("x", "y")
def _(grad: Tensor) -> tuple[Tensor, Tensor]:
    return grad, grad


@op()
def array_to_tensor(array: Meta, axis: int, use_stack: bool) -> tuple[Meta, Meta]:
    """Return the elements stacked or joined along `axis`, and their lengths along it."""
    shape = list(_element(array).shape)
    if not (shape or use_stack):
        raise ValueError("elements with no axes can only be stacked")
    axis = normalize_axis(axis, len(shape) + use_stack)
    shape[axis : axis + (not use_stack)] = [sizes.unknown()]
    return Meta(tuple(shape), array.dtype), Meta((sizes.unknown(),), dtypes.int32)


@array_to_tensor.reference
def _(array: Elements, axis: int, use_stack: bool, *, xp: Any) -> tuple[Array, Any]:
    parts = [xp.asarray(part) for part in array.to_list()]
    if not parts:
        raise ValueError("array_to_tensor: the array is empty")
    lengths = [part.shape[axis] if -part.ndim <= axis < part.ndim else 1 for part in parts]
    return np.stack(parts, axis) if use_stack else np.concatenate(parts, axis), lengths


@array_to_tensor.vjp("array")
def _(grad: tuple[Tensor, Tensor], array: Tensor, axis: int, use_stack: bool) -> Tensor:
    return tensor_to_array(grad[0], array, axis, use_stack)


@op()
def tensor_to_array(x: Meta, like: Meta, axis: int, use_stack: bool) -> Meta:
    """Return `x` cut into elements of the shapes that `like` has. It undoes `array_to_tensor`."""
    return _checked(like)


@tensor_to_array.reference
def _(x: Array, like: Elements, axis: int, use_stack: bool) -> Elements:
    parts = like.to_list()
    ends = np.cumsum([1 if use_stack else part.shape[axis] for part in parts])
    pieces = zip(np.split(x, ends[:-1].tolist(), axis), parts, strict=True)
    return Elements(dict(enumerate(new.reshape(old.shape) for new, old in pieces)), len(parts))


@tensor_to_array.vjp("x")
def _(grad: Tensor, x_meta: Meta, like: Tensor, axis: int, use_stack: bool) -> Tensor:
    without_gaps = array_add(grad, tensor_to_array(zeros_for(x_meta), like, axis, use_stack))
    return array_to_tensor(without_gaps, axis, use_stack)[0]
