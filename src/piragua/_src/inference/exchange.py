"""What a predictor's handles hold, and which thread gets which of it.

Threads that share a predictor each feed, run and fetch, and must meet only their own data. Other
programs pass one request from thread to thread, and must meet the latest data. A thread therefore
keeps to its own until it has used that, and another thread has since left something unused.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from piragua._src.dispatch import Array

_now = itertools.count(1).__next__  # orders the events of all threads


class Output(NamedTuple):
    """One result of a run."""

    array: Array
    offsets: Sequence[Array]  # for each level of the LoD
    is_dense: bool = True


class _Results:
    """The outputs of one run."""

    __slots__ = ("copied_at", "made_at", "outputs")

    def __init__(self, outputs: Sequence[Output]) -> None:
        self.outputs, self.made_at = outputs, _now()
        self.copied_at: dict[int, int] = {}  # by the output's number


class _Feeder:
    """What has become of the inputs that one thread has fed."""

    __slots__ = ("passed_on", "ran_at")

    def __init__(self) -> None:
        self.ran_at = 0
        self.passed_on = 0  # the time of its latest input that another thread has run


# When it was fed, by whom, and what. The time comes first, so that `==` never reaches an array.
_Feed: TypeAlias = "tuple[int, _Feeder, Any]"
_NOTHING: _Feed = 0, _Feeder(), None


class _Own(threading.local):
    def __init__(self, slots: int) -> None:
        self.inputs = _Feeder(), [_NOTHING] * slots  # one attribute, as each is slow to read
        self.results: _Results | None = None


class Exchange:
    """Has a slot for each thing that can be fed, and the outputs of runs."""

    def __init__(self, slots: int, copy: Callable[[Array], Array]) -> None:
        self.copy = copy  # for what handles take in and give out
        self._own = _Own(slots)
        self._feeds = [_NOTHING] * slots  # the latest, of any thread
        self._results: _Results | None = None  # likewise

    def feed(self, slot: int, value: object) -> None:
        """Put a value in a slot."""
        feeder, feeds = self._own.inputs
        feeds[slot] = self._feeds[slot] = _now(), feeder, value

    def fed(self, slot: int) -> Any:
        """Return what a run in this thread would find in a slot, or None."""
        return self._chosen_feed(slot)[2]

    def _chosen_feed(self, slot: int) -> _Feed:
        feeder, feeds = self._own.inputs
        mine, latest = feeds[slot], self._feeds[slot]
        if mine[1] is not feeder:
            return latest
        is_unused = mine[0] > max(feeder.ran_at, feeder.passed_on)
        is_offered = latest[0] > max(feeder.ran_at, latest[1].ran_at)
        return latest if is_offered and not is_unused else mine

    def begin_run(self) -> list[Any]:
        """Return the value of each slot for a run in this thread."""
        (runner, feeds), now = self._own.inputs, _now()
        if feeds != self._feeds:
            feeds[:] = map(self._chosen_feed, range(len(feeds)))
            for fed_at, feeder, _ in feeds:
                if feeder is not runner and fed_at > max(feeder.ran_at, feeder.passed_on):
                    feeder.passed_on = fed_at
        runner.ran_at = now
        return [value for _, _, value in feeds]

    def end_run(self, outputs: Sequence[Output]) -> None:
        """Keep the outputs of a run in this thread."""
        self._own.results = self._results = _Results(outputs)

    def output(self, number: int) -> Output | None:
        """Return an output for this thread to describe, unless nothing has run."""
        results = self._own_results() or self._results
        return results.outputs[number] if results else None

    def fetch(self, number: int) -> Output | None:
        """Return an output for this thread to copy, unless nothing has run."""
        results, latest = self._own_results(), self._results
        if latest is None:
            return None
        copied_at = results.copied_at.get(number, latest.made_at) if results else 0
        if results is None or (copied_at < latest.made_at and not latest.copied_at):
            results, self._own.results = latest, None
        results.copied_at[number] = _now()
        return results.outputs[number]

    def _own_results(self) -> _Results | None:
        """A thread that has since had another run its inputs is waiting for those results."""
        (feeder, _), results = self._own.inputs, self._own.results
        return results if results and results.made_at > feeder.passed_on else None
