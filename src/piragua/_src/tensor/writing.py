"""Methods that give a tensor new elements, which owe nothing to its old ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError, require_type
from piragua._src.core.meta import may_match
from piragua._src.core.sizes import product
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.attributes import as_int, as_ints, as_number, as_sizes
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.ops.basic import (
    assign,
    check_lengths,
    detach,
    filled_like,
    from_array,
    full,
    meta_of,
    reshape,
)
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.views import as_strided
from piragua._src.tensor.attach import extends_tensor
from piragua._src.tensor.in_place import check_writable, write


@extends_tensor
class _Writing(Tensor):
    def set_value(self, value: Any) -> None:
        """Copy in an array or a tensor of the same shape and dtype. No gradient is recorded."""
        is_static = state.tracer is not None and state.tracer.is_static_mode
        if is_static and not any(isinstance(x, Symbolic) for x in (self, value)):
            with using(tracer=None):  # once and now, as in Paddle, and not at each run
                return self.set_value(value)
        if isinstance(value, (np.ndarray, np.generic)):
            dtype = dtypes.as_dtype(value.dtype)
            value = from_array(np.array(value, value.dtype.newbyteorder("=")).view(dtype.numpy))
        require_type(value, Tensor, "set_value: value must be an array or a Tensor")
        if not may_match(value.meta.shape, self.meta.shape):
            shapes = f"{list(value.meta.shape)}, but the tensor {list(self.meta.shape)}"
            raise ValueError(f"set_value: value has the shape {shapes}")
        _check_like(self, value, "set_value: value")
        with using(grad_enabled=False):
            overwrite(self, detach(value), is_update=True)

    def fill_(x: Tensor, value: Any) -> Tensor:  # Paddle's can be called with `x=`
        """Set every element to `value`, and return the tensor."""
        check_writable(x, "fill_")
        return write(x, filled_like(x, as_number(value)))

    def zero_(x: Tensor) -> Tensor:
        """Set every element to zero, and return the tensor."""
        check_writable(x, "zero_")
        return write(x, filled_like(x, 0))

    def copy_(self, src: Tensor, blocking: bool = True, *, non_blocking: bool = False) -> Tensor:
        """Take the shape and elements of `src`, and return the tensor. No gradient is recorded."""
        _check_like(self, src, "copy_: src")
        with using(grad_enabled=False):
            is_same = src.meta.shape == self.meta.shape
            return overwrite(self, detach(src) if is_same else assign(src))

    def set_tensor(self, value: Tensor) -> None:
        """Share the memory of `value` from now on. No gradient is recorded."""
        meta_of(value, "set_tensor: value")
        overwrite(self, detach(value), rebind=True)

    @property
    def data(self) -> Tensor:
        """The same memory, off the tape. Assign a tensor to share that one's memory."""
        return detach(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        self.set_tensor(value)

    def set_(
        self,
        source: Tensor | None = None,
        shape: Any = None,
        stride: Any = None,
        offset: int = 0,
        name: str | None = None,
    ) -> Tensor:
        """Become a view of `source` that starts `offset` bytes in, or empty without a source."""
        check_writable(self, "set_")
        if source is None:
            return write(self, full((0,), 0, self.dtype), rebind=True)
        _check_like(self, source, "set_: source")
        if offset % self.dtype.itemsize:
            raise ValueError(f"set_: offset {offset} is not a whole number of elements")
        view = detach(source)
        if shape is not None or stride is not None or offset:
            shape = source.meta.shape if shape is None else as_sizes(shape)
            if stride is None:
                stride = [product(shape[axis + 1 :]) for axis in range(len(shape))]
            view = as_strided(view, shape, stride, offset)
        return write(self, view, rebind=True)

    def resize_(self, shape: Any, fill_zero: bool = False, name: str | None = None) -> Tensor:
        """Take another shape, dropping elements at the end or adding zeros there."""
        check_writable(self, "resize_")
        lengths = as_ints(shape)
        check_lengths(lengths)
        flat, count = reshape(self, (self.meta.numel,)), math.prod(lengths)
        missing = count - as_int(self.meta.numel)
        if missing > 0:
            flat = concat([flat, full((missing,), 0, self.dtype)], 0)
        return write(self, reshape(slice_axis(flat, 0, 0, count), lengths), rebind=True)

    def apply(self, func: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `func` of a copy of this tensor, which must not need a gradient."""
        if not self.stop_gradient:
            raise RuntimeError("apply: the tensor needs a gradient; detach it first")
        return func(assign(self))

    def apply_(self, func: Callable[[Tensor], Tensor]) -> Tensor:
        """Do what `apply` does, in place, and return the tensor."""
        result = self.apply(func)
        meta_of(result, "apply_: the result of func")
        return write(self, result)


def _check_like(target: Tensor, given: Tensor, what: str) -> None:
    if meta_of(given, what).dtype is not target.dtype:
        raise DTypeError(f"{what} is {given.dtype.label}, but the tensor is {target.dtype.label}")
