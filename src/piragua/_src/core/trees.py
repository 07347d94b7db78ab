"""Nested lists, tuples and dicts of tensors, as users pass and return them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any


def as_list(given: Any) -> list[Any]:
    """Return the items of a list or a tuple, none for None, and anything else as the only one."""
    return list(given) if isinstance(given, (list, tuple)) else [] if given is None else [given]


def tree_map(
    function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """Return `tree` with `function` applied to each leaf, and to each part that `is_leaf`."""
    if not isinstance(tree, (list, tuple, dict)) or (is_leaf is not None and is_leaf(tree)):
        return function(tree)
    if isinstance(tree, dict):
        mapped = copy.copy(tree)
        for key, item in tree.items():
            mapped[key] = tree_map(function, item, is_leaf)
        return mapped
    items = [tree_map(function, item, is_leaf) for item in tree]
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def leaves(tree: Any, sorts_keys: bool = False) -> list[Any]:
    """Return the leaves of `tree`, in order. A dict's may be in the order of its sorted keys."""
    if not isinstance(tree, (list, tuple, dict)):
        return [tree]
    items: Iterable[Any] = tree
    if isinstance(tree, dict):
        items = [tree[key] for key in sorted(tree)] if sorts_keys else tree.values()
    return [leaf for item in items for leaf in leaves(item, sorts_keys)]


def with_leaves(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """Return `tree` with its leaves replaced, in order."""
    remaining = iter(new_leaves)
    return tree_map(lambda _: next(remaining), tree)
