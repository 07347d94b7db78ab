"""Collects timed ranges from every thread."""

from __future__ import annotations

import contextlib
import enum
import importlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from piragua._src.core import gpu
from piragua._src.core.trees import leaves
from piragua._src.dispatch import OpDef, Tag, Tensor, devices, dispatcher, shortcuts
from piragua._src.dispatch.state import state
from piragua._src.ir.program import flatten_operands
from piragua._src.optimizer.base import Optimizer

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


class Recording:
    """The spans between `start` and `stop`. One recording runs at a time."""

    running: Recording | None = None

    def __init__(self, record_shapes: bool = False) -> None:
        self.spans: list[Span] = []
        self._record_shapes = record_shapes
        self._replaced: list[tuple[type, str, Any]] = []

    def start(self) -> None:
        """Stand in for the entries of ops and compiled steps, which so pay nothing otherwise."""
        if Recording.running is not None:
            raise RuntimeError("another Profiler is recording")
        Recording.running, self._apply = self, dispatcher.apply
        dispatcher.apply = self._timed_apply
        shortcuts.forget()
        runner = importlib.import_module("piragua._src.compiler.runner")  # it is slow to load
        operator, optimization = TracerEventType.Operator, TracerEventType.Optimization
        self._time(runner.Runner, "__call__", operator, lambda x: x.label)
        self._time(runner._CallNode, "pull", operator, lambda x: f"{x.runner.label}_grad")
        self._time(Optimizer, "apply_gradients", optimization, lambda x: type(x).__name__)

    def stop(self) -> None:
        """Give the entries back."""
        Recording.running, dispatcher.apply = None, self._apply
        while self._replaced:
            setattr(*self._replaced.pop())

    def add(self, name: str, kind: TracerEventType, start: int, **details: Any) -> None:
        """Add the span from `start` to now."""
        length = time.perf_counter_ns() - start
        self.spans.append(Span(name, kind, start, length, threading.get_native_id(), details))

    def _time(
        self, owner: type, method: str, kind: TracerEventType, name_of: Callable[[Any], str]
    ) -> None:
        """Make each eager call of a method a span."""
        plain = getattr(owner, method)

        def timed(target: Any, *args: Any, **kwargs: Any) -> Any:
            start, details = time.perf_counter_ns(), {}
            if self._record_shapes:
                shapes = [list(x.meta.shape) for x in leaves(args) if isinstance(x, Tensor)]
                details["input_shapes"] = shapes
            results = plain(target, *args, **kwargs)
            if state.tracer is None:
                self.add(name_of(target), kind, start, **details)
            return results

        self._replaced.append((owner, method, plain))
        setattr(owner, method, timed)

    def _timed_apply(
        self, op: OpDef[Any], operands: tuple[Any, ...], attrs: tuple[Any, ...], backend: str = ""
    ) -> Any:
        if state.tracer is not None:
            return self._apply(op, operands, attrs)
        details = {}
        if self._record_shapes:
            details["input_shapes"] = [list(x.meta.shape) for x in flatten_operands(operands)]
        start = time.perf_counter_ns()
        results = self._apply(op, operands, attrs)
        name, tensors = op.label, flatten_operands(operands)
        if gpu.loaded:
            found = {devices.device_of(x) for x in (*tensors, *leaves(results))} | {None}
            for device in found - {None}:  # or the time would be that of the launch alone
                gpu.cupy().cuda.get_current_stream(device).synchronize()
            if found != {None} and Tag.HOST_KERNEL in op.tags:
                name += " (through the host)"
        self.add(name, TracerEventType.Operator, start, **details)
        return results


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
        if Recording.running is not None and self._start is not None:
            Recording.running.add(self.name, self.event_type, self._start)
        self._start = None

    def _recreate_cm(self) -> RecordEvent:  # a decorated function may call itself
        return RecordEvent(self.name, self.event_type)

    def __enter__(self) -> RecordEvent:
        self.begin()
        return self

    def __exit__(self, *error: object) -> None:
        self.end()
