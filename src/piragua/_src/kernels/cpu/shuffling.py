"""Fisher and Yates's shuffle, which is one chain of steps and so takes one thread."""

from __future__ import annotations

from piragua._src.codegen.flow import loop
from piragua._src.codegen.language import clamp, minimum
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View

_AHEAD = 32  # steps, which is how long a line takes to arrive


def shuffle(schedule: Schedule, picks: View, result: View) -> None:
    """Write what `ops.counting.shuffled_positions` gives."""
    schedule.launch(_shuffle, picks, result, units=1, cycles=8 * picks.shape[0])


def _shuffle(work: Work, picks: MemRef, result: MemRef) -> None:
    (count,) = picks.shape
    for number in loop(0, count):
        result.at(picks.at(minimum(number + _AHEAD, count - 1)).load()).prefetch(1)
        place = result.at(clamp(picks.at(number).load(), 0, number))
        result.at(number).store(place.load())
        place.store(number)
