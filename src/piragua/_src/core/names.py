"""Automatic names such as `linear_0`. Optimizer files depend on their exact sequence."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator

from piragua._src.core.process_state import side_effect


class NameGenerator:
    """Numbers each stem on its own."""

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.counts: collections.Counter[str] = collections.Counter()

    def __call__(self, stem: str) -> str:
        """Return the next name for `stem`."""
        self.counts[stem] += 1
        return f"{self.prefix}{stem}_{self.counts[stem] - 1}"


generator = NameGenerator()
_parameter_names: set[str] = set()


def unique_name(stem: str) -> str:
    """Return `stem_N`, with a number that this stem has not had yet."""
    return generator(stem)


def claim_parameter_name(name: str) -> None:
    """Note that a parameter is called `name`. Optimizer files could not tell two such apart."""
    if name in _parameter_names:
        raise ValueError(
            f"the parameter name {name!r} is taken: choose another, "
            "or make the layer inside utils.unique_name.guard()"
        )
    _parameter_names.add(name)


def release_parameter_names() -> None:
    """Let every name be claimed again."""
    _parameter_names.clear()


@side_effect
def switch(
    new_generator: NameGenerator | None = None, new_para_name_checker: set[str] | None = None
) -> tuple[NameGenerator, set[str]]:
    """Start the numbering again, or go on from what an earlier call returned."""
    return _swap(new_generator, new_para_name_checker)


def _swap(new: NameGenerator | None, taken: set[str] | None) -> tuple[NameGenerator, set[str]]:
    global generator, _parameter_names
    before = generator, _parameter_names
    generator = new or NameGenerator()
    _parameter_names = set() if taken is None else taken
    return before


@contextlib.contextmanager
def guard(new_generator: NameGenerator | str | bytes | None = None) -> Iterator[None]:
    """Number names from zero for the length of a block. A string becomes their prefix."""
    if isinstance(new_generator, bytes):
        new_generator = new_generator.decode()
    if isinstance(new_generator, str):
        new_generator = NameGenerator(new_generator)
    before = _swap(new_generator, None)
    try:
        yield
    finally:
        _swap(*before)


@side_effect
def generate(key: str) -> str:
    """Return `key_N`, with a number that this key has not had yet."""
    return generator(key)
