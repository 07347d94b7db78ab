"""Files as arrays. A large one is mapped, so that its pages are only read when they are used.

A write to such an array never reaches the file. The system would show a write to the file in the
array, and end the process if the file got shorter. So before Python opens a mapped file for
writing, the mapping is replaced by a copy at the same address.
"""

from __future__ import annotations

import ctypes
import functools
import io
import mmap
import os
import sys
import weakref
from typing import Any, BinaryIO

import numpy as np

from piragua._src.core.locks import new_lock
from piragua._src.dispatch import Array

MIN_MAPPED = 1 << 24  # bytes; a smaller file is read in a few milliseconds
_FAILED = ctypes.c_void_p(-1).value
_MOVE_TO_ADDRESS = 3  # MREMAP_MAYMOVE | MREMAP_FIXED
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC

_lock = new_lock()
_mappings: weakref.WeakSet[_Mapping] = weakref.WeakSet()  # those that still need their files


@functools.cache
def _system() -> ctypes.CDLL:
    """Python's `mmap` would keep a descriptor open, and cannot move a mapping."""
    library = ctypes.CDLL(None, use_errno=True)
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    library.mmap.argtypes = pointer, size, number, number, number, ctypes.c_long
    library.mremap.argtypes = pointer, size, size, number, pointer
    library.munmap.argtypes = pointer, size
    library.mmap.restype = library.mremap.restype = pointer
    sys.addaudithook(_before_event)
    return library


def _checked(address: int) -> int:
    if address == _FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


def _new_pages(size: int, descriptor: int = -1) -> int:
    flags = mmap.MAP_PRIVATE | (mmap.MAP_ANONYMOUS if descriptor < 0 else 0)
    access = mmap.PROT_READ | mmap.PROT_WRITE
    return _checked(_system().mmap(None, size, access, flags, descriptor, 0))


class _Mapping:
    """The first bytes of a file, as NumPy can take them. They go with the last array."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.status, self._size = os.fstat(descriptor), size
        self._address = _new_pages(size, descriptor)
        weakref.finalize(self, _system().munmap, self._address, size).atexit = False
        form = {"version": 3, "shape": (size,), "typestr": "|u1"}
        self.__array_interface__ = form | {"data": (self._address, False)}

    def leave_file(self) -> None:
        """Put a copy in place of the file's pages. Threads that read them notice nothing."""
        copy, size = _new_pages(self._size), self._size
        ctypes.memmove(copy, self._address, size)
        _checked(_system().mremap(copy, size, size, _MOVE_TO_ADDRESS, self._address))


def _before_event(event: str, args: tuple[Any, ...]) -> None:
    """Python calls this for every audited event, `id` among them, so the first test is quick."""
    if event not in {"open", "os.truncate"} or not _mappings:
        return
    if event == "open" and not args[2] & _WRITING:
        return
    try:
        status = os.stat(args[0])
    except (OSError, TypeError, ValueError):  # it is new, or the call itself will say what is wrong
        return
    with _lock:
        for mapping in [x for x in _mappings if os.path.samestat(x.status, status)]:
            mapping.leave_file()
            _mappings.remove(mapping)


def rest_of(stream: BinaryIO, size: int) -> Array:
    """Return the next `size` bytes of a stream, in memory that the caller may write to."""
    start = stream.tell()
    if (lacking := start + size - stream.seek(0, os.SEEK_END)) > 0:
        raise ValueError(f"it is cut short: it lacks {lacking} bytes")
    # Another kind of stream may give the descriptor of what it decodes.
    is_file = type(getattr(stream, "raw", None)) is io.FileIO and not stream.writable()
    if is_file and size >= MIN_MAPPED and sys.platform == "linux":
        try:
            with _lock:
                _mappings.add(mapping := _Mapping(stream.fileno(), start + size))
        except OSError:  # some file systems cannot
            pass
        else:
            stream.seek(start + size)
            return np.asarray(mapping)[start:]
    data = np.empty(size, np.uint8)
    stream.seek(start)
    if stream.readinto(data) != size:  # type: ignore[attr-defined]
        raise ValueError("it changed while it was being read")
    return data


def typed(data: Array, dtype: np.dtype[np.generic]) -> Array:
    """Return bytes as elements that generated code can read. They are copied only if need be."""
    if dtype.kind == "b":
        return data != 0  # generated code takes a bool to be 0 or 1
    elements = data.view(dtype)
    return elements if elements.flags.aligned else elements.copy()
