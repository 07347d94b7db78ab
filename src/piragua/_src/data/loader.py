"""`DataLoader`: batches of tensors from a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from piragua._src.core.errors import ArgumentError, require, require_count
from piragua._src.core.trees import leaves
from piragua._src.data import batches
from piragua._src.data.datasets import IterableDataset
from piragua._src.data.samplers import BatchSampler
from piragua._src.data.workers import WorkerPool
from piragua._src.dispatch import Tensor, devices
from piragua._src.dispatch.state import state, using
from piragua._src.ops.creation import check_device


class DataLoader:
    """Yields batches of `dataset`, made here or by `num_workers` processes.

    With `batch_size=None` each sample is a batch. In static mode, `return_list=False` gives
    feeds by the names of `feed_list`. The buffer and shared memory options are hints.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Tensor] | None = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        self.places = list(places) if isinstance(places, (list, tuple)) else [places]
        for place in self.places:
            check_device(place)
        require(len(self.places) == 1, "places", places, "one device")
        self._gives_feeds = not return_list and state.tracer is not None
        require(bool(feed_list) or not self._gives_feeds, "feed_list", feed_list, "given")
        require(timeout >= 0, "timeout", timeout, "0 or more")
        if isinstance(dataset, IterableDataset):
            require(not shuffle, "shuffle", shuffle, "False for an IterableDataset")
            require(batch_sampler is None, "batch_sampler", batch_sampler, "None for a stream")
        elif batch_sampler is not None:
            given = batch_size, shuffle, drop_last
            is_unset = batch_size in (1, None) and not (shuffle or drop_last)
            require(is_unset, "batch_size, shuffle and drop_last", given, "left to batch_sampler")
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size, drop_last)
        self.dataset, self.feed_list, self.return_list = dataset, feed_list, return_list
        self.batch_sampler, self.drop_last, self.collate_fn = batch_sampler, drop_last, collate_fn
        self.batch_size = None if batch_size is None else require_count("batch_size", batch_size)
        self.auto_collate_batch = batch_sampler is not None or batch_size is not None
        self.num_workers = require_count("num_workers", num_workers, least=0)
        self.prefetch_factor = require_count("prefetch_factor", prefetch_factor)
        self.timeout, self.worker_init_fn = timeout, worker_init_fn
        self.use_buffer_reader, self.use_shared_memory = use_buffer_reader, use_shared_memory
        self._persistent_workers = persistent_workers
        self._idle_pool: WorkerPool | None = None

    def _requests(self) -> Any:
        if isinstance(self.dataset, IterableDataset):
            return itertools.repeat(None)
        return range(len(self.dataset)) if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            raise ArgumentError("a DataLoader over an IterableDataset has no length")
        return len(self._requests())

    def _batches(self) -> Iterator[Any]:
        is_batched = self.auto_collate_batch
        collate = batches.default_collate_fn if is_batched else batches.default_convert_fn
        recipe = batches.Recipe(
            self.dataset,
            self.collate_fn or collate,
            is_batched,
            self.batch_size or 1,
            self.drop_last,
        )
        if not self.num_workers:
            make = recipe.maker()
            for request in self._requests():
                if (batch := make(request)) is batches.Signal.END:
                    return
                yield batch
            return
        pool = self._idle_pool or WorkerPool(recipe, self.num_workers, self.worker_init_fn)
        self._idle_pool = None
        try:
            yield from pool.batches(iter(self._requests()), self.prefetch_factor, self.timeout)
            if self._persistent_workers:
                self._idle_pool = pool
        finally:
            if self._idle_pool is not pool:
                pool.close()

    def __iter__(self) -> Epoch:
        return Epoch(self)

    __call__ = __iter__

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_pool": None}


class Epoch:
    """One pass of a DataLoader. Its workers end when it ends, fails or is dropped."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader, self._batches = loader, loader._batches()

    def __iter__(self) -> Epoch:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        loader = self._loader
        is_own = loader.num_workers > 0 or (loader.auto_collate_batch and not loader.collate_fn)
        device = devices.chosen(loader.places[0])
        with using(tracer=None), devices.using(None):  # a forked worker cannot use a GPU
            batch = batches.as_tensors(next(self._batches), is_own, device)
        if not loader._gives_feeds:
            return batch
        names, fields = [x.name for x in loader.feed_list or ()], leaves(batch)
        if len(names) != len(fields):
            raise ValueError(f"feed_list has {len(names)} inputs, but a batch {len(fields)} fields")
        return [dict(zip(names, fields, strict=True))]  # one for each device
