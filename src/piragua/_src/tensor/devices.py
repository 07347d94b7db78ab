"""Choosing a device, and asking what this build can do. It has the CPU alone."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from piragua._src.core.places import CPUPlace, Place
from piragua._src.dispatch import Tensor
from piragua._src.ops import generator
from piragua._src.ops.creation import check_device
from piragua._src.ops.generator import GeneratorState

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
            type = "cpu" if type.is_cpu_place() else f"{type._kind}:{type._index}"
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
    check_device(device)
    return CPUPlace()


def get_device(input: Tensor | None = None) -> Any:
    """Return the name of the current device or, for a tensor, its GPU's number: -1 on the CPU."""
    return "cpu" if input is None else -1


def set_default_device(device: Any = None) -> None:
    """Choose where new tensors live."""
    set_device(device)


def get_default_device() -> Device:
    """Return where new tensors live."""
    return Device(get_device())


@contextlib.contextmanager
def device_guard(device: Any) -> Iterator[None]:
    """Make `device` the current one for the length of a block."""
    check_device(device)
    yield


def get_rng_state(device: Any = None) -> GeneratorState:
    """Return the state of one device's generator."""
    return generator.get_rng_state(device)[0]


def set_rng_state(new_state: GeneratorState, device: Any = None) -> None:
    """Restore what `get_rng_state` returned."""
    generator.set_rng_state([new_state], device)


def get_cuda_rng_state() -> list[GeneratorState]:
    """Return the state of each GPU's generator."""
    return []


def set_cuda_rng_state(state_list: Sequence[GeneratorState]) -> None:
    """Restore what `get_cuda_rng_state` returned."""
    if state_list:
        raise ValueError(f"set_cuda_rng_state: got {len(state_list)} states, but there is no GPU")


def synchronize(device: Any = None) -> None:
    """Wait for the work queued on a device. On the CPU, each op is done when it returns."""
    check_device(device)


def empty_cache() -> None:
    """Give back unused accelerator memory, of which there is none."""


def device_count() -> int:
    """Return the number of accelerators."""
    return 0


def get_available_device() -> list[str]:
    """Return the names of the accelerators."""
    return []


def get_all_device_type() -> list[str]:
    """Return the kinds of accelerator that can be used."""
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
    """Tell whether NVIDIA GPUs can be used."""
    return False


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
    """Tell whether training can span several processes."""
    return False


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Tell whether a plug-in serves `device_type`."""
    return device_type in get_all_device_type()
