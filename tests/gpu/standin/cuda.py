"""`cupy.cuda`: devices, streams, events and the memory pool. Work is done when it is queued."""

import collections
import itertools
import threading
import time
import types
import weakref

import numpy as np

from tests.gpu.standin.kernels import Capturing
from tests.gpu.standin.kernels import Module as Module

_COUNT = 2
_MEMORY = 16 * 2**30


class _Thread(threading.local):
    def __init__(self):
        self.device = 0
        self.streams = collections.defaultdict(lambda: [Stream.null])


class CUDARuntimeError(RuntimeError):
    pass


def _set_device(device):
    if not 0 <= device < _COUNT:
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    _thread.device = device


def _properties(device):
    return {
        **{"name": b"Stand-in", "major": 8, "minor": 0},
        **{"totalGlobalMem": _MEMORY, "multiProcessorCount": 4},
    }


runtime = types.SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDeviceCount=lambda: _COUNT,
    getDevice=lambda: _thread.device,
    setDevice=_set_device,
    getDeviceProperties=_properties,
    runtimeGetVersion=lambda: 12090,
    driverGetVersion=lambda: 12090,
    memGetInfo=lambda: (_MEMORY - _pool.total_bytes(), _MEMORY),
)


class _Program:
    def compile(self, options=(), log_stream=None):
        """Return the options that NVRTC gets."""
        return options


def _compile_module(source, options=(), **others):
    return _Program().compile((*options, "-ftz=true"))


compiler = types.SimpleNamespace(_compile_module_with_cache=_compile_module, _NVRTCProgram=_Program)


class Device:
    compute_capability = "80"

    def __init__(self, device=None):
        self.id = _thread.device if device is None else int(device)
        self._before = []

    def __enter__(self):
        self._before.append(_thread.device)
        return self.use()

    def __exit__(self, *error):
        _set_device(self._before.pop())

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def use(self):
        _set_device(self.id)
        return self

    def synchronize(self):
        pass


class Event:
    done = True

    def __init__(self, block=False, disable_timing=False, interprocess=False):
        if interprocess and not disable_timing:
            raise ValueError("Timing must be disabled for interprocess events")
        self._is_timed, self._time = not disable_timing, None

    def record(self, stream=None):
        self._time = time.perf_counter()

    def synchronize(self):
        pass


def get_elapsed_time(start_event, end_event):
    if not all(event._is_timed and event._time for event in (start_event, end_event)):
        raise CUDARuntimeError("cudaErrorInvalidResourceHandle: invalid resource handle")
    return 1000 * (end_event._time - start_event._time)


class Stream(Capturing):
    done = True
    _addresses = itertools.count(0x1000, 0x10)

    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self.ptr, self.device_id = (0, -1) if null else (next(self._addresses), _thread.device)
        self.is_non_blocking = non_blocking

    def _stack(self):
        if self.device_id not in (-1, _thread.device):
            raise RuntimeError(f"This stream was not created on device {_thread.device}")
        return _thread.streams[_thread.device]

    def __enter__(self):
        self._stack().append(self)
        return self

    def __exit__(self, *error):
        self._stack().pop()

    def use(self):
        self._stack()[-1] = self
        return self

    def record(self, event=None):
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def wait_event(self, event):
        assert isinstance(event, Event)

    def synchronize(self):
        pass

    def is_capturing(self):
        return False

    @classmethod
    def from_external(cls, obj):
        stream = cls(null=True)
        _, stream.ptr = obj.__cuda_stream__()
        return stream


def get_current_stream(device_id=-1):
    return _thread.streams[_thread.device if device_id == -1 else device_id][-1]


Stream.null = Stream(null=True)
_thread = _Thread()


class MemoryPool:
    """Counts the bytes of the arrays that own their memory, for the current device."""

    def __init__(self):
        self._used, self._total = [0] * _COUNT, [0] * _COUNT

    def _track(self, memory):
        self._add(_thread.device, memory.nbytes)
        weakref.finalize(memory, self._add, _thread.device, -memory.nbytes)
        get_allocator()(memory.nbytes)

    def _add(self, device, size):
        self._used[device] += size
        self._total[device] = max(self._total[device], self._used[device])

    def used_bytes(self):
        return self._used[_thread.device]

    def total_bytes(self):
        return self._total[_thread.device]

    def free_all_blocks(self, stream=None):
        self._total[_thread.device] = self.used_bytes()


_pool = MemoryPool()


def get_default_memory_pool():
    return _pool


_allocator = [lambda size: None]  # it hears of each allocation, which NumPy has made


def get_allocator():
    return _allocator[0]


def set_allocator(allocator=None):
    _allocator[0] = allocator


def empty_pinned(shape, dtype=float, order="C"):
    return np.empty(shape, dtype, order)
