"""`backward`, and the gradients that it leaves on tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.autograd.engine import propagate
from piragua._src.core import buffers
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import ArgumentError
from piragua._src.dispatch import Tensor, keepers, wrap
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Leaf
from piragua._src.dispatch.tensor import fresh
from piragua._src.ops.basic import assign, filled_like, meta_of, widened
from piragua._src.ops.rows import RowGradient, stored, storing


def as_tensors(value: Any, what: str, allow_none: bool = False) -> list[Any]:
    """Return a tensor, or a list or tuple of them, as a list."""
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    for item in items:
        if not (isinstance(item, Tensor) or (allow_none and item is None)):
            raise ArgumentError(f"{what} must hold Tensors, not {type(item).__name__}")
    return items


def as_seeds(value: Any, count: int, what: str) -> list[Tensor | None]:
    """Return the gradients that a user gives for `count` outputs. None stands for ones."""
    seeds = [] if value is None else as_tensors(value, what, allow_none=True)
    if seeds and len(seeds) != count:
        raise ValueError(f"{what} has {len(seeds)} entries for {count} outputs")
    return seeds or [None] * count


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: None = None,
) -> None:
    """Add the gradient of `tensors`, weighted by `grad_tensors`, to each leaf's `grad`."""
    if dump_backward_graph_path is not None:
        raise NotImplementedError("backward: dump_backward_graph_path is not supported")
    if state.tracer is not None:
        raise RuntimeError("backward cannot be part of a Program: use grad or append_backward")
    outputs = as_tensors(tensors, "backward: tensors")
    seeds = as_seeds(grad_tensors, len(outputs), "backward: grad_tensors")
    is_nested = state.receivers is not None  # as when a PyLayer's `backward` calls this
    receivers = {} if state.receivers is None else state.receivers

    def deliver(node: Leaf, grad: Tensor) -> None:
        if node.receiver is not None and (leaf := node.tensor()) is not None:
            receivers[node.receiver] = None
            node.receiver.receive(leaf, grad)

    with using(receivers=receivers):
        found = propagate(outputs, seeds, None, retain_graph=retain_graph, deliver=deliver)
    while found:
        (node, _), grad = found.popitem()
        if isinstance(node, Leaf) and (leaf := node.tensor()) is not None:
            if is_plain := type(grad) is Tensor:  # a new handle shows whether others hold the old
                grad = (fresh if type(grad._array) is np.ndarray else wrap)(grad._array, grad.meta)
            accumulate(leaf, grad, is_given=is_plain and buffers.is_private(grad))
    for receiver in () if is_nested else receivers:
        receiver.finish()


def accumulate(tensor: Tensor, grad: Tensor, is_given: bool = False) -> None:
    """Add `grad` to the gradient that `tensor` holds, which may take its memory if it is given."""
    with keepers.lock:
        _add_to_grad(tensor, grad, is_given)


def _add_to_grad(tensor: Tensor, grad: Tensor, is_given: bool) -> None:
    old = tensor._grad
    if is_given and not tensor._has_master_grad:
        if old is None:
            tensor._grad = grad
            return
        if type(old) is Tensor and old.meta == grad.meta and _is_cleared(old):
            old._array, old._is_strided, old._version = grad._array, grad._is_strided, None
            return
    with using(grad_enabled=False, amp=None):
        if tensor._has_master_grad:
            grad = storing(grad, widened(stored(grad)))
        if tensor._grad is None or tensor._grad.meta[:2] != grad.meta[:2]:
            # It may be another leaf's too, or the user's own seed.
            tensor._grad = storing(grad, assign(stored(grad)))
        elif isinstance(tensor._grad, RowGradient):
            tensor._grad = tensor._grad + grad
        else:
            overwrite(tensor._grad, tensor._grad + grad)


def set_grad(tensor: Tensor, grad: Tensor | None) -> None:
    """Give `tensor` a copy of `grad` as its gradient, or none."""
    if grad is not None and meta_of(grad, "grad").shape != tensor.meta.shape:
        shapes = f"{list(grad.meta.shape)}, but its tensor {list(tensor.meta.shape)}"
        raise ValueError(f"grad has the shape {shapes}")
    with using(grad_enabled=False):
        tensor._grad = None if grad is None else assign(grad)


def clear_grad(tensor: Tensor, set_to_zero: bool = True) -> None:
    """Set the gradient to zero or, without `set_to_zero`, drop it."""
    with keepers.lock:
        _clear_grad(tensor, set_to_zero)


def _clear_grad(tensor: Tensor, set_to_zero: bool) -> None:
    if isinstance(tensor._grad, RowGradient) and set_to_zero:
        tensor._grad = RowGradient.empty(tensor._grad.meta)
    elif type(tensor._grad) is Tensor and set_to_zero and _may_drop(tensor._grad):
        tensor._grad._array = _zeros(tensor._grad.meta.shape, tensor._grad.dtype)
        tensor._grad._is_strided, tensor._grad._version = True, None
    elif tensor._grad is not None and set_to_zero:
        overwrite(tensor._grad, filled_like(tensor._grad, 0))
    else:
        tensor._grad = None


def _may_drop(grad: Tensor) -> bool:
    return state.tracer is None and (buffers.is_private(grad) or _is_cleared(grad))


@functools.lru_cache(maxsize=1024)
def _zeros(shape: Any, dtype: DType) -> Any:
    """Return zeros that take no memory until someone views them or writes to them."""
    return np.broadcast_to(np.zeros((), dtype.numpy), shape)


def _is_cleared(grad: Tensor) -> bool:
    return grad._is_strided and grad._array is _zeros(grad.meta.shape, grad.dtype)


def is_leaf(tensor: Tensor) -> bool:
    """Whether no recorded op made this tensor."""
    return tensor._edge is None or isinstance(tensor._edge[0], Leaf)
