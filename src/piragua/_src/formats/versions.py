"""The Programs that one saved model becomes for inputs of different shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Generic, TypeAlias, TypeVar

from piragua._src.core.assumptions import Conditions
from piragua._src.core.lru import LruCache
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Shape

Item = TypeVar("Item")
Signature: TypeAlias = "tuple[Meta, ...]"  # of the inputs, with -1 for a size that varies
Shapes: TypeAlias = "Mapping[str, Shape]"  # of the inputs of one run
_MAX_SIGNATURES = 32
_MAX_VERSIONS = 16  # for one signature


def widened(declared: Meta, given: Meta) -> Meta:
    """Return what a file declares, with as few changes as let it cover what is given."""
    expected = declared.shape if declared.rank == given.rank else (-1,) * given.rank
    shape = tuple(a if a == b else -1 for a, b in zip(expected, given.shape, strict=True))
    return Meta(shape, given.dtype, lod=(None,) * len(given.lod))


class Versions(Generic[Item]):
    """Keeps what was made for each signature, with the conditions on which it serves."""

    def __init__(self) -> None:
        self._kept = LruCache[Signature, list[tuple[Conditions, Item]]](_MAX_SIGNATURES)

    def add(self, signature: Signature, version: tuple[Conditions, Item]) -> None:
        """Keep one more, and forget the oldest if there are too many."""
        self._kept[signature] = [*(self._kept.get(signature) or ()), version][-_MAX_VERSIONS:]

    def find(
        self,
        signature: Signature,
        shapes: Shapes,
        make: Callable[[Signature, Shapes], tuple[Conditions, Item]],
    ) -> tuple[Conditions, Item]:
        """Return the version that serves a run, which `make` supplies if none does yet."""
        for version in self._kept.get(signature) or ():
            if not version[0].results or version[0].hold(shapes):
                return version
        self.add(signature, version := make(signature, shapes))
        return version

    def values(self) -> list[Item]:
        """Return all that is kept."""
        return [item for versions in self._kept.values() for _, item in versions]
