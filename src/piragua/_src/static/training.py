"""What static training scripts use around a model: state, metrics, averages and placement."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from piragua._src.core import dtypes, gpu
from piragua._src.core.errors import ArgumentError
from piragua._src.core.names import unique_name
from piragua._src.core.places import CPUPlace, CUDAPlace
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.ops.basic import as_type, cast, detach, full, meta_of, reshape
from piragua._src.ops.checks import provided
from piragua._src.ops.comparison import maximum, minimum
from piragua._src.ops.creation import check_device, iota
from piragua._src.ops.gather import scatter_at, take_along
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.scans import running_sum
from piragua._src.ops.slicing import slice_axis
from piragua._src.static.program import default_main_program


def create_global_var(
    shape: Sequence[int],
    value: Any,
    dtype: Any,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return a tensor that the startup program fills with `value`, and that outlives each run."""
    with using(tracer=None):
        tensor: Any = full(shape, value, dtype)
    tensor.name, tensor.persistable = name or unique_name("global_var"), persistable
    if state.tracer is not None:
        current_tracer().parameter_name(tensor)
    return tensor


def _scores_and_labels(input: Tensor, label: Tensor, user: str) -> tuple[Tensor, Tensor]:
    if meta_of(input, "input").rank != 2 or meta_of(label, "label").dtype.kind not in "iu":
        raise ArgumentError(f"{user}: input must have 2 axes, and label must hold integers")
    return detach(input), as_type(reshape(label, (input.meta.shape[0], 1)), dtypes.int64)


def accuracy(
    input: Tensor, label: Tensor, k: Any = 1, correct: Any = None, total: Any = None
) -> Tensor:
    """Return the share of rows whose label is among their `k` highest scores."""
    scores, label = _scores_and_labels(input, label, "accuracy")
    rows, classes = scores.meta.shape
    place = minimum(maximum(label, 0), classes - 1)
    own = take_along(scores, place, 1)
    ahead = (scores > own) | ((scores == own) & (iota(classes) < label))
    is_hit = (reduce_sum(cast(ahead, dtypes.int64), 1, True) < k) & (place == label) & (own == own)
    hits, count = reduce_sum(cast(is_hit, dtypes.int64), None), full((), rows, dtypes.int64)
    for target, value in ((correct, hits), (total, count)):
        if target is not None:
            overwrite(target, cast(value, dtypes.int32))
    return cast(hits, dtypes.float32) / cast(maximum(count, 1), dtypes.float32)


def auc(
    input: Tensor,
    label: Tensor,
    curve: str = "ROC",
    num_thresholds: int = 4095,
    topk: int = 1,
    slide_steps: int = 1,
    ins_tag_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a batch's area under the ROC curve, and its positives and negatives by threshold.

    The last column of `input` is the probability of a positive.
    """
    if curve != "ROC" or ins_tag_weight is not None:
        raise NotImplementedError("auc: curve must be ROC, and ins_tag_weight None")
    for option, value in (("topk", topk), ("slide_steps", slide_steps)):
        if value != 1:
            raise NotImplementedError(f"auc: {option} must be 1, not {value}; see metric.Auc")
    scores, label = _scores_and_labels(input, label, "auc")
    chance = slice_axis(scores, 1, -1, scores.meta.shape[1])
    chance = provided(chance, (chance >= 0) & (chance <= 1), "auc: input must be from 0 to 1")
    bins = cast(chance * num_thresholds, dtypes.int64)
    empty = full((num_thresholds + 1,), 0, dtypes.int64)
    positives, negatives = (
        scatter_at(empty, [bins], cast(flags, dtypes.int64), 0, "add")
        for flags in (label > 0, label == 0)
    )
    above, below = cast(positives, dtypes.float64), cast(negatives, dtypes.float64)
    area = reduce_sum(above * (running_sum(below, 0) - below / 2), None)
    pairs = reduce_sum(above, None) * reduce_sum(below, None)
    return area / maximum(pairs, 1), reshape(positives, (1, -1)), reshape(negatives, (1, -1))


class ExponentialMovingAverage:
    """Keeps a moving average of the default main program's parameters.

    With `thres_steps` the decay is at most `(1 + thres_steps) / (10 + thres_steps)`.
    """

    def __init__(
        self, decay: float = 0.999, thres_steps: Tensor | None = None, name: str | None = None
    ) -> None:
        self._program, self._decay, self._steps = default_main_program(), decay, thres_steps
        parameters: list[Any] = self._program.all_parameters()
        self._averages: dict[Any, Any] = {
            x: create_global_var(x.shape, 0, x.dtype, True, name=unique_name(f"{x.name}_ema"))
            for x in parameters
            if getattr(x, "do_model_average", None)
        }
        # The weight that the averages have gathered so far; they start from zero.
        self._mass: Any = create_global_var([], 0, "float64", True, name=unique_name("ema_mass"))
        self._kept: dict[str, Any] = {}

    def update(self) -> None:
        """Add to the Program the ops that move the averages. Call it after `minimize`."""
        with using(grad_enabled=False):
            decay = full((), self._decay, dtypes.float64)
            if self._steps is not None:
                steps = cast(reshape(self._steps, ()), dtypes.float64)
                decay = minimum(decay, (steps + 1) / (steps + 10))
            overwrite(self._mass, self._mass * decay + (1 - decay))
            for parameter, average in self._averages.items():
                share = cast(1 - decay, parameter.dtype)
                overwrite(average, average + (parameter - average) * share)

    @contextlib.contextmanager
    def apply(self, executor: Any, need_restore: bool = True) -> Iterator[None]:
        """Give the parameters their averages, and with `need_restore` undo that after the block."""
        held = {name: gpu.to_host(x._array) for name, x in self._program.bound().items()}
        self._kept = {x.name: held[x.name].copy() for x in self._averages}
        if mass := float(held[self._mass.name]):
            averages = {x.name: held[mean.name] / mass for x, mean in self._averages.items()}
            self._program.set_state_dict(averages)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Any) -> None:
        """Give the parameters the values that they had before `apply`."""
        self._program.set_state_dict(self._kept)


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """Return `device_count` places, or as many as the environment variable CPU_NUM says."""
    count = int(os.environ.get("CPU_NUM", 1)) if device_count is None else device_count
    return [CPUPlace() for _ in range(count)]


def cuda_places(device_ids: Sequence[int] | None = None) -> list[CUDAPlace]:
    """Return the places of these GPUs, by default all. It is an error if one is missing."""
    return [CUDAPlace(index) for index in device_ids or range(gpu.count() or 1)]


@contextlib.contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Mark a block of code. It changes no name and no result."""
    yield


@contextlib.contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Name the device for the ops of a block."""
    check_device(device or None)
    yield
