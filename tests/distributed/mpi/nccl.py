"""Runs checks on the stand-in for CuPy, with a `cupy.cuda.nccl` that has CuPy 14's signatures.

The stand-in's memory is the host's, so MPI can do NCCL's work on the addresses.
"""

import ctypes
import itertools
import sys
import types
from pathlib import Path

import numpy as np
from mpi4py import MPI

import piragua
from tests.distributed import checks
from tests.gpu import standin

DTYPES = ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64")
OPS = ("SUM", "PROD", "MAX", "MIN")
CHOSEN = """reductions moves gradients data_parallel sync_batch_norm sharding tensor_parallel
    an_overflow_on_one_rank_skips_the_step_on_all"""
seen, sending, receiving, grouping = set(), [], [], []
tags = itertools.count(100)


def at(address, count, datatype):
    seen.add(sys._getframe(1).f_code.co_name)
    dtype = np.dtype(DTYPES[datatype])
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        """Wait for all `ndev` ranks, as NCCL does. They meet at the one that made the key."""
        world, (maker, tag) = MPI.COMM_WORLD, map(int, commId.split())
        if maker == checks.RANK:
            places = dict([(rank, maker), *(world.recv(tag=tag) for _ in range(ndev - 1))])
            members = [places[place] for place in range(ndev)]
            for member in set(members) - {maker}:
                world.send(members, member, tag)
        else:
            world.send((rank, checks.RANK), maker, tag)
            members = world.recv(source=maker, tag=tag)
        self.mpi = world.Create_group(world.group.Incl(members))

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        x, out = at(sendbuf, count, datatype), at(recvbuf, count, datatype)
        self.mpi.Allreduce(x, out, getattr(MPI, OPS[op]))

    def reduce(self, sendbuf, recvbuf, count, datatype, op, root, stream):
        x, out = at(sendbuf, count, datatype), at(recvbuf, count, datatype)
        self.mpi.Reduce(x, out, getattr(MPI, OPS[op]), root)

    def reduceScatter(self, sendbuf, recvbuf, recvcount, datatype, op, stream):
        x, out = at(sendbuf, recvcount * checks.SIZE, datatype), at(recvbuf, recvcount, datatype)
        self.mpi.Reduce_scatter_block(x, out, getattr(MPI, OPS[op]))

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        self.mpi.Allgather(at(sendbuf, count, datatype), at(recvbuf, count * checks.SIZE, datatype))

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        out = at(recvbuff, count, datatype)
        if root == checks.RANK:
            out[:] = at(sendbuff, count, datatype)
        self.mpi.Bcast(out, root)

    def send(self, sendbuf, count, datatype, peer, stream):
        sending.append(self.mpi.Isend(at(sendbuf, count, datatype).copy(), peer))

    def recv(self, recvbuf, count, datatype, peer, stream):
        receiving.append(self.mpi.Irecv(at(recvbuf, count, datatype), peer))
        if not grouping:
            receiving.pop().Wait()


def end_group():
    grouping.pop()
    MPI.Request.Waitall(receiving)
    receiving.clear()


def messages_between_two():
    """The first transfer of a group, in which the other ranks take no part. Then a ring."""
    dist, x = piragua.distributed, piragua.full([2, 3], checks.RANK)
    if checks.RANK == checks.LAST:
        dist.send(x, 0)
    elif checks.RANK == 0:
        dist.recv(found := piragua.empty_like(x), checks.LAST)
        checks.close(found, np.full((2, 3), checks.LAST))
    found = piragua.empty_like(x)
    calls = dist.P2POp(dist.isend, x, checks.NEXT), dist.P2POp(dist.irecv, found, checks.PREVIOUS)
    for task in dist.batch_isend_irecv(calls):
        task.wait()
    checks.close(found, np.full((2, 3), checks.PREVIOUS))


nccl = types.SimpleNamespace(
    NcclCommunicator=NcclCommunicator,
    available=True,
    get_unique_id=lambda: f"{checks.RANK} {next(tags)}".encode(),
    groupStart=lambda: grouping.append(True),
    groupEnd=end_group,
    **{f"NCCL_{name.upper()}": code for names in (DTYPES, OPS) for code, name in enumerate(names)},
)

if __name__ == "__main__":
    with standin.installed():
        sys.modules["cupy.cuda.nccl"] = nccl
        assert piragua.set_device("gpu").gpu_device_id() == checks.RANK % 2
        messages_between_two()
        for name in CHOSEN.split() if checks.SIZE == 2 else ("reductions", "moves", "gradients"):
            checks.CHECKS[name](Path(sys.argv[1]))
    MPI.Request.Waitall(sending)
    assert seen == {name for name in vars(NcclCommunicator) if not name.startswith("_")}
    print("NCCL saw every kind of call")
