"""The one place that imports CuPy, tells where an array is, and moves it.

A device is a GPU's number, or None for the host.
"""

from __future__ import annotations

import contextlib
import importlib
from typing import Any

import numpy as np

# CuPy, once a GPU has been asked for. Until then every array is NumPy's, and nothing need check.
loaded: Any = None


class NoDeviceError(ValueError, RuntimeError):
    """A GPU was asked for that is not there. Paddle raises either type."""


def cupy() -> Any:
    """Return CuPy, or say which of the extra, the driver and a GPU is missing."""
    global loaded
    if loaded is None:
        try:
            module = importlib.import_module("cupy")
        except ImportError as error:
            raise NoDeviceError(
                "a GPU is not available without CuPy: pip install 'piragua[cuda]'"
            ) from error
        try:
            module.cuda.runtime.getDeviceCount()  # with no GPU it raises, and never gives 0
        except RuntimeError as error:
            raise NoDeviceError(f"no NVIDIA GPU or driver is available: {error}") from None
        loaded = module
    return loaded


def count() -> int:
    """Return the number of GPUs that can be used."""
    try:
        return cupy().cuda.runtime.getDeviceCount()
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
    return array.device.id if loaded and isinstance(array, loaded.ndarray) else None


def namespace(array: Any) -> Any:
    """Return the module that makes arrays like `array`: CuPy or NumPy."""
    return np if device_of(array) is None else loaded


def selected(device: int | None) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which CuPy allocates and launches on `device`."""
    return contextlib.nullcontext() if device is None else cupy().cuda.Device(device)


def to_host(array: Any) -> Any:
    """Return `array` itself if it is on the host, else a copy there. That waits for the GPU."""
    return array if device_of(array) is None else array.get()


def moved(array: Any, device: int | None) -> Any:
    """Return `array` itself if it is on `device`, else a copy there."""
    if device_of(array) == device:
        return array
    if device is None:
        return array.get()
    if array.dtype.name.startswith("float8"):
        raise TypeError(f"a GPU cannot hold {array.dtype.name}: cast the tensor first")
    with selected(device):
        return loaded.asarray(to_host(array), order="C")
