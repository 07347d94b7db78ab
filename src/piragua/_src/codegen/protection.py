"""Executable memory, which systemd's `MemoryDenyWriteExecute`, SELinux or seccomp may deny."""

from __future__ import annotations

import ctypes
import errno
import functools
import logging
import mmap
import sys
import threading

_denial = threading.Lock()  # taken for good by the first thread that meets one


@functools.cache
def _process() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def make_executable(memory: mmap.mmap) -> int | None:
    """Turn a writable mapping into code. Return its address, or None if the system refuses."""
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    span = ctypes.c_void_p(start), ctypes.c_size_t(len(memory))
    return start if _process().mprotect(*span, mmap.PROT_READ | mmap.PROT_EXEC) == 0 else None


def lets_code_run() -> bool:
    """Tell whether new code can be loaded, and warn once if not.

    It asks anew each time, as a process may give up the right when it has started.
    """
    if sys.platform != "linux" or not (_denial.locked() or _is_denied()):
        return True
    if _denial.acquire(blocking=False):
        logging.getLogger("piragua.compile").warning(
            "the system denies executable memory, so ops run on reference kernels, which are slower"
        )
    return False


def _is_denied() -> bool:
    try:
        page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot map generated code: {error.strerror}") from None
    with page:
        return make_executable(page) is None and ctypes.get_errno() in (errno.EACCES, errno.EPERM)
