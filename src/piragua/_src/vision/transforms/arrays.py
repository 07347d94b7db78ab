"""Transforms of arrays [height, width] or [height, width, channels], with OpenCV's conventions."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from piragua._src.dispatch import Array
from piragua._src.vision.transforms import geometry
from piragua._src.vision.transforms.geometry import Point

_REACH = {"nearest": 0, "bilinear": 1, "area": 1, "bicubic": 2, "lanczos": 4}  # taps on each side
_GREY = np.array([0.299, 0.587, 0.114], np.float32)
_ASSUMED_MEAN = 74  # Paddle's contrast pivots on this level, whatever the image


def _rounded_to(dtype: Any, values: Array) -> Array:
    if dtype.kind in "iu":
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)


def _taps(position: Array, interpolation: str) -> tuple[Array, Array]:
    """Return the pixels that a position on one axis reads, and their weights, on a first axis."""
    reach = _REACH[interpolation]
    index = np.add.outer(np.arange(1 - reach, reach + 1), np.floor(position).astype(np.int64))
    gap = abs(index - position)
    if reach == 1:
        return index, 1 - gap
    if reach == 2:
        near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
        return index, np.where(gap <= 1, near, far)
    weight = np.sinc(gap) * np.sinc(gap / reach)
    return index, weight / weight.sum(0)


def _resize_taps(old: int, new: int, interpolation: str, shrinks: bool) -> tuple[Array, Array]:
    step, number = 1 / (new / old), np.arange(new)
    if interpolation != "area":
        return _taps((number + 0.5) * step - 0.5, interpolation)
    start = number * step
    first = np.floor(start).astype(np.int64)
    if not shrinks:
        return _taps(first + np.maximum(number + 1 - (first + 1) * (new / old), 0) % 1, "bilinear")
    index = first + np.arange(int(step) + 2)[:, None]
    return index, (np.minimum(index + 1, start + step) - np.maximum(index, start)).clip(0) / step


def size(img: Array) -> tuple[int, int]:
    """Return the width and the height."""
    return img.shape[1], img.shape[0]


def resize(img: Array, width: int, height: int, interpolation: str) -> Array:
    """Return the image at another size. Only "area" smooths it when it shrinks."""
    geometry.check_interpolation(interpolation, _REACH, "an array")
    result, shrinks = img, height <= img.shape[0] and width <= img.shape[1]
    for axis, new in enumerate((height, width)):
        old = img.shape[axis]
        if interpolation == "nearest":
            result = result.take(
                (np.arange(new) * (1 / (new / old))).astype(int), axis, mode="clip"
            )
            continue
        index, weights = _resize_taps(old, new, interpolation, shrinks)
        weights = weights.astype(np.promote_types(img.dtype, np.float32))
        weights = weights.reshape(*weights.shape, *[1] * (img.ndim - axis - 1))
        pairs = zip(index, weights, strict=True)
        terms = (result.take(at, axis, mode="clip") * weight for at, weight in pairs)
        result = functools.reduce(operator.iadd, terms)
    return result if interpolation == "nearest" else _rounded_to(img.dtype, result)


def _framed(img: Array, sides: tuple[int, int, int, int], fill: Any) -> Array:
    left, top, right, bottom = sides
    height, width, *channels = img.shape
    result = np.empty((top + height + bottom, left + width + right, *channels), img.dtype)
    levels, count = np.ravel(0 if fill is None else fill).astype(float), max([1, *channels])
    if levels.size > 1:  # one for each channel; any that lack one get 0
        levels = np.append(levels, np.zeros(count))[:count]
    result[...] = _rounded_to(img.dtype, levels)
    result[top : top + height, left : left + width] = img
    return result


def pad(img: Array, sides: tuple[int, int, int, int], fill: Any, mode: Any) -> Array:
    """Add to the left, top, right and bottom."""
    if min(sides) < 0:
        raise ValueError(f"padding cannot be negative, but is {sides}")
    if mode == "constant":
        return _framed(img, sides, fill)
    return np.pad(img, [sides[1::2], sides[::2], (0, 0)][: img.ndim], mode)


def crop(img: Array, top: int, left: int, height: int, width: int) -> Array:
    """Return a view of a rectangle, as far as it lies in the image."""
    return img[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]


def erase(img: Array, rows: slice, columns: slice, value: Any, inplace: bool) -> Array:
    """Fill a rectangle."""
    img = img if inplace else img.copy()
    np.atleast_3d(img)[rows, columns] = (
        np.atleast_3d(value) if np.ndim(value) == img.ndim else value
    )
    return img


def hflip(img: Array) -> Array:
    """Swap left and right."""
    return img[:, ::-1].copy()


def vflip(img: Array) -> Array:
    """Swap top and bottom."""
    return img[::-1].copy()


def _stretched(img: Array, pivot: int, factor: float) -> Array:
    def stretch(levels: Array) -> Array:
        return ((levels - pivot) * factor + pivot).clip(0, 255).astype(img.dtype)

    return stretch(np.arange(256))[img] if img.dtype == np.uint8 else stretch(img)


def adjust_brightness(img: Array, factor: float) -> Array:
    """Scale the distance from black. The result is uint8."""
    return _stretched(img.astype(np.uint8), 0, factor)


def adjust_contrast(img: Array, factor: float) -> Array:
    """Scale the distance from a fixed grey."""
    return _stretched(img, _ASSUMED_MEAN, factor)


def _has_colour(img: Array) -> bool:
    channels = np.atleast_3d(img).shape[2]
    if channels not in (1, 3):
        raise ValueError(f"the image must have 1 or 3 channels, last, but its shape is {img.shape}")
    return channels == 3


def adjust_saturation(img: Array, factor: float) -> Array:
    """Scale each pixel's distance from its own grey. The channels count as blue, green, red."""
    if not _has_colour(img):
        return img
    levels = img.astype(np.float32)
    grey = (levels @ _GREY[::-1])[..., None]
    return (levels * factor + grey * (1 - factor)).clip(0, 255).astype(img.dtype)


def _quotient(top: Array, bottom: Array, scale: float) -> Array:
    """Return `scale * top / bottom` as OpenCV rounds it. One step of hue is up to six levels."""
    return (top * np.rint(scale * 4096 / np.maximum(bottom, 1)) + 2048) // 4096


def adjust_hue(img: Array, factor: float) -> Array:
    """Turn the hues by a share of the circle. The channels count as blue, green, red."""
    if not _has_colour(img):
        return img
    blue, green, red = planes = np.moveaxis(img.astype(np.uint8), 2, 0).astype(np.float32)
    value = planes.max(0)
    spread = value - planes.min(0)
    gaps = green - blue, blue - red + 2 * spread, red - green + 4 * spread
    gap = np.where(value == red, gaps[0], np.where(value == green, gaps[1], gaps[2]))
    # OpenCV holds hue and saturation in bytes, with 256 steps to the circle one way and 255 back.
    hue = (_quotient(gap, spread, 256 / 6) + int(factor * 255)) % 256 * (6 / 255)
    spread = _quotient(spread, value, 255) / 255 * value
    phases = [(hue + start) % 6 for start in (1, 3, 5)]
    levels = [value - spread * np.minimum(phase, 4 - phase).clip(0, 1) for phase in phases]
    return np.rint(np.stack(levels, 2)).astype(img.dtype)


def to_grayscale(img: Array, channels: int) -> Array:
    """Return the grey levels of red, green and blue, in one channel or three."""
    img = np.atleast_3d(img)
    img = img[..., :3] if img.shape[2] == 4 else img
    grey = _rounded_to(img.dtype, img @ _GREY)[..., None] if _has_colour(img) else img
    return grey.repeat(channels, 2)


def _warp(
    img: Array, matrix: Array, shape: tuple[int, int], interpolation: str, fill: Any
) -> Array:
    geometry.check_interpolation(interpolation, _REACH, "an array")
    framed = np.atleast_3d(_framed(img, (1, 1, 1, 1), fill))
    height, width, channels = framed.shape

    def read(rows: Array, columns: Array) -> Array:
        places = (rows + 1).clip(0, height - 1) * width + (columns + 1).clip(0, width - 1)
        return framed.reshape(-1, channels).take(places, 0)

    x, y = (at.clip(-9, max(height, width) + 9) for at in geometry.sources(matrix, *shape, 0))
    if interpolation == "nearest":
        result = read(*(np.floor(at + 0.5).astype(np.int64) for at in (y, x)))
    else:
        if interpolation == "lanczos":  # OpenCV has its weights in a table of 32 steps
            x, y = np.rint(x * 32) / 32, np.rint(y * 32) / 32
        rows, columns = (list(zip(*_taps(at, interpolation), strict=True)) for at in (y, x))
        terms = (read(i, j) * (a * b)[..., None] for i, a in rows for j, b in columns)
        result = _rounded_to(img.dtype, functools.reduce(operator.iadd, terms))
    return result.reshape(*shape[::-1], *img.shape[2:])


def affine(
    img: Array, motion: tuple[Any, ...], center: Point | None, interpolation: str, fill: Any
) -> Array:
    """Apply `motion`: an angle clockwise, a translation, a scale and a shear."""
    (width, height), (angle, translate, scale, shear) = size(img), motion
    center = center or ((width - 1) / 2, (height - 1) / 2)  # a pixel's place is its index
    matrix = geometry.affine_source(angle, translate, scale, shear, center)
    return _warp(img, matrix, (width, height), interpolation, fill)


def rotate(
    img: Array, angle: float, interpolation: str, expand: bool, center: Point | None, fill: Any
) -> Array:
    """Turn anticlockwise."""
    width, height = size(img)
    matrix = geometry.about(geometry.turn(-angle), center or (width / 2, height / 2))
    shape = geometry.extent(matrix, width, height) if expand else (width, height)
    matrix = matrix @ geometry.shift((width - shape[0]) / 2, (height - shape[1]) / 2)
    return _warp(img, matrix, shape, interpolation, fill)


def perspective(img: Array, matrix: Array, interpolation: str, fill: Any) -> Array:
    """Read each pixel from where `matrix` takes it."""
    return _warp(img, matrix, size(img), interpolation, fill)
