"""Resizing, and sampling at the points of a grid."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.control import branch
from piragua._src.core import dtypes, sizes
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.formats.onnx.operands import (
    Setting,
    axes_in,
    choice,
    count_of,
    known,
    sizes_in,
    spread_along,
)
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.onnx.tensors import MAX_RANK
from piragua._src.ops import gather, rounding
from piragua._src.ops.arithmetic import add, multiply
from piragua._src.ops.basic import as_type, detach, full, reshape, widened
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.complex import abs as absolute
from piragua._src.ops.creation import iota
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.nn.resize import resize
from piragua._src.ops.nn.sampling import grid_sample
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.rounding import ceil, floor
from piragua._src.ops.shapes import moveaxis

reads = ONNX.reads
_TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": floor,
    "ceil": ceil,
    "round_prefer_floor": lambda x: ceil(x - 0.5),
    "round_prefer_ceil": lambda x: floor(x + 0.5),
}


class _Target(NamedTuple):
    """What one axis is resized to."""

    axis: int
    length: Size
    scale: float | Tensor
    is_ratio: bool = False  # whether the scale is just that of the new length to the old
    region: tuple[Any, Any] = (0.0, 1.0)


class _Method(NamedTuple):
    mode: str
    transform: str
    nearest_mode: str
    slope: float = -0.75
    antialias: int = 0
    exclude_outside: int = 0
    outside: float = 0.0


def _real(x: Any) -> Tensor:
    """Positions are computed in float32, as other engines do, since ties depend on that."""
    return x if isinstance(x, Tensor) else full((), x, dtypes.float32)


def _whole(x: Tensor) -> Size:
    return sizes.maximum(as_size(as_type(x, dtypes.int64)), 0)


def _scaled(length: Size, scale: float | Tensor) -> Size:
    if isinstance(scale, Tensor):
        return _whole(_real(length) * scale)
    if not 0 < scale < 2**31:
        raise ValueError(f"a scale must be positive, not {scale}")
    if isinstance(length, int):
        return int(np.float32(length) * np.float32(scale))
    top, bottom = scale.as_integer_ratio()
    return length * top // bottom if bottom <= 256 else _whole(_real(length) * scale)


def _numbers(x: Any) -> list[Any]:
    """Return the elements of a vector of floats: numbers, or tensors if they are computed."""
    if (found := [] if x is None else known(x)) is not None:
        return found
    if count_of(x) > 2 * MAX_RANK:
        raise ValueError(f"{count_of(x)} scales or bounds are too many for any tensor")
    return [as_type(detach(x), dtypes.float32)[n] for n in range(count_of(x))]


def _ratio(count: Size, length: Size) -> float | Tensor:
    if whole := next((factor for factor in (1, 2, 4, 8) if count == length * factor), None):
        return float(whole)
    if isinstance(count, int) and isinstance(length, int) and length:
        return float(np.float32(count) / np.float32(length))
    return _real(count) / _real(length)


def _targets(x: Tensor, axes: list[int], scales: Any, counts: Any, policy: str) -> list[_Target]:
    lengths, factors, counts = [x.meta.shape[n] for n in axes], _numbers(scales), sizes_in(counts)
    if len(factors) + len(counts) != len(axes) or (factors and counts):
        raise ValueError(f"it needs either scales or sizes, for {len(axes)} axes")
    if factors:
        return list(map(_Target, axes, map(_scaled, lengths, factors), factors))
    factors = list(map(_ratio, counts, lengths))
    if policy == "stretch":
        return list(map(_Target, axes, counts, factors, itertools.repeat(True)))
    scale = functools.reduce(minimum if policy == "not_larger" else maximum, map(_real, factors))
    counts = [_whole(_real(length) * scale + 0.5) for length in lengths]
    return [_Target(axis, count, scale) for axis, count in zip(axes, counts, strict=True)]


@reads("Resize")
def _(
    x: Tensor,
    roi: Setting,
    scales: Setting,
    counts: Setting,
    *,
    mode: str,
    version: int,
    axes: list[int] | None,
    antialias: int = 0,
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "floor",
) -> Tensor:
    if version < 11:
        return _upsample(x, roi, mode=mode)
    transform, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    choice("mode", mode, ["nearest", "linear", "cubic"])
    choice("coordinate_transformation_mode", transform, _TRANSFORMS)
    choice("nearest_mode", nearest_mode, list(_NEAREST))
    choice("keep_aspect_ratio_policy", policy, ["stretch", "not_larger", "not_smaller"])
    targets = _targets(x, axes_in(axes or range(x.ndim), x.ndim), scales, counts, policy)
    if transform == "tf_crop_and_resize" and (bounds := _numbers(roi)):
        regions = zip(targets, bounds[: len(targets)], bounds[len(targets) :], strict=True)
        targets = [target._replace(region=(start, end)) for target, start, end in regions]
    options = cubic_coeff_a, antialias, exclude_outside, extrapolation_value
    return _resized(x, targets, _Method(mode, transform, nearest_mode, *options))


@reads("Upsample")
def _upsample(x: Tensor, scales: Setting, *, mode: str) -> Tensor:
    choice("mode", mode, ["nearest", "linear"])
    if any(isinstance(scale, float) and scale < 1 for scale in _numbers(scales)):
        choice("a scale below 1 before opset 11, with mode", mode, ["linear"])
    targets = _targets(x, list(range(x.ndim)), scales, None, "stretch")
    return _resized(x, targets, _Method(mode, "asymmetric", "floor"))


def _is_unchanged(target: _Target) -> bool:
    is_unit = isinstance(target.scale, float) and target.scale == 1
    is_whole = all(isinstance(x, float) for x in target.region) and target.region == (0, 1)
    return is_unit and is_whole


def _resized(x: Tensor, targets: list[_Target], method: _Method) -> Tensor:
    changed = {target.axis: target for target in targets if not _is_unchanged(target)}
    if x.ndim == 4 and changed and changed.keys() <= {2, 3} and x.dtype in dtypes.FLOATS:
        plane = [changed.get(n) or _Target(n, x.meta.shape[n], 1.0, True) for n in (2, 3)]
        if (result := _by_kernel(x, plane, method)) is not None:
            return result
    return _by_taps(x, list(changed.values()), method)


def _by_taps(x: Tensor, targets: Sequence[_Target], method: _Method) -> Tensor:
    """Return `x` resampled along one axis after the other."""
    result = x
    if method.mode != "nearest":
        result = widened(x) if x.dtype.kind == "f" else as_type(x, dtypes.float32)
    outside = []
    for target in targets:
        length = x.meta.shape[target.axis]
        positions = _positions(length, target, method.transform)
        result = _resampled(result, target, positions, method)
        if method.transform == "tf_crop_and_resize":
            is_outside = (positions < 0) | (positions > _real(length - 1))
            outside.append(spread_along(is_outside, target.axis, x.ndim))
    for is_outside in outside:
        result = where(is_outside, full((), method.outside, result.dtype), result)
    if result.dtype is not x.dtype and x.dtype.kind != "f":
        limits = np.iinfo(x.dtype.numpy)
        result = minimum(maximum(rounding.round(result), float(limits.min)), float(limits.max))
    return as_type(result, x.dtype)


def _by_kernel(x: Tensor, plane: Sequence[_Target], method: _Method) -> Tensor | None:
    """Return the result of our own `resize`, where that reads the same positions."""
    counts, scales = [t.length for t in plane], [t.scale for t in plane]
    numbers = tuple(scale for scale in scales if isinstance(scale, float))
    fixed = numbers if len(numbers) == 2 else None
    transform = method.transform
    if method.mode == "nearest":
        is_exact = fixed and all(math.frexp(scale)[0] == 0.5 for scale in fixed)
        if is_exact and (transform, method.nearest_mode) == ("asymmetric", "floor"):
            return resize(x, counts, "nearest", False, 0, fixed, False)
    elif method.mode == "linear" and not method.antialias:
        if transform == "align_corners":
            return resize(x, counts, "linear", True, 0, None, False)
        if not (fixed or all(target.is_ratio for target in plane)):
            return None
        if transform not in ("asymmetric", "half_pixel", "pytorch_half_pixel"):
            return None
        mode = int(transform == "asymmetric")
        by_kernel = functools.partial(resize, x, counts, "linear", False, mode, fixed, False)
        is_enlarged = fixed and all(scale.is_integer() for scale in fixed)
        if transform != "half_pixel" or is_enlarged:
            return by_kernel()
        # Ours takes a lone row or column from the edge, and not from the middle.
        least = sizes.minimum(*counts)
        has_two = least > 1 if isinstance(least, int) else full((), least, dtypes.int64) > 1
        return branch(has_two, lambda: [by_kernel()], lambda: [_by_taps(x, plane, method)])[0]
    return None


def _positions(length: Size, target: _Target, transform: str) -> Tensor:
    """Return where in the input each output lies."""
    index, scale = iota(target.length, dtypes.float32), _real(target.scale)
    last, steps = _real(length - 1), _real(sizes.maximum(target.length - 1, 1))
    has_several = _real(target.length) > 1
    match transform:
        case "asymmetric":
            return index / scale
        case "tf_half_pixel_for_nn":
            return (index + 0.5) / scale
        case "align_corners":
            return index * last / steps
        case "tf_crop_and_resize":
            start, end = map(_real, target.region)
            spread = start * last + index * (end - start) * last / steps
            return where(has_several, spread, (start + end) * last / 2)
    centred = (index + 0.5) / scale - 0.5
    if transform == "half_pixel_symmetric":
        return centred + _real(length) / 2 * (1 - _real(target.length) / (scale * _real(length)))
    return where(has_several, centred, 0) if transform == "pytorch_half_pixel" else centred


def _clamped(places: Tensor, length: Size) -> Tensor:
    return minimum(maximum(as_type(places, dtypes.int64), 0), full((), length - 1, dtypes.int64))


def _weight(distance: Tensor, mode: str, slope: float) -> Tensor:
    """Return how much an element counts at some distance from a position."""
    d = absolute(distance)
    if mode == "linear":
        return maximum(1 - d, 0.0)
    near = ((slope + 2) * d - (slope + 3)) * d * d + 1
    far = (((d - 5) * d + 8) * d - 4) * slope
    return where(d <= 1, near, where(d < 2, far, 0))


def _resampled(x: Tensor, target: _Target, positions: Tensor, method: _Method) -> Tensor:
    axis, length = target.axis, x.meta.shape[target.axis]
    if method.mode == "nearest":
        return gather_slices(x, _clamped(_NEAREST[method.nearest_mode](positions), length), axis)
    reach: Size = 1 if method.mode == "linear" else 2
    stretch = minimum(_real(target.scale), 1.0) if method.antialias else _real(1.0)
    if method.antialias:
        reach = _whole(ceil(_real(reach) / stretch))
    positions = reshape(positions, (target.length, 1))
    places = floor(positions) + (iota(2 * reach, dtypes.float32) + _real(1 - reach))
    weights = _weight((places - positions) * stretch, method.mode, method.slope)
    if method.exclude_outside:
        weights = where((places < 0) | (places > _real(length - 1)), 0, weights)
    if method.exclude_outside or method.antialias:
        weights = weights / reduce_sum(weights, (1,), True)
    weights = reshape(weights, (*weights.meta.shape, *[1] * (x.ndim - 1 - axis)))
    taps = gather_slices(x, _clamped(places, length), axis)
    return reduce_sum(taps * as_type(weights, x.dtype), (axis + 1,), False)


@reads("GridSample")
def _(x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str) -> Tensor:
    mode = {"bilinear": "linear", "bicubic": "cubic"}.get(mode, mode)
    choice("mode", mode, ["linear", "nearest", "cubic"])
    choice("padding_mode", padding_mode, ["zeros", "border", "reflection"])
    choice("the number of spatial axes", x.ndim - 2, [2] if mode == "cubic" else [2, 3])
    grid = as_type(grid, x.dtype)
    if mode != "cubic":
        mode = "bilinear" if mode == "linear" else mode
        return grid_sample(x, grid, mode, padding_mode, bool(align_corners))
    points = zip(reversed(gather.columns(grid)), x.meta.shape[2:], strict=True)
    taps = [_cubic_taps(*axis, padding_mode, align_corners) for axis in points]
    batch, image, terms = gather.positions(x.meta.shape[0], 2), moveaxis(x, 1, -1), []
    for corner in itertools.product(*taps):
        places, weights = zip(*corner, strict=True)
        weight = functools.reduce(multiply, weights)
        terms.append(gather.select(image, [batch, *places]) * weight[..., None])
    return moveaxis(functools.reduce(add, terms), -1, 1)


def _cubic_taps(
    points: Tensor, length: Size, padding: str, align_corners: int
) -> list[tuple[Tensor, Tensor]]:
    """Return the places and the weights of the four elements around each point of one axis."""
    extent = length - 1 if align_corners else length
    positions = (points + 1) * full((), extent, points.dtype) / 2 - (0 if align_corners else 0.5)
    taps = []
    for offset in range(-1, 3):
        place = floor(positions) + offset
        weight, index = _weight(place - positions, "cubic", -0.75), as_type(place, dtypes.int64)
        if padding == "zeros":
            weight = where((index >= 0) & (index < length), weight, 0)
        elif padding == "reflection":
            period = sizes.maximum(2 * extent, 1)
            index = minimum(index % period, (-index - (0 if align_corners else 1)) % period)
        taps.append((_clamped(index, length), weight))
    return taps
