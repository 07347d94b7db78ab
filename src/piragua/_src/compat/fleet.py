"""What `paddle.distributed.fleet` means in a single process."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, NoReturn

logger = logging.getLogger("piragua.fleet")


@dataclasses.dataclass(frozen=True)
class Replicate:
    """Says that each process has the whole of a tensor."""


@dataclasses.dataclass(frozen=True)
class Shard:
    """Says that the processes share out a tensor along the axis `dim`."""

    dim: int


def get_hybrid_communicate_group() -> NoReturn:
    """Raise what Paddle raises before `fleet.init`, which packages take to mean one process."""
    raise AttributeError("there is no hybrid communicate group in a single process")


def in_auto_parallel_align_mode() -> bool:
    """Tell whether a parallel run is being made to match a serial one."""
    return False


def recompute(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool = True,
    preserve_rng_state: bool = True,
    offload_indices: Any = None,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`. Values and gradients are right; no memory is saved."""
    return function(*args, **kwargs)
