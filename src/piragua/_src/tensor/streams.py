"""Streams and events. On the CPU, an op is done when it returns."""

from __future__ import annotations

import contextlib
import time
import types
from typing import Any

from piragua._src.core import gpu
from piragua._src.core.places import CUDAPlace, place_of
from piragua._src.dispatch import devices
from piragua._src.tensor.memory import gpu_for

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_stream",
    "get_stream_from_external",
    "is_current_stream_capturing",
    "set_stream",
    "stream_guard",
]

_PRIORITIES = {1: -1, 2: 0}  # Paddle's high and normal, as CUDA numbers them


class Event:
    """A point in the work of a stream. It belongs to the device that it is first recorded on."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess:
            raise NotImplementedError("Event: interprocess is not supported")
        self._options = {"block": blocking, "disable_timing": not enable_timing}
        self._time: float | None = None
        self._event: Any = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the present point of `stream`, by default the current one."""
        stream, self._time = stream or current_stream(), time.perf_counter()
        if stream._stream is not None:
            with gpu.selected(stream.device.device):
                self._event = self._event or gpu.cupy().cuda.Event(**self._options)
                self._event.record(stream._stream)

    def query(self) -> bool:
        """Tell whether the work before this event is done."""
        return self._event is None or self._event.done

    def synchronize(self) -> None:
        """Wait for the work before this event."""
        if self._event is not None:
            self._event.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """Return the milliseconds from this event to `end_event`, waiting for both."""
        if self._time is None or end_event._time is None:
            raise RuntimeError("elapsed_time: both events must be recorded first")
        if self._event is None and end_event._event is None:
            return 1000 * (end_event._time - self._time)
        for event in (self, end_event):
            if event._event is None or event._options["disable_timing"]:
                raise RuntimeError("elapsed_time: both events need a GPU and enable_timing=True")
            event.synchronize()
        return gpu.cupy().cuda.get_elapsed_time(self._event, end_event._event)


class Stream:
    """A queue of work on a device. `priority` is 1 for high and 2 for normal."""

    def __init__(self, device: Any = None, priority: int = 2, stream_base: Any = None) -> None:
        if priority not in _PRIORITIES:
            raise ValueError(f"Stream: priority must be 1 (high) or 2 (normal), not {priority!r}")
        self.device, self._stream = place_of(devices.chosen(device)), stream_base
        if self.device.is_gpu_place() and stream_base is None:
            with gpu.selected(self.device.device):
                # A blocking stream would take turns with the default one.
                make = gpu.cupy().cuda.Stream
                self._stream = make(non_blocking=True, priority=_PRIORITIES[priority])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stream) or self._stream is None:
            return self is other
        return (self.device, self.cuda_stream) == (other.device, other.cuda_stream)

    def __hash__(self) -> int:
        return hash((self.device, self.cuda_stream))

    @property
    def cuda_stream(self) -> int:
        """The address of the `cudaStream_t`, for other libraries."""
        return 0 if self._stream is None else self._stream.ptr

    def record_event(self, event: Event | None = None) -> Event:
        """Record `event`, or a new one, and return it."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Make later work wait for `event`."""
        if self._stream is None or event._event is None:
            event.synchronize()
        else:
            with gpu.selected(self.device.device):
                self._stream.wait_event(event._event)

    def wait_stream(self, stream: Stream) -> None:
        """Make later work wait for what `stream` has queued."""
        self.wait_event(stream.record_event())

    def query(self) -> bool:
        """Tell whether all queued work is done."""
        with gpu.selected(self.device.device):
            return self._stream is None or self._stream.done

    def synchronize(self) -> None:
        """Wait for all queued work."""
        if self._stream is not None:
            with gpu.selected(self.device.device):
                self._stream.synchronize()


_on_cpu = Stream("cpu")


def current_stream(device: Any = None) -> Stream:
    """Return the stream that this thread's ops on a device are queued on."""
    number = devices.chosen(device)
    if number is None:
        return _on_cpu
    return Stream(number, stream_base=gpu.cupy().cuda.get_current_stream(number))


def set_stream(stream: Stream) -> Stream:
    """Queue later ops on `stream`, and return the stream of its device that it replaces."""
    global _on_cpu
    before = current_stream(stream.device)
    if stream._stream is None:
        _on_cpu = stream
    else:
        with gpu.selected(stream.device.device):
            stream._stream.use()
    return before


class stream_guard(contextlib.ContextDecorator):
    """A context in which `stream` and its device are the current ones. None changes nothing."""

    def __init__(self, stream: Stream | None = None) -> None:
        self.stream = stream
        self._undos: list[contextlib.ExitStack] = []  # a decorated function may call itself

    def __enter__(self) -> None:
        self._undos.append(undo := contextlib.ExitStack())
        if self.stream is not None:
            undo.callback(set_stream, set_stream(self.stream))
            undo.enter_context(devices.using(self.stream.device.device))

    def __exit__(self, *error: object) -> None:
        self._undos.pop().close()


StreamContext = stream_guard


def is_current_stream_capturing() -> bool:
    """Tell whether a CUDA graph is being captured."""
    stream = current_stream()._stream
    return stream is not None and stream.is_capturing()


def get_stream_from_external(data_ptr: int, device: Any = None) -> Stream:
    """Return the stream at the address `data_ptr`, which another library owns."""
    number = gpu_for(device, "get_stream_from_external")
    foreign = types.SimpleNamespace(__cuda_stream__=lambda: (0, data_ptr))
    return Stream(CUDAPlace(number), stream_base=gpu.cupy().cuda.Stream.from_external(foreign))


def gpu_stream(device: Any = None, priority: int = 2) -> Stream:
    """Return a new stream of a GPU, by default the current one."""
    return Stream(gpu_for(device, "Stream"), priority)


def current_gpu_stream(device: Any = None) -> Stream:
    """Return the current stream of a GPU, by default the current one."""
    return current_stream(gpu_for(device, "current_stream"))
