"""The name that `base` had before Paddle 2.6."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua.base import *

__getattr__, __dir__ = _lazy_submodules(__name__)
