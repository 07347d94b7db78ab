"""Prior boxes, and boxes stated as offsets from them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.state import state
from piragua._src.ops import comparison
from piragua._src.ops.arithmetic import divide, multiply
from piragua._src.ops.basic import as_type, assign, expand, from_data, full, meta_of, reshape
from piragua._src.ops.checks import provided
from piragua._src.ops.exponential import exp, log
from piragua._src.ops.gather import positions
from piragua._src.ops.joining import stack
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.scans import running_sum
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat, slice_axis

__all__ = ["box_coder", "prior_box"]


def check_shape(what: str, x: Meta, shape: Sequence[Size | None]) -> None:
    """Refuse `x` unless it may have `shape`, in which None stands for any size."""
    pairs = zip(x.shape, shape, strict=False)
    if x.rank != len(shape) or not all(b is None or sizes.may_equal(a, b) for a, b in pairs):
        wanted = ", ".join(str(size) if isinstance(size, int) else "*" for size in shape)
        raise ValueError(f"{what} must have the shape [{wanted}], not {list(x.shape)}")


def halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first two and the last two of each box's four numbers."""
    return slice_axis(boxes, boxes.ndim - 1, 0, 2), slice_axis(boxes, boxes.ndim - 1, 2, 4)


def pair(x: Any, y: Any, dtype: DType) -> Tensor:
    """Return two numbers or sizes as a tensor."""
    return stack([full((), x, dtype), full((), y, dtype)])


def cells(height: Size, width: Size, dtype: DType) -> Tensor:
    """Return the column and the row of each cell of a grid, on a last axis."""
    lines = positions(width), positions(height, 1)
    return as_type(stack([expand(line, (height, width)) for line in lines], -1), dtype)


def image_of_each(boxes_num: Tensor, boxes: Tensor) -> Tensor:
    """Return the number of the image that each box belongs to, given each image's count."""
    counts = reshape(as_type(boxes_num, dtypes.int64), (boxes_num.meta.numel,))
    total = boxes.meta.shape[0]
    are_right = (counts >= 0) & (reduce_sum(counts, 0) == total)
    counts = provided(counts, are_right, "the images' counts do not add up to the number of boxes")
    return reduce_sum(as_type(positions(total, 1) >= running_sum(counts, 0), dtypes.int64), 1)


def _prior_sides(
    min_sizes: Any, max_sizes: Any, aspect_ratios: Any, flip: bool, squares_first: bool
) -> list[tuple[float, float]]:
    ratios = [1.0]
    for ratio in np.ravel(aspect_ratios).tolist():
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    lows, highs = np.ravel(min_sizes), np.ravel([] if max_sizes is None else max_sizes)
    if highs.size and (highs.size != lows.size or (highs <= lows).any()):
        raise ValueError("prior_box: max_sizes needs a larger size for each of min_sizes")
    sides = []
    for number, low in enumerate(lows):
        group = [(low * math.sqrt(ratio), low / math.sqrt(ratio)) for ratio in ratios]
        if highs.size:
            side = math.sqrt(low * highs[number])
            group.insert(1 if squares_first else len(group), (side, side))
        sides += group
    return sides


@public
def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return SSD's boxes around each cell of `input`, as shares of `image`, and their variances."""
    for what, given in (("prior_box: input", input), ("prior_box: image", image)):
        check_shape(what, meta_of(given, what), (None,) * 4)
    if np.size(steps) != 2 or np.size(variance) != 4:
        raise ValueError("prior_box: steps must have 2 entries, and variance 4")
    sides = _prior_sides(min_sizes, max_sizes, aspect_ratios, flip, min_max_aspect_ratios_order)
    geometry = input.meta.shape[2:], image.meta.shape[2:], tuple(sides), input.dtype
    options = tuple(np.ravel(steps).tolist()), offset, bool(clip)
    if state.modes or gpu.loaded or not isinstance(offset, (int, float)):
        boxes = _priors(*geometry, *options)
    else:
        boxes = assign(_remembered_priors(*geometry, *options))
    return boxes, expand(from_data(variance, input.dtype), boxes.meta.shape)


def _priors(
    grid: Shape,
    image: Shape,
    sides: Sequence[tuple[float, float]],
    dtype: DType,
    steps: Sequence[float],
    offset: float,
    clip: bool,
) -> Tensor:
    (height, width), whole = grid, pair(image[1], image[0], dtype)
    step = from_data(steps, dtype) if all(steps) else whole / pair(width, height, dtype)
    centre = unsqueeze((cells(height, width, dtype) + offset) * step, 2)
    half = from_data(np.reshape(sides, (-1, 2)) / 2, dtype)
    boxes = concat([(centre - half) / whole, (centre + half) / whole], 3)
    return comparison.clip(boxes, 0, 1) if clip else boxes


# They depend on no data, and a detector asks for the same few in each step.
_remembered_priors = functools.lru_cache(maxsize=16)(_priors)


@public
def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | Sequence[float] | None,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
) -> Tensor:
    """Return each target box as offsets from each prior box, or such offsets as boxes.

    To decode, the priors go with the offsets' second axis, or with their first if `axis` is 1.
    """
    if code_type not in ("encode_center_size", "decode_center_size") or axis not in (0, 1):
        found = f"code_type {code_type!r:.40} and axis {axis}"
        raise ValueError(f"box_coder: needs encode_ or decode_center_size and 0 or 1, not {found}")
    check_shape("box_coder: prior_box", meta_of(prior_box, "box_coder: prior_box"), (None, 4))
    target, count = meta_of(target_box, "box_coder: target_box"), prior_box.meta.shape[0]
    if isinstance(prior_box_var, Tensor):
        check_shape("box_coder: prior_box_var", prior_box_var.meta, (count, 4))
        variance = prior_box_var
    else:
        variance = from_data([1] * 4 if prior_box_var is None else prior_box_var, target.dtype)
        check_shape("box_coder: prior_box_var", variance.meta, (4,))
    margin = int(not box_normalized)
    if code_type == "encode_center_size":
        check_shape("box_coder: target_box", target, (None, 4))
        return _encoded(prior_box, variance, target_box, margin)
    check_shape("box_coder: target_box", target, (count, None, 4) if axis else (None, count, 4))
    if axis == 1:
        prior_box, variance = unsqueeze(prior_box, -2), unsqueeze(variance, -2)
    return _decoded(prior_box, variance, target_box, margin)


def _columns(x: Tensor) -> list[Tensor]:
    """Return each of a box's four numbers alone, so that loops over them run along the boxes."""
    return [slice_axis(x, x.ndim - 1, n, n + 1) for n in range(4)]


def _spans(boxes: Tensor, margin: int) -> list[tuple[Tensor, Tensor]]:
    """Return the centre and the side of boxes along x, and along y."""
    left, top, right, bottom = _columns(boxes)
    width, height = right - left + margin, bottom - top + margin
    return [(left + width / 2, width), (top + height / 2, height)]


@fused(least=1 << 11)  # the result can be far larger than either operand
def _encoded(priors: Tensor, variance: Tensor, boxes: Tensor, margin: int) -> Tensor:
    corners, shifts, growths = _columns(unsqueeze(boxes, 1)), [], []
    for (centre, side), low, high in zip(
        _spans(priors, margin), corners, corners[2:], strict=False
    ):
        shifts.append(((low + high) / 2 - centre) / side)
        growths.append(log(abs((high - low + margin) / side)))
    return concat(list(map(divide, shifts + growths, _columns(variance))), 2)


@fused(least=1 << 11)
def _decoded(priors: Tensor, variance: Tensor, offsets: Tensor, margin: int) -> Tensor:
    moves, lows, highs = list(map(multiply, _columns(offsets), _columns(variance))), [], []
    for (centre, side), shift, growth in zip(
        _spans(priors, margin), moves, moves[2:], strict=False
    ):
        moved, half = centre + shift * side, exp(growth) * side / 2
        lows.append(moved - half)
        highs.append(moved + half - margin)
    return concat(lows + highs, 2)
