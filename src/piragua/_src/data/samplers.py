"""The order in which samples are read, and their grouping into batches.

As in Paddle, shuffling draws from NumPy's global generator, so one NumPy seed gives both
frameworks the same batches.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from piragua._src.core import ranks
from piragua._src.core.errors import require, require_count
from piragua._src.core.readers import grouped
from piragua._src.data.datasets import IterableDataset
from piragua._src.ops.generator import Generator, next_stream

__all__ = [
    "BatchSampler",
    "DistributedBatchSampler",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

Item = TypeVar("Item")


class Sampler(Generic[Item]):
    """Yields indices into a dataset. A subclass defines `__iter__`, and usually `__len__`."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Item]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequenceSampler(Sampler[int]):
    """Every index, in order."""

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in a random order. `generator` is a `paddle.Generator`, or yields the indices."""

    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | Iterator[int] | None = None,
    ) -> None:
        self.data_source, self.replacement = data_source, replacement
        self._num_samples, self.generator = num_samples, generator
        require(isinstance(replacement, bool), "replacement", replacement, "a bool")
        require_count("the number of samples", self.num_samples)
        fits = replacement or self.num_samples <= len(data_source)
        require(fits, "num_samples", num_samples, "at most the dataset's length")

    @property
    def num_samples(self) -> int:
        """The number of indices in an epoch."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        if not isinstance(self.generator, Generator | None):
            return itertools.islice(self.generator, self.num_samples)
        source: Any = next_stream(self.generator) if self.generator else np.random
        return iter(source.choice(len(self.data_source), len(self), self.replacement).tolist())

    def __len__(self) -> int:
        return self.num_samples


class WeightedRandomSampler(Sampler[int]):
    """Draws `num_samples` indices in proportion to `weights`, or to each of its rows."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        require(isinstance(replacement, bool), "replacement", replacement, "a bool")
        self.weights, self.replacement = weights, replacement
        self.num_samples = require_count("num_samples", num_samples)

    def _rows(self) -> Any:
        rows = np.atleast_2d(np.asarray(self.weights, np.float64))
        is_valid = rows.ndim == 2 and bool(np.all(np.isfinite(rows) & (rows >= 0)))
        require(is_valid, "weights", self.weights, "1 or 2 axes of finite numbers from 0")
        least = 1 if self.replacement else self.num_samples
        is_enough = bool(np.all(np.count_nonzero(rows, axis=1) >= least))
        require(is_enough, "weights", self.weights, f"above 0 in at least {least} places")
        return rows

    def __iter__(self) -> Iterator[int]:
        for row in self._rows():
            drawn = np.random.choice(len(row), self.num_samples, self.replacement, row / row.sum())
            yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples * len(self._rows())


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in an order that Paddle's own generator decides."""

    def __init__(self, indices: Sequence[int]) -> None:
        require_count("the number of indices", len(indices))
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[n] for n in next_stream().permutation(len(self)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class BatchSampler(Sampler[Sequence[int]]):
    """Lists of indices, from a `dataset` or from a `sampler`."""

    _acc_steps = 1  # packages raise it to get several batches as one

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if dataset is None:
            require(isinstance(sampler, Iterable), "sampler", sampler, "given, without a dataset")
            require(not shuffle, "shuffle", shuffle, "False with a sampler")
        else:
            require(sampler is None, "sampler", sampler, "None with a dataset")
            require(not isinstance(dataset, IterableDataset), "dataset", dataset, "indexable")
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        self.sampler, self.shuffle, self.drop_last = sampler, shuffle, drop_last
        self.batch_size = require_count("batch_size", batch_size)

    def _batches_in(self, count: int) -> int:
        whole, rest = divmod(count, self.batch_size * self._acc_steps)
        return whole + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[Sequence[int]]:
        return grouped(self.sampler, self.batch_size * self._acc_steps, self.drop_last)

    def __len__(self) -> int:
        return self._batches_in(len(self.sampler))


class DistributedBatchSampler(BatchSampler):
    """One process's share of the batches. Samples repeat so that all shares are equal.

    The shuffled order depends only on the epoch, so all processes agree on it.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        self.dataset, self.shuffle, self.drop_last, self.epoch = dataset, shuffle, drop_last, 0
        self.batch_size = require_count("batch_size", batch_size)
        replicas = ranks.world_size() if num_replicas is None else num_replicas
        self.nranks = require_count("num_replicas", replicas)
        self.local_rank = require_count("rank", ranks.rank() if rank is None else rank, least=0)
        require(self.local_rank < self.nranks, "rank", self.local_rank, f"below {self.nranks}")
        self.num_samples = -(-len(dataset) // self.nranks)
        self.total_size = self.num_samples * self.nranks

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next epoch. It also moves on by itself."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[Sequence[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        whole = self.total_size - self.total_size % (self.batch_size * self.nranks)
        own = order[:whole].reshape(-1, self.nranks, self.batch_size)[:, self.local_rank]
        rest = np.split(order[whole:], self.nranks)[self.local_rank]
        indices = own.ravel().tolist() + rest.tolist()
        return grouped(indices, self.batch_size * self._acc_steps, self.drop_last)

    def __len__(self) -> int:
        return self._batches_in(self.num_samples)
