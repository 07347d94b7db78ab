"""Paddle's collectives, which write to their arguments. As there, gradients do not see them.

Where one takes a list of tensors, it also takes one tensor whose rows are those of the list.
"""

from __future__ import annotations

import datetime
import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from piragua._src.core import groups, ranks, sizes
from piragua._src.core.errors import require
from piragua._src.core.groups import Group, ReduceOp
from piragua._src.core.meta import Meta
from piragua._src.core.transport import Transfer
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.distributed import functional
from piragua._src.distributed.environment import as_group
from piragua._src.ops import collectives
from piragua._src.ops.basic import assign, expand, meta_of, reshape
from piragua._src.ops.joining import exact_slice
from piragua._src.ops.slicing import concat

__all__ = [
    "P2POp",
    "all_gather",
    "all_reduce",
    "alltoall",
    "alltoall_single",
    "barrier",
    "batch_isend_irecv",
    "broadcast",
    "gather",
    "irecv",
    "isend",
    "recv",
    "reduce",
    "reduce_scatter",
    "scatter",
    "send",
    "wait",
]

Tensors = Tensor | list[Tensor]
_open_tasks: weakref.WeakSet[Task] = weakref.WeakSet()


class Task:
    """A collective that has started. Its results are written by `wait`, or when it is dropped."""

    def __init__(self, transfers: Sequence[Transfer], finish: Callable[[], Any] | None) -> None:
        self._transfers, self._finish = transfers, finish

    def is_completed(self) -> bool:
        """Tell whether the results are there."""
        return all([transfer.is_done() for transfer in self._transfers]) and self.wait()

    def wait(self, timeout: datetime.timedelta | float | None = None) -> bool:
        """Return True once the results are there, or raise an error after `timeout`."""
        seconds = groups.as_seconds(timeout)
        finish, self._finish = self._finish, None  # after an error nothing is written
        for transfer in self._transfers:
            transfer.wait(seconds)
        if finish:
            finish()
        return True

    synchronize = wait

    def __del__(self) -> None:
        if self._finish:
            self.wait()


def _task(
    group: Group | None,
    sync_op: bool,
    start: Callable[[], Tensor],
    finish: Callable[[Tensor], Any] | None = None,
) -> Task | None:
    """Run a collective, or start it. A process outside the group does nothing."""
    if not as_group(group).is_member():
        return None
    with using(grad_enabled=False, amp=None), groups.deferring() as transfers:
        result = start()
    task = Task(transfers, finish and functools.partial(finish, result))
    if sync_op or not transfers:
        task.wait()
    else:
        _open_tasks.add(task)
    return task


def _write(target: Tensor, value: Tensor) -> None:
    found, wanted = value.meta, meta_of(target, "the output")
    if found.dtype is not wanted.dtype or not sizes.may_equal(found.numel, wanted.numel):
        came, has = (f"{meta.dtype.label}{list(meta.shape)}" for meta in (found, wanted))
        raise ValueError(f"the result is {came}, but the tensor for it is {has}")
    value = reshape(value, wanted.shape)
    is_taped = isinstance(target, Symbolic) and not target.stop_gradient
    with using(grad_enabled=state.grad_enabled and is_taped):
        overwrite(
            target, collectives.stand_in(value, target) if is_taped else value, is_update=True
        )


def _flat(x: Tensor) -> Tensor:
    return reshape(x, (meta_of(x, "tensor").numel,))


def _packed(tensors: Any, group: Group | None) -> Tensor:
    """Return a tensor for each member, in one flat tensor."""
    if isinstance(tensors, Tensor):
        return _flat(tensors)
    count = as_group(group).nranks
    is_list = isinstance(tensors, (list, tuple)) and len(tensors) == count
    require(is_list, "the tensors", tensors, f"a list of {count}")
    return concat([*map(_flat, tensors)])


def _unpack(targets: Any, metas: Sequence[Meta], flat: Tensor) -> None:
    if isinstance(targets, Tensor):
        _write(targets, flat)
        return
    parts: list[Tensor] = []
    start: sizes.Size = 0
    for meta in metas:
        parts.append(assign(reshape(exact_slice(flat, 0, start, meta.numel), meta.shape)))
        start += meta.numel
    forms = [isinstance(x, Tensor) and x.meta[:2] for x in targets]
    if state.tracer is None and forms == [meta[:2] for meta in metas] and _are_distinct(targets):
        for target, part in zip(targets, parts, strict=True):
            _write(target, part)
    else:
        targets[:] = parts


def _are_distinct(tensors: Sequence[Tensor]) -> bool:
    return len(set(map(id, tensors))) == len(tensors)


def all_reduce(
    tensor: Tensor, op: int = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Give `tensor` the combination of every member's."""
    start = functools.partial(functional.all_reduce, tensor, op, group)
    return _task(group, sync_op, start, functools.partial(_write, tensor))


def reduce(
    tensor: Tensor,
    dst: int = 0,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Give the `tensor` of `dst` the combination of every member's."""
    finish = functools.partial(_write, tensor) if dst == ranks.rank() else None
    return _task(group, sync_op, lambda: functional.reduce(tensor, dst, op, group), finish)


def broadcast(
    tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Give `tensor` the value that it has on `src`."""
    finish = None if src == ranks.rank() else functools.partial(_write, tensor)
    return _task(group, sync_op, lambda: functional.broadcast(tensor, src, group), finish)


def all_gather(
    tensor_list: Tensors, tensor: Tensor, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Fill `tensor_list` with the `tensor` of each member."""
    require(isinstance(tensor_list, (list, Tensor)), "tensor_list", tensor_list, "a list")
    finish = functools.partial(_unpack, tensor_list, [meta_of(tensor)] * as_group(group).nranks)
    return _task(group, sync_op, lambda: functional.all_gather(_flat(tensor), group), finish)


def gather(
    tensor: Tensor,
    gather_list: Tensors | None = None,
    dst: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Fill the `gather_list` of `dst` with the `tensor` of each member."""
    finish = None
    if dst == ranks.rank():
        require(
            isinstance(gather_list, (list, Tensor)), "gather_list", gather_list, "a list on dst"
        )
        finish = functools.partial(_unpack, gather_list, [meta_of(tensor)] * as_group(group).nranks)
    return _task(group, sync_op, lambda: functional.gather(_flat(tensor), dst, group), finish)


def scatter(
    tensor: Tensor,
    tensor_list: Tensors | None = None,
    src: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Give each member's `tensor` its entry in the `tensor_list` of `src`."""

    def start() -> Tensor:
        if src == ranks.rank():
            return functional.scatter(_packed(tensor_list, group), src, group)
        count = meta_of(tensor, "tensor").numel * as_group(group).nranks
        return functional.scatter(expand(tensor.new_zeros([1]), (count,)), src, group)

    return _task(group, sync_op, start, functools.partial(_write, tensor))


def reduce_scatter(
    tensor: Tensor,
    tensor_list: Tensors,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Give each member's `tensor` the combination of its entry in every `tensor_list`."""

    def start() -> Tensor:
        return functional.reduce_scatter(_packed(tensor_list, group), op, group)

    return _task(group, sync_op, start, functools.partial(_write, tensor))


def alltoall(
    out_tensor_list: Tensors,
    in_tensor_list: Tensors,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Send each member its entry of `in_tensor_list`, and fill `out_tensor_list` with theirs.

    Shapes may differ from member to member if `out_tensor_list` has tensors of those to come.
    """
    if isinstance(in_tensor_list, Tensor) and isinstance(out_tensor_list, Tensor):
        return alltoall_single(out_tensor_list, in_tensor_list, None, None, group, sync_op)
    metas = [meta_of(x) for x in out_tensor_list or in_tensor_list]
    counts: Any = [meta_of(x).numel for x in in_tensor_list], [meta.numel for meta in metas]
    counts = ((), ()) if len({*counts[0], *counts[1]}) == 1 else counts

    def start() -> Tensor:
        return functional.alltoall(_packed(in_tensor_list, group), counts[0], counts[1], group)

    return _task(group, sync_op, start, functools.partial(_unpack, out_tensor_list, metas))


def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    in_split_sizes: Sequence[int] | None = None,
    out_split_sizes: Sequence[int] | None = None,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Send each member some rows of `in_tensor`, by default equally many, and gather theirs."""
    count, sent, received = as_group(group).nranks, in_split_sizes or (), out_split_sizes or ()
    if sent or received:
        sent = sent or [len(in_tensor) // count] * count
        received = received or [len(out_tensor) // count] * count
    start = functools.partial(functional.alltoall, in_tensor, sent, received, group)
    return _task(group, sync_op, start, functools.partial(_write, out_tensor))


def send(
    tensor: Tensor, dst: int = 0, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Send `tensor` to `dst`."""
    sent = tensor if sync_op else assign(tensor)  # the caller may write to it meanwhile
    return _task(group, sync_op, lambda: functional.send(sent, dst, group))


def recv(
    tensor: Tensor, src: int = 0, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Give `tensor` the value that `src` sends."""
    start = functools.partial(functional.recv, tensor, src, group)
    return _task(group, sync_op, start, functools.partial(_write, tensor))


def isend(tensor: Tensor, dst: int, group: Group | None = None) -> Task | None:
    """Start a `send`."""
    return send(tensor, dst, group, False)


def irecv(tensor: Tensor, src: int, group: Group | None = None) -> Task | None:
    """Start a `recv`."""
    return recv(tensor, src, group, False)


class P2POp(NamedTuple):
    """A call of `isend` or `irecv` that is yet to be made."""

    op: Callable[..., Task | None]
    tensor: Tensor
    peer: int
    group: Group | None = None


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Task | None]:
    """Start sends and receives, in an order in which none of them holds another up."""

    def turn(call: P2POp) -> tuple[int, int]:
        return (ranks.rank(), call.peer) if call.op is isend else (call.peer, ranks.rank())

    # NCCL does them one after another, so all ranks go by the same order of the messages.
    calls = sorted(enumerate(p2p_op_list), key=lambda x: (turn(x[1]), x[1].op is irecv))
    tasks = {number: call.op(*call[1:]) for number, call in calls}
    return [tasks[number] for number in range(len(tasks))]


def barrier(group: Group | None = None) -> None:
    """Wait for the other members. While a Program is built, that is done each time it runs."""
    if (group := as_group(group)).is_member():
        collectives.barrier(group.id) if state.tracer else group.barrier()


def wait(tensor: Tensor, group: Group | None = None, use_calc_stream: bool = True) -> None:
    """Finish the collectives that have started, and so any that writes to `tensor`."""
    for task in list(_open_tasks):
        task.wait()


def on_stream(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a collective as `distributed.stream` has it. No choice of stream changes a result."""
    names = list(inspect.signature(function).parameters)
    if function is alltoall_single:
        names[2:4] = names[3], names[2]

    def call(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip([*names, "use_calc_stream"], args, strict=False)) | kwargs
        given.pop("use_calc_stream", None)
        return function(**{name.replace("tensor_or_", ""): x for name, x in given.items()})

    return functools.update_wrapper(call, function)
