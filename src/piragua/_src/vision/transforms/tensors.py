"""Transforms of tensors [channels, height, width], or of batches of them. They are made of ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Array, Tensor
from piragua._src.ops.basic import as_type, expand, filled_like, from_data, reshape
from piragua._src.ops.comparison import clip, minimum, where
from piragua._src.ops.creation import clone
from piragua._src.ops.joining import stack, unbind
from piragua._src.ops.nn.interpolation import interpolate
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.nn.sampling import grid_sample
from piragua._src.ops.rearranging import flip
from piragua._src.ops.reduction import amax, amin, mean, reduce_sum
from piragua._src.ops.rounding import round
from piragua._src.ops.slicing import concat
from piragua._src.ops.trigonometry import cos, sin
from piragua._src.vision.transforms import geometry
from piragua._src.vision.transforms.geometry import Point


def _floats(img: Tensor) -> Tensor:
    return img if img.dtype in dtypes.FLOATS else as_type(img, dtypes.float32)


def _batch(img: Tensor) -> Tensor:
    return _floats(reshape(img, (1, *img.meta.shape)[-4:]))


def _restored(batch: Tensor, img: Tensor) -> Tensor:
    """Return a result with the rank and the dtype of `img`."""
    if img.dtype not in dtypes.FLOATS:
        batch = round(clip(batch, 0, 255) if img.dtype is dtypes.uint8 else batch)
    return as_type(reshape(batch, batch.meta.shape[-img.ndim :]), img.dtype)


def per_channel(values: Any, img: Tensor) -> Tensor:
    """Return one number, or one for each channel, shaped to broadcast against `img`."""
    return from_data(np.reshape(values, (-1, 1, 1)), img.dtype)


def size(img: Tensor) -> tuple[Any, Any]:
    """Return the width and the height."""
    return img.meta.shape[-1], img.meta.shape[-2]


def resize(img: Tensor, width: int, height: int, interpolation: str) -> Tensor:
    """Return the image at another size."""
    return _restored(interpolate(_batch(img), (height, width), mode=interpolation.lower()), img)


def pad(img: Tensor, sides: tuple[int, int, int, int], fill: Any, mode: str) -> Tensor:
    """Add to the left, top, right and bottom."""
    if mode == "symmetric":
        raise ValueError("a tensor cannot be padded in the mode symmetric")
    if mode == "constant" and np.ndim(fill):
        is_inside = pad(filled_like(img, 1), sides, 0, mode) == 1
        return where(is_inside, pad(img, sides, 0, mode), per_channel(fill, img))
    mode = "replicate" if mode == "edge" else mode
    for axis, (before, after) in enumerate((sides[1::2], sides[::2]), img.ndim - 2):
        img = pad_axis(img, axis, before, after, mode, fill if mode == "constant" else 0)
    return img


def crop(img: Tensor, top: Any, left: Any, height: Any, width: Any) -> Tensor:
    """Return a view of a rectangle, as far as it lies in the image."""
    rows, columns = (
        slice(*[max(at, 0) if isinstance(at, int) else at for at in ends])
        for ends in ((top, top + height), (left, left + width))
    )
    return img[..., rows, columns]


def erase(img: Tensor, rows: slice, columns: slice, value: Any, inplace: bool) -> Tensor:
    """Fill a rectangle."""
    img = img if inplace else clone(img)
    img[..., rows, columns] = value
    return img


def hflip(img: Tensor) -> Tensor:
    """Swap left and right."""
    return flip(img, -1)


def vflip(img: Tensor) -> Tensor:
    """Swap top and bottom."""
    return flip(img, -2)


def _has_colour(img: Tensor) -> bool:
    if img.meta.shape[-3] not in (1, 3):
        raise ValueError(
            f"the image must have 1 or 3 channels, first, but its shape is {img.shape}"
        )
    return img.meta.shape[-3] == 3


def _grey(img: Tensor) -> Tensor:
    img = _floats(img)
    weights = per_channel([0.2989, 0.587, 0.114], img)
    return reduce_sum(img * weights, -3, True) if _has_colour(img) else img


def _stretched(img: Tensor, pivot: Any, factor: float) -> Tensor:
    if factor < 0:
        raise AssertionError(f"the factor cannot be negative, but is {factor}")
    white = 1 if img.dtype in dtypes.FLOATS else 255
    return as_type(clip((_floats(img) - pivot) * factor + pivot, 0, white), img.dtype)


def adjust_brightness(img: Tensor, factor: float) -> Tensor:
    """Scale the distance from black. White is 1 for floats, and 255 for integers."""
    return _stretched(img, 0, factor)


def adjust_contrast(img: Tensor, factor: float) -> Tensor:
    """Scale the distance from the mean grey."""
    return _stretched(img, mean(_grey(img), (-2, -1), True), factor)


def adjust_saturation(img: Tensor, factor: float) -> Tensor:
    """Scale each pixel's distance from its own grey."""
    return _stretched(img, _grey(img), factor) if _has_colour(img) else img


def adjust_hue(img: Tensor, factor: float) -> Tensor:
    """Turn the hues by a share of the circle."""
    if not _has_colour(img):
        return img
    levels = _floats(img)
    (red, green, blue), value = unbind(levels, -3), amax(levels, -3)
    spread = value - amin(levels, -3)
    gap = where(value == green, blue - red + 2 * spread, red - green + 4 * spread)
    hue = where(value == red, green - blue, gap) / where(spread == 0, 1, spread) + 6 * factor
    phases = [(hue + start) % 6 for start in (5, 3, 1)]
    turned = [value - spread * clip(minimum(phase, 4 - phase), 0, 1) for phase in phases]
    return _restored(stack(turned, -3), img)


def to_grayscale(img: Tensor, channels: int) -> Tensor:
    """Return the grey levels of red, green and blue, in one channel or three."""
    *batch, _, height, width = img.meta.shape
    return expand(_restored(_grey(img), img), (*batch, channels, height, width))


def known_size(img: Tensor) -> tuple[int, int]:
    """Return the width and the height, which must be numbers."""
    if not sizes.is_known(size(img)):
        raise NotImplementedError("in a Program, this transform needs an image of a known size")
    return size(img)


def _warp(
    img: Tensor, matrix: Array, shape: tuple[int, int], interpolation: str, fill: Any
) -> Tensor:
    places = np.stack(geometry.sources(matrix, *shape, 0.5), -1)
    return _sampled(img, from_data(places * 2 / size(img) - 1, dtypes.float64), interpolation, fill)


def _sampled(img: Tensor, grid: Tensor, interpolation: str, fill: Any) -> Tensor:
    geometry.check_interpolation(interpolation, ("nearest", "bilinear"), "a tensor")
    batch = _batch(img)
    grid = as_type(grid, batch.dtype)
    grid = expand(grid, (batch.meta.shape[0], *grid.meta.shape))
    if fill is None:
        return _restored(grid_sample(batch, grid, interpolation, "zeros", False), img)
    batch = concat([batch, filled_like(batch[:, :1], 1)], 1)
    sampled = grid_sample(batch, grid, interpolation, "zeros", False)
    pixels, cover = sampled[:, :-1], sampled[:, -1:]
    return _restored(pixels * cover + (1 - cover) * per_channel(fill, batch), img)


def affine(
    img: Tensor, motion: tuple[Any, ...], center: Point | None, interpolation: str, fill: Any
) -> Tensor:
    """Apply `motion`: an angle clockwise, a translation, a scale and a shear."""
    (width, height), (angle, translate, scale, shear) = known_size(img), motion
    matrix = geometry.affine_source(
        angle, translate, scale, shear, center or (width / 2, height / 2)
    )
    return _warp(img, matrix, (width, height), interpolation, fill)


def rotate(
    img: Tensor, angle: float, interpolation: str, expand: bool, center: Point | None, fill: Any
) -> Tensor:
    """Turn anticlockwise."""
    width, height = known_size(img)
    matrix = geometry.about(geometry.turn(-angle), center or (width / 2, height / 2))
    centred = geometry.shift(-width / 2, -height / 2) @ matrix
    shape = geometry.extent(centred, width, height) if expand else (width, height)
    matrix = matrix @ geometry.shift((width - shape[0]) / 2, (height - shape[1]) / 2)
    return _warp(img, matrix, shape, interpolation, fill)


def rotate_by_tensor(
    img: Tensor, angle: Tensor, interpolation: str, center: Point | None, fill: Any
) -> Tensor:
    """Turn anticlockwise, by an angle that only a run of the Program will know."""
    width, height = known_size(img)
    left, top = center or (width / 2, height / 2)
    offsets = geometry.sources(geometry.shift(-left, -top), width, height, 0.5)
    x, y = (from_data(offset, dtypes.float32) for offset in offsets)
    turn = reshape(as_type(angle, dtypes.float32), ()) * (np.pi / 180)
    across, down = left + x * cos(turn) - y * sin(turn), top + x * sin(turn) + y * cos(turn)
    grid = stack([across * 2 / width - 1, down * 2 / height - 1], -1)
    return _sampled(img, grid, interpolation, fill)


def perspective(img: Tensor, matrix: Array, interpolation: str, fill: Any) -> Tensor:
    """Read each pixel from where `matrix` takes it."""
    return _warp(img, matrix, known_size(img), interpolation, fill)
