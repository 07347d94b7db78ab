"""What a predictor's handles hold, and which thread gets which of it.

Threads that share a predictor each feed, run and fetch, and must meet only their own data. Other
programs pass one request from thread to thread, and must meet the latest data. A thread therefore
keeps to its own until that has been used, and another thread has since left something newer.
Runs that overlap prove that the program is of the first kind. From then on, what one thread uses
of another's does not count as used, and a thread may copy its outputs any number of times.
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

    __slots__ = ("copied_at", "is_passed_on", "made_at", "outputs")

    def __init__(self, outputs: Sequence[Output]) -> None:
        self.outputs, self.made_at = outputs, _now()
        self.copied_at: dict[int, int] = {}  # by the output's number
        self.is_passed_on = False  # whether a thread that did not make them has copied one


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
        self._has_overlapped = False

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
        is_unused = mine[0] > max(feeder.ran_at, 0 if self._has_overlapped else feeder.passed_on)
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
        own, results = self._own, _Results(outputs)
        latest, self._results = self._results, results
        if latest is not None and latest.made_at > own.inputs[0].ran_at:
            self._has_overlapped = True
        own.results = results

    def output(self, number: int) -> Output | None:
        """Return an output for this thread to describe, unless nothing has run."""
        results = self._own_results() or self._results
        return results.outputs[number] if results else None

    def fetch(self, number: int) -> Output | None:
        """Return an output for this thread to copy, unless nothing has run."""
        results, latest = self._own_results(), self._results
        if latest is None:
            return None
        if results is not None and self._has_overlapped:
            return results.outputs[number]
        if results is None or results.copied_at.get(number, latest.made_at) < latest.made_at:
            results, self._own.results, latest.is_passed_on = latest, None, True
        results.copied_at[number] = _now()
        return results.outputs[number]

    def _own_results(self) -> _Results | None:
        """Return the results of this thread's run, unless it has passed on a request since."""
        (feeder, _), results = self._own.inputs, self._own.results
        if results is None or results.made_at < feeder.passed_on:
            return None
        return None if results.is_passed_on and not self._has_overlapped else results
