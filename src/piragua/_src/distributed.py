"""`paddle.distributed` for a single process, in which every collective has one member."""

from __future__ import annotations

import contextlib
import enum
import os
from typing import Any

from piragua._src.core import ranks
from piragua._src.dispatch import Tensor
from piragua._src.nn.layer import Layer
from piragua._src.ops.creation import clone

__all__ = [
    "DataParallel",
    "ParallelEnv",
    "ReduceOp",
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "is_available",
    "is_initialized",
]

ReduceOp = enum.IntEnum("ReduceOp", "SUM MAX MIN PROD AVG", start=0)


def get_rank(group: Any = None) -> int:
    """Return the number of this process, from 0."""
    return ranks.rank()


def get_world_size(group: Any = None) -> int:
    """Return the number of processes."""
    return ranks.world_size()


def is_available() -> bool:
    """Tell whether processes can train together."""
    return False


def is_initialized() -> bool:
    """Tell whether this process has joined others."""
    return False


class ParallelEnv:
    """This process's place among the others."""

    device_id = dev_id = 0

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")


def init_parallel_env() -> None:
    """Check that this process is the only one. Several would each train a model of their own."""
    if get_world_size() != 1:
        raise NotImplementedError(
            f"PADDLE_TRAINERS_NUM is {get_world_size()}, but piragua trains in one process only"
        )


def barrier(group: Any = None) -> None:
    """Wait for the other processes."""
    init_parallel_env()


def all_reduce(
    tensor: Tensor, op: Any = ReduceOp.SUM, group: Any = None, sync_op: bool = True
) -> None:
    """Combine `tensor` with that of the other processes, in place."""
    barrier()


def broadcast(tensor: Tensor, src: int, group: Any = None, sync_op: bool = True) -> None:
    """Give `tensor` the value that it has in the process `src`."""
    barrier()
    if src != 0:
        raise ValueError(f"broadcast: src is {src}, but the only process is 0")


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Any = None, sync_op: bool = True
) -> None:
    """Fill `tensor_list` with the `tensor` of each process."""
    all_gather_object(tensor_list, clone(tensor))


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Fill `object_list` with the `obj` of each process."""
    barrier()
    object_list[:] = [obj]


class DataParallel(Layer):
    """Wraps a layer so that its gradients are averaged over the processes."""

    def __init__(
        self,
        layers: Layer,
        strategy: Any = None,
        comm_buffer_size: int = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: Any = None,
    ) -> None:
        init_parallel_env()
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers = layers

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Call the wrapped layer."""
        return self._layers(*inputs, **kwargs)

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which gradients stay in this process."""
        return contextlib.nullcontext()

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Return the state of the wrapped layer, under its own keys."""
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(self, *args: Any, **kwargs: Any) -> tuple[list[str], list[str]]:
        """Set the state of the wrapped layer."""
        return self._layers.set_state_dict(*args, **kwargs)

    set_dict = load_dict = set_state_dict
