"""Which threads are in static mode, and which Programs they add to.

As in Paddle, each thread has its own mode, and starts in the one that was chosen last.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Generic, Protocol, TypeVar

from piragua._src.core.locks import new_lock
from piragua._src.core.process_state import side_effect
from piragua._src.dispatch.state import set_mode, state, using
from piragua._src.static.builder import StaticTracer


class _HasBuilder(Protocol):
    builder: StaticTracer


Program = TypeVar("Program", bound=_HasBuilder)


@dataclasses.dataclass(frozen=True)
class Defaults(Generic[Program]):
    """The Program that ops are added to, and the one that fills its parameters."""

    main: Program
    startup: Program


class Modes(Generic[Program]):
    """The modes and default Programs of all threads."""

    def __init__(self, outermost: Defaults[Program]) -> None:
        self._outermost = outermost
        self._lock = new_lock()
        self._guards: dict[object, tuple[threading.Thread, Defaults[Program]]] = {}
        # Whether each thread that has chosen a mode chose the static one. The latest comes last.
        self._choices = weakref.WeakKeyDictionary[threading.Thread, bool]()
        # The dispatcher's state in each thread that has been in static mode.
        self._states = weakref.WeakKeyDictionary[threading.Thread, dict[str, Any]]()

    def defaults(self, thread: threading.Thread | None = None) -> Defaults[Program]:
        """Return those of a thread's innermost guard. A worker with none follows the others."""
        thread = thread or threading.current_thread()
        guards = list(self._guards.values())
        own = [guard for guard in guards if guard[0] is thread]
        seen = own if own or thread is threading.main_thread() else guards
        return seen[-1][1] if seen else self._outermost

    def choose(self, is_static: bool) -> None:
        """Set the mode of this thread and of those that start later. A trace is left alone."""
        if state.tracer is not None and not state.tracer.is_static_mode:
            return
        with self._lock:
            self._choices.pop(threading.current_thread(), None)
            self._choices[threading.current_thread()] = is_static
            if is_static:
                self._enter_static_mode()
            else:
                state.tracer = None

    @contextlib.contextmanager
    @side_effect
    def eager(self) -> Iterator[None]:
        """Run the ops of a block at once, and those of the threads that start in it."""
        is_static = state.tracer is not None and state.tracer.is_static_mode
        with using(tracer=None):
            if is_static:
                self.choose(is_static=False)
            try:
                yield
            finally:
                if is_static:
                    self.choose(is_static=True)

    def start_thread(self) -> None:
        """Give this thread the mode that was chosen last, by a thread that has not ended."""
        with self._lock:
            modes = [is_static for thread, is_static in self._choices.items() if thread.is_alive()]
            if modes and modes[-1]:
                self._enter_static_mode()

    def _enter_static_mode(self) -> None:
        self._states[threading.current_thread()] = vars(state)
        state.tracer = self.defaults().main.builder

    @contextlib.contextmanager
    def guard(self, defaults: Defaults[Program]) -> Iterator[None]:
        """Change the default Programs for the length of a block."""
        key = object()
        with self._redirecting():
            self._guards[key] = (threading.current_thread(), defaults)
        try:
            yield
        finally:
            with self._redirecting():
                del self._guards[key]

    @contextlib.contextmanager
    def _redirecting(self) -> Iterator[None]:
        """Keep each thread that is adding to its default Program doing so, as that changes."""
        with self._lock:
            following = [
                (thread, settings)
                for thread, settings in self._states.items()
                if settings.get("tracer") is self.defaults(thread).main.builder
            ]
            yield
            for thread, settings in following:
                set_mode(settings, "tracer", self.defaults(thread).main.builder)
            if state.tracer is not None and state.tracer.is_static_mode:
                self._enter_static_mode()
