"""Ops that the members of a group run together. `ring_id` is the group, and a rank a place in it.

A gradient is that of the sum of the members' losses, so every member must ask for it.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from piragua._src.core import dtypes, groups, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.groups import Group, ReduceOp
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Effect, Ints, Tensor, op
from piragua._src.ops.basic import assign, expand, full

collective = op(effects=[Effect.COLLECTIVE])


def _group(ring_id: int, member: int = 0, nranks: int | None = None) -> Group:
    """Return the group. A Program may be built, or come from a file, before its groups exist."""
    group = groups.by_id(ring_id)
    if not group.is_member():
        raise ValueError(f"this process is not in the group {group.ranks}")
    if nranks not in (None, group.nranks):
        raise ValueError(f"the op is for {nranks} ranks, but its group has {group.nranks}")
    if not 0 <= member < group.nranks:
        raise ValueError(f"a group of {group.nranks} has no rank {member}")
    return group


def _combined(x: Meta, reduce_type: int) -> Meta:
    if not 0 <= reduce_type < len(ReduceOp):
        raise ValueError(f"op must be a ReduceOp, not {reduce_type}")
    kinds = {ReduceOp.SUM: "biufc", ReduceOp.AVG: "fc"}.get(ReduceOp(reduce_type), "biuf")
    if x.dtype.kind not in kinds:
        raise DTypeError(f"{ReduceOp(reduce_type).name} does not take {x.dtype.label}")
    return x


def _linear(reduce_type: int) -> int:
    if reduce_type not in (ReduceOp.SUM, ReduceOp.AVG):
        name = ReduceOp(reduce_type).name
        raise NotImplementedError(f"{name} over ranks has no gradient: reduce an all_gather")
    return reduce_type


def _rows(x: Meta) -> sizes.Size:
    if not x.rank:
        raise ValueError("x must have an axis")
    return x.shape[0]


def _with_rows(x: Meta, rows: sizes.Size) -> Meta:
    return Meta((rows, *x.shape[1:]), x.dtype)


def _joined(x: Meta, nranks: int) -> Meta:
    if nranks < 1:
        raise ValueError(f"nranks must be at least 1, not {nranks}")
    return _with_rows(x, _rows(x) * nranks)


def _divided(x: Meta, nranks: int) -> Meta:
    if nranks < 1 or not sizes.may_equal(_rows(x) % nranks, 0):
        raise ValueError(f"{nranks} ranks cannot share the first axis of {list(x.shape)}")
    return _with_rows(x, _rows(x) // nranks)


def _new(x: Array, meta: Meta, make: Any = np.empty_like) -> Array:
    return make(x, shape=meta.shape, order="C")


def _pieces(x: Array, counts: Ints) -> dict[int, Array]:
    edges = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return {member: x[start:end] for member, (start, end) in enumerate(edges)}


@collective
def all_reduce(x: Meta, ring_id: int = 0, reduce_type: int = 0) -> Meta:
    """Return the combination of every member's `x`."""
    return _combined(x, reduce_type)


@all_reduce.reference
def _(x: Array, ring_id: int, reduce_type: int) -> Array:
    return _group(ring_id).reduction("all_reduce", x, x.shape, reduce_type)


@all_reduce.vjp("x")
def _(grad: Tensor, ring_id: int, reduce_type: int) -> Tensor:
    return all_reduce(grad, ring_id, _linear(reduce_type))


@collective
def reduce(x: Meta, ring_id: int = 0, root: int = 0, reduce_type: int = 0) -> Meta:
    """Return the combination of every member's `x` on `root`, and zeros on the others."""
    return _combined(x, reduce_type)


@reduce.reference
def _(x: Array, ring_id: int, root: int, reduce_type: int) -> Array:
    return _group(ring_id, root).reduction("reduce", x, x.shape, reduce_type, root)


@reduce.vjp("x")
def _(grad: Tensor, ring_id: int, root: int, reduce_type: int) -> Tensor:
    shared = broadcast(grad, ring_id, root)
    return shared if _linear(reduce_type) == ReduceOp.SUM else shared / _group(ring_id).nranks


@collective
def broadcast(x: Meta, ring_id: int = 0, root: int = 0) -> Meta:
    """Return the `x` of `root`."""
    return x


@broadcast.reference
def _(x: Array, ring_id: int, root: int, *, out_meta: Meta) -> Array:
    return _group(ring_id, root).collective("broadcast", x, _new(x, out_meta), root)


@broadcast.vjp("x")
def _(grad: Tensor, ring_id: int, root: int) -> Tensor:
    return reduce(grad, ring_id, root)


@collective
def all_gather(x: Meta, ring_id: int = 0, nranks: int = 1) -> Meta:
    """Return every member's `x`, joined along the first axis."""
    return _joined(x, nranks)


@all_gather.reference
def _(x: Array, ring_id: int, nranks: int, *, out_meta: Meta) -> Array:
    return _group(ring_id, 0, nranks).collective("all_gather", x, _new(x, out_meta))


@all_gather.vjp("x")
def _(grad: Tensor, ring_id: int, nranks: int) -> Tensor:
    return reduce_scatter(grad, ring_id, nranks)


@collective
def reduce_scatter(x: Meta, ring_id: int = 0, nranks: int = 1, reduce_type: int = 0) -> Meta:
    """Return this member's share of the rows of the combination of every `x`."""
    return _divided(_combined(x, reduce_type), nranks)


@reduce_scatter.reference
def _(x: Array, ring_id: int, nranks: int, reduce_type: int, *, out_meta: Any) -> Array:
    return _group(ring_id, 0, nranks).reduction("reduce_scatter", x, out_meta.shape, reduce_type)


@reduce_scatter.vjp("x")
def _(grad: Tensor, ring_id: int, nranks: int, reduce_type: int) -> Tensor:
    is_sum = _linear(reduce_type) == ReduceOp.SUM
    return all_gather(grad if is_sum else grad / nranks, ring_id, nranks)


@op(name="pd_op.c_gather", effects=[Effect.COLLECTIVE])
def gather(x: Meta, ring_id: int = 0, root: int = 0, nranks: int = 1) -> Meta:
    """Return what `all_gather` does on `root`, and zeros on the others."""
    return _joined(x, nranks)


@gather.reference
def _(x: Array, ring_id: int, root: int, nranks: int, *, out_meta: Meta) -> Array:
    group, out = _group(ring_id, root, nranks), _new(x, out_meta, np.zeros_like)
    group.exchange({root: x}, _pieces(out, (len(x),) * nranks) if group.rank == root else {})
    return out


@gather.vjp("x")
def _(grad: Tensor, ring_id: int, root: int, nranks: int) -> Tensor:
    return scatter(grad, ring_id, root, nranks)


@op(name="pd_op.c_scatter", effects=[Effect.COLLECTIVE])
def scatter(x: Meta, ring_id: int = 0, root: int = 0, nranks: int = 1) -> Meta:
    """Return this member's share of the rows of the `x` of `root`."""
    return _divided(x, nranks)


@scatter.reference
def _(x: Array, ring_id: int, root: int, nranks: int, *, out_meta: Meta) -> Array:
    group, out = _group(ring_id, root, nranks), _new(x, out_meta)
    group.exchange(_pieces(x, (len(out),) * nranks) if group.rank == root else {}, {root: out})
    return out


@scatter.vjp("x")
def _(grad: Tensor, ring_id: int, root: int, nranks: int) -> Tensor:
    return gather(grad, ring_id, root, nranks)


@collective
def all_to_all(x: Meta, ring_id: int = 0, sent: Ints = (), received: Ints = ()) -> Meta:
    """Return the rows that the members send here. Without counts, all get equal shares of `x`."""
    rows = _rows(x)
    if len(sent) != len(received) or min(sent + received, default=0) < 0:
        raise ValueError(f"{list(sent)} and {list(received)} are not a count for each rank")
    if sent and not sizes.may_equal(rows, sum(sent)):
        raise ValueError(f"the counts {list(sent)} do not add up to the {rows} rows of x")
    return _with_rows(x, sum(received) if sent else rows)


@all_to_all.reference
def _(x: Array, ring_id: int, sent: Ints, received: Ints, *, out_meta: Meta) -> Array:
    group, out = _group(ring_id, 0, len(sent) or None), _new(x, out_meta)
    if not sent and len(x) % group.nranks:
        raise ValueError(f"all_to_all: {group.nranks} ranks cannot share {len(x)} rows")
    equal = (len(x) // group.nranks,) * group.nranks
    group.exchange(_pieces(x, sent or equal), _pieces(out, received or equal))
    return out


@all_to_all.vjp("x")
def _(grad: Tensor, ring_id: int, sent: Ints, received: Ints) -> Tensor:
    return all_to_all(grad, ring_id, received, sent)


@collective
def send(x: Meta, ring_id: int = 0, peer: int = 0) -> Meta:
    """Send `x`, and return a zero. A backward walk through that receives the gradient of `x`."""
    return Meta((), x.dtype)


@send.reference
def _(x: Array, ring_id: int, peer: int) -> Array:
    group = _group(ring_id, peer)
    group.exchange({peer: x}, {}, (group.rank, peer))
    return np.zeros((), x.dtype, like=x)


@send.vjp("x")
def _(grad: Tensor, x_meta: Meta, ring_id: int, peer: int) -> Tensor:
    return recv(expand(grad, x_meta.shape), ring_id, peer)


@collective
def recv(x: Meta, ring_id: int = 0, peer: int = 0) -> Meta:
    """Return what `peer` sends, which is like `x`. If `x` needs a gradient, `peer` is sent one."""
    return x


@recv.reference
def _(x: Array, ring_id: int, peer: int, *, out_meta: Meta) -> Array:
    group, out = _group(ring_id, peer), _new(x, out_meta)
    group.exchange({}, {peer: out}, (peer, group.rank))
    return out


@recv.vjp("x")
def _(grad: Tensor, ring_id: int, peer: int) -> None:
    send(grad, ring_id, peer)


def barrier(ring_id: int = 0) -> Tensor:
    """Return a zero, once every member has come here."""
    return all_reduce(full((), 0, dtypes.int32), ring_id)


@op()
def stand_in(value: Meta, x: Meta) -> Meta:
    """Return `value`, whose gradient goes to `x`."""
    return value


@stand_in.decomposition
def _(value: Tensor, x: Tensor) -> Tensor:
    return assign(value)


@stand_in.vjp("x")
def _(grad: Tensor) -> Tensor:
    return grad
