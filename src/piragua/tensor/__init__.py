"""Tensor arrays, and the functions of `piragua`. Calling this module makes a tensor."""

import sys as _sys
import types as _types
from typing import Any as _Any

import piragua as _piragua
from piragua._src.control import array_length as array_length
from piragua._src.control import array_read as array_read
from piragua._src.control import array_write as array_write
from piragua._src.control import create_array as create_array
from piragua._src.control import tensor_array_to_tensor as tensor_array_to_tensor


class _Module(_types.ModuleType):
    __call__ = staticmethod(_piragua.as_tensor)

    def __getattr__(self, name: str) -> _Any:
        found = None if name.startswith("_") else vars(_piragua).get(name)
        if not callable(found):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return found


_sys.modules[__name__].__class__ = _Module
