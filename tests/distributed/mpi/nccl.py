"""Runs checks on the stand-in for CuPy, with a `cupy.cuda.nccl` that has CuPy 14's signatures.

The stand-in's memory is the host's, so MPI can do NCCL's work on the addresses.
"""

import ctypes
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
seen, sending, receiving = set(), [], []


def at(address, count, datatype):
    seen.add(sys._getframe(1).f_code.co_name)
    dtype = np.dtype(DTYPES[datatype])
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        assert (ndev, commId, rank) == (checks.SIZE, b"0", checks.RANK)
        self.mpi = MPI.COMM_WORLD.Dup()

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


nccl = types.SimpleNamespace(
    NcclCommunicator=NcclCommunicator,
    get_unique_id=lambda: str(checks.RANK).encode(),
    groupStart=receiving.clear,
    groupEnd=lambda: MPI.Request.Waitall(receiving),
    **{f"NCCL_{name.upper()}": code for names in (DTYPES, OPS) for code, name in enumerate(names)},
)

if __name__ == "__main__":
    with standin.installed():
        sys.modules["cupy.cuda.nccl"] = nccl
        assert piragua.set_device("gpu").gpu_device_id() == checks.RANK
        for name in CHOSEN.split():
            checks.CHECKS[name](Path(sys.argv[1]))
    MPI.Request.Waitall(sending)
    assert seen == {name for name in vars(NcclCommunicator) if not name.startswith("_")}
    print("NCCL saw every kind of call")
