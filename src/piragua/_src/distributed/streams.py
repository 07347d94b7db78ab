"""Named streams of random numbers, in which the members of a group can differ or agree."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from piragua._src.core.process_state import state_query
from piragua._src.ops.generator import GeneratorState, get_rng_state, set_rng_state

MODEL_PARALLEL_RNG = "model_parallel_rng"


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

    def set_states_tracker(self, states: Mapping[str, Any]) -> None:
        """Restore what `get_states_tracker` returned."""
        self.states_ = dict(states)

    @contextlib.contextmanager
    def rng_state(self, name: str = MODEL_PARALLEL_RNG) -> Iterator[None]:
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


@state_query
def get_rng_state_tracker() -> RNGStatesTracker:
    """Return the process's named streams of random numbers."""
    return _tracker
