"""Functions that run before and after a Layer's `forward`."""

from __future__ import annotations

import collections
import itertools
import warnings
from collections.abc import Callable
from typing import Any

_keys = itertools.count()


class Hooks(collections.OrderedDict[int, Callable[..., Any]]):
    """Hooks in the order that they run, and the keys of those that were added with an option."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.with_kwargs: set[int] = set()
        self.always_called: set[int] = set()

    def add(
        self,
        hook: Callable[..., Any],
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookRemoveHelper:
        """Add a hook, and return what removes it."""
        key = next(key for key in _keys if key not in self)  # a loaded Layer brings its own keys
        self[key] = hook
        self.move_to_end(key, last=not prepend)
        if with_kwargs:
            self.with_kwargs.add(key)
        if always_call:
            self.always_called.add(key)
        return HookRemoveHelper(self, key)


class HookRemoveHelper:
    """Stands for one added hook."""

    def __init__(self, hooks: Hooks, key: int) -> None:
        self._hooks, self._hook_id = hooks, key

    def remove(self) -> None:
        """Remove the hook, if it is still there."""
        self._hooks.pop(self._hook_id, None)
        self._hooks.with_kwargs.discard(self._hook_id)
        self._hooks.always_called.discard(self._hook_id)


def call_with_hooks(
    layer: Any,
    forward: Callable[..., Any],
    inputs: tuple[Any, ...],
    kwargs: dict[str, Any],
    convert: Callable[[Any], Any] = lambda hook: hook,
) -> Any:
    """Call `forward` between the layer's hooks. Each may replace what it is shown.

    `convert` gives what to call in place of a hook.
    """
    before, after = layer._forward_pre_hooks, layer._forward_post_hooks
    pending, outputs = collections.deque(after.items()), None

    def run_next() -> Any:
        key, hook = pending.popleft()
        extra = (kwargs,) if key in after.with_kwargs else ()
        replaced = convert(hook)(layer, inputs, *extra, outputs)
        return outputs if replaced is None else replaced

    try:
        for key, hook in list(before.items()):
            if key not in before.with_kwargs:
                if (replaced := convert(hook)(layer, inputs)) is not None:
                    inputs = replaced if isinstance(replaced, tuple) else (replaced,)
            elif (replaced := convert(hook)(layer, inputs, kwargs)) is not None:
                if not (isinstance(replaced, tuple) and len(replaced) == 2):
                    raise RuntimeError("a pre-hook with kwargs must return None or (args, kwargs)")
                inputs, kwargs = replaced
        outputs = forward(*inputs, **kwargs)
        while pending:
            outputs = run_next()
    except Exception:
        pending = collections.deque(item for item in pending if item[0] in after.always_called)
        while pending:
            try:
                outputs = run_next()
            except Exception as error:  # the first error is the one to report
                warnings.warn(f"a hook with always_call failed too: {error}", stacklevel=3)
        raise
    return outputs
