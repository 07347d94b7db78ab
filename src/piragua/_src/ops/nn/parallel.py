"""The ops of layers that span a group of processes.

Where a layer's weights are divided, all members go on to compute the same loss, which counts once.
"""

from __future__ import annotations

from piragua._src.core import sizes
from piragua._src.core.groups import ReduceOp
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor, op
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import using
from piragua._src.ops.basic import as_type, assign, detach, full, meta_of, reshape, widened
from piragua._src.ops.checks import provided
from piragua._src.ops.collectives import all_gather, all_reduce, collective
from piragua._src.ops.comparison import where
from piragua._src.ops.exponential import exp, log, sqrt
from piragua._src.ops.gather import take_along_axis
from piragua._src.ops.joining import exact_slice
from piragua._src.ops.nn import spatial
from piragua._src.ops.nn.embedding import embedding
from piragua._src.ops.reduction import amax, reduce_sum
from piragua._src.ops.slicing import concat


@op()
def c_identity(x: Meta, ring_id: int = 0) -> Meta:
    """Return `x`, which all members have. Its gradient is the sum of theirs."""
    return x


@c_identity.decomposition
def _(x: Tensor, ring_id: int) -> Tensor:
    return assign(x)


@c_identity.vjp("x")
def _(grad: Tensor, ring_id: int) -> Tensor:
    return mp_allreduce_sum(grad, ring_id)


@collective
def mp_allreduce_sum(x: Meta, ring_id: int = 0) -> Meta:
    """Return the sum of every member's `x`. Its gradient passes unchanged."""
    return x


@mp_allreduce_sum.decomposition
def _(x: Tensor, ring_id: int) -> Tensor:
    return all_reduce(x, ring_id)


@mp_allreduce_sum.vjp("x")
def _(grad: Tensor, ring_id: int) -> Tensor:
    return c_identity(grad, ring_id)


def _columns(x: Meta, rank: int, nranks: int) -> sizes.Size:
    if not (x.rank and 0 <= rank < nranks):
        raise ValueError(f"rank {rank} of {nranks} has no part of the shape {list(x.shape)}")
    return x.shape[-1]


@collective
def c_concat(x: Meta, rank: int, nranks: int, ring_id: int = 0) -> Meta:
    """Return every member's `x`, joined along the last axis."""
    return Meta((*x.shape[:-1], _columns(x, rank, nranks) * nranks), x.dtype)


@c_concat.decomposition
def _(x: Tensor, rank: int, nranks: int, ring_id: int) -> Tensor:
    rows, joined = x.meta.shape[0], all_gather(x, ring_id, nranks)
    return concat([exact_slice(joined, 0, n * rows, rows) for n in range(nranks)], -1)


@c_concat.vjp("x")
def _(grad: Tensor, rank: int, nranks: int, ring_id: int) -> Tensor:
    return c_split(grad, rank, nranks, ring_id)


@op()
def c_split(x: Meta, rank: int, nranks: int, ring_id: int = 0) -> Meta:
    """Return this member's share of the last axis of `x`, which all of them have."""
    if not sizes.may_equal(_columns(x, rank, nranks) % nranks, 0):
        raise ValueError(f"{nranks} ranks cannot share the last axis of {list(x.shape)}")
    return Meta((*x.shape[:-1], x.shape[-1] // nranks), x.dtype)


@c_split.decomposition
def _(x: Tensor, rank: int, nranks: int, ring_id: int) -> Tensor:
    width = x.meta.shape[-1] // nranks
    return assign(exact_slice(x, x.ndim - 1, rank * width, width))


@c_split.vjp("x")
def _(grad: Tensor, rank: int, nranks: int, ring_id: int) -> Tensor:
    return c_concat(grad, rank, nranks, ring_id)


def _own(ids: Tensor, start: sizes.Size, count: sizes.Size) -> tuple[Tensor, Tensor]:
    """Return which ids lie among the `count` from `start`, and their places there or else 0."""
    is_own = (ids >= start) & (ids < start + count)
    return is_own, where(is_own, ids - start, 0)


def partial_embedding(weight: Tensor, ids: Tensor, start: int) -> Tensor:
    """Look ids up in the rows of a table from `start` on. The other ids give zeros."""
    is_own, places = _own(ids, start, meta_of(weight, "weight").shape[0])
    return where(reshape(is_own, (*ids.meta.shape, 1)), embedding(places, weight), 0)


def partial_cross_entropy(
    logits: Tensor, label: Tensor, ignore_index: int, rank: int, nranks: int, ring_id: int
) -> Tensor:
    """Return each sample's loss, of shape [..., 1], from this member's share of the classes."""
    *batch, width = meta_of(logits, "input").shape
    label, wide = reshape(label, (*batch, 1)), widened(logits)
    is_ignored = label == ignore_index
    is_valid = is_ignored | _own(label, 0, width * nranks)[0]
    label = provided(label, is_valid, "a label must be a class or ignore_index")
    shifted = wide - all_reduce(amax(detach(wide), -1, True), ring_id, ReduceOp.MAX)
    is_own, places = _own(label, rank * width, width)
    picked = where(is_own, take_along_axis(shifted, places, -1), 0)
    sums = mp_allreduce_sum(concat([reduce_sum(exp(shifted), -1, True), picked], -1), ring_id)
    loss = log(exact_slice(sums, len(batch), 0, 1)) - exact_slice(sums, len(batch), 1, 1)
    return as_type(where(is_ignored, 0, loss), logits.dtype)


def sync_batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor,
    bias: Tensor,
    momentum: float,
    epsilon: float,
    data_format: str,
) -> Tensor:
    """Do a training `batch_norm` on the batches of all processes, which may differ in size."""
    channels_last, wide = spatial.is_channels_last(data_format), widened(x)
    scale = spatial.per_channel(weight, x, channels_last, "weight")
    shift = spatial.per_channel(bias, x, channels_last, "bias")
    axes = spatial.batch_axes(x, channels_last)
    count = all_reduce(full((), sizes.product([x.meta.shape[n] for n in axes]), wide.dtype))
    mean = all_reduce(reduce_sum(wide, axes, True)) / count
    centred = wide - mean
    variance = all_reduce(reduce_sum(centred * centred, axes, True)) / count
    with using(grad_enabled=False):
        for running, seen in ((running_mean, mean), (running_var, variance)):
            moved = running * momentum + reshape(seen, running.meta.shape) * (1 - momentum)
            overwrite(running, as_type(moved, running.dtype), is_update=True)
    return as_type(centred * (scale / sqrt(variance + epsilon)) + shift, x.dtype)
