"""Compiles the layers and functions that a function calls, when it has to run eagerly itself."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable
from typing import Any

from piragua._src.core.lru import LruCache
from piragua._src.dispatch.state import state, using
from piragua._src.jit.libraries import is_user_function, keeps_control_flow
from piragua._src.jit.source.twins import delegating
from piragua._src.nn.hooks import call_with_hooks
from piragua._src.nn.layer import Layer

_MAX_CALLEES = 4096


class Callees:
    """The compiled forms of what one function, and all below it, has called.

    `compile` makes one. A callee that first turns up after the first call may be made anew in each,
    as a lambda is, so it is compiled only once a later call has met the very same one.
    """

    # These hold for any Program that the eager code builds.
    is_strict = True
    may_run_eagerly = False

    def __init__(
        self, compile: Callable[[Callable[..., Any], Callees], Callable[..., Any]]
    ) -> None:
        self._compile = compile
        self._compiled = LruCache[tuple[int, int], Callable[..., Any]](_MAX_CALLEES)
        self._met = LruCache[tuple[int, int], tuple[weakref.ref[Any], int]](_MAX_CALLEES)
        self.calls = 0  # of the outermost function

    def run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call `function` eagerly, with its calls and those of Layers coming here."""
        if is_user_function(function):
            function = delegating(function)
        elif isinstance(function, types.MethodType) and is_user_function(function.__func__):
            function = types.MethodType(delegating(function.__func__), function.__self__)
        if state.convert is not self:
            self.calls += 1
        with using(convert=self):
            return function(*args, **kwargs)

    def __call__(self, callee: Any) -> Any:
        """Return what to call in place of `callee`."""
        is_method = type(callee) is types.MethodType
        function, owner = (callee.__func__, callee.__self__) if is_method else (callee, callee)
        if state.tracer is not None or not _is_worth_compiling(function, owner):
            return callee
        key = id(function), id(owner)
        compiled = self._compiled.get(key)  # which keeps both alive, and so the ids in use
        if compiled is not None:
            return compiled
        reference, first_call = self._met.get(key) or (None, 0)
        is_met = reference is not None and reference() is owner
        if self.calls > 1 and not (is_met and first_call < self.calls):
            self._met[key] = weakref.ref(owner), self.calls
            return callee
        self._compiled[key] = compiled = self._compile(callee, self)
        return compiled

    def call_layer(self, layer: Layer, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Do what `Layer.__call__` does."""
        return call_with_hooks(layer, self(layer.forward), inputs, kwargs)


def _is_worth_compiling(function: Any, owner: Any) -> bool:
    """A layer of the library that has no sublayers is one op, which is fast as it is."""
    if not isinstance(function, types.FunctionType) or keeps_control_flow(function):
        return False
    if is_user_function(function):
        return hasattr(type(owner), "__weakref__") or owner is function
    return function.__name__ == "forward" and isinstance(owner, Layer) and bool(owner._sub_layers)
