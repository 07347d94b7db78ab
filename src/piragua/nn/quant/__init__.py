"""Layers of quantized models."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.quantization.layers import Stub as Stub

__getattr__, __dir__ = _lazy_submodules(__name__)
