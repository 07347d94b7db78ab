"""The members of `Tensor` that concern its gradient."""

from __future__ import annotations

from typing import Any

from piragua._src.autograd import hooks, leaves
from piragua._src.dispatch import Array, Tensor
from piragua._src.dispatch.tape import edge_of
from piragua._src.ops.basic import detach
from piragua._src.tensor.attach import extends_tensor
from piragua._src.tensor.conversion import to_numpy


@extends_tensor
class _Gradients(Tensor):
    detach = detach
    register_hook, retain_grads = hooks.register_hook, hooks.retain_grads
    is_leaf = property(leaves.is_leaf)
    clear_grad = clear_gradient = leaves.clear_grad

    def backward(self, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient to the `grad` of every leaf that it depends on."""
        leaves.backward([self], [grad_tensor], retain_graph)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has found, or None before the first."""
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        leaves.set_grad(self, grad)

    def gradient(self) -> Array | None:
        """Return `grad` as an array."""
        return None if self._grad is None else to_numpy(self._grad)

    @property
    def requires_grad(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        if not isinstance(requires_grad, bool):
            raise TypeError(f"requires_grad must be a bool, not {type(requires_grad).__name__}")
        self.stop_gradient = not requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Set `requires_grad`, and return the tensor."""
        self.requires_grad = requires_grad
        return self

    def detach_(self) -> Tensor:
        """Take this tensor off the tape, and return it."""
        self.stop_gradient, self._edge = True, None
        return self

    @property
    def grad_fn(self) -> Any:
        """The step of the tape that takes this tensor's gradient, or None if it has none."""
        edge = edge_of(self)
        return edge and edge[0]

    @property
    def inplace_version(self) -> int:
        """How many times this memory has been written to."""
        return self._counter()[0]

    def _grad_ivar(self) -> Tensor | None:
        return self._grad
