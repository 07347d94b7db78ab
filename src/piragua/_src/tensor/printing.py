"""Tensors as text, character for character as Paddle shows them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from piragua._src.core.process_state import side_effect
from piragua._src.dispatch import Array, Symbolic, Tensor
from piragua._src.ir.printer import print_type
from piragua._src.tensor.attach import extends_tensor
from piragua._src.tensor.conversion import values_of

_INDENT = len("Tensor(")
_options = {"precision": 8, "threshold": 1000, "edgeitems": 3, "sci_mode": False, "linewidth": 80}


@side_effect
def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Choose how tensors print. None leaves an option as it is.

    One of more than `threshold` elements shows only `edgeitems` at each end of each axis.
    """
    given = zip(_options, (precision, threshold, edgeitems, sci_mode, linewidth), strict=True)
    changed = {name: value for name, value in given if value is not None}
    for name, value in changed.items():
        if not isinstance(value, int):
            raise TypeError(f"set_printoptions: {name} cannot be a {type(value).__name__}")
        if value < 0:
            raise ValueError(f"set_printoptions: {name} cannot be negative")
    _options.update(changed)


def _word(number: Any) -> str:
    style = f".{_options['precision']}{'e' if _options['sci_mode'] else 'f'}"
    if isinstance(number, complex):
        return f"({number.real:{style}}{number.imag:+{style}}j)"
    if not isinstance(number, float):
        return str(number)
    is_whole = math.isinf(number) or number.is_integer()
    return f"{number:.0f}." if is_whole and not _options["sci_mode"] else format(number, style)


def _ends(array: Array) -> Array:
    """Return `array` with only `edgeitems` at each end of each axis."""
    edge = _options["edgeitems"]
    for axis, length in enumerate(array.shape):
        if length > 2 * edge:
            array = array.take(np.r_[:edge, -edge:0], axis)
    return array


def _is_negative(number: Any) -> bool:
    return (number.real, number.imag) < (0, 0)


def _elements(array: Array) -> str:
    edge, is_long = _options["edgeitems"], array.size > _options["threshold"]
    is_cut = [is_long and length > 2 * edge for length in array.shape]
    ends = _ends(array)
    array, sample = ends if is_long else array, ends.ravel().tolist()
    # As in Paddle, the ends alone decide the width, even where every element is shown.
    width = max(map(len, map(_word, sample)), default=0)
    sign_space = " " * any(map(_is_negative, sample))

    def cell(number: Any) -> str:
        word = _word(number)
        return (word if _is_negative(number) or len(word) >= width else sign_space + word).ljust(
            width
        )

    cells = map(cell, array.ravel().tolist())

    def block(axis: int) -> str:
        if axis == array.ndim:
            return next(cells)
        items = [block(axis + 1) for _ in range(array.shape[axis])]
        if is_cut[axis]:
            items.insert(edge, "...")
        if axis == array.ndim - 1:
            count = max(1, (_options["linewidth"] - _INDENT - axis) // (width + 2))
            items = [", ".join(items[at : at + count]) for at in range(0, len(items), count)]
        gap = "\n" * max(1, array.ndim - 1 - axis) + " " * (_INDENT + axis + 1)
        return f"[{f',{gap}'.join(items)}]"

    # An empty tensor may have any number of empty rows.
    is_vast = array.size == 0 and math.prod(filter(None, array.shape)) > _options["threshold"]
    return "[]" if is_vast else block(0)


def _describe_value(x: Symbolic) -> str:
    value = x._value
    if value.producer is None:
        origin = f"block_arg, index = {value.block.args.index(value)}"
    else:
        index = value.producer.results.index(value)
        origin = f"define_op_name={value.producer.definition.name}, index={index}"
    return f"Value({origin}, dtype={print_type(x.meta)}, stop_gradient={x.stop_gradient})"


@extends_tensor
class _Printing(Tensor):
    def __repr__(self: Any) -> str:
        if isinstance(self, Symbolic):
            return _describe_value(self)
        return (
            f"Tensor(shape={list(self.meta.shape)}, dtype={self.dtype.label}, place={self.place}, "
            f"stop_gradient={self.stop_gradient},\n{' ' * _INDENT}{_elements(values_of(self))})"
        )

    def __format__(self, spec: str) -> str:
        if isinstance(self, Symbolic):
            return repr(self)
        if self.meta.numel == 1 and (spec or not self.ndim):
            number = values_of(self).item()
            return format(number, spec)
        return object.__format__(self, spec)
