"""Where packages look for the parts of the DataLoader."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.data.datasets import *
from piragua._src.data.samplers import *
from piragua._src.data.workers import get_worker_info as get_worker_info

__getattr__, __dir__ = _lazy_submodules(__name__)
