"""Choosing a device, and asking what this installation can do."""

from __future__ import annotations

import contextlib
import importlib.util
import re
from collections.abc import Iterator, Sequence
from typing import Any

from piragua._src.core import gpu
from piragua._src.core.places import Place, place_of
from piragua._src.core.process_state import side_effect
from piragua._src.dispatch import Tensor, devices
from piragua._src.ops import generator
from piragua._src.ops.generator import GeneratorState
from piragua._src.tensor.memory import gpu_for

__all__ = [
    "get_cuda_rng_state",
    "get_cudnn_version",
    "get_default_device",
    "get_device",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_distribute",
    "is_compiled_with_ipu",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_cuda_rng_state",
    "set_default_device",
    "set_device",
]


class Device(str):
    """The name of a device, such as "cpu" or "cuda:1", with its `type` and `index`."""

    type: str
    index: int | None  # type: ignore[assignment]

    def __new__(cls, type: Any = "cpu", index: int | None = None) -> Device:
        """Return the device that a name, a place or a GPU's number means."""
        if isinstance(type, Place):
            type = "cpu" if type.device is None else type.device
        text = f"cuda:{type}" if isinstance(type, int) else str(type or "cpu").lower()
        parts = re.fullmatch(r"(cpu|gpu|cuda|xpu)(?::(\d+))?", text)
        if parts is None:
            raise ValueError(f"{type!r:.60} is not a device such as 'cpu' or 'gpu:0'")
        index = None if parts[1] == "cpu" else int(parts[2]) if parts[2] else index
        device = super().__new__(cls, parts[1] if index is None else f"{parts[1]}:{index}")
        device.type, device.index = parts[1], index
        return device


def set_device(device: Any) -> Place:
    """Choose where new tensors live, and return that place."""
    devices.set_current(None if device is None else devices.chosen(device))
    return place_of(devices.current())


def get_device(input: Tensor | None = None) -> Any:
    """Return the name of the current device or, for a tensor, its GPU's number: -1 on the CPU."""
    if input is None:
        return gpu.label(devices.current())
    return -1 if (number := devices.device_of(input)) is None else number


def current_device() -> int:
    """Return the number of the current GPU."""
    return gpu_for(None, "current_device")


def set_default_device(device: Any = None) -> None:
    """Choose where new tensors live."""
    set_device(device)


def get_default_device() -> Device:
    """Return where new tensors live."""
    return Device(place_of(devices.current()))


@contextlib.contextmanager
def device_guard(device: Any) -> Iterator[None]:
    """Make `device` the current one for the length of a block."""
    with devices.using(devices.chosen(device)):
        yield


def get_rng_state(device: Any = None) -> GeneratorState:
    """Return the state of one device's generator."""
    return generator.get_rng_state(device)[0]


def set_rng_state(new_state: GeneratorState, device: Any = None) -> None:
    """Restore what `get_rng_state` returned."""
    generator.set_rng_state([new_state], device)


def get_cuda_rng_state() -> list[GeneratorState]:
    """Return the state of each GPU's generator. All devices share one."""
    return generator.get_rng_state() * device_count()


def set_cuda_rng_state(state_list: Sequence[GeneratorState]) -> None:
    """Restore what `get_cuda_rng_state` returned."""
    if len(state_list) != device_count():
        counts = f"got {len(state_list)} states for {device_count()} GPUs"
        raise ValueError(f"set_cuda_rng_state: {counts}")
    if state_list:
        set_rng_state(state_list[devices.current() or 0])


@side_effect
def synchronize(device: Any = None) -> None:
    """Wait for the work queued on a device. On the CPU, each op is done when it returns."""
    number = devices.chosen(device)
    if number is not None or (device is None and gpu.loaded):
        gpu.cupy().cuda.Device(number).synchronize()


def device_count() -> int:
    """Return the number of accelerators."""
    return gpu.count()


def get_available_device() -> list[str]:
    """Return the names of the accelerators."""
    return [gpu.label(number) for number in range(device_count())]


def get_all_device_type() -> list[str]:
    """Return the kinds of accelerator that can be used."""
    return ["gpu"] if device_count() else []


def get_all_custom_device_type() -> list[str]:
    """Return the devices that plug-ins serve, of which there are none."""
    return []


def get_cudnn_version() -> int | None:
    """Return the version of cuDNN, or None without it."""
    return None


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Tell whether ops take bfloat16. They compute it in float32, which counts as emulation."""
    return including_emulation


def is_available() -> bool:
    """Tell whether there is an accelerator."""
    return device_count() > 0


def is_compiled_with_cuda() -> bool:
    """Tell whether NVIDIA GPUs can be used: the `cuda` extra, a driver and a GPU are there."""
    return is_available()


def is_compiled_with_rocm() -> bool:
    """Tell whether AMD GPUs can be used."""
    return False


def is_compiled_with_xpu() -> bool:
    """Tell whether Kunlun XPUs can be used."""
    return False


def is_compiled_with_ipu() -> bool:
    """Tell whether Graphcore IPUs can be used."""
    return False


def is_compiled_with_cinn() -> bool:
    """Tell whether the CINN compiler is present."""
    return False


def is_compiled_with_distribute() -> bool:
    """Tell whether training can span several processes, for which it needs mpi4py."""
    return importlib.util.find_spec("mpi4py") is not None


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Tell whether a plug-in serves `device_type`."""
    return device_type in get_all_custom_device_type()
