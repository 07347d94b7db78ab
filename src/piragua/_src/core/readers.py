"""Readers: functions that return an iterator of samples, as older scripts load their data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


def grouped(items: Iterable[Item], size: int, drop_last: bool) -> Iterator[list[Item]]:
    """Yield lists of `size` items, and a shorter last one unless `drop_last`."""
    remaining = iter(items)
    while len(group := list(itertools.islice(remaining, size))) == size:
        yield group
    if group and not drop_last:
        yield group


def batch(
    reader: Callable[[], Iterable[Any]], batch_size: int, drop_last: bool = False
) -> Callable[[], Iterator[list[Any]]]:
    """Return a reader of lists of `batch_size` samples. `drop_last` leaves out a shorter one."""
    count = int(batch_size)
    if count <= 0:
        raise ValueError(f"batch: batch_size must be 1 or more, not {batch_size}")
    return lambda: grouped(reader(), count, drop_last)
