"""Processes that make batches.

Each has a pipe of its own and answers requests in order, so there is no lock for a dead process to
hold, and the order of batches does not depend on timing.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import queue
import random
import signal
import socket
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.data.batches import Recipe, Signal
from piragua._src.dispatch.state import state
from piragua._src.ops.generator import seed

_POLL_SECONDS = 0.5  # between looks at whether the other process still lives
_GRACE_SECONDS = 1.0  # for a worker to finish its batch before it is killed


class WorkerInfo(NamedTuple):
    """What a worker knows of itself. `seed` is the same in all the workers of a loader."""

    id: int
    num_workers: int
    dataset: Any
    seed: int


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Return the description of this worker, or None in the main process."""
    return _info


class _Failure(NamedTuple):
    error: BaseException
    trace: str


def _failure(error: BaseException) -> _Failure:
    summary = f"{type(error).__name__}: {error}"
    try:
        sendable = pickle.loads(pickle.dumps(error))
    except Exception:
        sendable = None
    is_usable = isinstance(sendable, Exception) and not isinstance(sendable, StopIteration)
    return _Failure(sendable if is_usable else RuntimeError(summary), traceback.format_exc())


class _Pipe(NamedTuple):
    """Carries objects, with their arrays beside the pickle, where reading copies them only once."""

    end: socket.socket

    @staticmethod
    def packed(message: Any) -> list[bytes]:
        buffers: list[pickle.PickleBuffer] = []
        parts = [pickle.dumps(message, 5, buffer_callback=buffers.append)]
        parts += [bytes(buffer.raw()) for buffer in buffers]  # a dataset may reuse its arrays
        return [np.array([len(parts), *map(len, parts)], np.int64).tobytes(), *parts]

    def send(self, parts: list[bytes]) -> None:
        for part in parts:
            self.end.sendall(part)

    def poll(self, seconds: float) -> bool:
        return bool(multiprocessing.connection.wait([self.end], seconds))

    def _read(self, size: int) -> Any:
        data, filled = np.empty(size, np.uint8), 0
        while filled < size:
            if not (count := self.end.recv_into(data[filled:].data, 0, socket.MSG_WAITALL)):
                raise EOFError
            filled += count
        return data

    def receive(self) -> Any:
        sizes = self._read(8 * self._read(8).view(np.int64).item()).view(np.int64)
        text, *buffers = map(self._read, sizes.tolist())
        return pickle.loads(text, buffers=buffers)


# The worker's side. Threads serve the pipe, so that neither process waits for the other to read.


def _end_with_parent() -> None:
    # The pipe cannot tell: forks hold copies of the parent's end, and of its sentinel too.
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    while parent and parent.is_alive() and os.getppid() == parent_id:
        parent.join(_POLL_SECONDS)
    os._exit(1)


def _receive(pipe: _Pipe, requests: queue.SimpleQueue[Any], quitting: threading.Event) -> None:
    try:
        while True:
            if (request := pipe.receive()) is Signal.QUIT:
                quitting.set()
            requests.put(request)
    except (EOFError, OSError):
        pass
    except Exception:  # a request that cannot be unpickled
        traceback.print_exc()
    os._exit(1)


def _send(pipe: _Pipe, replies: queue.SimpleQueue[list[bytes]]) -> None:
    with contextlib.suppress(OSError):
        while True:
            pipe.send(replies.get())


def _work(
    pipe: _Pipe, recipe: Recipe, info: WorkerInfo, start: Callable[[int], None] | None
) -> None:
    global _info
    _info = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process decides what Ctrl-C means
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    pipe.end.settimeout(None)
    state.reset()  # a fork inherits static mode and the like
    # These are Paddle's seeds, so that both frameworks augment the data alike.
    entropy = [info.id, info.seed % 2**32, info.seed >> 32, 0]
    np.random.seed(np.random.SeedSequence(entropy).generate_state(4))
    random.seed(info.seed + info.id)
    seed(info.seed + info.id)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    outbox: queue.SimpleQueue[list[bytes]] = queue.SimpleQueue()
    quitting = threading.Event()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    threading.Thread(target=_receive, args=(pipe, inbox, quitting), daemon=True).start()
    threading.Thread(target=_send, args=(pipe, outbox), daemon=True).start()
    try:
        if start:
            start(info.id)
        while not quitting.is_set():
            make = recipe.maker()
            while not isinstance(request := inbox.get(), Signal) and not quitting.is_set():
                outbox.put(pipe.packed(make(request)))
    except BaseException as error:
        outbox.put(pipe.packed(_failure(error)))
        quitting.wait()


# The main process's side.


class _Worker:
    def __init__(self, recipe: Recipe, info: WorkerInfo, start: Any) -> None:
        self.label = f"DataLoader worker {info.id}"
        near_end, far_end = socket.socketpair()
        near_end.settimeout(None)  # a script may have set a default for its downloads
        self.pipe = _Pipe(near_end)
        with far_end:
            arguments = _Pipe(far_end), recipe, info, start
            self.process = multiprocessing.Process(target=_work, args=arguments, daemon=True)
            self.process.start()

    def ask(self, request: Any) -> None:
        with contextlib.suppress(OSError):  # `answer` reports a death, after what came before it
            self.pipe.send(_Pipe.packed(request))

    def answer(self, timeout: float) -> Any:
        deadline = time.monotonic() + (timeout or float("inf"))
        while not self.pipe.poll(min(_POLL_SECONDS, timeout or _POLL_SECONDS)):
            if not self.process.is_alive():
                raise self._death()
            if time.monotonic() >= deadline:
                raise RuntimeError(f"{self.label} gave no batch within {timeout} seconds")
        try:
            reply = self.pipe.receive()
        except (EOFError, OSError):
            raise self._death() from None
        if isinstance(reply, _Failure):
            raise reply.error from RuntimeError(f"in {self.label}:\n{reply.trace}")
        return reply

    def _death(self) -> RuntimeError:
        self.process.join(_GRACE_SECONDS)
        code = self.process.exitcode or 0
        how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        hint = "; it may have run out of memory" if code == -9 else ""
        return RuntimeError(f"{self.label} died with {how}{hint}")


def _stop(workers: Sequence[_Worker], owner: int) -> None:
    if os.getpid() != owner:  # a fork is collecting its copy
        return
    try:
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in workers:
            worker.pipe.end.settimeout(_POLL_SECONDS)  # it may have stopped reading
            worker.ask(Signal.QUIT)
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            worker.process.kill()
        for worker in workers:
            worker.process.join()
            worker.pipe.end.close()


class WorkerPool:
    """Workers that serve one epoch at a time. They end on `close`, or when it is dropped."""

    def __init__(self, recipe: Recipe, count: int, start: Callable[[int], None] | None) -> None:
        self._workers: list[_Worker] = []
        self.close = weakref.finalize(self, _stop, self._workers, os.getpid())
        base_seed = int(np.random.randint(0, 2**63 - 1, dtype=np.int64))
        try:
            for number in range(count):
                info = WorkerInfo(number, count, recipe.dataset, base_seed)
                self._workers.append(_Worker(recipe, info, start))
        except BaseException:
            self.close()
            raise

    def batches(self, requests: Iterator[Any], ahead: int, timeout: float) -> Iterator[Any]:
        """Yield the batches in the order of `requests`, which the workers take in turn."""
        asked: collections.deque[_Worker] = collections.deque()

        def ask(worker: _Worker) -> None:
            for request in itertools.islice(requests, 1):
                worker.ask(request)
                asked.append(worker)

        for worker in self._workers * ahead:
            ask(worker)
        while asked:
            worker = asked.popleft()
            if (batch := worker.answer(timeout)) is not Signal.END:
                ask(worker)
                yield batch
        for worker in self._workers:
            worker.ask(Signal.END)
