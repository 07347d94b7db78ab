"""The members of `Tensor` that concern its device, its memory and its dtype's shorthands."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes, gpu
from piragua._src.core.errors import ArgumentError, RangeError
from piragua._src.core.meta import Layout, normalize_axis
from piragua._src.core.places import Place
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.ops.basic import as_type, assign, meta_of
from piragua._src.ops.creation import placed
from piragua._src.ops.rows import RowGradient
from piragua._src.tensor.attach import attach_method, extends_tensor
from piragua._src.tensor.devices import Device, get_device

_SHORTHANDS = {
    **{dtype.label: dtype.label for dtype in dtypes.NUMBERS | dtypes.BOOL},
    **{"byte": "uint8", "char": "int8", "short": "int16", "int": "int32", "long": "int64"},
    **{"half": "float16", "float": "float32", "double": "float64"},
    **{"cfloat": "complex64", "cdouble": "complex128"},
}


def _converter(name: str, dtype: dtypes.DType) -> Callable[[Tensor], Tensor]:
    def convert(self: Tensor) -> Tensor:
        return as_type(self, dtype)

    convert.__name__, convert.__doc__ = name, f"Return `astype({dtype.label!r})`."
    return convert


for _name, _label in _SHORTHANDS.items():
    attach_method(_name, _converter(_name, dtypes.BY_LABEL[_label]))


def _names_device(argument: Any) -> bool:
    if isinstance(argument, str):
        return argument.lower().partition(":")[0] in ("cpu", "gpu", "cuda", "xpu", "gpu_pinned")
    return isinstance(argument, Place)


@extends_tensor
class _Placement(Tensor):
    get_device = get_device

    def to(
        self,
        *args: Any,
        device: Any = None,
        dtype: Any = None,
        other: Tensor | None = None,
        blocking: bool = True,
        non_blocking: bool = False,
        copy: bool = False,
    ) -> Tensor:
        """Return the tensor on a device, in a dtype, or like another tensor, given in any order.

        It is the tensor itself if nothing has to change, unless `copy` is on.
        """
        if not args and device is None and dtype is None and other is None and not copy:
            raise ArgumentError("to: needs a device, a dtype or another tensor")
        for argument in (*args, other):
            if isinstance(argument, Tensor):
                dtype, device = argument.dtype, argument.place
            elif _names_device(argument):
                device = argument
            elif not isinstance(argument, bool | None):  # a bool is `blocking`
                dtype = argument
        result = self if device is None else placed(self, device)
        result = result if dtype is None else as_type(result, dtypes.as_dtype(dtype))
        return assign(self) if copy and result is self else result

    def type_as(self, other: Tensor) -> Tensor:
        """Return the tensor in the dtype of `other`."""
        return as_type(self, meta_of(other, "type_as: other").dtype)

    def cpu(self) -> Tensor:
        """Return the tensor in the host's memory."""
        return placed(self, "cpu")

    def cuda(self, device_id: int | None = None, blocking: bool = True) -> Tensor:
        """Return the tensor on a GPU."""
        return placed(self, "gpu" if device_id is None else device_id)

    def pin_memory(self, blocking: bool = True) -> Tensor:
        """Return the tensor, ready for copies to a GPU. Without one there is nothing to do."""
        return placed(self, "gpu_pinned") if gpu.count() else self

    @property
    def device(self) -> Device:
        """The name of the device that holds the data."""
        return Device(self.place)

    @property
    def is_cuda(self) -> bool:
        """Whether the data is on a GPU."""
        return self.place.is_gpu_place()

    @property
    def layout(self) -> str:
        """Paddle's name for how the elements are held: "NCHW" for any dense tensor."""
        return self.meta.layout.value

    @property
    def strides(self) -> list[int]:
        """For each axis, the number of elements in memory from one index to the next."""
        return [stride // self.dtype.itemsize for stride in self._contiguous().strides]

    def stride(self, dim: int | None = None) -> Any:
        """Return `strides`, or its entry for one axis."""
        if dim is not None and not self.ndim:
            raise RangeError("stride: a 0-d tensor has no axes")
        return self.strides if dim is None else self.strides[normalize_axis(dim, self.ndim)]

    def data_ptr(self) -> int:
        """Return the address of the first element."""
        array: Any = self._contiguous()
        return array.data.ptr if gpu.is_on_gpu(array) else array.ctypes.data

    def is_contiguous(self) -> bool:
        """Tell whether the elements lie in row-major order, without gaps."""
        return isinstance(self, Symbolic) or self._is_strided or self._array.flags.c_contiguous

    def contiguous(self) -> Tensor:
        """Return the tensor if it is contiguous, and otherwise a copy that is."""
        return self if self.is_contiguous() else assign(self)

    def is_dense(self) -> bool:
        """Tell whether every element is stored."""
        return self.meta.layout is Layout.DENSE

    def is_selected_rows(self) -> bool:
        """Tell whether this is the gradient of a sparse embedding."""
        return isinstance(self, RowGradient)

    def is_sparse(self) -> bool:
        """Tell whether only the elements other than zero are stored."""
        return False

    is_sparse_coo = is_sparse_csr = is_sparse

    def is_dist(self) -> bool:
        """Tell whether the tensor is spread over several processes."""
        return False

    def dense_dim(self) -> int:
        """Return the number of axes along which every element is stored."""
        return self.ndim

    def sparse_dim(self) -> int:
        """Return the number of axes along which only some elements are stored."""
        return 0

    def _is_shared_buffer_with(self, other: Tensor) -> bool:
        return self._counter() is other._counter()

    def _is_initialized(self) -> bool:
        return True
