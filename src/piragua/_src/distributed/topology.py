"""How `fleet` arranges the processes: on a grid, with an axis for each kind of parallelism."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from piragua._src.core.errors import require, require_count
from piragua._src.core.groups import Group
from piragua._src.core.process_state import side_effect, state_query
from piragua._src.distributed.environment import get_group, get_rank, get_world_size, new_group

_AXES = {"dp": "data", "pp": "pipe", "sharding": "sharding", "sep": "sep", "mp": "model"}
_grids: list[HybridCommunicateGroup] = []


class ParallelMode:
    """The kinds of parallelism."""

    DATA_PARALLEL, TENSOR_PARALLEL, PIPELINE_PARALLEL = 0, 1, 2
    SHARDING_PARALLEL, SEGMENT_PARALLEL = 3, 4


class HybridCommunicateGroup:
    """The groups that this process is in.

    For each of data, model, sharding, pipe and sep there are `get_*_parallel_group`, `_rank`,
    `_world_size` and `_group_src_rank`. `replicas` holds all who have the same part of the model.
    """

    @side_effect
    def __init__(self, configs: Mapping[str, Any]) -> None:
        self.global_rank, self.nranks = get_rank(), get_world_size()
        for name, degree in configs.items():
            axis, _, kind = name.rpartition("_")
            if kind == "degree" and axis not in ("dp", "mp", "sharding"):
                require(degree in (-1, 0, 1), name, degree, "1, since it is not supported")
        model, sharding = (
            max(require_count(name, configs.get(name, 1), -1), 1)
            for name in ("mp_degree", "sharding_degree")
        )
        data = configs.get("dp_degree", -1)
        data = self.nranks // (model * sharding) if data in (-1, 0, 1) else data
        fits = data * model * sharding == self.nranks
        require(fits, "the degrees", (data, model, sharding), f"factors of {self.nranks} processes")
        self.degrees = degrees = {"dp": data, "mp": model, "sharding": sharding}
        order = [axis for axis in configs.get("order", _AXES) if axis in degrees]
        require(sorted(order) == sorted(degrees), "order", order, "a list with dp, sharding and mp")
        grid = np.arange(self.nranks).reshape([degrees[axis] for axis in order])

        def along(axes: Sequence[str]) -> Group:
            moved = [order.index(axis) for axis in axes if axis in order]
            lines = np.moveaxis(grid, moved, range(len(moved)))
            lines = lines.reshape(int(np.prod(lines.shape[: len(moved)])), -1).T
            made = [new_group(line) for line in lines.tolist()]
            return next(group for group in made if group.is_member())

        self.groups = {name: along([axis]) for axis, name in _AXES.items()}
        self.replicas = along(["dp", "sharding"])
        _grids[:] = [self]

    def __getattr__(self, name: str) -> Any:
        kind, _, part = name.removeprefix("get_").partition("_parallel_")
        if group := vars(self).get("groups", {}).get(kind):
            parts = {"group": group, "rank": group.rank, "world_size": group.nranks}
            if part in (parts := parts | {"group_src_rank": group.ranks[0]}):
                return lambda: parts[part]
        raise AttributeError(f"HybridCommunicateGroup has no attribute {name!r}")

    def get_global_rank(self) -> int:
        """Return the number of this process."""
        return self.global_rank

    def get_stage_id(self) -> int:
        """Return the stage of the pipeline, of which there is one."""
        return 0

    def get_parallel_mode(self) -> int:
        """Return the `ParallelMode` that goes furthest in dividing the model."""
        if self.groups["model"].nranks > 1:
            return ParallelMode.TENSOR_PARALLEL
        is_sharded = self.groups["sharding"].nranks > 1
        return ParallelMode.SHARDING_PARALLEL if is_sharded else ParallelMode.DATA_PARALLEL


@state_query
def get_hybrid_communicate_group() -> HybridCommunicateGroup:
    """Return what `fleet.init` made. Before it, raise the error that packages catch."""
    if not _grids:
        raise AttributeError("there is no hybrid communicate group before fleet.init")
    return _grids[0]


def model_group(group: Group | None = None) -> Group:
    """Return `group`, or else the one that divides layers. One process needs no `fleet.init`."""
    if group is None and not _grids and get_world_size() == 1:
        return get_group()
    return group or get_hybrid_communicate_group().groups["model"]
