"""Ops that processes run together. A `ring_id` is the id of a group of the job that runs them."""

from __future__ import annotations

from typing import Any

from piragua._src.core import sizes
from piragua._src.core.groups import ReduceOp
from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import own, reads, same, writes, writes_as, written
from piragua._src.formats.kinds import I32, I64, Bool, Hint, I32s, Type
from piragua._src.formats.rows import fixed, legacy, slot, slots
from piragua._src.ops import basic
from piragua._src.ops import collectives as ops
from piragua._src.ops.nn import parallel

_STREAMS = ("use_calc_stream", "use_model_parallel")  # neither changes a result

same("all_reduce", ops.all_reduce, "x", ring_id=I32, reduce_type=I32)
same("reduce", ops.reduce, "x", ring_id=I32, root_id=I32, reduce_type=I32)
same("broadcast", ops.broadcast, "x", ring_id=I32, root=I32)
same("all_gather", ops.all_gather, "x", ring_id=I32, nranks=I32)
same("reduce_scatter", ops.reduce_scatter, "x", ring_id=I32, nranks=I32)
same("all_to_all", ops.all_to_all, "x", ring_id=I32)
same("mp_allreduce_sum", parallel.mp_allreduce_sum, "x", ring_id=I32)


@reads("barrier")
def _barrier(x: Tensor, *, ring_id: I32 = 0) -> Tensor:
    ops.barrier(ring_id)
    return x


@reads("c_allreduce_sum")
def _sum(
    x: Tensor,
    *,
    ring_id: I32 = 0,
    use_calc_stream: Hint[Bool] = True,
    use_model_parallel: Bool = False,
) -> Tensor:
    return (parallel.mp_allreduce_sum if use_model_parallel else ops.all_reduce)(x, ring_id)


@reads("c_identity")
def _identity(
    x: Tensor,
    *,
    ring_id: I32 = 0,
    use_calc_stream: Hint[Bool] = True,
    use_model_parallel: Hint[Bool] = True,
) -> Tensor:
    return parallel.c_identity(x, ring_id)


@reads("c_concat")
def _concat(
    x: Tensor,
    *,
    rank: I32,
    nranks: I32,
    ring_id: I32 = 0,
    use_calc_stream: Hint[Bool] = True,
    use_model_parallel: Hint[Bool] = True,
) -> Tensor:
    return parallel.c_concat(x, rank, nranks, ring_id)


@reads("c_split")
def _split(
    x: Tensor, *, rank: I32, nranks: I32, ring_id: I32 = 0, use_model_parallel: Hint[Bool] = True
) -> Tensor:
    return parallel.c_split(x, rank, nranks, ring_id)


@reads("c_scatter")
def _scatter(
    x: Tensor, *, ring_id: I32 = 0, root: I32 = 0, nranks: I32, use_calc_stream: Hint[Bool] = True
) -> Tensor:
    return ops.scatter(x, ring_id, root, nranks)


@reads("c_embedding")
def _embedding(
    weight: Tensor, x: Tensor, *, start_index: I64 = 0, vocab_size: Hint[I64] = -1
) -> Tensor:
    return parallel.partial_embedding(weight, x, start_index)


def _refuse_dynamic(dynamic_shape: bool) -> None:
    if dynamic_shape:
        raise NotImplementedError("no support for dynamic_shape")


@reads("send_v2", results=0)
def _send(
    x: Tensor,
    *,
    ring_id: I32 = 0,
    peer: I32 = 0,
    use_calc_stream: Hint[Bool] = True,
    dynamic_shape: Bool = False,
) -> tuple[()]:
    _refuse_dynamic(dynamic_shape)
    ops.send(x, ring_id, peer)
    return ()


@reads("recv_v2")
def _recv(
    *,
    out_shape: I32s,
    dtype: Type,
    peer: I32 = 0,
    ring_id: I32 = 0,
    use_calc_stream: Hint[Bool] = True,
    dynamic_shape: Bool = False,
) -> Tensor:
    _refuse_dynamic(dynamic_shape)
    return ops.recv(basic.full(out_shape, 0, dtype), ring_id, peer)


_own_recv = own(ops.recv)
same("piragua.c_gather", ops.gather, "x", ring_id=I32, root=I32, nranks=I32)
same("piragua.all_to_all", ops.all_to_all, "x", ring_id=I32, sent=I32s, received=I32s)
writes_as(ops.scatter, "c_scatter")
writes_as(parallel.c_identity, "c_identity")
writes_as(parallel.c_concat, "c_concat")
writes_as(parallel.c_split, "c_split")


@writes(ops.send)
def _(x: Tensor, ring_id: int, peer: int) -> Any:
    step = written("send_v2", x, ring_id=ring_id, peer=peer)
    return step.then(lambda: basic.full((), 0, x.dtype))


@writes(ops.recv)
def _(x: Tensor, ring_id: int, peer: int) -> Any:
    if not sizes.is_known(x.meta.shape):
        return _own_recv(x, ring_id, peer)
    return written("recv_v2", out_shape=x.meta.shape, dtype=x.dtype, peer=peer, ring_id=ring_id)


@writes(ops.all_to_all)
def _(x: Tensor, ring_id: int, sent: Any, received: Any) -> Any:
    name = "piragua.all_to_all" if sent else "all_to_all"
    return written(name, x, ring_id=ring_id, sent=sent, received=received)


@writes(ops.reduce_scatter)
def _(x: Tensor, ring_id: int, nranks: int, reduce_type: int) -> Any:
    if reduce_type == ReduceOp.SUM:
        return written("reduce_scatter", x, ring_id=ring_id, nranks=nranks)
    return ops.scatter(ops.reduce(x, ring_id, 0, reduce_type), ring_id, 0, nranks)


for _op in ReduceOp:
    _kind = fixed(int(_op))
    legacy(f"c_reduce_{_op.name.lower()}", "reduce", reduce_type=_kind, ignore=_STREAMS)
    if _op != ReduceOp.SUM:
        legacy(f"c_allreduce_{_op.name.lower()}", "all_reduce", reduce_type=_kind, ignore=_STREAMS)
for _name in ("all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all"):
    legacy(_name, outputs=["out"], ignore=_STREAMS)
for _name in (
    *("barrier", "mp_allreduce_sum", "c_allreduce_sum", "c_identity", "c_concat", "c_split"),
    *("c_scatter", "recv_v2"),
):
    legacy(_name, ignore=_STREAMS)
legacy("c_broadcast", "broadcast", ignore=_STREAMS)
legacy("c_allgather", "all_gather", ignore=_STREAMS)
legacy("c_reducescatter", "reduce_scatter", ignore=_STREAMS)
legacy("alltoall", "all_to_all", ignore=_STREAMS)
legacy("send_v2", outputs=())
legacy("c_embedding", weight=slot("W"), x=slot("Ids"))


def _unchanged(x: list[Tensor]) -> list[Tensor]:
    return x


# A collective here is done before the next op starts, so there is no stream to wait for.
for _name in ("c_sync_calc_stream", "c_sync_comm_stream", "c_wait_comm", "c_wait_compute"):
    legacy(_name, _unchanged, x=slots("X"), outputs=["Out[]"], ignore=["ring_id"])
