"""Readers: functions that return an iterator of samples, as older scripts load their data."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def batch(
    reader: Callable[[], Iterable[Any]], batch_size: int, drop_last: bool = False
) -> Callable[[], Iterator[list[Any]]]:
    """Return a reader of lists of `batch_size` samples. `drop_last` leaves out a shorter one."""
    count = int(batch_size)
    if count <= 0:
        raise ValueError(f"batch: batch_size must be 1 or more, not {batch_size}")

    def batches() -> Iterator[list[Any]]:
        samples = iter(reader())
        while len(taken := list(itertools.islice(samples, count))) >= (count if drop_last else 1):
            yield taken

    return batches
