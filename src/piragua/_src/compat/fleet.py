"""Names of Paddle's pipeline and automatic parallelism that packages use without either."""

from __future__ import annotations

import dataclasses
import logging
from typing import NoReturn

logger = logging.getLogger("piragua.fleet")


@dataclasses.dataclass(frozen=True)
class Replicate:
    """Says that each process has the whole of a tensor."""


@dataclasses.dataclass(frozen=True)
class Shard:
    """Says that the processes share out a tensor along the axis `dim`."""

    dim: int


def get_timers() -> NoReturn:
    """Raise what Paddle raises where no pipeline is being timed."""
    raise AssertionError("there are no pipeline timers")


def in_auto_parallel_align_mode() -> bool:
    """Tell whether a parallel run is being made to match a serial one."""
    return False
