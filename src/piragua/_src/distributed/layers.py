"""Layers whose weights the members of a group divide. Without `mp_group`, it is `fleet`'s."""

from __future__ import annotations

import contextlib
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.errors import require
from piragua._src.core.groups import Group
from piragua._src.dispatch import Tensor
from piragua._src.distributed.blocks import build_sharded_state_dict
from piragua._src.distributed.streams import MODEL_PARALLEL_RNG, get_rng_state_tracker
from piragua._src.distributed.topology import model_group
from piragua._src.nn.layer import Layer
from piragua._src.nn.shards import ShardedWeight
from piragua._src.ops.checks import within
from piragua._src.ops.nn import parallel
from piragua._src.ops.nn.linear import linear

__all__ = [
    "ColumnParallelLinear",
    "ParallelCrossEntropy",
    "RowParallelLinear",
    "VocabParallelEmbedding",
]


class _Divided(Layer):
    def __init__(self, mp_group: Group | None) -> None:
        super().__init__(dtype=dtypes.default_float().label)
        group = self.model_parallel_group = model_group(mp_group)
        self.rank, self.world_size, self.is_mp = group.rank, group.nranks, group.nranks > 1

    def _share(self, shape: list[int], axis: int, attr: Any, is_bias: bool = False) -> Any:
        """Return this member's block of a new parameter."""
        what = f"a multiple of the {self.world_size} ranks"
        require(shape[axis] % self.world_size == 0, "a divided size", shape[axis], what)
        shape[axis] //= self.world_size
        tracker = get_rng_state_tracker()
        is_own = self.is_mp and MODEL_PARALLEL_RNG in tracker.states_
        with tracker.rng_state() if is_own else contextlib.nullcontext():
            param = self.create_parameter(shape, attr, self._dtype, is_bias)
        if self.is_mp:
            param.is_distributed, param.split_axis = True, axis
            param._split_place = self.rank, self.world_size
        return param

    def _place(self) -> tuple[int, int, int]:
        return self.rank, self.world_size, self.model_parallel_group.id

    def _summed(self, x: Tensor) -> Tensor:
        return parallel.mp_allreduce_sum(x, self.model_parallel_group.id) if self.is_mp else x

    def sharded_state_dict(self, structured_name_prefix: str = "") -> dict[str, ShardedWeight]:
        """Return the parameters, with their places in the whole ones."""
        return build_sharded_state_dict(self.state_dict(), prefix=structured_name_prefix)


class ColumnParallelLinear(_Divided):
    """A linear layer that divides its outputs. With `gather_output`, all members get all."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        has_bias: bool | None = None,
        gather_output: bool = True,
        fuse_matmul_bias: bool = False,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group)
        self.gather_output = gather_output
        self.weight = self._share([in_features, out_features], 1, weight_attr)
        self.bias = self._share([out_features], 0, None, True) if has_bias else None

    def forward(self, x: Tensor) -> Tensor:
        """Return `x @ weight + bias`. Every member has the same `x`."""
        x = parallel.c_identity(x, self.model_parallel_group.id) if self.is_mp else x
        part = linear(x, self.weight, self.bias)
        return (
            parallel.c_concat(part, *self._place()) if self.gather_output and self.is_mp else part
        )


class RowParallelLinear(_Divided):
    """A linear layer that divides its inputs. With `input_is_parallel`, they come divided."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        has_bias: bool = True,
        input_is_parallel: bool = False,
        fuse_matmul_bias: bool = False,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group)
        self.input_is_parallel = input_is_parallel
        self.weight = self._share([in_features, out_features], 0, weight_attr)
        self.bias = self.create_parameter(
            [out_features], None if has_bias else False, self._dtype, True
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return `x @ weight + bias`, whole, on every member."""
        if self.is_mp and not self.input_is_parallel:
            x = parallel.c_split(x, *self._place())
        product = self._summed(linear(x, self.weight))
        return product if self.bias is None else product + self.bias


class VocabParallelEmbedding(_Divided):
    """An embedding that divides its rows."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        weight_attr: Any = None,
        mp_group: Group | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(mp_group)
        self.num_embeddings = num_embeddings
        self.weight = self._share([num_embeddings, embedding_dim], 0, weight_attr)
        self.vocab_start_index = self.rank * num_embeddings // self.world_size

    def forward(self, x: Tensor) -> Tensor:
        """Return the vector of each id, on every member."""
        ids = within(x, 0, self.num_embeddings - 1, "the ids")
        return self._summed(parallel.partial_embedding(self.weight, ids, self.vocab_start_index))


class ParallelCrossEntropy(_Divided):
    """The softmax cross-entropy of logits whose classes are divided."""

    def __init__(
        self, mp_group: Group | None = None, name: str | None = None, ignore_index: int = -100
    ) -> None:
        super().__init__(mp_group)
        self.ignore_index = ignore_index

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        """Return the loss of each sample, with a last axis of length 1."""
        return parallel.partial_cross_entropy(input, label, self.ignore_index, *self._place())
