"""The ways in which packages look a device up."""

from __future__ import annotations

import importlib
from types import ModuleType

from piragua._src.core.places import Place, as_place
from piragua._src.tensor.devices import Device, get_device

_convert_to_place = as_place


def get_device_module(device: str | int | Place | None = None) -> ModuleType:
    """Return the module with the streams and memory of a device, by default the current one."""
    kind = Device(get_device() if device is None else device).type
    if kind == "xpu":
        raise ValueError("get_device_module: there is no back end for an XPU")
    return importlib.import_module("piragua.device" if kind == "cpu" else "piragua.cuda")
