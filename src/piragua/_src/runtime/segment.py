"""A native part of an executable, as one operation among those that are interpreted.

Its first plan assumes that its inputs make no tensor empty, and that no unknown size broadcasts.
If an input breaks that, it tries a plan that knows which sizes are 1, and one that allows empty
tensors. If a size that the data decide breaks it, the operations are split at such sizes, into
segments that can do the same. What is left is interpreted: that gives the rare right answer, or
else the usual error.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from piragua._src.codegen import machine
from piragua._src.core import gpu, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tensor, devices
from piragua._src.dispatch.copying import copied, copied_as_it_lies
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tensor import fresh, frozen
from piragua._src.ir.definition import Definition
from piragua._src.ops.basic import assign
from piragua._src.runtime.plan import Plan

_log = logging.getLogger("piragua.compile")
_MAX_PLANS = 16
_MAX_LAYOUTS = 64
_MAX_LEAD = 8
# A slice is copied unless it has so many elements, and so many of them between two gaps.
_MIN_SLICE, _MIN_RUN = 1 << 15, 8
_MAX_STEP = 4  # between the elements of a slice that is read where it lies


class Variant(NamedTuple):
    """The inputs that one plan of a segment is for."""

    # For each input, its axes from the outermost in memory, or None for C order. () is all None.
    orders: tuple[tuple[int, ...] | None, ...] = ()
    ones: tuple[tuple[int, int], ...] = ()  # the input and the axis of each unknown size that is 1
    takes_empty: bool = False
    # The input and the axis of each slice that is read where it lies: a gap follows each index of
    # that axis. The plan has one more input for each, whose length is the gap's.
    gaps: tuple[tuple[int, int], ...] = ()
    repeats: tuple[tuple[int, int], ...] = ()  # the input and the axis of each stride of 0
    steps: tuple[tuple[int, int], ...] = ()  # each input whose least stride is over 1, and that

    @property
    def is_dense(self) -> bool:
        """Whether each input fills its memory, and has each element once."""
        return not (self.gaps or self.repeats or self.steps)


Pieces: TypeAlias = "Callable[..., list[Tensor]]"  # a body's operations, in many segments


class Runnable(Protocol):
    """A loaded plan of any back end."""

    launches: list[str]

    def __call__(self, inputs: Sequence[Array], threads: int | None, /) -> list[Array] | None:
        """Return the outputs, or None if the plan does not hold for these inputs."""


class Body(Protocol):
    """The operations of a segment. Only inputs that its plans do not serve need them."""

    def plan(self, variant: Variant) -> Runnable | None:
        """Return a new plan, if there can be one."""

    def interpret(self, *inputs: Tensor) -> Sequence[Tensor]:
        """Return the outputs, op by op."""

    def split(self, is_eager_call: bool) -> Pieces | None:
        """Return its operations cut at each size that the data decide, if there is one."""

    def restored(self) -> Body:
        """Return the body itself, if this one only stands for one in a file."""


class _Layouts(NamedTuple):
    """How the operands of a call lie in memory."""

    variant: Variant
    scattered: dict[int, Callable[[Array], Array]]  # those that must be copied, and how
    gaps: list[Array]  # the further inputs, for `variant.gaps`


class Segment(Definition):
    """The definition of an operation that stands for `body`."""

    name = "piragua.segment"

    def __init__(
        self,
        body: Body,
        inputs: Sequence[Meta],
        dtypes: Sequence[DType],
        device: int | None,
        threads: int | None,
    ) -> None:
        self.body, self.inputs, self.dtypes = body, inputs, dtypes
        self.device, self.threads = device, threads
        self.is_eager_call = False  # then its ops would come back to the plan that refused them
        self.may_split = True
        self.appended: Sequence[int] = ()  # the outputs that its plans make by `core/appending.py`
        self.unread: Collection[int] = ()  # the inputs that only begin those, and so may lie anyhow
        self._pieces: Pieces | None = None
        self._lead = _MAX_LEAD  # by how many runs its own plans have served more than the pieces
        self.plans: dict[Variant, Runnable | None] = {}
        self._layouts: dict[Hashable, _Layouts] = {}  # by the operands' Metas and strides

    def replay(self, operands: Sequence[Tensor], attrs: object, blocks: object) -> Sequence[Tensor]:
        """Return the outputs."""
        if (results := self.run(operands)) is not None:
            return results
        _log.debug("interpreting a segment on %s", [x.meta for x in operands])
        with using(tuned=state.tuned and not self.is_eager_call):
            return [*map(assign, self.body.interpret(*operands))]  # a plan gives no views either

    def run(self, operands: Sequence[Tensor]) -> list[Tensor] | None:
        """Return the outputs, if there is a plan for these operands."""
        if gpu.loaded and devices.common("a compiled program", operands) != self.device:
            return None
        arrays = [x._array for x in operands]
        if gpu.loaded and self.device is None:  # a free tensor may have been made on a GPU
            arrays = list(map(gpu.to_host, arrays))
        key = (*[x.meta for x in operands], *[getattr(x, "strides", None) for x in arrays])
        layouts = self._layouts.get(key) or self._inspect(key, operands, arrays)
        if layouts is None:
            return None
        for number, copy in layouts.scattered.items():
            arrays[number] = copy(arrays[number])
        arrays += layouts.gaps
        if self._lead <= 0:  # a run that stops halfway is wasted
            return self._run_pieces(operands)
        plan = self.plans.get(layouts.variant) or self._plan(layouts.variant)
        results = None if plan is None else plan(arrays, self.threads)
        if results is None:
            results = self._run_another(plan, layouts.variant, arrays)
        if results is None:
            return self._run_pieces(operands)
        if self._lead < _MAX_LEAD:
            self._lead += 1
        pairs = zip(results, self.dtypes, strict=True)
        tensors = [fresh(x, Meta(x.shape, dtype)) for x, dtype in pairs]
        for number in self.appended:
            tensors[number] = frozen(results[number], tensors[number].meta)
        return tensors

    def _run_another(
        self, refusing: Runnable | None, variant: Variant, arrays: Sequence[Array]
    ) -> list[Array] | None:
        """Try the plans that assume less, until one has passed the inputs and begun."""
        for other in self._other_variants(variant, arrays):
            if isinstance(refusing, Plan) and refusing.accepts(arrays):
                break
            refusing = self._plan(other)
            if refusing is not None and (results := refusing(arrays, self.threads)) is not None:
                return results
        return None

    def _run_pieces(self, operands: Sequence[Tensor]) -> list[Tensor] | None:
        if self.may_split:
            with machine.lock:
                if self.may_split:
                    self._pieces, self.may_split = self.body.split(self.is_eager_call), False
        if self._pieces is None:
            return None
        _log.debug("running a segment in pieces on %s", [x.meta for x in operands])
        results = self._pieces(*operands)
        self._lead -= 1
        if self._lead == 0:
            self.plans = dict.fromkeys(self.plans)
        return results

    def bind(self, operands: Sequence[Tensor]) -> Callable[..., list[Array] | None] | None:
        """Return a call on host arrays that have the shapes, dtypes and strides of these."""
        arrays = [x._array for x in operands]
        layouts = self._layouts_of(operands, arrays)
        if layouts is None:
            return None
        arrays += (gaps := layouts.gaps)
        call = self._bound(self._plan(layouts.variant), arrays)
        for other in self._other_variants(layouts.variant, arrays):
            call = call or self._bound(self._plan(other), arrays)
        if call is None or not (layouts.scattered or gaps):
            return call
        copies = layouts.scattered
        return lambda *xs: call(
            *[copies[n](x) if n in copies else x for n, x in enumerate(xs)], *gaps
        )

    def plans_for(self, operands: Sequence[Tensor]) -> Iterator[Plan]:
        """Yield the host's plans that may serve these operands as they lie, the usual one first."""
        arrays = [x._array for x in operands]
        layouts = self._layouts_of(operands, arrays)
        if layouts is None or layouts.scattered or not layouts.variant.is_dense:
            return
        for variant in (layouts.variant, *self._other_variants(layouts.variant, arrays)):
            if isinstance(plan := self._plan(variant), Plan):
                yield plan

    def _bound(
        self, plan: Runnable | None, arrays: Sequence[Array]
    ) -> Callable[..., list[Array] | None] | None:
        return plan.bind(arrays, self.threads) if isinstance(plan, Plan) else None

    def _inspect(
        self, key: Hashable, operands: Sequence[Tensor], arrays: Sequence[Array]
    ) -> _Layouts | None:
        if (layouts := self._layouts_of(operands, arrays)) is not None:
            if len(self._layouts) >= _MAX_LAYOUTS:
                self._layouts.clear()
            self._layouts[key] = layouts
        return layouts

    def _layouts_of(self, operands: Sequence[Tensor], arrays: Sequence[Array]) -> _Layouts | None:
        if not all(map(_is_as_declared, [x.meta for x in operands], self.inputs)):
            return None
        if self.is_eager_call and self.device is None:  # a model's plans are too costly to vary
            found = _layouts_in(arrays, keeps_gaps=True)
            has_room = found.variant in self.plans or len(self.plans) < _MAX_PLANS // 2
            is_plain = found.variant.is_dense and not found.scattered
            if is_plain or (has_room and self._plan(found.variant) is not None):
                return found
        return _layouts_in(arrays, keeps_gaps=False, unread=self.unread)

    def _other_variants(self, variant: Variant, arrays: Sequence[Array]) -> Iterator[Variant]:
        ones = tuple(
            (number, axis)
            for number, (declared, array) in enumerate(zip(self.inputs, arrays, strict=False))
            for axis, length in enumerate(array.shape)
            if length == 1 and declared.shape[axis] != 1
        )
        if ones:
            yield variant._replace(ones=ones)
        if self.device is None and not self.is_eager_call:
            yield variant._replace(ones=ones, takes_empty=True)

    def _plan(self, variant: Variant) -> Runnable | None:
        if self._may_plan(variant):
            with machine.lock:
                if self._may_plan(variant):
                    self.plans[variant] = self.body.plan(variant)
        return self.plans.get(variant)

    def _may_plan(self, variant: Variant) -> bool:
        return variant not in self.plans and len(self.plans) < _MAX_PLANS


def _layouts_in(
    arrays: Sequence[Array], keeps_gaps: bool, unread: Collection[int] = ()
) -> _Layouts:
    orders: list[tuple[int, ...] | None] = []
    gaps: dict[tuple[int, int], Array] = {}
    scattered: dict[int, Callable[[Array], Array]] = {}
    repeats, steps = [], []
    for number, array in enumerate(arrays):
        if array.flags.c_contiguous or number in unread:
            orders.append(None)
            continue
        order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
        if array.transpose(order).flags.c_contiguous:
            orders.append(order)
        elif keeps_gaps and (spacing := _spacing(array, order)):
            orders.append(order)
            gaps |= {(number, axis): np.broadcast_to(False, n) for axis, n in spacing.gaps}
            repeats += [(number, axis) for axis in spacing.repeats]
            steps += [(number, spacing.step)] if spacing.step > 1 else []
        else:  # a copy that transposes would take several times as long
            keeps_order = keeps_gaps and min(array.strides) > 0 and list(order) != sorted(order)
            orders.append(order if keeps_order else None)
            scattered[number] = copied_as_it_lies if keeps_order else copied
    variant = Variant(tuple(orders) if any(orders) else (), gaps=tuple(gaps))
    variant = variant._replace(repeats=tuple(repeats), steps=tuple(steps))
    return _Layouts(variant, scattered, list(gaps.values()))


class _Spacing(NamedTuple):
    """How an array differs from a dense one, in the terms of `Variant`."""

    repeats: list[int]
    step: int
    gaps: list[tuple[int, int]]  # the axis and the length


def _spacing(array: Array, order: Sequence[int]) -> _Spacing | None:
    """Return how a large array lies, if it has at most one gap and a plan can read it so."""
    if array.size < _MIN_SLICE or any(stride % array.itemsize for stride in array.strides):
        return None
    strides = {n: array.strides[n] // array.itemsize for n in order if array.shape[n] > 1}
    repeats = [axis for axis, stride in strides.items() if stride == 0]
    step = extent = min(filter(None, strides.values()), default=1)
    if not 1 <= step <= _MAX_STEP:
        return None
    gaps = []
    for axis, stride in reversed(strides.items()):
        if stride and stride != extent:
            if stride < extent or extent < _MIN_RUN or step > 1:
                return None
            gaps.append((axis, stride - extent))
        extent = stride * array.shape[axis] or extent
    return _Spacing(repeats, step, gaps) if len(gaps) <= 1 else None


def _is_as_declared(meta: Meta, declared: Meta) -> bool:
    """Generated code trusts this. Only the interpreter passes on a LoD that is not declared.

    A segment reads nothing but the sizes of an input that declares one.
    """
    if (meta.lod and not declared.lod) or meta.dtype is not declared.dtype:
        return False
    if meta.layout is not declared.layout or meta.rank != declared.rank:
        return False
    pairs = zip(meta.shape, declared.shape, strict=True)
    return all(isinstance(known, sizes.Dim) or given == known for given, known in pairs)
