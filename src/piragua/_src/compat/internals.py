"""Private functions of Paddle that packages call."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from piragua._src.autograd.modes import set_grad_enabled
from piragua._src.core import dtypes, gpu
from piragua._src.core.process_state import side_effect
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state
from piragua._src.nn.initializers import LazyGuard
from piragua._src.ops import generator
from piragua._src.ops.basic import full, meta_of, reshape
from piragua._src.ops.nn import conv
from piragua._src.ops.search import nonzero
from piragua._src.ops.slicing import concat

# What the quantizers that piragua lacks can work on. PaddleSlim reads these as it is imported.
NONE_SUPPORTED: Mapping[str, object] = types.MappingProxyType({})


def _create_tensor(
    type: object = None,
    name: str | None = None,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    persistable: bool | None = None,
) -> Tensor:
    """Return a tensor of zeros, for an op to write its result to."""
    tensor: Any = full(shape or (), 0, dtypes.as_dtype(dtype or "float32"))
    tensor.name, tensor.persistable = name or tensor.name, bool(persistable)
    return tensor


def _conv_nd(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    padding_algorithm: str | None = None,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    channel_dim: int = 1,
    op_type: str = "conv2d",
    use_cudnn: bool = True,
    name: str | None = None,
) -> Tensor:
    """Return a convolution. `channel_dim` and `op_type` only repeat what the others say."""
    convolve = conv.conv3d if meta_of(x).rank == 5 else conv.conv2d
    if padding_algorithm not in (None, "EXPLICIT"):
        padding = padding_algorithm
    return convolve(x, weight, bias, stride, padding, dilation, groups, data_format)


def _all_gather(x: Tensor) -> Tensor:
    """Return the rows of `x` in all processes."""
    from piragua._src.distributed.communication import all_gather  # it is slow to import

    parts: list[Tensor] = []
    all_gather(parts, x)
    return concat(parts)


def _restrict_nonzero(condition: Tensor, total_true_num: int) -> Tensor:
    """Return `nonzero(condition)`, which is known to have `total_true_num` rows."""
    return reshape(nonzero(condition), (total_true_num, condition.ndim))


def set_dynamic_shape(variable: Tensor, shape_list: Sequence[int]) -> None:
    """Take the hint that a loop changes the shape of `variable`. Tracing finds that by itself."""


_uses_pinned_memory = True


def use_pinned_memory(*wish: bool) -> bool | None:
    """Note, or with no argument return, the hint that loaders should lock their memory."""
    global _uses_pinned_memory
    if not wish:
        return _uses_pinned_memory
    (_uses_pinned_memory,) = wish
    return None


def initial_seed() -> int:
    """Return the seed that the global generator was last given."""
    return generator._default.initial_seed()


def _manual_program_seed(seed: int) -> None:
    """Give the default Programs a `random_seed`."""
    from piragua._src.static import program  # most eager scripts need none

    program.default_main_program().random_seed = seed
    program.default_startup_program().random_seed = seed


def default_cuda_generator(index: int) -> generator.Generator:
    """Return the generator of a GPU. All devices share one."""
    gpu.checked(index)
    return generator._default


def _has_grad() -> bool:
    return state.grad_enabled


@side_effect
def _set_has_grad(enabled: bool) -> None:
    set_grad_enabled(enabled)


@side_effect
def register_saved_tensors_hooks(
    pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
) -> None:
    """Do what `autograd.saved_tensors_hooks` does, until `reset_saved_tensors_hooks`."""
    state.saved_hooks = pack_hook, unpack_hook


@side_effect
def reset_saved_tensors_hooks() -> None:
    """Keep the tensors that gradients need as they are."""
    state.saved_hooks = None


def _no_check_dy2st_diff() -> contextlib.AbstractContextManager[None]:
    """Switch off Paddle's warnings that eager code and Programs differ. There are none here."""
    return contextlib.nullcontext()


class _Tracer:
    """Paddle's eager tracer, as far as it switches gradients on and off."""

    @property
    def _has_grad(self) -> bool:
        return _has_grad()

    @_has_grad.setter
    def _has_grad(self, enabled: bool) -> None:
        _set_has_grad(enabled)


def _dygraph_tracer() -> _Tracer | None:
    """Return the eager tracer. There is none in static mode."""
    return None if state.tracer is not None and state.tracer.is_static_mode else _Tracer()


class lazy_init_helper:
    """Tells whether this thread is inside a `LazyGuard`."""

    @property
    def state(self) -> bool:
        """Whether new parameters are left without a value."""
        return LazyGuard.nesting.depth > 0

    _state = state
