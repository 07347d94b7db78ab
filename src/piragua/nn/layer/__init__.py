"""The modules in which Paddle defines its layers, for code that imports from them."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules

__getattr__, __dir__ = _lazy_submodules(__name__)
