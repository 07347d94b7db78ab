"""Transforms of PIL images."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from piragua._src.dispatch import Array
from piragua._src.vision.transforms import arrays, geometry
from piragua._src.vision.transforms.geometry import Point

_WARPS = ("nearest", "bilinear", "bicubic")


def _filter(interpolation: str, *more: str) -> Image.Resampling:
    geometry.check_interpolation(interpolation, _WARPS + more, "a PIL image")
    return Image.Resampling[interpolation.upper()]


def _colour(img: Image.Image, fill: Any) -> Any:
    """Return `fill` for Pillow, where one number is that level in each channel of colour."""
    if isinstance(fill, (int, float)) and img.mode != "F":
        return (
            int(fill) if len(img.getbands()) == 1 else (int(fill),) * (3 - (img.mode == "LA") * 2)
        )
    return tuple(fill) if isinstance(fill, list) else fill


def _like(img: Image.Image, pixels: Array) -> Image.Image:
    """Return `pixels` in the mode of `img`, and with its palette."""
    if img.mode == "1":
        return Image.fromarray(pixels)
    result = Image.frombytes(img.mode, pixels.shape[1::-1], pixels.tobytes())
    if palette := img.getpalette():
        result.putpalette(palette)
    return result


def size(img: Image.Image) -> tuple[int, int]:
    """Return the width and the height."""
    return img.size


def resize(img: Image.Image, width: int, height: int, interpolation: str) -> Image.Image:
    """Return the image at another size. Shrinking smooths it first."""
    return img.resize((width, height), _filter(interpolation, "box", "lanczos", "hamming"))


def pad(img: Image.Image, sides: tuple[int, int, int, int], fill: Any, mode: str) -> Image.Image:
    """Add to the left, top, right and bottom."""
    if mode == "constant":
        return ImageOps.expand(img, sides, _colour(img, fill) if fill else 0)
    return _like(img, arrays.pad(np.asarray(img), sides, fill, mode))


def crop(img: Image.Image, top: int, left: int, height: int, width: int) -> Image.Image:
    """Return a rectangle, which is black where it leaves the image."""
    return img.crop((left, top, left + width, top + height))


def erase(img: Image.Image, rows: slice, columns: slice, value: Any, inplace: bool) -> Image.Image:
    """Return a copy with a rectangle filled, even if `inplace`."""
    return _like(img, arrays.erase(np.array(img), rows, columns, value, True))


hflip, vflip = ImageOps.mirror, ImageOps.flip


def adjust_brightness(img: Image.Image, factor: float) -> Image.Image:
    """Scale the distance from black."""
    return ImageEnhance.Brightness(img).enhance(factor)


def adjust_contrast(img: Image.Image, factor: float) -> Image.Image:
    """Scale the distance from the mean grey."""
    return ImageEnhance.Contrast(img).enhance(factor)


def adjust_saturation(img: Image.Image, factor: float) -> Image.Image:
    """Scale each pixel's distance from its own grey."""
    return ImageEnhance.Color(img).enhance(factor)


def adjust_hue(img: Image.Image, factor: float) -> Image.Image:
    """Turn the hues by a share of the circle."""
    if Image.getmodebase(img.mode) == "L":
        return img
    hue, *others = img.convert("HSV").split()
    hue = hue.point([(level + int(factor * 255)) % 256 for level in range(256)])
    result = Image.merge("HSV", [hue, *others]).convert("RGB").convert(img.mode)
    if img.mode == "RGBA":
        result.putalpha(img.getchannel("A"))
    return result


def to_grayscale(img: Image.Image, channels: int) -> Image.Image:
    """Return the grey levels, in one channel or three."""
    return img.convert("L") if channels == 1 else img.convert("L").convert("RGB")


def _warp(img: Image.Image, kind: str, matrix: Array, interpolation: str, fill: Any) -> Image.Image:
    method, data = Image.Transform[kind], matrix.ravel().round(14)[:8].tolist()
    colour = _colour(img, fill) if fill else None
    return img.transform(img.size, method, data, _filter(interpolation), fillcolor=colour)


def affine(
    img: Image.Image, motion: tuple[Any, ...], center: Point | None, interpolation: str, fill: Any
) -> Image.Image:
    """Apply `motion`: an angle clockwise, a translation, a scale and a shear."""
    angle, translate, scale, shear = motion
    center = center or (img.width / 2, img.height / 2)
    matrix = geometry.affine_source(angle, translate, scale, shear, center)
    return _warp(img, "AFFINE", matrix, interpolation, fill)


def rotate(
    img: Image.Image, angle: float, interpolation: str, expand: bool, center: Any, fill: Any
) -> Image.Image:
    """Turn anticlockwise."""
    return img.rotate(angle, _filter(interpolation), expand, center, fillcolor=_colour(img, fill))


def perspective(img: Image.Image, matrix: Array, interpolation: str, fill: Any) -> Image.Image:
    """Read each pixel from where `matrix` takes it."""
    return _warp(img, "PERSPECTIVE", matrix, interpolation, fill)
