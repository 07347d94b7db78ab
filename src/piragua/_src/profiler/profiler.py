"""`Profiler`: which steps are recorded, and what becomes of the recording."""

from __future__ import annotations

import enum
import json
import os
import platform
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from piragua._src.dispatch.state import state
from piragua._src.formats.files import replacing
from piragua._src.profiler.events import RecordEvent, Recording, TracerEventType
from piragua._src.profiler.summary import SortedKeys, SummaryView, print_summary

__all__ = ["Profiler", "ProfilerState", "ProfilerTarget", "export_chrome_tracing", "make_scheduler"]

ProfilerState = enum.Enum("ProfilerState", "CLOSED READY RECORD RECORD_AND_RETURN", start=0)
ProfilerTarget = enum.Enum("ProfilerTarget", "CPU GPU XPU CUSTOM_DEVICE", start=0)


def make_scheduler(
    *, closed: int, ready: int, record: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerState]:
    """Return each step's state, in cycles that start after `skip_first`. `repeat` 0 never ends."""
    if min(closed, ready, repeat, skip_first) < 0 or record < 1:
        raise AssertionError("make_scheduler: record must be positive, and no count negative")
    period = closed + ready + record

    def state_of(step: int) -> ProfilerState:
        cycle, place = divmod(step - skip_first, period)
        if cycle < 0 or 0 < repeat <= cycle or place < closed:
            return ProfilerState.CLOSED
        if place < closed + ready:
            return ProfilerState.READY
        return ProfilerState.RECORD if place < period - 1 else ProfilerState.RECORD_AND_RETURN

    return state_of


def export_chrome_tracing(
    dir_name: str | os.PathLike[str], worker_name: str | None = None
) -> Callable[[Profiler], None]:
    """Return an `on_trace_ready` that writes each recording to a new file in `dir_name`."""

    def export(profiler: Profiler) -> None:
        worker = worker_name or f"host_{platform.node()}pid_{os.getpid()}"
        profiler.export(Path(dir_name, f"{worker}_time_{time.time_ns()}.paddle_trace.json"))

    return export


class Profiler:
    """Times steps and, in those that `scheduler` picks, eager ops and `RecordEvent`s.

    `scheduler` is a function from `make_scheduler`, or the steps `(start, end)`. As in Paddle, a
    target that the machine lacks records nothing.
    """

    def __init__(
        self,
        *,
        targets: Iterable[ProfilerTarget] | None = None,
        scheduler: Any = None,
        on_trace_ready: Callable[[Profiler], None] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        timer_only: bool = False,
        emit_nvtx: bool = False,
        custom_device_types: Any = (),
        with_flops: bool = False,
    ) -> None:
        options = {
            "profile_memory": profile_memory,
            "emit_nvtx": emit_nvtx,
            "with_flops": with_flops,
        }
        if asked := [name for name, value in options.items() if value]:
            raise NotImplementedError(f"Profiler: {asked[0]} is not supported")
        if isinstance(scheduler, (tuple, list)):
            start, end = scheduler
            scheduler = make_scheduler(closed=max(start, 0), ready=0, record=end - start, repeat=1)
        self.scheduler = scheduler or (lambda step: ProfilerState.RECORD)
        self.on_trace_ready = on_trace_ready or export_chrome_tracing("profiler_log")
        self.record_shapes, self.timer_only = record_shapes, timer_only
        self.step_num, self.current_state = 0, ProfilerState.CLOSED
        self._recording = Recording()
        self._steps, self._seconds, self._samples = 0, 0.0, 0  # since the last `step_info`

    def start(self) -> None:
        """Begin the first step."""
        self.current_state = (
            ProfilerState.CLOSED if self.timer_only else self.scheduler(self.step_num)
        )
        if self.current_state in (ProfilerState.CLOSED, ProfilerState.READY):
            self._finish_recording()
        elif state.profiler is not self._recording:
            self._recording = Recording(self.record_shapes)
            self._recording.start()
        self._step = RecordEvent(f"ProfileStep#{self.step_num}", TracerEventType.ProfileStep)
        self._step.begin()
        self._began = time.perf_counter()

    def step(self, num_samples: int | None = None) -> None:
        """End a step that took `num_samples`, and begin the next."""
        self._steps += 1
        self._seconds += time.perf_counter() - self._began
        self._samples += num_samples or 0
        self._step.end()
        if self.current_state is ProfilerState.RECORD_AND_RETURN:
            self._finish_recording()
        self.step_num += 1
        self.start()

    def stop(self) -> None:
        """End the last step, and hand any recording to `on_trace_ready`."""
        if state.profiler is self._recording:
            self._step.end()
        self._finish_recording()
        self.current_state = ProfilerState.CLOSED

    def _finish_recording(self) -> None:
        if state.profiler is self._recording:
            self._recording.stop()
            self.on_trace_ready(self)

    def __enter__(self) -> Profiler:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def step_info(self, unit: str | None = None) -> str:
        """Return the mean time and the speed of the steps since the last call."""
        steps, seconds, samples = self._steps, self._seconds, self._samples
        self._steps, self._seconds, self._samples = 0, 0.0, 0
        if not seconds:
            return ""
        speed = (
            f"{(samples or steps) / seconds:.3f} {(unit or 'samples') if samples else 'steps'}/s"
        )
        return f" batch_cost: {seconds / steps:.5f} s ips: {speed}"

    def export(self, path: str | os.PathLike[str] = "", format: str = "json") -> None:
        """Write the latest recording for Chrome's trace viewer or Perfetto."""
        if format != "json":
            raise NotImplementedError(f'Profiler.export: format must be "json", not {format!r}')
        events = [span.for_chrome() for span in self._recording.spans]
        with replacing(Path(path)) as (stream,):
            stream.write(json.dumps({"displayTimeUnit": "ms", "traceEvents": events}).encode())

    def summary(
        self,
        sorted_by: SortedKeys = SortedKeys.CPUTotal,
        op_detail: bool = True,  # a hint: an op has no parts to show
        thread_sep: bool = False,
        time_unit: str = "ms",
        views: SummaryView | Iterable[SummaryView] | None = None,
    ) -> None:
        """Print tables of the latest recording."""
        chosen = [views] if isinstance(views, SummaryView) else views or SummaryView
        print_summary(self._recording.spans, sorted_by, thread_sep, time_unit, chosen)
