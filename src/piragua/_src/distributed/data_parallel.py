"""Every process has the whole model, and a share of each batch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from piragua._src.core.errors import require
from piragua._src.core.groups import Group
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state, using
from piragua._src.distributed.buckets import Reducer
from piragua._src.distributed.communication import broadcast
from piragua._src.distributed.environment import as_group
from piragua._src.nn.layer import Layer
from piragua._src.nn.shards import ShardedWeight

MEGABYTE = 1 << 20


def sync_params_buffers(
    model: Layer,
    comm_group: Group | None = None,
    src_rank: int = 0,
    is_model_parallel: bool = False,
    fuse_params: bool = True,
) -> None:
    """Give every member the state that `model` has on `src_rank`.

    With `is_model_parallel`, the parameters that the members divide are left alone.
    """
    group = as_group(comm_group)
    tensors = {
        name: x
        for name, x in (*model.named_parameters(), *model.named_buffers())
        if not (getattr(x, "no_sync", False) or (is_model_parallel and x.is_distributed))
    }
    forms = [f"{name}: {x.dtype.label}{list(x.meta.shape)}" for name, x in tensors.items()]
    first, *others = group.gathered(forms)
    for rank, other in zip(group.ranks[1:], others, strict=True):
        if other != first:
            odd = min(set(first) ^ set(other), default="the order of their parameters")
            raise ValueError(f"the models of ranks {group.ranks[0]} and {rank} differ in {odd}")
    with using(tracer=None):
        for tensor in tensors.values():
            broadcast(tensor, src_rank, group)


class Wrapper(Layer):
    """A layer around another, whose state it shows under the same keys."""

    _reducer: Reducer | None = None

    def __init__(self, layers: Layer) -> None:
        require(isinstance(layers, Layer), "the model", layers, "a Layer")
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers = layers

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Call the wrapped layer."""
        if state.tracer is None:
            self.watch_parameters()
        return self._layers(*inputs, **kwargs)

    def watch_parameters(self) -> None:
        """Average the gradients of the parameters that are trained now."""
        if self._reducer:
            self._reducer.watch(self.parameters())

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Keep the gradients of a block in this process. The next `backward` averages them too."""
        reducer = self._reducer
        was_active = reducer and reducer.is_active
        try:
            if reducer:
                reducer.is_active = False
            yield
        finally:
            if reducer:
                reducer.is_active = bool(was_active)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reducer": None}  # a copy, such as a moving average, is not trained

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Return the state of the wrapped layer, under its own keys."""
        return self._layers.state_dict(*args, **kwargs)

    def sharded_state_dict(self, structured_name_prefix: str = "") -> dict[str, ShardedWeight]:
        """Return the shards of the wrapped layer, under its own keys."""
        return self._layers.sharded_state_dict(structured_name_prefix)

    def set_state_dict(self, *args: Any, **kwargs: Any) -> tuple[list[str], list[str]]:
        """Set the state of the wrapped layer."""
        return self._layers.set_state_dict(*args, **kwargs)

    set_dict = load_dict = set_state_dict


class DataParallel(Wrapper):
    """Starts a layer from the first member's state, and averages its gradients over the group.

    Buffer sizes are the megabytes of a bucket. Unused parameters are always allowed for.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: Any = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: Group | None = None,
    ) -> None:
        super().__init__(layers)
        self.group, self.find_unused_parameters = as_group(group), find_unused_parameters
        if self.group.world_size > 1:
            sync_params_buffers(layers, self.group, self.group.ranks[0])
            limits = last_comm_buffer_size * MEGABYTE, comm_buffer_size * MEGABYTE
            self._reducer = Reducer(self.group, limits)
            self.watch_parameters()

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Return `loss`. Old scripts call this and the next, whose work `backward` does."""
        return loss

    def apply_collective_grads(self) -> None:
        """Leave the gradients as they are: `backward` has averaged them."""


def fused_allreduce_gradients_with_group(
    parameter_list: Sequence[Tensor], group: Group | None, bucket_size: int = 128 * MEGABYTE
) -> None:
    """Average the gradients of some parameters now."""
    if as_group(group).world_size > 1:
        trained = [param for param in parameter_list if not param.stop_gradient]
        Reducer(as_group(group), (bucket_size, bucket_size)).average(trained)
