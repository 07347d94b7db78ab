"""Moves flat arrays between processes: through MPI, or through NCCL if they are on a GPU."""

from __future__ import annotations

import atexit
import collections
import functools
import importlib
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import gpu, ranks

_REDUCTIONS = ("SUM", "MAX", "MIN", "PROD")  # in the order of Paddle's codes
_FAREWELL = 2  # a tag; 0 is that of `send`, and 1 that of collectives made of messages
_PAIRING = 3  # the tag of the key that two members start NCCL with
_EAGER_SECONDS = 2e-3  # how long a wait polls before it starts to sleep

Parts = Mapping[int, Any]  # an array for each of some members

_started: collections.Counter[Any] = collections.Counter()  # the transfers of each series
_departed: dict[int, collections.Counter[Any]] = {}  # what the ranks that have exited had started
_unfinished: set[Transfer] = set()  # MPI may still use their memory
_abandoned: list[Transfer] = []  # and that of these, which nobody waits for


@functools.cache
def mpi() -> Any:
    """Return mpi4py's `MPI`. The first call waits for every rank."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cure = "pip install 'piragua[distributed]'"
        raise RuntimeError(f"several processes need MPI: {cure} ({error})") from None
    return MPI


@functools.cache
def everyone() -> Any:
    """Return a communicator of all ranks that is apart from any which the user has."""
    found = mpi().COMM_WORLD
    if (found.size, found.rank) != (ranks.world_size(), ranks.rank()):
        raise RuntimeError(
            f"this is rank {ranks.rank()} of {ranks.world_size()}, but MPI takes it for rank "
            f"{found.rank} of {found.size}: start it with paddle.distributed.launch, or with the "
            "launcher of the MPI that mpi4py loads"
        )
    ranks.end_job_on_error()
    atexit.register(_depart)
    return found.Dup()


def _poll(is_done: Callable[[], bool], check: Callable[[], None]) -> None:
    """Wait without holding a core, which MPI's own waits do for as long as they last."""
    active = time.perf_counter()
    while True:
        before = time.thread_time()
        if is_done():
            return
        if time.thread_time() - before > 1e-4:  # data moved
            active = time.perf_counter()
        if (idle := time.perf_counter() - active) < _EAGER_SECONDS:
            os.sched_yield()
        else:
            check()
            time.sleep(min(idle / 50, 5e-3))
            if is_done():  # not timed: after a sleep it is slow even if nothing moves
                return


def _note_departures() -> None:
    while message := everyone().improbe(tag=_FAREWELL):
        rank, _departed[rank] = message.recv()


def _depart() -> None:
    """Say how far this rank got, so that no other waits for it in vain, and outlast them all."""
    if not mpi().Is_finalized():
        world = everyone()
        sent = [world.isend((world.rank, _started), to, _FAREWELL) for to in range(world.size)]
        _poll(
            lambda: mpi().Request.Testall(sent) and len(_departed) == world.size, _note_departures
        )


class Roll(NamedTuple):
    """What each member says of its call. MPI gives wrong numbers in silence if the calls differ."""

    request: Any
    calls: Any


class Transfer:
    """Requests in flight. `series` names the transfers that this rank and `peers` do in step."""

    def __init__(self, requests: Sequence[Any], series: Any, peers: Iterable[int]) -> None:
        _started[series] += 1
        self._requests, self._peers = list(requests), peers
        self._series, self._number = series, _started[series]
        self.lengths: Sequence[int] = ()  # the bytes that each of the first requests must receive
        self.roll: Roll | None = None
        self.then: Callable[[], Any] = lambda: None
        self.timeout = math.inf  # seconds
        _unfinished.add(self)

    def is_done(self) -> bool:
        """Move data along, and tell whether all of it has arrived."""
        if self in _unfinished:
            if self.roll and not self._has_agreed(self.roll):
                return False
            statuses: list[Any] = []
            if self._requests and not mpi().Request.Testall(self._requests, statuses):
                return False
            _unfinished.discard(self)
            for status, length in zip(statuses, self.lengths, strict=False):
                if (count := status.Get_count()) != length:
                    raise RuntimeError(f"a message of {count} bytes came for a tensor of {length}")
            self.then()
        return True

    def _has_agreed(self, roll: Roll) -> bool:
        if not roll.request.Test():
            return False
        said = dict(zip(roll.calls.tolist(), self._peers, strict=True))
        if len(said) > 1:
            _unfinished.discard(self)
            _abandoned.append(self)
            calls = ", but ".join(f"rank {rank} {call.decode()}" for call, rank in said.items())
            raise RuntimeError(f"every rank must make the same collective call: {calls}")
        self.roll = None
        return True

    def wait(self, timeout: float = math.inf) -> None:
        """Return once it is done, or raise after the shorter of two timeouts."""
        start, limit = time.monotonic(), min(timeout, self.timeout)

        def check() -> None:
            self._check_peers()
            if time.monotonic() - start > limit:
                _unfinished.discard(self)
                _abandoned.append(self)
                others = [rank for rank in self._peers if rank != ranks.rank()]
                raise RuntimeError(
                    f"rank {ranks.rank()} has waited for the ranks {others} for longer than the "
                    f"timeout of {limit:g} s"
                )

        _poll(self.is_done, check)

    def _check_peers(self) -> None:
        _note_departures()
        for rank in _departed.keys() & self._peers:
            if _departed[rank][self._series] < self._number:
                raise RuntimeError(
                    f"rank {rank} has exited, and rank {ranks.rank()} is waiting for it: every "
                    "rank must make the same collective calls, and so have as many batches"
                )


class SideChannel:
    """Lets a thread of each member meet the others, apart from all that the main thread sends."""

    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator.Dup()

    def all_of(self, holds: bool) -> bool:
        """Wait for every member, and tell whether all of them said True."""
        own, found = np.array([holds], np.int32), np.empty(1, np.int32)
        request = self._communicator.Iallreduce(own, found, mpi().MIN)
        while not request.Test():
            time.sleep(_EAGER_SECONDS)
        return bool(found[0])

    def close(self) -> None:
        """Give the communicator back, of which MPI has a limited number."""
        self._communicator.Free()


def progress() -> None:
    """Move data along. MPI does so only while it is being called."""
    for transfer in list(_unfinished):
        transfer.is_done()


def _bytes(x: Any) -> Any:
    return x.view(np.uint8)


class Mpi:
    """Starts transfers of NumPy arrays among the members of a communicator."""

    def __init__(self, communicator: Any) -> None:
        self.communicator = communicator
        self._ops = [getattr(mpi(), name) for name in _REDUCTIONS]

    def roll(self, call: str) -> Roll:
        """Start to tell every member what this one is about to do."""
        own, calls = np.array([call], "S64"), np.empty(self.communicator.size, "S64")
        return Roll(self.all_gather(own, calls)[0], calls)

    def all_reduce(self, x: Any, out: Any, op: int) -> list[Any]:
        """Give every member the combination of each `x`."""
        return [self.communicator.Iallreduce(x, out, self._ops[op])]

    def reduce(self, x: Any, out: Any, op: int, root: int) -> list[Any]:
        """Give the combination to `root` alone."""
        return [self.communicator.Ireduce(x, out, self._ops[op], root)]

    def reduce_scatter(self, x: Any, out: Any, op: int) -> list[Any]:
        """Give each member its part of the combination."""
        return [self.communicator.Ireduce_scatter_block(x, out, self._ops[op])]

    def all_gather(self, x: Any, out: Any) -> list[Any]:
        """Give every member each `x`."""
        return [self.communicator.Iallgather(_bytes(x), _bytes(out))]

    def broadcast(self, x: Any, out: Any, root: int) -> list[Any]:
        """Give every member the `x` of `root`."""
        if self.communicator.rank == root:
            out[...] = x
        return [self.communicator.Ibcast(_bytes(out), root)]

    def exchange(self, sent: Parts, received: Parts, tag: int) -> list[Any]:
        """Receive from some members, and send to some."""
        requests = [self.communicator.Irecv(_bytes(x), peer, tag) for peer, x in received.items()]
        return requests + [self.communicator.Isend(_bytes(x), n, tag) for n, x in sent.items()]


class Nccl:
    """Does what `Mpi` does, for CuPy arrays. The current stream orders it: nothing waits."""

    def __init__(self, communicator: Any) -> None:
        self._cuda, self._nccl = gpu.cupy().cuda, importlib.import_module("cupy.cuda.nccl")
        if not self._nccl.available:
            cure = "on Linux it comes with 'piragua[cuda]' and 'piragua[cuda13]'"
            raise RuntimeError(f"tensors on a GPU need NCCL to go between processes: {cure}")
        self._communicator = communicator
        self._pairs: dict[int, Any] = {}  # by the other member

    @functools.cached_property
    def _all(self) -> Any:
        """NCCL's communicator of all members. Making it waits for each of them."""
        members = self._communicator
        key = members.bcast(None if members.rank else self._nccl.get_unique_id())
        return self._nccl.NcclCommunicator(members.size, key, members.rank)

    def _pair(self, peer: int) -> Any:
        if peer not in self._pairs:
            members = self._communicator
            if members.rank < peer:
                members.send(key := self._nccl.get_unique_id(), peer, _PAIRING)
            else:
                key = members.recv(source=peer, tag=_PAIRING)
            self._pairs[peer] = self._nccl.NcclCommunicator(2, key, int(members.rank > peer))
        return self._pairs[peer]

    def _queue(
        self, method: Callable[..., None], arrays: Sequence[Any], counted: Any, *options: int
    ) -> list[Any]:
        dtype = getattr(self._nccl, f"NCCL_{counted.dtype.name.upper()}")
        addresses, stream = [x.data.ptr for x in arrays], self._cuda.get_current_stream().ptr
        method(*addresses, counted.size, dtype, *options, stream)
        return []

    def _op(self, op: int) -> int:
        return getattr(self._nccl, f"NCCL_{_REDUCTIONS[op]}")

    def all_reduce(self, x: Any, out: Any, op: int) -> list[Any]:
        """Give every member the combination of each `x`."""
        return self._queue(self._all.allReduce, (x, out), x, self._op(op))

    def reduce(self, x: Any, out: Any, op: int, root: int) -> list[Any]:
        """Give the combination to `root` alone."""
        return self._queue(self._all.reduce, (x, out), x, self._op(op), root)

    def reduce_scatter(self, x: Any, out: Any, op: int) -> list[Any]:
        """Give each member its part of the combination."""
        return self._queue(self._all.reduceScatter, (x, out), out, self._op(op))

    def all_gather(self, x: Any, out: Any) -> list[Any]:
        """Give every member each `x`."""
        return self._queue(self._all.allGather, (x, out), _bytes(x))

    def broadcast(self, x: Any, out: Any, root: int) -> list[Any]:
        """Give every member the `x` of `root`."""
        return self._queue(self._all.broadcast, (x, out), _bytes(x), root)

    def exchange(self, sent: Parts, received: Parts, tag: int) -> list[Any]:
        """Receive from some members, and send to some."""
        link = self._all  # within a group of calls, it would not be ready until the end
        self._nccl.groupStart()
        for method, parts in ((link.recv, received), (link.send, sent)):
            for peer, x in parts.items():
                self._queue(method, (x,), _bytes(x), peer)
        self._nccl.groupEnd()
        return []

    def exchange_in_pair(self, sent: Parts, received: Parts) -> list[Any]:
        """Send to a member or receive from one, while the others take no part."""
        ((peer, x),) = [*sent.items(), *received.items()]
        link, place = self._pair(peer), int(peer > self._communicator.rank)
        return self._queue(link.send if sent else link.recv, (x,), _bytes(x), place)
