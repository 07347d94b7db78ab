"""Copies into and out of a predictor, on the pool's threads.

On many cores, one thread takes as long to copy a batch of images as all take for the model. These
copies need no plan, and so a warm start still loads no compiler.
"""

from __future__ import annotations

import ctypes

from piragua._src.codegen import machine, pool
from piragua._src.dispatch import Array
from piragua._src.dispatch.copying import empty

MIN_SHARED_BYTES = 1 << 20  # one thread copies less before the others are awake
_CODE = "piragua._src.runtime.driver"


class Copier:
    """Copies large arrays on at most `threads` threads."""

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self._kernel = machine.routine(_CODE, "copy_pages", 4).address
        entry = machine.routine(_CODE, "copy_bytes", 8).address
        self._copy = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 8)(entry)
        self._memmove = ctypes.cast(ctypes.memmove, ctypes.c_void_p).value

    def __call__(self, array: Array) -> Array:
        """Return a copy in C order of an array on the host."""
        if array.nbytes < MIN_SHARED_BYTES or not array.flags.c_contiguous or array.dtype.hasobject:
            return array.copy()
        result, shared = empty(array.shape, array.dtype), pool.shared()
        launch = shared.address, shared.share, self._kernel, shared.threads(self._threads)
        self._copy(*launch, self._memmove, result.ctypes.data, array.ctypes.data, array.nbytes)
        return result
