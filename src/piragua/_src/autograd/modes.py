"""Turning the recording of gradients on and off."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast, overload

from piragua._src.dispatch.state import state, using

__all__ = ["enable_grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]


def is_grad_enabled() -> bool:
    """Tell whether this thread records gradients."""
    return state.grad_enabled


_Function = TypeVar("_Function", bound=Callable[..., Any])


class _GradMode:
    """A context manager that is also a decorator."""

    def __init__(self, mode: bool) -> None:
        self.mode = mode
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(state.grad_enabled)
        state.grad_enabled = self.mode

    def __exit__(self, *_: object) -> None:
        state.grad_enabled = self._outer.pop()

    def __call__(self, function: _Function) -> _Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with using(grad_enabled=self.mode):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from _resumed_in(self.mode, function(*args, **kwargs)))

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))


def _resumed_in(mode: bool, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Run `generator` in `mode`, and leave its consumer's mode alone between items."""
    resume: Callable[[Any], Any] = generator.send
    received: Any = None
    while True:
        try:
            with using(grad_enabled=mode):
                item = resume(received)
        except StopIteration as stop:
            return stop.value
        try:
            resume, received = generator.send, (yield item)
        except BaseException as error:  # GeneratorExit too, which closes the inner one
            resume, received = generator.throw, error


class _FixedMode(_GradMode):
    """A mode that takes no argument, and so decorates with or without parentheses."""

    @overload
    def __new__(cls) -> _FixedMode: ...
    @overload
    def __new__(cls, function: Callable[..., Any]) -> Any: ...
    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)


class no_grad(_FixedMode):
    """Record no gradients in a `with` block, or in a decorated function or generator."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_FixedMode):
    """Record gradients in a `with` block or a decorated function, even inside `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


class set_grad_enabled(_GradMode):
    """Turn recording on or off: from now on, or for a `with` block or a decorated function."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        self._before = state.grad_enabled
        state.grad_enabled = self.mode

    def __enter__(self) -> None:
        state.grad_enabled = self.mode

    def __exit__(self, *_: object) -> None:
        state.grad_enabled = self._before

    def __call__(self, function: _Function) -> _Function:
        """Decorate `function`, and undo the change that making this object made."""
        state.grad_enabled = self._before
        return super().__call__(function)
