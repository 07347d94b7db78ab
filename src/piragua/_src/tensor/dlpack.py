"""Sharing memory with other libraries. NumPy speaks the protocol; bfloat16 passes it as uint16."""

from __future__ import annotations

import ctypes
import types
from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu
from piragua._src.core.errors import ArgumentError
from piragua._src.dispatch import Array, Symbolic, Tensor, wrap
from piragua._src.dispatch.state import state
from piragua._src.ops.basic import assign, from_array, meta_of
from piragua._src.ops.creation import placed
from piragua._src.tensor.attach import extends_tensor

__all__ = ["from_dlpack", "to_dlpack"]

_CUDA = (2, 13)  # DLPack's device types for plain and managed memory
_UNSIGNED, _BFLOAT = 1, 4  # DLPack's type codes
_TYPE_CODE_AT = {b"dltensor": 20, b"dltensor_versioned": 52}  # its offset, by the capsule's name
_FLAGS_AT = 24

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    name = _name_of(capsule)
    if name not in _TYPE_CODE_AT:
        raise ValueError("from_dlpack: the capsule is not DLPack's, or it has been used already")
    return ctypes.c_uint8.from_address(_pointer_of(capsule, name) + _TYPE_CODE_AT[name])


def _is_read_only(capsule: Any) -> bool:
    if (name := _name_of(capsule)) == b"dltensor":  # the protocol's first version has no flags
        return False
    return bool(ctypes.c_uint64.from_address(_pointer_of(capsule, name) + _FLAGS_AT).value & 1)


def _is_on_gpu(source: Any) -> bool:
    if hasattr(source, "__dlpack__"):
        return hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] in _CUDA
    # In a DLTensor the device's type is 12 bytes before the dtype's.
    return ctypes.c_int32.from_address(ctypes.addressof(_type_code(source)) - 12).value in _CUDA


class _CapsuleExporter:
    """Shows NumPy a capsule or its maker, and notes what NumPy will not remember."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.is_bfloat16 = self.is_writable = False

    def __dlpack__(self, **options: Any) -> Any:
        is_maker = hasattr(self.source, "__dlpack__")
        capsule = self.source.__dlpack__(**options) if is_maker else self.source
        code = _type_code(capsule)
        self.is_bfloat16 = code.value == _BFLOAT
        self.is_writable = not _is_read_only(capsule)
        if self.is_bfloat16:
            code.value = _UNSIGNED
        return capsule


def _writable(array: Array) -> Array:
    """NumPy takes the protocol's first version as read-only, and NumPy 2.1 every version."""
    interface = array.__array_interface__
    interface["data"] = (interface["data"][0], False)
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))


def from_dlpack(dlpack: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Return a tensor over the memory of a DLPack capsule, or of an object that can make one."""
    if not hasattr(dlpack, "__dlpack__") and type(dlpack).__name__ != "PyCapsule":
        found = type(dlpack).__name__
        raise ArgumentError(
            f"from_dlpack: needs a capsule or an object with __dlpack__, not {found}"
        )
    source: Any = _CapsuleExporter(dlpack)
    array = gpu.cupy().from_dlpack(dlpack) if _is_on_gpu(dlpack) else np.from_dlpack(source)
    if source.is_writable and not array.flags.writeable:
        array = _writable(array)
    if source.is_bfloat16:
        array = array.view(dtypes.bfloat16.numpy)
    elif array.dtype == np.uint16:  # elsewhere this spells bfloat16, but here it cannot
        raise TypeError("from_dlpack: uint16 is not a supported dtype")
    shared = from_array(gpu.to_host(array)) if state.tracer else wrap(array)
    result = shared if device is None else placed(shared, device)
    if copy is False and result is not shared:
        raise ValueError("from_dlpack: copy=False needs memory that is already on the device")
    return assign(shared) if copy and result is shared else result


def _export(x: Tensor, **options: Any) -> Any:
    if x.dtype is not dtypes.bfloat16 or gpu.is_on_gpu(x._array):
        with gpu.selected(gpu.device_of(x._array)):
            return x._contiguous().__dlpack__(**options)
    capsule = x._contiguous().view(np.uint16).__dlpack__(**options)
    _type_code(capsule).value = _BFLOAT
    return capsule


def to_dlpack(x: Tensor) -> Any:
    """Return a DLPack capsule over the memory of `x`. It can be used once."""
    meta_of(x, "to_dlpack: x")
    return _export(x)


@extends_tensor
class _Exchange(Tensor):
    def __dlpack__(self, **options: Any) -> Any:
        if not self.stop_gradient:
            raise BufferError("a tensor that needs a gradient cannot be exported: detach it first")
        return _export(self, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        array: Any = (
            None if isinstance(self, Symbolic) or not self.is_dense() else self._contiguous()
        )
        if not gpu.is_on_gpu(array):
            raise AttributeError("only a dense tensor on a GPU has __cuda_array_interface__")
        if not self.stop_gradient:
            raise RuntimeError("a tensor that needs a gradient cannot be exported: detach it first")
        return array.__cuda_array_interface__
