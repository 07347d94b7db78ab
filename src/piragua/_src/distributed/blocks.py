"""Describes tensors as blocks of whole weights, for sharded checkpoints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from piragua._src.core.errors import require
from piragua._src.core.groups import Group
from piragua._src.dispatch import Tensor
from piragua._src.distributed.topology import model_group
from piragua._src.nn.shards import ShardedWeight


def block_of(key: str, x: Tensor, axis: int = 0, rank: int = 0, nranks: int = 1) -> ShardedWeight:
    """Describe `x` as one of `nranks` equal blocks of a weight."""
    shape = x.meta.shape
    whole = tuple(length * nranks if n == axis else length for n, length in enumerate(shape))
    offset = tuple(length * rank if n == axis else 0 for n, length in enumerate(shape))
    return ShardedWeight(key, x, shape, whole, offset)


def split_of(x: Any) -> tuple[int, ...]:
    """Return the axis, the rank and the number of ranks of a parameter that a layer divides."""
    return (x.split_axis, *x._split_place) if hasattr(x, "_split_place") else ()


def shard_weight(key: str, weight: Tensor, axis: int, group: Group) -> ShardedWeight:
    """Describe `weight` as this member's block along `axis`."""
    require(0 <= axis < weight.ndim, "axis", axis, f"an axis of {list(weight.meta.shape)}")
    return block_of(key, weight, axis, group.rank, group.nranks)


def build_sharded_state_dict(
    state_dict: Mapping[str, Tensor], shard_rules: Mapping[str, int] | None = None, prefix: str = ""
) -> dict[str, ShardedWeight]:
    """Describe a state. `shard_rules` gives the axis of each weight that is divided."""
    rules = shard_rules or {}
    return {
        prefix + key: shard_weight(prefix + key, x, rules[key], model_group())
        if key in rules
        else block_of(prefix + key, x, *split_of(x))
        for key, x in state_dict.items()
    }
