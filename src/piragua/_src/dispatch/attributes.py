"""Turns what callers pass into attributes: immutable, normalised and checked.

The annotation of a meta rule's parameter picks its converter, so an op never does this itself.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from piragua._src.core import dtypes, gpu
from piragua._src.core.errors import ArgumentError
from piragua._src.core.meta import normalize_axis
from piragua._src.core.readings import Reading, computed
from piragua._src.core.settings import Setting
from piragua._src.core.sizes import Dim, Size, is_known, is_non_negative, symbols_in
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import Symbolic, Tensor

Axis: TypeAlias = int  # an axis of the first operand, counted from the front
Axes: TypeAlias = "tuple[int, ...]"  # distinct such axes, sorted; None or [] means all
Ints: TypeAlias = "tuple[int, ...]"
Sizes: TypeAlias = "tuple[Size, ...]"  # may be given as tensors, and be unknown until run
Steps: TypeAlias = "tuple[Size, ...]"  # of a slice; an unknown one has a known sign
Number: TypeAlias = Any  # a bool, int, float, complex or Dim, of the type that it was given in

MAX_SIZES = 1 << 16
_FLOATS = float, Setting


def _as_entry(item: Any) -> Any:
    """In a list, a tensor of unknown length is one size. The reshape checks that when it runs."""
    is_open = isinstance(item, Symbolic) and isinstance(item.meta.numel, Dim)
    entry: Any = item
    return entry.reshape([1]) if is_open else entry


def as_sizes(value: Any) -> Sizes:
    """Return an integer, an integer tensor, or a sequence of them as a flat tuple of sizes."""
    if isinstance(value, (list, tuple)):
        if all(type(item) is int for item in value):
            return tuple(value)
        return tuple(size for item in value for size in as_sizes(_as_entry(item)))
    if isinstance(value, Tensor):
        if value.dtype.kind not in "iu":
            raise ArgumentError(f"must hold integers, not {value.dtype.label}")
        count = value.meta.numel
        if isinstance(count, Dim) or count > MAX_SIZES:
            raise ValueError(f"must have a known number of entries, at most {MAX_SIZES}")
        if value.persistable and state.tracer is not None and state.tracer.is_static_mode:
            value = state.tracer.lift(value)  # each run finds its own value in the scope
        if isinstance(value, Symbolic):
            value._reads += 1
            return value._value.elements()
        value = gpu.to_host(value._array)
    if isinstance(value, (np.ndarray, range)):
        return as_sizes(np.ravel(value).tolist())
    if isinstance(value, Dim):
        return (value,)
    if type(value) is Reading:
        return (value.size,)
    try:
        return (operator.index(value),)
    except TypeError:
        raise ArgumentError(f"must be made of integers, not {type(value).__name__}") from None


def as_size(value: object) -> Size:
    """Return an integer, or a tensor that holds one, as a size."""
    if type(value) is int:
        return value
    found = as_sizes(value)
    if len(found) != 1:
        raise ArgumentError(f"must be one integer, not {len(found)}")
    return found[0]


def as_ints(value: object) -> Ints:
    """Return what `as_sizes` does, and refuse a size that is not known yet."""
    found = as_sizes(value)
    try:
        return found if is_known(found) else tuple(map(operator.index, found))  # type: ignore[return-value]
    except ValueError:
        raise ValueError("must be known while the Program is built") from None


def as_int(value: object) -> int:
    """Return what `as_size` does, and refuse a size that is not known yet."""
    return value if type(value) is int else as_ints(as_size(value))[0]


def as_step(size: Size) -> Size:
    """Return the step of a slice. It stays unknown if it is a number whose sign is certain."""
    if not isinstance(size, Dim):
        return size
    is_number = not all(symbol.is_length for symbol in symbols_in(size))
    has_sign = is_non_negative(size - 1) or is_non_negative(-size - 1)
    return size if is_number and has_sign else as_int(size)


def as_axes(value: object, rank: int) -> Axes:
    """Return distinct axes, sorted and counted from the front. None and [] mean all of them."""
    given = () if value is None else as_ints(value)
    axes = sorted({normalize_axis(axis, rank) for axis in given})
    if len(axes) < len(given):
        raise ValueError(f"names an axis twice: {list(given)}")
    return tuple(axes if axes and rank else range(rank))


def as_number(value: Any) -> Number:
    """Return a number, or a tensor that holds one, as a Python number."""
    if type(value) is Reading:
        return value.number
    if isinstance(value, Symbolic):
        if value.dtype.kind not in "iu":
            raise ArgumentError("must be a number, not a tensor of a Program")
        return as_size(value)
    value = gpu.to_host(value._array) if isinstance(value, Tensor) else value
    if isinstance(value, (np.ndarray, np.generic)) and value.size == 1:
        return value.item()
    if not isinstance(value, (int, float, complex, Dim)):
        raise ArgumentError(f"must be a number, not {type(value).__name__}")
    return value


def _as_float(value: Any) -> Any:
    """What stands for a float in a trace stays, for the tracer to replace."""
    if type(value) in _FLOATS:
        return value
    return computed(float, value) if type(value) is Reading else float(as_number(value))


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else value


def _as_text(value: object) -> str:
    if not isinstance(value, str):
        raise ArgumentError(f"must be a string, not {type(value).__name__}")
    return value


Converter = Callable[[object, int], object]  # takes the value and the rank of the first operand

_CONVERTERS: dict[str, Converter] = {
    "Axis": lambda value, rank: normalize_axis(as_int(value), rank),
    "Axes": as_axes,
    "Ints": lambda value, _: as_ints(value),
    "Size": lambda value, _: as_size(value),
    "Sizes": lambda value, _: as_sizes(value),
    "Steps": lambda value, _: tuple(map(as_step, as_sizes(value))),
    "Number": lambda value, _: as_number(value),
    "DType": lambda value, _: dtypes.as_dtype(value),
    "int": lambda value, _: as_int(value),
    "float": lambda value, _: value if type(value) is float else _as_float(value),
    "bool": lambda value, _: bool(value),
    "str": lambda value, _: _as_text(value),
}


def converter_for(annotation: str) -> Converter:
    """Return the converter for an annotation. Without one, lists just become tuples."""
    required = annotation.removesuffix(" | None")
    convert = _CONVERTERS.get(required, lambda value, _: _frozen(value))
    if required == annotation:
        return convert
    return lambda value, rank: None if value is None else convert(value, rank)
