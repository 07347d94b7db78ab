"""NVIDIA GPUs. Where a function takes a device, None means the current GPU, or else the first."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.tensor import streams as _streams
from piragua._src.tensor.devices import device_count as device_count
from piragua._src.tensor.devices import synchronize as synchronize
from piragua._src.tensor.memory import *
from piragua._src.tensor.streams import Event as Event
from piragua._src.tensor.streams import stream_guard as stream_guard

Stream, current_stream = _streams.gpu_stream, _streams.current_gpu_stream

_list_names(globals())
