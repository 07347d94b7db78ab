"""Training in many processes, on MPI."""

import typing as _typing

from piragua._src.compat.fleet import Replicate as Replicate
from piragua._src.compat.fleet import Shard as Shard
from piragua._src.compat.fleet import in_auto_parallel_align_mode as in_auto_parallel_align_mode
from piragua._src.core.groups import ReduceOp as ReduceOp
from piragua._src.core.lazy import lazy_submodules as _lazy_submodules
from piragua._src.distributed.blocks import build_sharded_state_dict as build_sharded_state_dict
from piragua._src.distributed.blocks import shard_weight as shard_weight
from piragua._src.distributed.communication import *
from piragua._src.distributed.data_parallel import DataParallel as DataParallel
from piragua._src.distributed.environment import *
from piragua._src.distributed.objects import *
from piragua._src.distributed.spawning import spawn as spawn
from piragua._src.distributed.topology import ParallelMode as ParallelMode
from piragua._src.nn.shards import ShardedWeight as ShardedWeight

if _typing.TYPE_CHECKING:
    from piragua.distributed import checkpoint as checkpoint
    from piragua.distributed import fleet as fleet
    from piragua.distributed import functional as functional
    from piragua.distributed import launch as launch
    from piragua.distributed import sharding as sharding
    from piragua.distributed import stream as stream
    from piragua.distributed.checkpoint import load_merged_state_dict as load_merged_state_dict
    from piragua.distributed.checkpoint import load_state_dict as load_state_dict
    from piragua.distributed.checkpoint import save_state_dict as save_state_dict

__getattr__, __dir__ = _lazy_submodules(
    __name__,
    load_merged_state_dict="checkpoint",
    load_state_dict="checkpoint",
    save_state_dict="checkpoint",
)
