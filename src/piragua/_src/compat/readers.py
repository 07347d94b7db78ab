"""`paddle.reader`: functions that make one reader of others. A reader returns an iterator."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import itertools
import multiprocessing
import os
import queue
import random
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from piragua._src.core.readers import grouped

__all__ = [
    *("ComposeNotAligned", "buffered", "cache", "chain", "compose", "firstn", "map_readers"),
    *("multiprocess_reader", "shuffle", "xmap_readers"),
]

Reader = Callable[[], Iterable[Any]]
_PATIENCE = 0.1  # seconds between looks at whether the other side is still there


class ComposeNotAligned(ValueError):
    """Readers that were composed have different lengths."""


def cache(reader: Reader) -> Reader:
    """Read everything now, and return a reader of that."""
    return tuple(reader()).__iter__


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """Return a reader of `func` of one item from each reader."""
    return lambda: map(func, *(reader() for reader in readers))


def chain(*readers: Reader) -> Reader:
    """Return a reader of one reader after the other."""
    return lambda: itertools.chain(*(reader() for reader in readers))


def firstn(reader: Reader, n: int) -> Reader:
    """Return a reader of the first `n` items."""
    return lambda: itertools.islice(reader(), n)


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Return a reader that shuffles each `buf_size` items, with Python's `random`."""

    def shuffled() -> Iterator[Any]:
        for group in grouped(reader(), max(int(buf_size), 1), False):
            random.shuffle(group)
            yield from group

    return shuffled


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """Return a reader of flat tuples, with an item or a tuple from each reader."""
    end = object()

    def composed() -> Iterator[tuple[Any, ...]]:
        for items in itertools.zip_longest(*(reader() for reader in readers), fillvalue=end):
            if any(item is end for item in items):
                if check_alignment:
                    raise ComposeNotAligned("the readers have different lengths")
                return
            yield tuple(x for item in items for x in (item if isinstance(item, tuple) else [item]))

    return composed


def buffered(reader: Reader, size: int) -> Reader:
    """Return a reader that a thread keeps up to `size` items ahead. Its errors are raised here."""

    def ahead() -> Iterator[Any]:
        items, is_left = queue.Queue[tuple[bool, Any]](size), threading.Event()

        def offer(has_more: bool, item: Any) -> bool:
            while not is_left.is_set():
                with contextlib.suppress(queue.Full):
                    items.put((has_more, item), timeout=_PATIENCE)
                    return True
            return False

        def fill() -> None:
            try:
                if all(offer(True, item) for item in reader()):
                    offer(False, None)
            except BaseException as error:
                offer(False, error)

        threading.Thread(target=fill, daemon=True).start()
        try:
            while (entry := items.get())[0]:
                yield entry[1]
        finally:
            is_left.set()
        if entry[1] is not None:
            raise entry[1]

    return ahead


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: Reader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Reader:
    """Return a reader of `mapper` of each item, done by threads. The order is always kept."""

    def mapped() -> Iterator[Any]:
        pool = concurrent.futures.ThreadPoolExecutor(process_num)
        pending = collections.deque[concurrent.futures.Future[Any]]()
        try:
            for item in reader():
                pending.append(pool.submit(mapper, item))
                if len(pending) > buffer_size:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    return mapped


def _send_all(reader: Reader, items: Any) -> None:
    try:
        for item in reader():
            items.send((True, item))
    except Exception:
        items.send((False, traceback.format_exc()))
    else:
        items.send((False, None))


def multiprocess_reader(
    readers: Sequence[Reader], use_pipe: bool = True, queue_size: int = 1000
) -> Reader:
    """Return a reader of the items of all readers, each of which runs in a process of its own."""

    def merged() -> Iterator[Any]:
        from multiprocessing.connection import wait

        context, workers = multiprocessing.get_context("fork"), {}
        try:
            for reader in readers:
                near, far = context.Pipe(duplex=False)
                workers[near] = context.Process(target=_send_all, args=(reader, far), daemon=True)
                workers[near].start()
                far.close()
            working: list[Any] = list(workers)
            while working:
                for near in wait(working):  # type: ignore[assignment]
                    try:
                        has_more, item = near.recv()
                    except EOFError:
                        has_more, item = False, "its process has died"
                    if has_more:
                        yield item
                    elif item is None:
                        working.remove(near)
                    else:
                        raise ValueError(f"a reader of multiprocess_reader failed: {item}")
        finally:
            for near, worker in workers.items():
                worker.terminate()
                worker.join()
                near.close()

    return merged


def distributed_batch_reader(batch_reader: Reader) -> Reader:
    """Return a reader of this trainer's batch from each whole round of all trainers."""
    count = int(os.environ.get("PADDLE_TRAINERS_NUM", 1))
    rank = int(os.environ.get("PADDLE_TRAINER_ID", 0))
    return lambda: (group[rank] for group in grouped(batch_reader(), count, True))
