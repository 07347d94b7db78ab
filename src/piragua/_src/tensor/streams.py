"""Streams, events and questions about accelerators. On the CPU, an op is done when it returns."""

from __future__ import annotations

import contextlib
import time
from typing import Any, NoReturn

from piragua._src.core.places import CPUPlace
from piragua._src.ops.creation import check_device

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_stream",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_stream_from_external",
    "ipc_collect",
    "is_current_stream_capturing",
    "max_memory_allocated",
    "max_memory_reserved",
    "reset_max_memory_allocated",
    "reset_max_memory_reserved",
    "reset_peak_memory_stats",
    "set_stream",
    "stream_guard",
]


class Event:
    """A point in the work of a stream."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess:
            raise NotImplementedError("Event: interprocess needs a GPU")
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the present point."""
        self._time = time.perf_counter()

    def query(self) -> bool:
        """Tell whether the work before this event is done."""
        return True

    def synchronize(self) -> None:
        """Wait for the work before this event."""

    def elapsed_time(self, end_event: Event) -> float:
        """Return the milliseconds from this event to `end_event`."""
        if self._time is None or end_event._time is None:
            raise RuntimeError("elapsed_time: both events must be recorded first")
        return 1000 * (end_event._time - self._time)


class Stream:
    """A queue of work on a device."""

    def __init__(self, device: Any = None, priority: int = 2, stream_base: Any = None) -> None:
        check_device(device)
        self.device = CPUPlace()

    def record_event(self, event: Event | None = None) -> Event:
        """Record `event`, or a new one, and return it."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Make later work wait for `event`."""

    def wait_stream(self, stream: Stream) -> None:
        """Make later work wait for what `stream` has queued."""

    def query(self) -> bool:
        """Tell whether all queued work is done."""
        return True

    def synchronize(self) -> None:
        """Wait for all queued work."""


_current = Stream()


def current_stream(device: Any = None) -> Stream:
    """Return the stream that ops are queued on."""
    check_device(device)
    return _current


def set_stream(stream: Stream) -> Stream:
    """Queue later ops on `stream`, and return the stream that it replaces."""
    global _current
    before, _current = _current, stream
    return before


class stream_guard(contextlib.ContextDecorator):
    """A context in which `stream` is the current one. None changes nothing."""

    def __init__(self, stream: Stream | None = None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self._before = set_stream(self.stream or _current)

    def __exit__(self, *error: object) -> None:
        set_stream(self._before)


StreamContext = stream_guard


def is_current_stream_capturing() -> bool:
    """Tell whether a CUDA graph is being captured."""
    return False


def _needs_gpu(name: str) -> Any:
    """Return a function that refuses, as it does in Paddle's CPU build."""

    def refuse(device: Any = None) -> NoReturn:
        raise ValueError(f"device.{name} needs a GPU, and only the CPU is available")

    refuse.__name__, refuse.__doc__ = name, "Raise ValueError, since there is no GPU to ask."
    return refuse


get_device_capability = _needs_gpu("get_device_capability")
get_device_name = _needs_gpu("get_device_name")
get_device_properties = _needs_gpu("get_device_properties")
max_memory_allocated = _needs_gpu("max_memory_allocated")
max_memory_reserved = _needs_gpu("max_memory_reserved")
reset_max_memory_allocated = _needs_gpu("reset_max_memory_allocated")
reset_max_memory_reserved = _needs_gpu("reset_max_memory_reserved")
reset_peak_memory_stats = _needs_gpu("reset_peak_memory_stats")


def get_stream_from_external(data_ptr: int, device: Any = None) -> NoReturn:
    """Raise ValueError, since only a GPU has streams that other libraries make."""
    raise ValueError("device.get_stream_from_external needs a GPU, and only the CPU is available")


def ipc_collect() -> None:
    """Free the GPU memory that was shared with other processes, of which there is none."""
