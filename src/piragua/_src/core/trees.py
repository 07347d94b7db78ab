"""Nested lists, tuples and dicts of tensors, as users pass and return them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any


def as_list(given: Any) -> list[Any]:
    """Return the items of a list or a tuple, none for None, and anything else as the only one."""
    return list(given) if isinstance(given, (list, tuple)) else [] if given is None else [given]


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return `tree` with `function` applied to each leaf."""
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        for key, item in tree.items():
            mapped[key] = tree_map(function, item)
        return mapped
    if isinstance(tree, (list, tuple)):
        items = [tree_map(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    """Return the leaves of `tree`, in order."""
    if not isinstance(tree, (list, tuple, dict)):
        return [tree]
    items = tree.values() if isinstance(tree, dict) else tree
    return [leaf for item in items for leaf in leaves(item)]


def with_leaves(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """Return `tree` with its leaves replaced, in order."""
    remaining = iter(new_leaves)
    return tree_map(lambda _: next(remaining), tree)
