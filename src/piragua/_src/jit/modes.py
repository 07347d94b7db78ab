"""What a tracing is for, and what happens when it meets something that it cannot vouch for."""

from __future__ import annotations

import contextlib
import enum
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from piragua._src.core.readings import Reading
from piragua._src.dispatch.state import state
from piragua._src.jit.libraries import is_library
from piragua._src.jit.watching.journal import Journal
from piragua._src.jit.watching.slots import Slot

Hook = Callable[[types.FrameType, str, object], None]


class Mode(enum.Enum):
    """Who asks for the Program."""

    CALL = enum.auto()  # `to_static`, which runs eagerly whatever is not converted
    FULL_GRAPH = enum.auto()  # the same, but a need for a tensor's value is an error
    PROGRAM = enum.auto()  # `concrete_program` and static mode, which cannot run eagerly
    EXPORT = enum.auto()  # `jit.save`, whose files cannot call back into Python either

    @property
    def is_strict(self) -> bool:
        """Whether `item()` and its kin give tensors, as they do in Paddle's static graphs."""
        return self is not Mode.CALL

    @property
    def may_run_eagerly(self) -> bool:
        """Whether the caller can do without a Program."""
        return self in (Mode.CALL, Mode.FULL_GRAPH)


class Unproven(BaseException):
    """Ends a tracing before it does something that a Program could not repeat.

    It is no `Exception`, so that the handlers of the traced code let it pass.
    """


class Tracing:
    """The state of one tracing, which `current` finds."""

    def __init__(self, mode: Mode, journal: Journal) -> None:
        self.mode = mode
        self.journal = journal  # the innermost: a region has one of its own
        self.doubts: list[str] = []  # each says what was unproven, and where
        self.open_handlers = 0  # the `try` statements around the code that is running
        self.failure: Exception | None = None  # an error of the tracing that a handler has caught
        self.absent_names: set[str] = set()  # attributes that tensors were found not to have
        self.labelled: set[object] = set()  # tensors that were given attributes of the user's
        self.classes: dict[object, type] = {}  # of the caller's tensors, by their handles
        self.of_two_types: set[object] = set()  # Values that may be numbers or arrays instead
        self.merged: list[tuple[object, dict[Any, Any]]] = []  # see `regions.note_merged`
        self.free_items: dict[Slot, Reading] = {}  # what stands for numbers in lists that change
        self.records: set[int] = set()  # the ids of the copies that stand for the caller's objects
        self.compares_tensors = False  # by identity
        self.formats: list[str] = []  # where tensors were made into text

    @property
    def is_strict(self) -> bool:
        """Whether the caller has asked for a Program, and not just for a faster call."""
        return self.mode.is_strict

    @property
    def may_run_eagerly(self) -> bool:
        """Whether the caller can do without a Program."""
        return self.mode.may_run_eagerly

    @property
    def is_in_region(self) -> bool:
        """Whether a tensor decides if, or how often, the code that is being traced runs."""
        return self.journal.outer is not None

    @contextlib.contextmanager
    def region(self, journal: Journal) -> Iterator[None]:
        """Make `journal` the innermost one for the length of a block."""
        outer, self.journal = self.journal, journal
        try:
            yield
        finally:
            self.journal = outer

    def decline(self, reason: str) -> None:
        """Give up the tracing if the call can run eagerly. Otherwise go on as Paddle would."""
        if self.mode.may_run_eagerly:
            self.doubts.append(reason + running_line())
            raise Unproven(self.doubts[-1])

    def note_identities(self, values: Iterable[object]) -> None:
        """Report that it matters which objects these are, and not just what they hold."""
        if not self.records.isdisjoint(map(id, values)):
            self.decline("it depends on the identity of an argument")

    def doubt(self, reason: str) -> None:
        """Report an effect, or a source of values, that no guard covers."""
        self.decline(reason)
        if self.is_in_region:
            raise TypeError(f"{reason}, and a tensor decides whether that happens")
        self.doubts.append(reason + running_line())


def active_tracing() -> Tracing:
    """Return the tracing that this thread is in, in code that runs only inside one."""
    assert isinstance(state.convert, Tracing), "no function is being traced"
    return state.convert


def current() -> Tracing | None:
    """Return the tracing that this thread is in, if it is in one."""
    tracing = state.convert
    return tracing if isinstance(tracing, Tracing) and state.tracer is not None else None


class hooked:
    """Make `hook` this thread's tracing hook for the length of a block."""

    __slots__ = ("_before", "_hook")

    def __init__(self, hook: Hook | None) -> None:
        self._hook = hook

    def __enter__(self) -> None:
        self._before = sys.gettrace()
        sys.settrace(self._hook)

    def __exit__(self, *exception: object) -> None:
        sys.settrace(self._before)


def unobserved() -> hooked:
    """Return a context for code that has nothing to tell the `observer`. That slows it down."""
    return hooked(None)


def _line_among(frames: Iterable[tuple[types.FrameType, int]]) -> str:
    """Describe the first frame that runs the user's code."""
    for frame, line in frames:
        if not is_library(frame.f_globals.get("__name__")):
            (place,) = traceback.StackSummary.extract(iter([(frame, line)]))
            return f"\n  at {place.filename}, line {place.lineno}: {place.line}".rstrip(": ")
    return ""


def running_line() -> str:
    """Return where the user's code is now, and the text of that line."""
    return _line_among(traceback.walk_stack(sys._getframe()))


def users_line(error: BaseException) -> str:
    """Return where the user's code was when `error` was raised, and the text of that line."""
    return _line_among(reversed([*traceback.walk_tb(error.__traceback__)]))
