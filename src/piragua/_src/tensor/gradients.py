"""The members of `Tensor` that concern its gradient."""

from __future__ import annotations

from piragua._src.autograd import leaves
from piragua._src.dispatch import Array, Tensor
from piragua._src.ops.basic import detach
from piragua._src.tensor.attach import extends_tensor
from piragua._src.tensor.conversion import to_numpy


@extends_tensor
class _Gradients(Tensor):
    detach = detach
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
