"""The two kinds of dataset, and ways to join and divide them."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from piragua._src.core.errors import RangeError, require
from piragua._src.dispatch import Tensor
from piragua._src.ops.generator import Generator, next_stream

__all__ = [
    "ChainDataset",
    "ComposeDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

Sample = TypeVar("Sample")


class Dataset(Generic[Sample]):
    """Samples that are read by index. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__")


class _NoIndexError(RuntimeError, TypeError):
    """Paddle raises the first. `list(dataset)` asks for the length, and forgives the second."""


class IterableDataset(Dataset[Sample]):
    """Samples that come as a stream. A subclass defines `__iter__`.

    Each worker of a DataLoader runs the whole of it; `get_worker_info` lets it take a share.
    """

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")

    def __getitem__(self, idx: Any) -> Sample:
        raise _NoIndexError(f"{type(self).__name__} is a stream, and cannot be indexed")

    def __len__(self) -> int:
        raise _NoIndexError(f"{type(self).__name__} is a stream, and has no length")


def _members(datasets: Iterable[Any], are_streams: bool) -> list[Any]:
    members = list(datasets)
    require(len(members) > 0, "datasets", members, "at least one dataset")
    for member in members:
        wanted = "an IterableDataset" if are_streams else "one that can be indexed"
        require(isinstance(member, IterableDataset) == are_streams, "a dataset", member, wanted)
    return members


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """The rows of tensors, or arrays, of one length."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        lengths = [tensor.shape[0] for tensor in tensors]
        require(len(set(lengths)) == 1, "the tensors' lengths", lengths, "equal")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return self.tensors[0].shape[0]


class ComposeDataset(Dataset[tuple[Any, ...]]):
    """Datasets of one length, side by side: a sample has the fields of them all."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = _members(datasets, are_streams=False)
        lengths = [len(dataset) for dataset in self.datasets]
        require(len(set(lengths)) == 1, "the datasets' lengths", lengths, "equal")

    def __getitem__(self, idx: Any) -> tuple[Any, ...]:
        samples = (dataset[idx] for dataset in self.datasets)
        return tuple(x for s in samples for x in (s if isinstance(s, (list, tuple)) else [s]))

    def __len__(self) -> int:
        return len(self.datasets[0])


class ChainDataset(IterableDataset[Any]):
    """Streams, one after another."""

    def __init__(self, datasets: Iterable[IterableDataset[Any]]) -> None:
        self.datasets = _members(datasets, are_streams=True)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


class ConcatDataset(Dataset[Sample]):
    """Datasets that can be indexed, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Sample]]) -> None:
        self.datasets = _members(datasets, are_streams=False)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: Any) -> Sample:
        if not -len(self) <= idx < len(self):
            raise RangeError(f"the index {idx} is outside a dataset of {len(self)} samples")
        index = int(idx) % len(self)
        member = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[member][index - (self.cumulative_sizes[member - 1] if member else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: Any) -> Sample:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(
    dataset: Dataset[Sample], lengths: Sequence[Any], generator: Generator | None = None
) -> list[Subset[Sample]]:
    """Divide `dataset` at random. `lengths` are counts, or fractions that add up to 1."""
    total = len(dataset)
    require(min(lengths, default=-1) >= 0, "lengths", lengths, "0 or more")
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * share) for share in lengths]
        lengths = [count + (n < total - sum(counts)) for n, count in enumerate(counts)]
        if 0 in lengths:
            warnings.warn(f"random_split: part {lengths.index(0)} is empty", stacklevel=2)
    require(sum(lengths) == total, "the sum of lengths", sum(lengths), f"the dataset's {total}")
    order = iter(next_stream(generator).permutation(total).tolist())
    return [Subset(dataset, list(itertools.islice(order, length))) for length in lengths]
