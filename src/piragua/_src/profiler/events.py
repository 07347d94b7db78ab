"""Collects timed ranges from every thread."""

from __future__ import annotations

import contextlib
import enum
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from piragua._src.core import gpu
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Tag, Tensor, devices
from piragua._src.dispatch.modes import Proceed, ProfilingMode
from piragua._src.dispatch.primitive import Attrs, Operands, Primitive
from piragua._src.dispatch.state import set_profiler, state
from piragua._src.ir.program import flatten_operands

TracerEventType = enum.Enum(
    "TracerEventType",
    "Operator Dataloader ProfileStep UserDefined Forward Backward Optimization PythonOp "
    "PythonUserDefined",
)


class Span(NamedTuple):
    """A range of one thread's time, in nanoseconds."""

    name: str
    kind: TracerEventType
    start: int
    length: int
    thread: int
    details: dict[str, Any]

    def for_chrome(self) -> dict[str, Any]:
        """Return it as a complete event of Chrome's trace format, which counts microseconds."""
        where = {"pid": os.getpid(), "tid": self.thread}
        when = {"ts": self.start / 1000, "dur": self.length / 1000}
        what = {"ph": "X", "name": self.name, "cat": self.kind.name, "args": self.details}
        return what | where | when


class Recording(ProfilingMode):
    """The spans between `start` and `stop`. One recording runs at a time."""

    def __init__(self, record_shapes: bool = False) -> None:
        self.spans: list[Span] = []
        self._record_shapes = record_shapes

    def start(self) -> None:
        """Join the modes of every thread."""
        if state.profiler is not None:
            raise RuntimeError("another Profiler is recording")
        set_profiler(self)

    def stop(self) -> None:
        """Leave the modes of every thread."""
        set_profiler(None)

    def add(self, name: str, kind: TracerEventType, start: int, **details: Any) -> None:
        """Add the span from `start` to now."""
        length = time.perf_counter_ns() - start
        self.spans.append(Span(name, kind, start, length, threading.get_native_id(), details))

    @contextlib.contextmanager
    def span(self, name: str, kind: str, inputs: Sequence[Any]) -> Iterator[None]:
        """Add a span for a step that stands for many ops."""
        details = self._details(leaves(inputs))
        start = time.perf_counter_ns()
        yield
        self.add(name, TracerEventType[kind], start, **details)

    def apply(self, op: Primitive, operands: Operands, attrs: Attrs, proceed: Proceed) -> Any:
        """Run an op, and add its span."""
        name, tensors = op.label, flatten_operands(operands)
        details = self._details(tensors)
        start = time.perf_counter_ns()
        results = proceed(op, operands, attrs)
        gpus = {devices.device_of(x) for x in (*tensors, *leaves(results))} - {None}
        for device in gpus:  # or the time would be that of the launch alone
            gpu.cupy().cuda.get_current_stream(device).synchronize()
        if gpus and Tag.HOST_KERNEL in op.tags:
            name += " (through the host)"
        self.add(name, TracerEventType.Operator, start, **details)
        return results

    def _details(self, inputs: Sequence[Any]) -> dict[str, Any]:
        if not self._record_shapes:
            return {}
        return {"input_shapes": [list(x.meta.shape) for x in inputs if isinstance(x, Tensor)]}


class RecordEvent(contextlib.ContextDecorator):
    """Names a range for the running Profiler: a block, a function, or from `begin` to `end`."""

    def __init__(
        self, name: str, event_type: TracerEventType = TracerEventType.PythonUserDefined
    ) -> None:
        self.name, self.event_type = name, event_type
        self._start: int | None = None

    def begin(self) -> None:
        """Start the range."""
        self._start = time.perf_counter_ns()

    def end(self) -> None:
        """End the range."""
        if isinstance(state.profiler, Recording) and self._start is not None:
            state.profiler.add(self.name, self.event_type, self._start)
        self._start = None

    def _recreate_cm(self) -> RecordEvent:  # a decorated function may call itself
        return RecordEvent(self.name, self.event_type)

    def __enter__(self) -> RecordEvent:
        self.begin()
        return self

    def __exit__(self, *error: object) -> None:
        self.end()
