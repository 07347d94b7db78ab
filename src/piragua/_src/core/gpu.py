"""The one place that imports CuPy, tells where an array is, and moves it.

A device is a GPU's number, or None for the host.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib.util
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import ranks

# CuPy, once a GPU has been asked for. Until then every array is NumPy's, and nothing need check.
loaded: Any = None
# The most bytes, by GPU, that CuPy's pool has lent and held. It keeps no such figures itself.
most_used, most_reserved = collections.Counter[int](), collections.Counter[int]()
_KEEPS_SUBNORMALS = "-DPIRAGUA_KEEPS_SUBNORMALS"


class NoDeviceError(ValueError, RuntimeError):
    """A GPU was asked for that is not there. Paddle raises either type."""


def usable() -> Any:
    """Return CuPy for a question about GPUs, which leaves `loaded` as it is."""
    try:
        module = importlib.import_module("cupy")
    except ImportError as error:
        cure = "pip install 'piragua[cuda]' for CUDA 12, or 'piragua[cuda13]'"
        raise NoDeviceError(f"a GPU is not available without CuPy: {cure}") from error
    try:
        module.cuda.runtime.getDeviceCount()  # with no GPU it raises, and never gives 0
    except RuntimeError as error:
        raise NoDeviceError(f"an NVIDIA GPU or its driver is not available: {error}") from None
    return module


def cupy() -> Any:
    """Return CuPy, or say which of the extra, the driver and a GPU is missing."""
    global loaded
    if loaded is None:
        module = usable()
        module.cuda.set_allocator(functools.partial(_counted, module, module.cuda.get_allocator()))
        keep_subnormals(module.cuda.compiler)
        if own := ranks.own_gpu(module.cuda.runtime.getDeviceCount()):
            module.cuda.Device(own).use()  # what "gpu" without a number then means
        loaded = module
    return loaded


def keep_subnormals(compiler: Any) -> None:
    """Stop CuPy's compiler from flushing float32 subnormals to zero, as nothing else here does.

    CuPy has no setting for it, so the option is taken out on its way to NVRTC. A mark among the
    options gives such kernels entries of their own in CuPy's cache.
    """
    try:
        compile_module = compiler._compile_module_with_cache
        compile_program = compiler._NVRTCProgram.compile
    except AttributeError:  # a later CuPy; `piragua doctor --gpu` tells whether it flushes
        return

    def marking(source: str, options: Sequence[str] = (), **others: Any) -> Any:
        return compile_module(source, (*options, _KEEPS_SUBNORMALS), **others)

    def unflushed(program: Any, options: Sequence[str] = (), *args: Any, **others: Any) -> Any:
        if _KEEPS_SUBNORMALS in options:
            options = tuple(x for x in options if x != "-ftz=true")
        return compile_program(program, options, *args, **others)

    compiler._compile_module_with_cache, compiler._NVRTCProgram.compile = marking, unflushed


def _counted(module: Any, allocate: Any, size: int) -> Any:
    memory, pool = allocate(size), module.get_default_memory_pool()
    device = module.cuda.runtime.getDevice()
    most_used[device] = max(most_used[device], pool.used_bytes())
    most_reserved[device] = max(most_reserved[device], pool.total_bytes())
    return memory


@functools.lru_cache(maxsize=1)
def _is_installed(*search_path: str) -> bool:
    """Models ask for a GPU in each layer, and an import that fails searches every folder anew."""
    return importlib.util.find_spec("cupy") is not None


def count() -> int:
    """Return the number of GPUs that can be used."""
    if not (loaded or "cupy" in sys.modules or _is_installed(*sys.path)):
        return 0
    try:
        return (loaded or usable()).cuda.runtime.getDeviceCount()
    except NoDeviceError:
        return 0


def checked(device: int) -> int:
    """Return `device`, if there is such a GPU."""
    found = cupy().cuda.runtime.getDeviceCount()
    if not 0 <= device < found:
        raise NoDeviceError(f"gpu:{device} is not available: the last GPU is gpu:{found - 1}")
    return device


def label(device: int | None) -> str:
    """Return the name that users know a device by."""
    return "cpu" if device is None else f"gpu:{device}"


def device_of(array: Any) -> int | None:
    """Return the device that holds `array`."""
    return array.device.id if is_on_gpu(array) else None


def is_on_gpu(array: Any) -> bool:
    """Tell whether `array` is one of CuPy's."""
    return loaded is not None and isinstance(array, loaded.ndarray)


def is_writeable(array: Any) -> bool:
    """Tell whether `array` may be written to. CuPy has no read-only arrays."""
    return type(array) is not np.ndarray or array.flags.writeable


def namespace(array: Any) -> Any:
    """Return the module that makes arrays like `array`: CuPy or NumPy."""
    return np if device_of(array) is None else loaded


def as_strided(array: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """Do NumPy's `as_strided`, which NumPy does not pass on to CuPy."""
    return namespace(array).lib.stride_tricks.as_strided(array, tuple(shape), tuple(strides))


def selected(device: int | None) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which CuPy allocates and launches on `device`."""
    return contextlib.nullcontext() if device is None else cupy().cuda.Device(device)


def stream_address(device: int) -> int:
    """Return what tells this thread's current stream on `device` from the others."""
    return loaded.cuda.get_current_stream(device).ptr


def copied(array: Any) -> Any:
    """Return a copy of `array` on its own device, where CuPy's would be on the current one."""
    with selected(device_of(array)):
        return array.copy()


def to_host(array: Any) -> Any:
    """Return `array` itself if it is on the host, else a copy there. That waits for the GPU."""
    return array if device_of(array) is None else array.get()


def check_dtype(dtype: np.dtype[Any]) -> None:
    """Refuse a dtype that CuPy lacks."""
    if dtype.itemsize == 1 and dtype.name.startswith("float8"):
        raise TypeError(f"{dtype.name} is not supported on a GPU: keep such tensors on the CPU")


def converted(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return an array, a list or a number as an array of `dtype` on the selected GPU."""
    if is_on_gpu(value):
        return value.astype(dtype, copy=False)
    check_dtype(dtype)
    return loaded.asarray(np.asarray(value, dtype), order="C", blocking=True)


def pinned(array: Any) -> Any:
    """Return a copy of `array` in host memory that is locked for copies to a GPU."""
    cupy()
    locked = importlib.import_module("cupyx").empty_pinned(array.shape, array.dtype)
    locked[...] = to_host(array)
    return locked


def moved(array: Any, device: int | None) -> Any:
    """Return `array` itself if it is on `device`, else a copy there."""
    if device_of(array) == device:
        return array
    if device is None:
        return array.get()
    with selected(device):
        return converted(to_host(array), array.dtype)
