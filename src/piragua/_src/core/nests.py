"""Paddle's functions for `trees`, which take the items of a dict in the order of its keys."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.core.trees import leaves, tree_map, with_leaves

__all__ = ["assert_same_structure", "flatten", "is_sequence", "map_structure", "pack_sequence_as"]


def is_sequence(seq: Any) -> bool:
    """Tell whether `seq` is a list, a tuple or a dict, and so not a leaf."""
    return isinstance(seq, (list, tuple, dict))


def _keys(nest: Any) -> Sequence[Any]:
    return sorted(nest) if isinstance(nest, dict) else range(len(nest))


def flatten(nest: Any) -> list[Any]:
    """Return the leaves of `nest`."""
    return leaves(nest, sorts_keys=True)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """Return `structure` with `flat_sequence` as its leaves."""
    numbered = with_leaves(structure, itertools.count())
    order = flatten(numbered)
    if len(order) != len(flat_sequence):
        raise ValueError(
            f"the structure has {len(order)} leaves, but {len(flat_sequence)} are given"
        )
    by_number = dict(zip(order, flat_sequence, strict=True))
    return tree_map(by_number.__getitem__, numbered)


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """Return the first structure, with `func` of the matching leaves of all in place of its own."""
    columns = zip(*map(flatten, structure), strict=True)
    return pack_sequence_as(structure[0], [func(*column) for column in columns])


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Raise unless two values are nested alike, by default in containers of the same types."""
    if not is_sequence(nest1) and not is_sequence(nest2):
        return
    if not (is_sequence(nest1) and is_sequence(nest2) and _keys(nest1) == _keys(nest2)):
        raise ValueError(f"{nest1!r:.80} and {nest2!r:.80} are not nested alike")
    if check_types and type(nest1) is not type(nest2):
        raise TypeError(f"a {type(nest1).__name__} stands where a {type(nest2).__name__} does")
    for key in _keys(nest1):
        assert_same_structure(nest1[key], nest2[key], check_types)
