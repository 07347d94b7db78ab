"""The state of random numbers. Its only use is to hand out keys, one for each draw."""

from __future__ import annotations

import contextlib
import operator
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import ArgumentError
from piragua._src.core.locks import new_lock
from piragua._src.core.meta import Meta
from piragua._src.core.process_state import side_effect
from piragua._src.dispatch import Array, Effect, Tag, op
from piragua._src.ops.creation import check_device

__all__ = ["Generator", "get_rng_state", "manual_seed", "seed", "set_rng_state"]

KEY = Meta((2,), dtypes.int64)


class GeneratorState(NamedTuple):
    """A seed, and the number of keys that have been drawn since it was set."""

    seed: int
    offset: int

    def current_seed(self) -> int:
        """Return the seed."""
        return self.seed

    def key(self) -> Array:
        """Return the key that the next draw gets."""
        return np.array(self, np.uint64).view(np.int64)


class Generator:
    """A source of random keys. Unless it is given a seed, it takes one from the system."""

    def __init__(self, device: Any = None) -> None:
        check_device(device)
        self.seed()

    def seed(self) -> int:
        """Start again from a seed that the system picks, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(7), "little")).initial_seed()

    @side_effect
    def manual_seed(self, seed: int) -> Generator:
        """Start again from `seed`, and return this generator."""
        self._state = GeneratorState(int(seed) % 2**64, 0)
        return self

    @side_effect
    def initial_seed(self) -> int:
        """Return the seed that was last set."""
        return self._state.seed

    @side_effect
    def get_state(self) -> GeneratorState:
        """Return what `set_state` needs to repeat the draws that follow."""
        return self._state

    @side_effect
    def set_state(self, state: GeneratorState) -> None:
        """Go back to a state from `get_state`."""
        try:
            self._state = GeneratorState(*(operator.index(part) % 2**64 for part in state))
        except TypeError:
            raise ArgumentError(f"{state!r:.60} is not the state of a generator") from None


_default = Generator()
_drawing = new_lock()


class _ThreadGenerator(threading.local):
    generator: Generator | None = None


_source = _ThreadGenerator()


@contextlib.contextmanager
def drawing_from(generator: Generator | None) -> Iterator[None]:
    """Have this thread draw from `generator` for a block. None stands for the global one."""
    before, _source.generator = _source.generator, generator
    try:
        yield
    finally:
        _source.generator = before


@op(effects=[Effect.RANDOM], tags=Tag.HOST_RESULT)
def random_key() -> Meta:
    """Return a key that no earlier draw since the last `seed` has had."""
    return KEY


def _next_key(generator: Generator) -> Array:
    with _drawing:
        state = generator._state
        generator._state = GeneratorState(state.seed, state.offset + 1)
    return state.key()


@random_key.reference
def _() -> Array:
    return _next_key(_source.generator or _default)


@side_effect
def next_stream(generator: Generator | None = None) -> np.random.Generator:
    """Return NumPy's generator for the next key, for draws that are no part of any Program."""
    key = _next_key(generator or _source.generator or _default)
    return np.random.default_rng(key.astype(np.uint64))


def seed(seed: int) -> Generator:
    """Seed the global generator, and return it."""
    return _default.manual_seed(seed)


manual_seed = seed


def get_rng_state(device: Any = None) -> list[GeneratorState]:
    """Return the state of the global generator, in a list with one for each device."""
    check_device(device)
    return [_default.get_state()]


def set_rng_state(state_list: Any, device: Any = None) -> None:
    """Restore what `get_rng_state` returned."""
    check_device(device)
    if len(state_list) != 1:
        raise ValueError(f"set_rng_state: needs 1 state for the CPU, not {len(state_list)}")
    _default.set_state(state_list[0])
