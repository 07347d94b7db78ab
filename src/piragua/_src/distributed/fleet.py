"""The calls of `fleet` with which training scripts set up their parallelism."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from typing import Any

from piragua._src.core import ranks
from piragua._src.core.errors import require
from piragua._src.core.process_state import side_effect
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Tensor
from piragua._src.distributed import communication, data_parallel, streams
from piragua._src.distributed.environment import ParallelEnv, init_parallel_env
from piragua._src.distributed.optimizer import DistributedOptimizer, parameters_of, shared_out
from piragua._src.distributed.topology import HybridCommunicateGroup, get_hybrid_communicate_group
from piragua._src.nn.layer import Layer
from piragua._src.ops import generator

__all__ = [
    "DistributedStrategy",
    "Fleet",
    "PaddleCloudRoleMaker",
    "barrier_worker",
    "distributed_model",
    "distributed_optimizer",
    "distributed_scaler",
    "init",
    "is_first_worker",
    "is_server",
    "is_worker",
    "local_rank",
    "node_num",
    "nranks",
    "rank",
    "rank_in_node",
    "worker_endpoints",
    "worker_index",
    "worker_num",
    "world_size",
]

# What would change the training, and is refused if it is turned on.
_SWITCHES = """adaptive_localsgd amp asp auto auto_search dgc elastic fp16_allreduce gradient_merge
    heter_ccl_mode lamb lars localsgd pipeline qat recompute semi_auto sharding
    sync_batch_norm tensor_parallel"""
_SETTINGS: dict[str, Any] = {
    "hybrid_configs": {"dp_degree": -1}
    | dict.fromkeys(("mp_degree", "pp_degree", "sharding_degree", "sep_degree"), 1),
    "tensor_parallel_configs": {"tensor_parallel_degree": 1, "tensor_init_seed": -1},
    "fuse_grad_size_in_MB": 32,
    "last_comm_group_size_MB": 1.0,
    # The rest tune communication, or belong to a switch that stays off.
    **dict.fromkeys(("find_unused_parameters", "use_hierarchical_allreduce"), False),
    **dict.fromkeys(("fuse_all_reduce_ops", "sync_nccl_allreduce"), True),
    **{"without_graph_optimization": True, "nccl_comm_num": 1, "fuse_grad_size_in_num": 8},
    **{f"{name}_configs": {} for name in ("amp", "pipeline", "recompute", "sharding")},
    **dict.fromkeys(("build_strategy", "execution_strategy")),
    **dict.fromkeys(_SWITCHES.split(), False),
}
_HYBRID_OPTIONS = ("order", "enable_optimizer_timer", "split_norm_comm")
_HYBRID_SWITCHES = {
    "mp_configs": ("sync_grad", "sync_moment"),
    "sharding_configs": ("split_param", "offload_opt_buffer_size"),
}


class DistributedStrategy:
    """Settings for `init`. Assigning to one that is a dict updates it."""

    hybrid_configs: dict[str, Any]
    tensor_parallel_configs: dict[str, Any]
    fuse_grad_size_in_MB: float
    last_comm_group_size_MB: float

    def __init__(self) -> None:
        vars(self).update(copy.deepcopy(_SETTINGS))

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _SETTINGS or (value and name in _SWITCHES.split()):
            cure = ": call fleet.utils.recompute in the model" if name == "recompute" else ""
            raise NotImplementedError(f"DistributedStrategy.{name} is not supported{cure}")
        vars(self)[name] = vars(self)[name] | value if name.endswith("_configs") else value


class PaddleCloudRoleMaker:
    """Tells `init` that the launcher gives each process its role, which is always to train."""

    def __init__(self, is_collective: bool = False) -> None:
        wanted = "True: there are no parameter servers"
        require(is_collective, "is_collective", is_collective, wanted)


_strategy = DistributedStrategy()
rank = worker_index = ranks.rank
nranks = world_size = worker_num = ranks.world_size
local_rank = rank_in_node = ranks.local_rank


def is_worker() -> bool:
    """Tell whether this process trains, as all do."""
    return True


def is_server() -> bool:
    """Tell whether this process is a parameter server, as none is."""
    return False


def worker_endpoints(to_string: bool = False) -> list[str] | str:
    """Return a name for each process: its machine's, and its rank."""
    names = ParallelEnv().trainer_endpoints
    return ",".join(names) if to_string else names


def node_num() -> int:
    """Return the number of machines."""
    return len({name.rpartition(":")[0] for name in ParallelEnv().trainer_endpoints})


def is_first_worker() -> bool:
    """Tell whether this is rank 0."""
    return ranks.rank() == 0


def barrier_worker() -> None:
    """Wait for the other processes."""
    init_parallel_env().barrier()


@side_effect
def init(
    role_maker: PaddleCloudRoleMaker | None = None,
    is_collective: bool = False,
    strategy: DistributedStrategy | None = None,
    log_level: int | str = "INFO",
) -> None:
    """Join the other processes, and make the groups that `strategy.hybrid_configs` asks for."""
    global _strategy
    is_known = isinstance(role_maker, PaddleCloudRoleMaker | None)
    require(is_known, "role_maker", role_maker, "a PaddleCloudRoleMaker or None")
    _strategy = _checked(strategy or DistributedStrategy())
    logging.getLogger("piragua.fleet").setLevel(
        log_level.upper() if isinstance(log_level, str) else log_level
    )
    if HybridCommunicateGroup(_strategy.hybrid_configs).groups["model"].nranks > 1:
        seed = _strategy.tensor_parallel_configs["tensor_init_seed"]
        model_parallel_random_seed(None if seed == -1 else seed)


def _checked(strategy: DistributedStrategy) -> DistributedStrategy:
    """Return a copy, unless its `hybrid_configs` ask for what would not be done."""
    for name, value in strategy.hybrid_configs.items():
        is_known = name.endswith(("_degree", "_configs")) or name in _HYBRID_OPTIONS
        asked = [key for key in _HYBRID_SWITCHES.get(name, ()) if value.get(key, 0) > 0]
        if asked or not is_known:
            option = ".".join(["DistributedStrategy.hybrid_configs", name, *asked[:1]])
            raise NotImplementedError(f"{option} is not supported")
    return copy.deepcopy(strategy)


def model_parallel_random_seed(seed: int | None = None) -> None:
    """Seed the global stream alike on all who divide a layer, and the named one differently."""
    group = get_hybrid_communicate_group().groups["model"]
    if seed is None:
        seed = group.gathered(int(generator.next_stream().integers(1 << 31)))[0]
    streams.get_rng_state_tracker().reset()
    streams.get_rng_state_tracker().add(streams.MODEL_PARALLEL_RNG, seed + 1 + group.rank)
    generator.seed(seed)


class TensorParallel(data_parallel.DataParallel):
    """A model whose layers a group divides. Its members all get the inputs of the first."""

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Call the wrapped layer."""
        group = get_hybrid_communicate_group().groups["model"]
        is_wanted = _strategy.hybrid_configs.get("mp_configs", {}).get("need_broadcast_data", True)
        for x in leaves((inputs, kwargs)) if is_wanted else ():
            if isinstance(x, Tensor):
                communication.broadcast(x, group.ranks[0], group)
        return super().forward(*inputs, **kwargs)


@side_effect
def distributed_model(model: Layer) -> Layer:
    """Return `model`, with its gradients averaged over all who have the same part of it."""
    grid, kind = get_hybrid_communicate_group(), data_parallel.DataParallel
    if (group := grid.groups["model"]).nranks > 1:
        data_parallel.sync_params_buffers(model, group, group.ranks[0], is_model_parallel=True)
        kind = TensorParallel
    limits = _strategy.fuse_grad_size_in_MB, _strategy.last_comm_group_size_MB
    return kind(model, None, *limits, group=grid.replicas)


@side_effect
def distributed_optimizer(optimizer: Any, strategy: DistributedStrategy | None = None) -> Any:
    """Return `optimizer`, with its state shared out and its clipping done over the whole model."""
    global _strategy
    grid = get_hybrid_communicate_group()
    if strategy is not None:
        for name, degree in strategy.hybrid_configs.items():
            if name.endswith("_degree") and degree > 1:
                made = grid.degrees.get(name.removesuffix("_degree"), 1)
                require(degree == made, name, degree, f"{made}, as it was in fleet.init")
        _strategy = _checked(strategy)
    if grid.nranks == 1:
        return optimizer
    sharding, model = grid.groups["sharding"], grid.groups["model"]
    owners = shared_out(parameters_of(optimizer), sharding.nranks) if sharding.nranks > 1 else {}
    return DistributedOptimizer(optimizer, sharding, owners, model=model, data=grid.replicas)


def distributed_scaler(scaler: Any) -> Any:
    """Return `scaler`, which already skips a step on all ranks or on none."""
    return scaler


def fused_allreduce_gradients(
    parameter_list: Sequence[Tensor], hcg: HybridCommunicateGroup | None
) -> None:
    """Average gradients now, over all who have the same part of the model."""
    data_parallel.fused_allreduce_gradients_with_group(
        parameter_list, hcg.replicas if hcg else None
    )


class Fleet:
    """The functions of `fleet`, as the methods of an object. All such objects share one state."""

    def __getattr__(self, name: str) -> Any:
        if name not in (*__all__, "get_hybrid_communicate_group"):
            raise AttributeError(f"Fleet has no attribute {name!r}")
        return globals()[name]
