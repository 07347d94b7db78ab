"""Tensors over the bytes of a file or of a buffer. The safetensors library makes its own so."""

from __future__ import annotations

import operator
import os
from typing import Any

import numpy as np

from piragua._src.core.dtypes import as_dtype
from piragua._src.dispatch import Array, Tensor, wrap
from piragua._src.formats import mapping
from piragua._src.formats.files import reading


class MmapStorage:
    """The first `nbytes` of a file. A write to one of its tensors never reaches the file."""

    def __init__(self, filename: str | os.PathLike[str], nbytes: int) -> None:
        if operator.index(nbytes) < 0:
            raise ValueError(f"MmapStorage: nbytes cannot be negative, but is {nbytes}")
        with reading(filename) as stream:
            self._bytes = mapping.rest_of(stream, nbytes)
        self._version = [0, 0, False]  # its tensors may overlap, as views do

    def get_slice(
        self, dtype: Any = "uint8", start: int = 0, stop: int = -1, step: int = 1
    ) -> Tensor:
        """Return every `step`th of `stop - start` elements. As in Paddle, `start` counts bytes.

        A `stop` of -1 gives one element.
        """
        if step < 1:
            raise ValueError(f"MmapStorage.get_slice: step must be positive, not {step}")
        bounds = slice(start, start + 1 if stop == -1 else stop)
        first, last, _ = bounds.indices(len(self._bytes))
        elements = _elements(self._bytes, dtype, max(last - first, 0), first, "get_slice")
        tensor = wrap(elements[::step])
        tensor._version = self._version
        return tensor


def frombuffer(buffer: Any, dtype: Any, count: int = -1, offset: int = 0) -> Tensor:
    """Return `count` elements from the byte `offset` on, or all. Read-only bytes are copied."""
    data = np.frombuffer(buffer, np.uint8)
    if count == -1:
        count = -(-(len(data) - offset) // as_dtype(dtype).itemsize)
    elements = _elements(data, dtype, count, offset, "frombuffer")
    return wrap(elements if elements.flags.writeable else elements.copy())


def _elements(data: Array, dtype: Any, count: int, offset: int, user: str) -> Array:
    dtype = as_dtype(dtype)
    end = offset + count * dtype.itemsize
    if not 0 <= offset <= end <= len(data):
        wanted = f"{count} elements of {dtype.label} from byte {offset}"
        raise ValueError(f"{user}: {len(data)} bytes do not hold {wanted}")
    return mapping.typed(data[offset:end], dtype.numpy)
