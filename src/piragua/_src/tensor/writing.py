"""Methods that give a tensor new elements, which owe nothing to its old ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import ArgumentError, DTypeError
from piragua._src.core.meta import may_match
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_number
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import using
from piragua._src.ops.basic import detach, filled_like, from_array
from piragua._src.tensor.attach import extends_tensor
from piragua._src.tensor.in_place import check_writable, write


@extends_tensor
class _Writing(Tensor):
    def set_value(self, value: Any) -> None:
        """Copy in an array or a tensor of the same shape and dtype. No gradient is recorded."""
        if isinstance(value, (np.ndarray, np.generic)):
            dtype = dtypes.as_dtype(value.dtype)
            value = from_array(np.array(value, value.dtype.newbyteorder("=")).view(dtype.numpy))
        if not isinstance(value, Tensor):
            found = type(value).__name__
            raise ArgumentError(f"set_value: value must be an array or a Tensor, not {found}")
        if not may_match(value.meta.shape, self.meta.shape):
            shapes = f"{list(value.meta.shape)}, but the tensor {list(self.meta.shape)}"
            raise ValueError(f"set_value: value has the shape {shapes}")
        if value.dtype is not self.dtype:
            found = f"{value.dtype.label}, but the tensor is {self.dtype.label}"
            raise DTypeError(f"set_value: value is {found}")
        with using(grad_enabled=False):
            overwrite(self, detach(value))

    def fill_(self, value: Any) -> Tensor:
        """Set every element to `value`, and return the tensor."""
        check_writable(self, "fill_")
        return write(self, filled_like(self, as_number(value)))

    def zero_(self) -> Tensor:
        """Set every element to zero, and return the tensor."""
        check_writable(self, "zero_")
        return write(self, filled_like(self, 0))
