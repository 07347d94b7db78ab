"""What a GPU is, and how much of its memory CuPy's pool holds."""

from __future__ import annotations

from typing import Any, NamedTuple

from piragua._src.core import gpu
from piragua._src.dispatch import devices

__all__ = [
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "ipc_collect",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_max_memory_allocated",
    "reset_max_memory_reserved",
    "reset_peak_memory_stats",
]


def gpu_for(device: Any, user: str) -> int:
    """Return the GPU that `device` names. None means the current one, or else the first."""
    try:
        number = devices.chosen("gpu" if device is None and devices.current() is None else device)
    except gpu.NoDeviceError as error:
        raise gpu.NoDeviceError(f"device.{user} needs a GPU: {error}") from None
    if number is None:
        raise ValueError(f"device.{user} needs a GPU, not {device!r:.60}")
    return number


class DeviceProperties(NamedTuple):
    """A GPU's name, compute capability, bytes of memory and number of multiprocessors."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: Any = None) -> DeviceProperties:
    """Return the properties of a GPU."""
    number = gpu_for(device, "get_device_properties")
    found = gpu.cupy().cuda.runtime.getDeviceProperties(number)
    numbers = (found[key] for key in ("major", "minor", "totalGlobalMem", "multiProcessorCount"))
    return DeviceProperties(found["name"].decode(), *numbers)


def get_device_name(device: Any = None) -> str:
    """Return the name of a GPU."""
    return get_device_properties(gpu_for(device, "get_device_name")).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """Return the major and minor compute capability of a GPU."""
    return get_device_properties(gpu_for(device, "get_device_capability"))[1:3]


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """Return the free and the total bytes of a GPU, as its driver counts them."""
    with gpu.selected(gpu_for(device, "mem_get_info")):
        return gpu.cupy().cuda.runtime.memGetInfo()


def memory_allocated(device: Any = None) -> int:
    """Return the bytes that arrays hold on a GPU."""
    with gpu.selected(gpu_for(device, "memory_allocated")):
        return gpu.cupy().get_default_memory_pool().used_bytes()


def memory_reserved(device: Any = None) -> int:
    """Return the bytes that the pool holds on a GPU, in use or not."""
    with gpu.selected(gpu_for(device, "memory_reserved")):
        return gpu.cupy().get_default_memory_pool().total_bytes()


def max_memory_allocated(device: Any = None) -> int:
    """Return the highest that `memory_allocated` has been since it was reset."""
    return gpu.most_used[gpu_for(device, "max_memory_allocated")]


def max_memory_reserved(device: Any = None) -> int:
    """Return the highest that `memory_reserved` has been since it was reset."""
    return gpu.most_reserved[gpu_for(device, "max_memory_reserved")]


def reset_max_memory_allocated(device: Any = None) -> None:
    """Start `max_memory_allocated` again from the present figure."""
    number = gpu_for(device, "reset_max_memory_allocated")
    gpu.most_used[number] = memory_allocated(number)


def reset_max_memory_reserved(device: Any = None) -> None:
    """Start `max_memory_reserved` again from the present figure."""
    number = gpu_for(device, "reset_max_memory_reserved")
    gpu.most_reserved[number] = memory_reserved(number)


def reset_peak_memory_stats(device: Any = None) -> None:
    """Start both highest figures again."""
    number = gpu_for(device, "reset_peak_memory_stats")
    reset_max_memory_allocated(number)
    reset_max_memory_reserved(number)


def empty_cache() -> None:
    """Give the driver back the GPU memory that the pool holds and no array uses."""
    for number in list(gpu.most_reserved):
        with gpu.selected(number):
            gpu.cupy().get_default_memory_pool().free_all_blocks()


def ipc_collect() -> None:
    """Free the GPU memory that was shared with other processes, of which there is none."""
