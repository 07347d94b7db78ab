"""From samples to batches. This runs in the main process and in workers alike."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import gpu
from piragua._src.core.errors import ArgumentError
from piragua._src.core.readers import grouped
from piragua._src.data.datasets import IterableDataset
from piragua._src.dispatch import Tensor, devices, wrap
from piragua._src.ops.basic import detach, from_data
from piragua._src.ops.joining import stack


def _is_list(x: Any) -> bool:
    return isinstance(x, Sequence) and not isinstance(x, (str, bytes))


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack each field of the samples along a new first axis. Text stays a sequence."""
    first = batch[0]
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (np.ndarray, Tensor)):
        if len(shapes := {tuple(np.shape(x)) for x in batch}) > 1:
            found = " and ".join(str(list(shape)) for shape in sorted(shapes)[:2])
            raise ValueError(f"samples have the shapes {found}: pad them, or give a collate_fn")
        return stack(list(batch)) if isinstance(first, Tensor) else np.stack(batch)
    if isinstance(first, (numbers.Number, np.generic)):
        return np.array(batch)
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if not _is_list(first):
        raise ArgumentError(f"cannot batch a {type(first).__name__}: give a collate_fn")
    if any(len(sample) != len(first) for sample in batch):
        raise RuntimeError("the samples of a batch have different numbers of fields")
    return [default_collate_fn(field) for field in zip(*batch, strict=True)]


def default_convert_fn(batch: Any) -> Any:
    """Return a sample as it is. This stands in for `collate_fn` when there is no batching."""
    return batch


def as_tensors(batch: Any, is_own: bool, device: int | None = None) -> Any:
    """Return `batch` in plain lists and dicts, with a tensor for each array of numbers.

    The arrays of a batch that `is_own` are seen by nobody else, and need no copy.
    """
    if isinstance(batch, Tensor):
        return devices.fixed(devices.moved(batch if batch.stop_gradient else detach(batch), device))
    if isinstance(batch, np.ndarray):
        if is_own and batch.dtype.kind in "if" and batch.dtype.isnative and batch.flags.carray:
            return wrap(gpu.moved(np.asarray(batch), device))
        return batch if batch.dtype.kind in "OSUMm" else as_tensors(from_data(batch), True, device)
    if isinstance(batch, Mapping):
        return {key: as_tensors(value, is_own, device) for key, value in batch.items()}
    return [as_tensors(item, is_own, device) for item in batch] if _is_list(batch) else batch


class Signal(enum.Enum):
    """What is sent in place of a request or a batch."""

    END = enum.auto()  # of an epoch
    QUIT = enum.auto()


class Recipe(NamedTuple):
    """How batches are made from a dataset."""

    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    stream_batch_size: int
    drop_last: bool

    def maker(self) -> Callable[[Any], Any]:
        """Return a function from a request to its batch, for one epoch.

        A request holds indices. A stream ignores it, and gives `Signal.END` once it has run out.
        """
        dataset, collate = self.dataset, self.collate
        if isinstance(dataset, IterableDataset):
            size, drop_last = self.stream_batch_size, self.drop_last
            stream = grouped(dataset, size, drop_last) if self.is_batched else dataset
            batches = (collate(samples) for samples in stream)
            return lambda _: next(batches, Signal.END)
        if self.is_batched:
            return lambda indices: collate([dataset[index] for index in indices])
        return lambda index: collate(dataset[index])
