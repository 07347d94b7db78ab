"""Data, tensor and sharded parallelism, set up from one strategy."""

from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.distributed.fleet import *
from piragua._src.distributed.topology import HybridCommunicateGroup as HybridCommunicateGroup
from piragua._src.distributed.topology import (
    get_hybrid_communicate_group as get_hybrid_communicate_group,
)

__getattr__, __dir__ = _lazy_submodules(__name__)
