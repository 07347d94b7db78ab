"""Reading image files. Pillow decodes them, whichever backend is chosen."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Effect, Tensor, op, public, wrap

__all__ = ["get_image_backend", "image_load", "set_image_backend"]

_JPEG_MODES = {"unchanged": None, "gray": "L", "rgb": "RGB"}
_backend = "pil"


def chosen_backend(backend: str | None, known: Sequence[str] = ("pil", "cv2", "tensor")) -> str:
    """Return `backend`, or the current one for None."""
    backend = _backend if backend is None else backend
    if backend not in known:
        raise ValueError(f"backend must be one of {list(known)}, not {backend!r}")
    return backend


def set_image_backend(backend: str) -> None:
    """Choose what images are read as: "pil", arrays for "cv2", or "tensor"."""
    global _backend
    _backend = chosen_backend(backend)


def get_image_backend() -> str:
    """Return the name of the current backend."""
    return _backend


def rgb_array(path: str | os.PathLike[str]) -> Array:
    """Return bytes [height, width, 3] as OpenCV reads them: upright, and without transparency."""
    with Image.open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # converting would clip the levels
            return (np.atleast_3d(np.asarray(image)) >> 8).astype(np.uint8).repeat(3, 2)
        return np.array(image.convert("RGB"))


def image_load(path: str | os.PathLike[str], backend: str | None = None) -> Any:
    """Return a PIL image, an array of blue, green and red, or a tensor of red, green and blue."""
    backend = chosen_backend(backend)
    if backend == "pil":
        return Image.open(path)
    pixels = rgb_array(path)
    return pixels[..., ::-1].copy() if backend == "cv2" else wrap(pixels.transpose(2, 0, 1).copy())


@op(name="pd_op.read_file", effects=[Effect.RANDOM])  # the file may differ from run to run
def file_bytes(filename: str) -> Meta:
    """Return the bytes that a file has when the op runs."""
    return Meta((sizes.unknown(),), dtypes.uint8)


@file_bytes.reference
def _(filename: str) -> Array:
    return np.frombuffer(bytearray(Path(filename).read_bytes()), np.uint8)


@public
def read_file(filename: str | os.PathLike[str]) -> Tensor:
    """Return the bytes of a file."""
    return file_bytes(os.fspath(filename))


@op(accepts={dtypes.uint8})
def decode_jpeg(x: Meta, mode: str = "unchanged") -> Meta:
    """Return a JPEG file's pixels as [channels, height, width]. `mode` may be "gray" or "rgb"."""
    if mode not in _JPEG_MODES:
        raise ValueError(f"mode must be one of {list(_JPEG_MODES)}, not {mode!r}")
    channels = {"gray": 1, "rgb": 3}.get(mode) or sizes.unknown()
    return Meta((channels, sizes.unknown(), sizes.unknown()), dtypes.uint8)


@decode_jpeg.reference
def _(x: Array, mode: str) -> Array:
    try:
        image = Image.open(io.BytesIO(x.tobytes()), formats=["JPEG"]).convert(_JPEG_MODES[mode])
    except OSError:
        raise ValueError("decode_jpeg: the bytes are not a whole JPEG file") from None
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy()
