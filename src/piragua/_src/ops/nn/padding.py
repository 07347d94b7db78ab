"""Padding."""

from __future__ import annotations

import functools
from typing import Any

from piragua._src.core import gpu, sizes
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Tensor, devices, public, wrap
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.dispatch.copying import MIN_COPIED
from piragua._src.dispatch.state import state
from piragua._src.ops.basic import assign, background, expand, meta_of
from piragua._src.ops.checks import checked_when_run
from piragua._src.ops.creation import full
from piragua._src.ops.gather import positions, select
from piragua._src.ops.joining import exact_slice
from piragua._src.ops.rearranging import flip
from piragua._src.ops.shapes import tile, with_length
from piragua._src.ops.slicing import concat, set_slice

__all__ = ["pad", "zeropad2d"]

_MODES = ("constant", "reflect", "replicate", "circular")
_FORMATS = {3: ("NCL", "NLC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


def _border(x: Tensor, axis: int, width: Size, is_before: bool, mode: str, value: Any) -> Tensor:
    length, shape = x.meta.shape[axis], with_length(x, axis, width)
    if mode == "constant":
        return devices.beside(x, full, shape, value, x.dtype)
    needed = {"reflect": width + 1, "replicate": 1, "circular": 1}[mode]
    if not sizes.may_be_at_most(needed, length):
        raise ValueError(f"pad: cannot {mode}-pad a length of {length} by {width}")
    if mode == "replicate":
        return expand(exact_slice(x, axis, 0 if is_before else length - 1, 1), shape)
    if mode == "reflect":
        return flip(exact_slice(x, axis, 1 if is_before else length - 1 - width, width), axis)
    if isinstance(width, int) and isinstance(length, int) and width > length:
        x = tile(x, (sizes.ceil_divide(width, length), *(1,) * (x.ndim - axis - 1)))
    return exact_slice(x, axis, x.meta.shape[axis] - width if is_before else 0, width)


def pad_axis(
    x: Tensor, axis: int, before: Size, after: Size, mode: str = "constant", value: Any = 0
) -> Tensor:
    """Return `x` padded along one axis, counted from the front. A negative width crops."""
    length = x.meta.shape[axis]
    if not sizes.may_be_at_most(0, length + before + after):
        raise ValueError(f"pad: cannot pad a length of {length} by {before} and {after}")
    x = checked_when_run(x, [length + before + after], "pad: cannot crop more than there is")
    left, right = sizes.maximum(before, 0), sizes.maximum(after, 0)
    parts = [x]
    if left != 0:
        parts.insert(0, _border(x, axis, left, True, mode, value))
    if right != 0:
        parts.append(_border(x, axis, right, False, mode, value))
    padded = concat(parts, axis)
    if (left, right) == (before, after):
        return padded
    return exact_slice(padded, axis, left - before, length + before + after)


def _is_large_and_plain(x: Tensor) -> bool:
    """A Program joins the parts where they are computed, and channels-last has long rows anyway."""
    is_eager = state.tracer is None and devices.are_on_host([x])
    return is_eager and x.meta.numel >= MIN_COPIED and not (x._is_strided or x.meta.lod)


def _padded_at_once(
    x: Tensor, borders: dict[int, tuple[Size, Size]], mode: str, value: Any
) -> Tensor:
    """Do `pad_axis` for each of some axes, in one pass over memory and one for the gradient."""
    axes = range(min(borders), max(borders) + 1)
    widths = [(x.meta.shape[axis], *borders.get(axis, (0, 0))) for axis in axes]
    if mode == "constant":
        lengths = [before + length + after for length, before, after in widths]
        shape = (*x.meta.shape[: axes.start], *lengths, *x.meta.shape[axes.stop :])
        starts, ends = zip(
            *[(before, before + length) for length, before, _ in widths], strict=True
        )
        return set_slice(background(shape, value, x.dtype), x, axes, starts, ends, [1] * len(axes))
    indices = [
        _sources(*width, mode, axes[-1] - axis) for axis, width in zip(axes, widths, strict=True)
    ]
    return select(x, [wrap(index) for index in indices], axes.start)


@functools.lru_cache(maxsize=16)
def _sources(length: Size, before: Size, after: Size, mode: str, trailing_axes: int) -> Array:
    """Return the position that each element of a padded axis comes from."""
    padded = pad_axis(positions(length), 0, before, after, mode)
    return gpu.moved(padded._array, None).reshape(-1, *[1] * trailing_axes)


def _padded_axes(rank: int, count: int, data_format: str | None, from_left: bool) -> range:
    """Return the axis that each of `count` pairs of widths is for."""
    if count > rank:
        raise ValueError(f"pad: got widths for {count} axes, but x has {rank}")
    if count == rank and from_left:
        return range(rank)
    is_channels_last = False
    if count == rank - 2 and rank in _FORMATS and data_format is not None:
        if data_format.upper() not in _FORMATS[rank]:
            raise ValueError(f"pad: data_format must be in {_FORMATS[rank]}, not {data_format!r}")
        is_channels_last = data_format.upper().endswith("C")
    return range(rank - is_channels_last)[::-1][:count]


@public
def pad(
    x: Tensor,
    pad: Any,
    mode: str = "constant",
    value: Any = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
) -> Tensor:
    """Return `x` with borders. `pad` holds a width before and a width after for each axis.

    Widths for all axes start at the first one, unless `pad_from_left_axis` is False. Those for
    the spatial axes of `data_format` start at the last of them, and any others at the last axis.
    """
    if mode not in _MODES:
        raise ValueError(f"pad: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    widths = as_sizes(pad)
    if len(widths) % 2:
        raise ValueError(f"pad: needs two widths for each axis, not {list(widths)}")
    axes = _padded_axes(meta_of(x).rank, len(widths) // 2, data_format, pad_from_left_axis)
    listed = zip(axes, widths[::2], widths[1::2], strict=True)
    borders = {axis: (before, after) for axis, before, after in listed if (before, after) != (0, 0)}
    value = 0 if value is None else value
    if not borders:
        return assign(x)
    if _is_large_and_plain(x) and min(widths) >= 0 and not isinstance(value, Tensor):
        return _padded_at_once(x, borders, mode, value)
    for axis, (before, after) in borders.items():
        x = pad_axis(x, axis, before, after, mode, value)
    return x


@public
def zeropad2d(x: Tensor, padding: Any, data_format: str = "NCHW") -> Tensor:
    """Return images with borders of zeros: left, right, top and bottom."""
    return pad(x, padding, data_format=data_format)
