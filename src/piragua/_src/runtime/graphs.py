"""When the launches of a GPU's plan are worth capturing as a CUDA graph."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from typing import Generic, TypeAlias, TypeVar

Graph = TypeVar("Graph")
Addresses: TypeAlias = "tuple[int, ...]"
MAX_GRAPHS = 64
MIN_RUNS = 3  # on the same addresses, of which the last is captured
REPLAYS_PER_CAPTURE = 16  # an estimate of how many save the time that a capture takes
FREE_CAPTURES = 4
PERIOD = 1024  # runs, after which the graphs that none of them replayed are dropped


class Graphs(Generic[Graph]):
    """The graphs of a plan for one set of sizes, by the addresses that they hold.

    In inference the same addresses come again and again, but in eager training most come only a
    few times. So beyond the first few, each capture must have been earned by replays.
    """

    def __init__(self) -> None:
        self._graphs: dict[Addresses, Graph] = {}
        self._runs = Counter[Addresses]()  # in this period
        self._left = PERIOD
        self._credit = FREE_CAPTURES * REPLAYS_PER_CAPTURE
        self._lock = threading.Lock()

    def for_run(self, addresses: Addresses, capture: Callable[[], Graph]) -> Graph | None:
        """Count a run, and return its graph. None means that it is to launch its kernels."""
        with self._lock:
            self._count(addresses)
            if addresses in self._graphs:
                self._credit = min(self._credit + 1, FREE_CAPTURES * REPLAYS_PER_CAPTURE)
            elif self._is_worth_capturing(addresses):
                self._credit -= REPLAYS_PER_CAPTURE
                self._graphs[addresses] = capture()
            return self._graphs.get(addresses)

    def _is_worth_capturing(self, addresses: Addresses) -> bool:
        has_room = len(self._graphs) < MAX_GRAPHS and self._credit >= REPLAYS_PER_CAPTURE
        return has_room and self._runs[addresses] >= MIN_RUNS

    def _count(self, addresses: Addresses) -> None:
        if not self._left:
            self._graphs = {key: x for key, x in self._graphs.items() if key in self._runs}
            self._credit = max(self._credit, REPLAYS_PER_CAPTURE)  # the addresses may have settled
            self._runs.clear()
            self._left = PERIOD
        self._runs[addresses] += 1
        self._left -= 1
