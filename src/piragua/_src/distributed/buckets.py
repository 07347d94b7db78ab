"""Averages gradients over a group, in buckets that leave while backward is still running."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping, Sequence

from piragua._src.autograd.leaves import accumulate
from piragua._src.core import dtypes, groups, transport
from piragua._src.core.groups import Group, ReduceOp
from piragua._src.dispatch import Tensor, wrap
from piragua._src.dispatch.devices import beside
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tape import Leaf, edge_of
from piragua._src.ops import collectives
from piragua._src.ops.basic import as_type, from_data, full, reshape
from piragua._src.ops.slicing import concat


def byte_count(tensor: Tensor) -> int:
    """Return the size of the elements of an eager tensor."""
    return int(tensor.meta.numel) * tensor.dtype.itemsize


@dataclasses.dataclass(eq=False)
class _Bucket:
    params: list[Tensor]
    owner: int | None  # the one member that gets the result, if not all do


def _buckets(
    params: Sequence[Tensor], owners: Mapping[Tensor, int], limits: tuple[float, float]
) -> list[_Bucket]:
    """Return buckets in the order in which they are likely to fill: from the last parameter."""
    buckets: list[_Bucket] = []
    latest: dict[object, _Bucket] = {}
    room: dict[object, float] = {}
    for param in params:
        kind = param.dtype, owners.get(param)
        if room.get(kind, 0) < byte_count(param):
            room[kind], latest[kind] = limits[bool(buckets)], _Bucket([], kind[1])
            buckets.append(latest[kind])
        latest[kind].params.append(param)
        room[kind] -= byte_count(param)
    return buckets[::-1]


class Reducer:
    """Receives the gradients of parameters from `backward`.

    With `owners`, only the owner of a parameter is left with its gradient. `limits` are the bytes
    of the bucket that leaves last, which nothing overlaps, and of the others.
    """

    def __init__(
        self, group: Group, limits: tuple[float, float], owners: Mapping[Tensor, int] | None = None
    ) -> None:
        self.group, self.limits, self.owners = group.twin, limits, owners or {}
        self.is_active = True
        self._params: list[Tensor] = []
        self._plan: list[_Bucket] = []
        self._sent = 0  # how many buckets of the plan have left in this backward
        self._arrived: set[Tensor] = set()  # since their bucket last left
        self._in_flight: collections.deque[tuple[_Bucket, Tensor, list[transport.Transfer]]]
        self._in_flight = collections.deque()

    def watch(self, params: Sequence[Tensor]) -> None:
        """Take charge of those of `params` that are trained at present."""
        trained = []
        for param in params:
            edge = None if getattr(param, "no_sync", False) else edge_of(param)
            if edge and isinstance(edge[0], Leaf):
                edge[0].receiver = self
                trained.append(param)
        if list(map(id, trained)) != list(map(id, self._params)):
            self._params, self._plan = trained, _buckets(trained, self.owners, self.limits)

    def receive(self, param: Tensor, grad: Tensor) -> None:
        """Add to a gradient, and start the buckets whose turn has come and that are full."""
        with using(grad_enabled=False, amp=None):
            # An owner's gradient is the mean of earlier ones already, so the sum is what travels.
            accumulate(param, grad / self.group.nranks if param in self.owners else grad)
            if self.is_active:
                self._arrived.add(param)
                plan = self._plan
                while self._sent < len(plan) and self._arrived >= set(plan[self._sent].params):
                    self._start(plan[self._sent])
                    self._sent += 1
                transport.progress()

    def finish(self) -> None:
        """Send what is left, and wait for all of it. An unused parameter counts as zeros."""
        if self.is_active:
            with using(grad_enabled=False, amp=None):
                for number, bucket in enumerate(self._plan):
                    # A nested backward may have brought more for a bucket that has left.
                    if number >= self._sent or not self._arrived.isdisjoint(bucket.params):
                        self._land(0 if number < self._sent else len(self._plan))
                        self._start(bucket)
                self._land(0)
            self._sent = 0

    def average(self, params: Sequence[Tensor]) -> None:
        """Average the gradients that `params` have now."""
        self._plan = _buckets(params, {}, self.limits)
        self.finish()

    def _start(self, bucket: _Bucket) -> None:
        if bucket.owner is not None:
            self._land(1)  # buckets in flight are the memory that sharding is to save
        flat = beside(bucket.params[0], _packed, bucket.params)
        for param in bucket.params:
            param._grad = None
        self._arrived.difference_update(bucket.params)
        with groups.deferring() as transfers:
            if bucket.owner is None:
                result = collectives.all_reduce(flat, self.group.id, ReduceOp.AVG)
            else:
                result = collectives.reduce(flat, self.group.id, bucket.owner)
        self._in_flight.append((bucket, result, transfers))

    def _land(self, most_left: int) -> None:
        while len(self._in_flight) > most_left:
            bucket, result, transfers = self._in_flight.popleft()
            for transfer in transfers:
                transfer.wait()
            if bucket.owner in (None, self.group.rank):
                _unpack(bucket.params, result)


def _packed(params: Sequence[Tensor]) -> Tensor:
    """Return the gradients in one flat tensor, and after them a 1 for each that there is."""
    is_wide = any(param._has_master_grad for param in params)
    dtype = dtypes.widened(params[0].dtype) if is_wide else params[0].dtype
    parts = [
        full((x.meta.numel,), 0, dtype)
        if x._grad is None
        else reshape(as_type(x._grad, dtype), (x.meta.numel,))
        for x in params
    ]
    return concat([*parts, from_data([x._grad is not None for x in params], dtype)])


def _unpack(params: Sequence[Tensor], flat: Tensor) -> None:
    start = 0
    for param, is_used in zip(params, flat._array[-len(params) :].tolist(), strict=True):
        end = start + int(param.meta.numel)
        if is_used:
            grad = wrap(flat._array[start:end].reshape(param.meta.shape))
            if param._grad is None:
                param._grad = grad
            else:
                accumulate(param, grad)
        start = end
