"""Automatic names such as `linear_0`. Optimizer files depend on their exact sequence."""

from __future__ import annotations

import collections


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


def unique_name(stem: str) -> str:
    """Return `stem_N`, with a number that this stem has not had yet."""
    return generator(stem)
