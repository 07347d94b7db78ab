"""`backward`, and the gradients that it leaves on tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from piragua._src.autograd.engine import propagate
from piragua._src.core.errors import ArgumentError
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Leaf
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
    receivers = state.receivers if is_nested else {}

    def deliver(node: Leaf, grad: Tensor) -> None:
        if (leaf := node.tensor()) is not None:
            receivers[node.receiver] = None
            node.receiver.receive(leaf, grad)

    with using(receivers=receivers):
        found = propagate(outputs, seeds, None, retain_graph=retain_graph, deliver=deliver)
    while found:
        (node, _), grad = found.popitem()
        if isinstance(node, Leaf) and (leaf := node.tensor()) is not None:
            accumulate(leaf, grad)
    for receiver in () if is_nested else receivers:
        receiver.finish()


def accumulate(tensor: Tensor, grad: Tensor) -> None:
    """Add `grad` to the gradient that `tensor` holds."""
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
    if isinstance(tensor._grad, RowGradient) and set_to_zero:
        tensor._grad = RowGradient.empty(tensor._grad.meta)
    elif tensor._grad is not None and set_to_zero:
        overwrite(tensor._grad, filled_like(tensor._grad, 0))
    else:
        tensor._grad = None


def is_leaf(tensor: Tensor) -> bool:
    """Whether no recorded op made this tensor."""
    return tensor._edge is None or isinstance(tensor._edge[0], Leaf)
