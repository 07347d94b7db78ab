"""User code that runs during the backward walk, or when the tape saves a tensor."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from piragua._src.autograd.leaves import is_leaf, set_grad
from piragua._src.core.meta import may_match
from piragua._src.core.process_state import side_effect
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tape import edge_of
from piragua._src.ops.basic import as_type, assign, meta_of

Hook = Callable[[Tensor], Tensor | None]


class HookHandle:
    """What `register_hook` returns. It keeps neither the tensor nor its graph alive."""

    def __init__(self, hooks: dict[Any, Hook], key: object) -> None:
        self._hooks, self._key = hooks, key

    def remove(self) -> bool:
        """Take the hook off, and tell whether it was still on."""
        return self._hooks.pop(self._key, None) is not None


@side_effect
def _hooks_of(tensor: Tensor, user: str) -> dict[Any, Hook]:
    edge = edge_of(tensor)
    if edge is None:
        raise RuntimeError(f"{user}: the tensor has no gradient, since it stops gradients")
    node, index = edge
    node.hooks = node.hooks or {}
    return node.hooks.setdefault(index, {})


def register_hook(tensor: Tensor, hook: Hook) -> HookHandle:
    """Call `hook` with each gradient of this tensor. What it returns, if anything, replaces it."""
    if not callable(hook):
        raise TypeError(f"register_hook: hook must be callable, not {type(hook).__name__}")
    if isinstance(tensor, Symbolic):
        raise RuntimeError("register_hook: a hook cannot be part of a Program; use a PyLayer")

    def checked(grad: Tensor) -> Tensor:
        own = assign(grad)  # other tensors may have the same gradient, and a hook may write to it
        changed = hook(own)
        if changed is None:
            return own
        if not may_match(meta_of(changed, "a hook's result").shape, grad.meta.shape):
            shapes = f"{list(changed.meta.shape)} for a gradient of {list(grad.meta.shape)}"
            raise ValueError(f"a hook returned the shape {shapes}")
        return as_type(changed, grad.dtype)

    hooks, key = _hooks_of(tensor, "register_hook"), object()
    hooks[key] = checked
    if _RETAIN in hooks:  # what is retained is the gradient after every hook
        hooks[_RETAIN] = hooks.pop(_RETAIN)
    return HookHandle(hooks, key)


_RETAIN = object()


def retain_grads(tensor: Tensor) -> None:
    """Keep the latest gradient of this tensor in `grad`, although it is not a leaf."""
    if tensor.stop_gradient or is_leaf(tensor):
        return
    reference = weakref.ref(tensor)

    def retain(grad: Tensor) -> None:
        if (owner := reference()) is not None and owner.meta.shape == grad.meta.shape:
            set_grad(owner, grad)

    _hooks_of(tensor, "retain_grads")[_RETAIN] = retain


class saved_tensors_hooks:
    """In a `with` block, keep `pack_hook(x)` in place of each tensor that a gradient needs.

    `unpack_hook` turns that back into the tensor when the gradient is computed.
    """

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._outer: list[Any] = []

    @side_effect
    def __enter__(self) -> None:
        self._outer.append(state.saved_hooks)
        state.saved_hooks = (self.pack_hook, self.unpack_hook)

    def __exit__(self, *_: object) -> None:
        state.saved_hooks = self._outer.pop()
