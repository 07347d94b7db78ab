"""Groups of processes, and what their members do together to arrays."""

from __future__ import annotations

import collections
import contextlib
import datetime
import enum
import functools
import math
import numbers
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.core import ranks, transport
from piragua._src.core.errors import require
from piragua._src.core.process_state import side_effect
from piragua._src.core.transport import Parts, Transfer

ReduceOp = enum.IntEnum("ReduceOp", "SUM MAX MIN PROD AVG", start=0)

GROUPS: dict[int, Group] = {}  # by id, which is what an op holds
payload: collections.Counter[str] = collections.Counter()  # bytes given to each kind of collective
_thread = threading.local()


@contextlib.contextmanager
def deferring() -> Iterator[list[Transfer]]:
    """Collect the transfers that a block starts. Their results are unfilled until they are done."""
    _thread.deferred = started = list[Transfer]()
    try:
        yield started
    finally:
        _thread.deferred = None


def _settle(transfer: Transfer) -> None:
    if (deferred := getattr(_thread, "deferred", None)) is None:
        transfer.wait()
    else:
        deferred.append(transfer)


class Group:
    """Some processes. `rank` is this one's place among `ranks`, or -1."""

    backend = "MPI"

    def __init__(self, id: int, members: Sequence[int], timeout: float = math.inf) -> None:
        self.id, self.ranks, self.nranks = id, list(members), len(members)
        self.timeout = timeout  # the seconds that a member waits for the others
        self.name = f"_default_pg{id or ''}"
        self.rank = self.get_group_rank(ranks.rank())
        self.world_size = self.nranks if self.is_member() else -1
        self._mailbox: collections.deque[Any] = collections.deque()  # what it has sent to itself
        if self.is_member() and self.nranks > 1:
            world = transport.everyone()
            self._mpi = transport.Mpi(world.Create_group(world.group.Incl(self.ranks)))
        GROUPS[id] = self

    def is_member(self) -> bool:
        """Tell whether this process is in the group."""
        return self.rank >= 0

    def get_group_rank(self, rank: int) -> int:
        """Return the place of a process in the group, or -1."""
        return self.ranks.index(rank) if rank in self.ranks else -1

    def get_global_rank(self, rank: int) -> int:
        """Return the process at a place in the group."""
        return self.ranks[rank]

    def __repr__(self) -> str:
        return f"rank: {self.rank}, nranks: {self.nranks}, id: {self.id}, ranks: {self.ranks}"

    def __deepcopy__(self, memo: Any) -> Group:
        return self

    @functools.cached_property
    def twin(self) -> Group:
        """The same processes, for transfers whose order is unrelated to that of this group's."""
        self.barrier()
        return Group(~self.id, self.ranks, self.timeout)

    @functools.cached_property
    def _nccl(self) -> transport.Nccl:
        return transport.Nccl(self._mpi.communicator)

    def _link(self, x: Any) -> Any:
        return self._mpi if isinstance(x, np.ndarray) else self._nccl

    def collective(
        self, kind: str, x: Any, out: Any, *options: int, then: Callable[[], Any] = lambda: None
    ) -> Any:
        """Fill `out` by the method `kind` of `transport.Mpi`, and return it."""
        if self.nranks == 1:
            out[...] = x.reshape(out.shape)
            then()
            return out
        payload[kind] += x.nbytes
        link, count = self._link(x), out.size if kind == "broadcast" else x.size
        call = f"calls {kind} on {count} of {x.dtype.type.__name__}"
        # A GPU's work is never waited for, but a timeout needs to know that every member has come.
        roll = self._mpi.roll(call) if link is self._mpi or self.timeout < math.inf else None
        requests = getattr(link, kind)(x.ravel(), out.ravel(), *options)
        transfer = Transfer(requests, self.id, self.ranks)
        transfer.then, transfer.roll, transfer.timeout = then, roll, self.timeout
        _settle(transfer)
        return out

    def reduction(self, kind: str, x: Any, shape: Sequence[int], op: int, *root: int) -> Any:
        """Return what a combining `collective` gives, or zeros where it gives nothing."""
        new = np.zeros if root else np.empty
        out = total = new(shape, x.dtype, like=x)
        if x.dtype.kind == "c":
            x, total = x.ravel().view(x.real.dtype), out.ravel().view(x.real.dtype)
        elif is_narrow := x.itemsize < 4:  # the libraries lack some, and low precision loses digits
            x = x.astype(np.int32 if x.dtype.kind in "biu" else np.float32)
            total = new(shape, x.dtype, like=x)

        def finish() -> None:
            if op == ReduceOp.AVG and root in ((), (self.rank,)):
                total[...] /= self.nranks
            if out.dtype.kind != "c" and is_narrow:
                out[...] = total.astype(out.dtype)

        self.collective(kind, x, total, 0 if op == ReduceOp.AVG else op, *root, then=finish)
        return out

    def exchange(self, sent: Parts, received: Parts, series: Any = None) -> None:
        """Send to some members, and receive from some. Without `series` all take part."""
        sent, received = ({n: x.ravel() for n, x in side.items()} for side in (sent, received))
        if self.rank in sent:
            self._mailbox.append(sent.pop(self.rank).copy())
        if (own := received.pop(self.rank, None)) is not None:
            if not self._mailbox:
                raise RuntimeError("this rank is to receive from itself, but has sent nothing")
            message = self._mailbox.popleft() if series else self._mailbox.pop()
            own[...] = message.view(own.dtype).reshape(own.shape)
        if arrays := [*sent.values(), *received.values()]:
            if self.timeout < math.inf and not isinstance(arrays[0], np.ndarray):
                raise NotImplementedError("a group with a timeout cannot send between GPUs")
            payload["exchange"] += sum(x.nbytes for x in sent.values())
            link = self._link(arrays[0])
            if series and link is not self._mpi:
                requests = link.exchange_in_pair(sent, received)
            else:
                requests = link.exchange(sent, received, int(series is None))
            peers = [self.ranks[n] for n in {*sent, *received}]
            transfer = Transfer(requests, (self.id, series) if series else self.id, peers)
            transfer.lengths = [x.nbytes for x in received.values()]
            transfer.timeout = self.timeout
            _settle(transfer)

    @side_effect
    def barrier(self) -> None:
        """Wait until every member has come here."""
        self.collective("all_gather", np.zeros(1, np.uint8), np.empty(self.nranks, np.uint8))

    def side_channel(self) -> transport.SideChannel | None:
        """Return a way for threads of the members to meet, or None if there is one member."""
        if self.nranks == 1:
            return None
        self.barrier()
        return transport.SideChannel(self._mpi.communicator)

    @side_effect
    def gathered(self, obj: Any) -> list[Any]:
        """Return the `obj` of each member."""
        data = np.frombuffer(pickle.dumps(obj), np.uint8)
        lengths = self.collective("all_gather", np.array(data.size), np.empty(self.nranks, int))
        padded = np.resize(data, lengths.max())
        rows = self.collective("all_gather", padded, np.empty((self.nranks, padded.size), np.uint8))
        return [pickle.loads(row) for row in rows]  # a pickle ignores what follows its end


def as_seconds(timeout: datetime.timedelta | float | None) -> float:
    """Return a timeout in seconds. None and 0 set no limit."""
    seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout or 0
    is_valid = isinstance(seconds, numbers.Real) and seconds >= 0
    require(is_valid, "timeout", timeout, "a timedelta or a number of seconds, and not negative")
    return float(seconds) or math.inf


def by_id(id: int) -> Group:
    """Return a group. The first to ask for that of all processes, 0, waits for the others."""
    if id == 0 and 0 not in GROUPS:
        Group(0, range(ranks.world_size()))
    if id not in GROUPS:
        raise ValueError(f"there is no group {id}: make it with new_group first")
    return GROUPS[id]
