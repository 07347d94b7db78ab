"""Where a tensor's data lives."""

from __future__ import annotations

import operator
import re
from typing import Any

from piragua._src.core import gpu

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "CustomPlace",
    "IPUPlace",
    "XPUPinnedPlace",
    "XPUPlace",
]


class Place:
    """A device. Two places are equal if they name the same one."""

    def __init__(self, kind: str = "cpu", index: int = 0) -> None:
        self._kind = kind
        self._index = index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and (self._kind, self._index) == (other._kind, other._index)

    _equals = __eq__

    def __hash__(self) -> int:
        return hash((self._kind, self._index))

    def __repr__(self) -> str:
        is_numbered = self._kind in ("gpu", "xpu")
        return f"Place({self._kind}:{self._index})" if is_numbered else f"Place({self._kind})"

    @property
    def device(self) -> int | None:
        """The number of the GPU, or None for the host's memory."""
        return self._index if self.is_gpu_place() else None

    def set_place(self, place: Place) -> None:
        """Make it name the device that another place does."""
        self._kind, self._index = place._kind, place._index

    def gpu_device_id(self) -> int:
        """Return the number of the GPU."""
        if not self.is_gpu_place():
            raise ValueError(f"{self} is not a GPU")
        return self._index

    def is_cpu_place(self) -> bool:
        """Tell whether this is the host."""
        return self._kind == "cpu"

    def is_gpu_place(self) -> bool:
        """Tell whether this is a GPU."""
        return self._kind == "gpu"

    def is_cuda_pinned_place(self) -> bool:
        """Tell whether this is host memory that is locked for copies to a GPU."""
        return self._kind == "gpu_pinned"

    def is_xpu_pinned_place(self) -> bool:
        """Tell whether this is host memory that is locked for copies to an XPU."""
        return self._kind == "xpu_pinned"


class CPUPlace(Place):
    """The host's memory and cores."""

    def __init__(self) -> None:
        super().__init__("cpu")


class CUDAPlace(Place):
    """A GPU. It is an error if there is no such one."""

    def __init__(self, index: int = 0) -> None:
        super().__init__("gpu", gpu.checked(operator.index(index)))

    get_device_id = Place.gpu_device_id


class CUDAPinnedPlace(Place):
    """Host memory that is locked for copies to a GPU. It is an error if there is no GPU."""

    def __init__(self) -> None:
        gpu.cupy()
        super().__init__("gpu_pinned")


class _AbsentPlace(Place):
    """A kind of device that there is no back end for. Packages test for it with `isinstance`."""

    def __init__(self, *description: str | int) -> None:
        raise ValueError(f"there is no {type(self).__name__}: use CPUPlace or CUDAPlace")


class CustomPlace(_AbsentPlace):
    """A device that a plug-in serves."""


class IPUPlace(_AbsentPlace):
    """A Graphcore IPU."""


class XPUPlace(_AbsentPlace):
    """A Kunlun XPU."""


class XPUPinnedPlace(_AbsentPlace):
    """Host memory that is locked for copies to an XPU."""


def place_of(device: int | None) -> Place:
    """Return the place of a GPU's number, or of None for the host."""
    return CPUPlace() if device is None else CUDAPlace(device)


def as_place(description: Any) -> Place:
    """Return the place for a place, a name such as "cpu" or "gpu:1", or a GPU's number."""
    if isinstance(description, Place):
        description = repr(description)[len("Place(") : -1]
    name = f"gpu:{description}" if type(description) is int else str(description).lower()
    if name in ("cpu", "cpu:0"):
        return CPUPlace()
    if name == "gpu_pinned":
        return CUDAPinnedPlace()
    if parts := re.fullmatch(r"(?:gpu|cuda)(?::(\d{1,9}))?", name):
        return CUDAPlace(int(parts[1] or gpu.cupy().cuda.runtime.getDevice()))
    raise ValueError(f"the device {description!r:.60} is not available; use 'cpu' or 'gpu:N'")
