"""Times each kernel in the runs of a predictor."""

from __future__ import annotations

import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.cli import costs
from piragua._src.compiler.segments import Lowered, SegmentBody
from piragua._src.core import sizes
from piragua._src.core.errors import UnknownSizeError
from piragua._src.dispatch import Array, Tensor
from piragua._src.inference.predictor import Predictor
from piragua._src.ir.program import Operation
from piragua._src.profiler.events import Recording, Span, TracerEventType
from piragua._src.runtime.plan import Plan


class _Steps(Counter[Any]):
    """Notes each time that a plan adds to it, where a Counter would sum them."""

    def __init__(self) -> None:
        self.notes: list[tuple[int, int, int]] = []  # the step, its start and its length

    def __setitem__(self, key: tuple[Plan, int], seconds: float) -> None:
        length = round(seconds * 1e9)
        self.notes.append((key[1], time.perf_counter_ns() - length, length))


def record(predictor: Predictor, inputs: list[Tensor], runs: int) -> list[list[Span]]:
    """Return the spans of each run. The predictor has had these inputs before, and is used up.

    A generated kernel's `details` have its ops and their costs. A reference kernel's have neither.
    """
    calls: list[Callable[[], list[Span]]] = []

    def watch(lowered: Lowered, plan: Plan, arrays: Sequence[Array], threads: int | None) -> Any:
        steps = _Steps()
        calls.append(functools.partial(_spans, lowered, plan, arrays, steps))
        return plan(arrays, threads, steps)

    for segment in predictor._segments():
        body = segment.body.restored()
        assert isinstance(body, SegmentBody)
        for variant in [variant for variant, plan in segment.plans.items() if plan]:
            lowered = body.lower(variant)  # a plan no longer knows its ops
            plan = body.backend.make_plan(*lowered[1:])
            assert isinstance(plan, Plan)
            segment.plans[variant] = functools.partial(watch, lowered, plan)  # type: ignore[assignment]
    predictor.run(inputs)
    calls.clear()
    found = []
    for _ in range(runs):
        recording = Recording(record_shapes=True)
        recording.start()
        try:
            predictor.run()  # the handles have the inputs, and no output need be copied
        finally:
            recording.stop()
        spans = [*recording.spans, *(span for call in calls for span in call())]
        found.append(sorted((x._replace(thread=0) for x in spans), key=lambda x: x.start))
        calls.clear()
    return found


def _spans(lowered: Lowered, plan: Plan, arrays: Sequence[Array], steps: _Steps) -> list[Span]:
    program, schedule = lowered.program, lowered.schedule
    given = dict(zip(program.inputs().values(), arrays, strict=True))

    def size_of(symbol: sizes.Symbol) -> int:
        if symbol.origin not in given:
            raise UnknownSizeError("only the run knew it")
        array = given[symbol.origin]
        return array.shape[symbol.index] if symbol.is_length else array.item(symbol.index)

    evaluate = sizes.Evaluator(size_of)
    launches: list[Any] = schedule.launches

    def evaluated(size: sizes.Size, otherwise: int) -> int:
        try:
            return int(evaluate(size))
        except UnknownSizeError:
            return otherwise

    @functools.cache
    def details(ops: tuple[Operation, ...]) -> dict[str, Any]:
        plain = [op for op in ops if not op.blocks]
        products = [op for op in ops if costs.counts_flops(op)]
        shape = plain[-1].results[0].meta.shape if plain else None
        return {
            "ops": [op.definition.label for op in ops],
            "location": next((op.location for op in (*products, *ops)), ""),
            "shape": None if shape is None else [evaluated(length, -1) for length in shape],
            "flops": evaluated(sum(map(costs.flops, plain)), 0),
            "bytes": evaluated(costs.traffic(plain), 0),
        }

    # The launches for the same ops share their costs, so all but the last of a row claim none.
    spans, firsts = [], dict[tuple[Operation, ...], int]()
    for (step, start, length), (following, *_) in itertools.pairwise([*steps.notes, (0, 0, 0)]):
        ops = _ops_at(launches, step)
        first = firsts.setdefault(ops, step) if ops else step
        more: dict[str, object] = {"kernel": f"{id(plan):x}.{first}"}
        if following > step and ops == _ops_at(launches, following):
            more |= {"flops": 0, "bytes": 0}
        name, kind = launches[step].name, TracerEventType.Operator
        spans.append(Span(name, kind, start, length, 0, details(ops) | more))
    return spans


def _ops_at(launches: list[Any], step: int) -> tuple[Operation, ...]:
    return getattr(launches[step], "ops", ())
