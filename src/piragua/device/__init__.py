"""Devices. Calling this module makes a `Device`, as in `paddle.device("cpu")`."""

import sys as _sys
import types as _types

from piragua._src.compat.devices import _convert_to_place as _convert_to_place
from piragua._src.compat.devices import get_device_module as get_device_module
from piragua._src.core.lazy import list_names as _list_names
from piragua._src.core.places import IPUPlace as IPUPlace
from piragua._src.core.places import XPUPlace as XPUPlace
from piragua._src.ops.generator import seed as _seed
from piragua._src.tensor.devices import *
from piragua._src.tensor.devices import Device as Device
from piragua._src.tensor.devices import current_device as current_device
from piragua._src.tensor.devices import device_count as device_count
from piragua._src.tensor.devices import device_guard as device_guard
from piragua._src.tensor.devices import get_all_custom_device_type as get_all_custom_device_type
from piragua._src.tensor.devices import get_all_device_type as get_all_device_type
from piragua._src.tensor.devices import get_available_device as get_available_device
from piragua._src.tensor.devices import get_rng_state as get_rng_state
from piragua._src.tensor.devices import is_available as is_available
from piragua._src.tensor.devices import is_bf16_supported as is_bf16_supported
from piragua._src.tensor.devices import set_rng_state as set_rng_state
from piragua._src.tensor.devices import synchronize as synchronize
from piragua._src.tensor.making import *
from piragua._src.tensor.memory import *
from piragua._src.tensor.streams import *
from piragua.device import cuda as cuda

device = device_guard
manual_seed = manual_seed_all = _seed
get_available_custom_device = get_all_custom_device_type


class _Callable(_types.ModuleType):
    __call__ = staticmethod(Device)


_sys.modules[__name__].__class__ = _Callable

_list_names(globals())
