"""What `paddle.distributed.fleet` means in a single process."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from piragua._src.ops.generator import GeneratorState, get_rng_state, set_rng_state

logger = logging.getLogger("piragua.fleet")


@dataclasses.dataclass(frozen=True)
class Replicate:
    """Says that each process has the whole of a tensor."""


@dataclasses.dataclass(frozen=True)
class Shard:
    """Says that the processes share out a tensor along the axis `dim`."""

    dim: int


class RNGStatesTracker:
    """Streams of random numbers, by name, that are apart from the global one."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget every stream."""
        self.states_: dict[str, Any] = {}
        self.seeds_: set[int] = set()

    def add(self, name: str, seed: int) -> None:
        """Start a stream."""
        if name in self.states_ or seed in self.seeds_:
            raise ValueError(f"there is already a stream {name!r}, or one with the seed {seed}")
        self.seeds_.add(seed)
        self.states_[name] = [GeneratorState(seed, 0)]

    def get_states_tracker(self) -> dict[str, Any]:
        """Return the state of every stream."""
        return dict(self.states_)

    def set_states_tracker(self, states: dict[str, Any]) -> None:
        """Restore what `get_states_tracker` returned."""
        self.states_ = dict(states)

    @contextlib.contextmanager
    def rng_state(self, name: str = "model_parallel_rng") -> Iterator[None]:
        """Draw from the stream `name` for the length of a block."""
        if name not in self.states_:
            raise ValueError(f"there is no stream of random numbers called {name!r}")
        before = get_rng_state()
        set_rng_state(self.states_[name])
        try:
            yield
        finally:
            self.states_[name] = get_rng_state()
            set_rng_state(before)


_tracker = RNGStatesTracker()


def get_rng_state_tracker() -> RNGStatesTracker:
    """Return the process's named streams of random numbers."""
    return _tracker


def get_hybrid_communicate_group() -> NoReturn:
    """Raise what Paddle raises before `fleet.init`, which packages take to mean one process."""
    raise AttributeError("there is no hybrid communicate group in a single process")


def get_timers() -> NoReturn:
    """Raise what Paddle raises where no pipeline is being timed."""
    raise AssertionError("there are no pipeline timers in a single process")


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
