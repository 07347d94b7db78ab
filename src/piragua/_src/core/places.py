"""Where a tensor's data lives."""

from __future__ import annotations


class Place:
    """A device. Two places are equal if they name the same one."""

    def __init__(self, kind: str = "cpu", index: int = 0) -> None:
        self._kind = kind
        self._index = index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and (self._kind, self._index) == (other._kind, other._index)

    def __hash__(self) -> int:
        return hash((self._kind, self._index))

    def __repr__(self) -> str:
        return "Place(cpu)" if self.is_cpu_place() else f"Place({self._kind}:{self._index})"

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
    """A GPU. There is none to be had, so this serves `isinstance` and refuses to be made."""

    def __init__(self, index: int = 0) -> None:
        raise ValueError(f"the device 'gpu:{index}' is not available; only 'cpu' is")


class CUDAPinnedPlace(Place):
    """Host memory that is locked for copies to a GPU. As with `CUDAPlace`, there is none."""

    def __init__(self) -> None:
        raise RuntimeError("pinned memory is not available, since no GPU is")
