"""Transforms as functions. Each returns the kind of image that it is given, unless it says not."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.attributes import as_ints, as_sizes
from piragua._src.ops import creation
from piragua._src.ops.basic import as_type, reshape, transpose
from piragua._src.vision.transforms import arrays, geometry, pictures, tensors
from piragua._src.vision.transforms.geometry import Point

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "affine",
    "center_crop",
    "crop",
    "erase",
    "hflip",
    "normalize",
    "pad",
    "perspective",
    "resize",
    "rotate",
    "to_grayscale",
    "to_tensor",
    "vflip",
]

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def is_picture(img: Any) -> bool:
    """Tell whether `img` is a PIL image."""
    return isinstance(img, Image.Image)


def is_array(img: Any) -> bool:
    """Tell whether `img` is an array with the axes of an image."""
    return isinstance(img, np.ndarray) and img.ndim in (2, 3)


def is_tensor(img: Any) -> bool:
    """Tell whether `img` is a tensor."""
    return isinstance(img, Tensor)


def _kind(img: Any) -> ModuleType:
    if is_picture(img):
        return pictures
    if is_array(img):
        return arrays
    if is_tensor(img) and img.ndim in (3, 4):
        return tensors
    found = f"{type(img).__name__} {getattr(img, 'shape', '')}".strip()
    wanted = "a PIL image, an array with 2 or 3 axes, or a tensor with 3 or 4"
    raise DTypeError(f"an image must be {wanted}, not {found}")


def _is_channels_first(data_format: str) -> bool:
    if data_format.upper() not in ("CHW", "HWC"):
        raise ValueError(f'data_format must be "CHW" or "HWC", not {data_format!r}')
    return data_format.upper() == "CHW"


def size_of(img: Any) -> tuple[int, int]:
    """Return the width and the height."""
    return _kind(img).size(img)


def as_size(size: Any) -> tuple[Any, Any]:
    """Return a height and a width, given both or one for both."""
    found = as_sizes(int(size) if isinstance(size, float) else size)
    if len(found) != (2 if isinstance(size, Sequence) else min(len(found), 2)):
        raise TypeError(f"size must be an integer, or a height and a width, not {size}")
    return found[0], found[-1]


def as_sides(padding: Any, padding_mode: str) -> tuple[int, ...]:
    """Return how much to add to the left, top, right and bottom."""
    sides = as_ints(padding)
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"padding must be 1, 2 or 4 integers, not {len(sides)}")
    if padding_mode not in _PADDING_MODES:
        raise AssertionError(f"padding_mode must be in {_PADDING_MODES}, not {padding_mode!r}")
    return sides * (4 // len(sides))


def _point(what: str, value: Any) -> tuple[float, ...]:
    if np.ndim(value) != 1 or len(value) != 2:
        raise (ValueError if np.ndim(value) else TypeError)(f"{what} must be two numbers")
    return tuple(map(float, value))


def to_tensor(pic: Any, data_format: str = "CHW") -> Tensor:
    """Return an image as a tensor. The bytes of a PIL image or an array become floats up to 1."""
    is_first, kind = _is_channels_first(data_format), _kind(pic)
    if kind is tensors:
        return pic if is_first else transpose(pic, (1, 2, 0))
    pixels = np.atleast_3d(pic.convert("L") if kind is pictures and pic.mode == "1" else pic)
    pixels = np.ascontiguousarray(pixels.transpose(2, 0, 1) if is_first else pixels)
    if pixels.dtype == np.uint8:
        pixels = pixels / np.float32(255)
    elif pixels.dtype.kind == "u":  # a tensor would take uint16 for bfloat16
        pixels = pixels.astype(np.int32 if pixels.itemsize == 2 else np.int64)
    return creation.to_tensor(pixels)


def resize(img: Any, size: Any, interpolation: str = "bilinear") -> Any:
    """Resize to a height and a width. One integer sets the shorter side, and keeps the shape."""
    (width, height), (new_height, new_width) = size_of(img), as_size(size)
    if any(isinstance(side, int) and side < 1 for side in (width, height, new_height, new_width)):
        raise ValueError(f"cannot resize an image of {height} by {width} pixels to {size}")
    if isinstance(size, (int, float, np.integer)):
        if not (isinstance(width, int) and isinstance(height, int)):
            raise NotImplementedError("to resize by the shorter side, the size must be known")
        if min(width, height) == size:
            return img
        new_width, new_height = (side * int(size) // min(width, height) for side in (width, height))
    return _kind(img).resize(img, new_width, new_height, interpolation)


def pad(img: Any, padding: Any, fill: Any = 0, padding_mode: str = "constant") -> Any:
    """Add a border: one width, one across and one down, or left, top, right and bottom."""
    return _kind(img).pad(img, as_sides(padding, padding_mode), fill, padding_mode)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """Return a rectangle of the image."""
    return _kind(img).crop(img, top, left, height, width)


def center_crop(img: Any, output_size: Any) -> Any:
    """Return the middle of the image."""
    (width, height), (rows, columns) = size_of(img), as_size(output_size)
    # Half of each margin, rounded to even, in arithmetic that sizes in a Program have too.
    top, left = ((gap + gap // 2 % 2) // 2 for gap in (height - rows, width - columns))
    return crop(img, top, left, rows, columns)


def hflip(img: Any) -> Any:
    """Swap left and right."""
    return _kind(img).hflip(img)


def vflip(img: Any) -> Any:
    """Swap top and bottom."""
    return _kind(img).vflip(img)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """Scale the brightness: 0 gives black, and 1 changes nothing."""
    return _kind(img).adjust_brightness(img, brightness_factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """Scale the contrast: 0 gives one grey, and 1 changes nothing."""
    return _kind(img).adjust_contrast(img, contrast_factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """Scale the saturation: 0 gives greys, and 1 changes nothing."""
    return _kind(img).adjust_saturation(img, saturation_factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turn the hues by a share of the circle, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor must lie between -0.5 and 0.5, but is {hue_factor}")
    return _kind(img).adjust_hue(img, hue_factor)


def affine(
    img: Any,
    angle: float,
    translate: Point,
    scale: float,
    shear: Any,
    interpolation: str = "nearest",
    fill: Any = 0,
    center: Point | None = None,
) -> Any:
    """Shear, turn and scale about `center`, and then move. Angles are in degrees."""
    if scale <= 0:
        raise ValueError(f"scale must be positive, but is {scale}")
    shear = (shear, 0) if np.ndim(shear) == 0 else [*shear] * (2 if len(shear) == 1 else 1)
    motion = angle, _point("translate", translate), scale, _point("shear", shear)
    center = None if center is None else _point("center", center)
    return _kind(img).affine(img, motion, center, interpolation, fill)


def rotate(
    img: Any,
    angle: float | Tensor,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Point | None = None,
    fill: Any = 0,
) -> Any:
    """Turn anticlockwise by `angle` degrees. With `expand`, the image grows to hold its corners."""
    center = None if center is None else _point("center", center)
    if isinstance(angle, Symbolic):
        if expand:
            raise NotImplementedError("rotate: expand needs an angle that is known beforehand")
        return tensors.rotate_by_tensor(img, angle, interpolation, center, fill)
    return _kind(img).rotate(img, float(angle), interpolation, expand, center, fill)


def perspective(
    img: Any, startpoints: Any, endpoints: Any, interpolation: str = "nearest", fill: Any = 0
) -> Any:
    """Change the perspective so that four points (x, y) move to four others."""
    matrix = geometry.homography(endpoints, startpoints)
    return _kind(img).perspective(img, matrix, interpolation, fill)


def to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """Return the grey levels, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, not {num_output_channels}")
    return _kind(img).to_grayscale(img, num_output_channels)


def normalize(img: Any, mean: Any, std: Any, data_format: str = "CHW", to_rgb: bool = False) -> Any:
    """Return `(img - mean) / std` for each channel. A PIL image becomes an array.

    `to_rgb` first reverses the channels of an array; as in Paddle, a tensor keeps its order.
    """
    is_first = _is_channels_first(data_format)
    shape = (-1, 1, 1) if is_first else (1, 1, -1)
    if isinstance(img, Tensor):
        dtype = img.dtype if img.dtype in dtypes.FLOATS else dtypes.float32
        mean, std = (reshape(creation.to_tensor(x, dtype), shape) for x in (mean, std))
        return (as_type(img, dtype) - mean) / std
    pixels = np.asarray(img, np.float32 if isinstance(img, Image.Image) else None)
    if to_rgb:
        pixels = np.flip(pixels, -3 if is_first else -1)
    mean, std = (np.asarray(x, np.float32).reshape(shape) for x in (mean, std))
    return (pixels - mean) / std


def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    """Fill `h` rows from `i` and `w` columns from `j` with `v`. A PIL image is always copied."""
    return _kind(img).erase(img, slice(i, i + h), slice(j, j + w), v, inplace)
