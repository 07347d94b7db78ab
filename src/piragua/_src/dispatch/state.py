"""What decides how a thread's op calls are handled."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from piragua._src.dispatch.modes import (
    AmpMode,
    CheckingMode,
    Conversion,
    DispatchMode,
    ProfilingMode,
    TracingMode,
    WatchingMode,
)
from piragua._src.dispatch.tensor import Receiver, Tensor

Method = TypeVar("Method", bound=Callable[..., Any])
# Called by each thread when it first reads its state.
ON_NEW_THREAD: list[Callable[[], None]] = []
_OWN_MODES = ("amp", "tracer", "watcher")  # a thread's own, from the top of its stack


class _ModeSlot:
    """Keeps the stack in step with an assignment. It has no `__get__`, so reads stay fast."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set__(self, owner: _State, mode: DispatchMode | None) -> None:
        set_mode(vars(owner), self._name, mode)


class _State(threading.local):
    modes: tuple[DispatchMode, ...] = ()  # those of the next five that are set
    amp: AmpMode | None
    tracer: TracingMode | None  # None runs calls at once
    watcher: WatchingMode | None  # lists the ops of a call that is being cached
    checker: CheckingMode | None = None  # all threads share it
    profiler: ProfilingMode | None = None  # and this too

    grad_enabled: bool = True
    tuned: bool = True  # whether eager ops may use generated kernels, or only reference ones
    traces_for_gpu: bool = False  # whether a function that is traced was called on a GPU's tensors
    convert: Conversion | None = None
    # The functions that pack and unpack what the tape saves.
    saved_hooks: tuple[Callable[[Tensor], object], Callable[[Any], Any]] | None = None
    # During `backward`, the leaves' receivers that have had a gradient.
    receivers: dict[Receiver, None] | None = None

    def __init__(self) -> None:
        self.reset()
        for function in ON_NEW_THREAD:
            function()

    def reset(self) -> None:
        """Leave every mode and every block."""
        vars(self).clear()
        vars(self).update(dict.fromkeys(_OWN_MODES), grad_enabled=True)


for _name in _OWN_MODES:
    setattr(_State, _name, _ModeSlot(_name))
state = _State()


def set_mode(settings: dict[str, Any], name: str, mode: DispatchMode | None) -> None:
    """Change a mode of the thread whose `vars(state)` are `settings`."""
    settings[name] = mode
    _restack(settings)


def _restack(settings: dict[str, Any]) -> None:
    own = [mode for name in _OWN_MODES if (mode := settings[name]) is not None]
    if own:
        settings["modes"] = (*own, *_State.modes)
    else:
        settings.pop("modes", None)  # the class holds the stack that all threads share


def set_profiler(profiler: ProfilingMode | None) -> None:
    """Put `profiler` at the bottom of every thread's stack, or take it away."""
    _State.profiler = profiler
    _share_modes()


def set_checker(checker: CheckingMode | None) -> None:
    """Put `checker` into every thread's stack, or take it away."""
    _State.checker = checker
    _share_modes()


def _share_modes() -> None:
    _State.modes = tuple(mode for mode in (_State.checker, _State.profiler) if mode is not None)
    _restack(vars(state))


def is_checking() -> bool:
    """Tell whether a checker has to see each op, so that a Program must be run op by op."""
    return state.checker is not None and state.checker.is_looking


def profiled(name: Callable[[Any], str], kind: str = "Operator") -> Callable[[Method], Method]:
    """Mark a method that stands for many ops. A profiler times it, as `name` of its object."""

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def call(owner: Any, *args: Any, **kwargs: Any) -> Any:
            if state.profiler is None or state.tracer is not None:
                return method(owner, *args, **kwargs)
            with state.profiler.span(name(owner), kind, args):
                return method(owner, *args, **kwargs)

        return cast(Method, call)

    return decorate


class using:
    """Change some of this thread's `state` for the length of a block."""

    __slots__ = ("_before", "_settings")

    def __init__(self, **settings: object) -> None:
        self._settings = settings

    def __enter__(self) -> None:
        self._before = {name: getattr(state, name) for name in self._settings}
        _update(self._settings)

    def __exit__(self, *exception: object) -> None:
        _update(self._before)


def _update(changes: dict[str, object]) -> None:
    settings = state.__dict__
    settings.update(changes)
    if "modes" in settings or settings["amp"] or settings["tracer"] or settings["watcher"]:
        _restack(settings)
