"""Odds and ends."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.utils.nests import *
from piragua._src.utils.requirements import *

__getattr__, __dir__ = _lazy_submodules(__name__)
