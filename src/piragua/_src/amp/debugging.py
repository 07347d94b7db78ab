"""`amp.debugging`: the switches of the checker, and checks of single tensors and layers."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.amp.checking import Selection, Summary, checker, describe, report
from piragua._src.core import dtypes
from piragua._src.core.errors import require
from piragua._src.core.flags import get_flags, set_flags
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Effect, Tag, Tensor, op
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tracer import user_line
from piragua._src.ops.basic import assign

__all__ = [
    "DebugMode",
    "TensorCheckerConfig",
    "check_layer_numerics",
    "check_numerics",
    "collect_operator_stats",
    "disable_operator_stats_collection",
    "disable_tensor_checker",
    "enable_operator_stats_collection",
    "enable_tensor_checker",
]

_CHECKS, _COUNTS = "FLAGS_check_nan_inf", "FLAGS_low_precision_op_list"


class DebugMode(enum.Enum):
    """What a check does. It raises, or prints: NaN and infinities, also large values, or all."""

    CHECK_NAN_INF_AND_ABORT = 0
    CHECK_NAN_INF = 1
    CHECK_ALL_FOR_OVERFLOW = 2
    CHECK_ALL = 3


class TensorCheckerConfig:
    """Which ops `enable_tensor_checker` checks, and how.

    `debug_step` is a range of calls of that function. Findings go to a log in `output_dir`. Each
    names the user's line, whatever `stack_height_limit` is.
    """

    def __init__(
        self,
        enable: bool,
        debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT,
        output_dir: str | None = None,
        checked_op_list: Sequence[str] | None = None,
        skipped_op_list: Sequence[str] | None = None,
        debug_step: Sequence[int] | None = None,
        stack_height_limit: int = 1,
    ) -> None:
        require(isinstance(debug_mode, DebugMode), "debug_mode", debug_mode, "a DebugMode")
        lists = {"checked_op_list": checked_op_list, "skipped_op_list": skipped_op_list}
        for name, given in (lists | {"debug_step": debug_step}).items():
            require(isinstance(given, list | tuple | None), name, given, "a list")
        is_range = debug_step is None or (len(debug_step) == 2 and debug_step[0] < debug_step[1])
        require(is_range, "debug_step", debug_step, "a start and a later end")
        self.enable, self.debug_mode, self.output_dir = enable, debug_mode, output_dir
        self.checked_op_list, self.skipped_op_list = checked_op_list, skipped_op_list
        self.debug_step, self.stack_height_limit = debug_step, stack_height_limit
        self.current_step_id = 0

    def update_and_check_step_id(self) -> bool:
        """Count a step, and tell whether it is to be checked."""
        step, self.current_step_id = self.current_step_id, self.current_step_id + 1
        return self.enable and (self.debug_step is None or step in range(*self.debug_step))


def _own_names(names: Sequence[str] | None) -> set[str]:
    """Add what Paddle's older names for ops, such as `elementwise_div`, stand for."""
    arithmetic = {"sub": "subtract", "mul": "multiply", "div": "divide", "max": "maximum"}
    found = set(names or ())
    for name in [name for name in found if name.startswith("elementwise_")]:
        short = name.removeprefix("elementwise_")
        found.add((arithmetic | {"min": "minimum"}).get(short, short))
    return found | {name.removesuffix("_v2").removeprefix("reduce_") for name in found}


def enable_tensor_checker(checker_config: TensorCheckerConfig) -> None:
    """Check the result of each op from now on, in gradients and in Programs too."""
    config = checker_config
    if not config.update_and_check_step_id():
        disable_tensor_checker()
        return
    lists = _own_names(config.checked_op_list), _own_names(config.skipped_op_list)
    checker.selection = Selection(*lists, config.output_dir)
    set_flags({_CHECKS: True, f"{_CHECKS}_level": config.debug_mode.value})


def disable_tensor_checker() -> None:
    """Stop checking."""
    checker.selection = Selection()
    set_flags({_CHECKS: False, f"{_CHECKS}_level": 0})


@op(name="pd_op.check_numerics", effects=[Effect.OUTPUT], tags=Tag.HOST_KERNEL)
def _summarize(x: Meta, subject: str, level: int) -> tuple[Meta, Meta]:
    """Report on `x`, and return the two halves of its `Summary`."""
    return Meta((3,), dtypes.int64), Meta((3,), dtypes.float32)


@_summarize.reference
def _(x: Array, subject: str, level: int) -> tuple[Array, Array]:
    if (text := describe(x, subject, level)) is not None:
        report(text, level)
    found = Summary.of(x)
    return np.array(found[:3], np.int64), np.array(found[3:], np.float32)


def check_numerics(
    tensor: Tensor,
    op_type: str,
    var_name: str,
    debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT,
) -> tuple[Tensor, Tensor]:
    """Check a tensor. Return its counts of NaN, infinity and zero, and its max, min and mean."""
    require(isinstance(debug_mode, DebugMode), "debug_mode", debug_mode, "a DebugMode")
    subject = f"{var_name} of {op_type}, from {user_line()}"
    counts, values = _summarize(tensor.detach(), subject, debug_mode.value)
    return counts, values


def check_layer_numerics(func: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Decorate a Layer's `forward`, to check its ops and its first input's gradient."""

    @functools.wraps(func)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        if not (args and isinstance(args[0], Tensor)):
            raise RuntimeError("check_layer_numerics: the first input must be a Tensor")
        before = get_flags(_CHECKS)
        set_flags({_CHECKS: True})
        try:
            given = _watched(args[0], f"the input of {func.__qualname__}")
            return func(self, given, *args[1:], **kwargs)
        finally:
            set_flags(before)

    return forward


def _watched(x: Tensor, name: str) -> Tensor:
    """Return `x`, as a tensor whose gradient is checked."""
    if x.stop_gradient or not state.grad_enabled:
        return x

    def check(grad: Tensor) -> None:
        check_numerics(grad, name, "the gradient")

    copy = assign(x)
    copy.register_hook(check)
    return copy


def enable_operator_stats_collection() -> None:
    """Start counting the calls of each op, by the dtype that it computes in."""
    checker.counts.clear()
    set_flags({_COUNTS: 1})


def disable_operator_stats_collection() -> None:
    """Stop counting, and print the counts."""
    if not get_flags(_COUNTS)[_COUNTS]:
        return
    set_flags({_COUNTS: 0})
    row = "{:<40}{:>12}{:>12}{:>12}{:>12}"
    print(row.format("Op Name", "FP16 Calls", "BF16 Calls", "FP32 Calls", "Other Calls"))
    for name, counts in sorted(checker.counts.items()):
        known = [counts[dtype] for dtype in (dtypes.float16, dtypes.bfloat16, dtypes.float32)]
        print(row.format(name, *known, counts.total() - sum(known)))


@contextlib.contextmanager
def collect_operator_stats() -> Iterator[None]:
    """Count the ops of a block, and print the counts when it ends."""
    enable_operator_stats_collection()
    try:
        yield
    finally:
        disable_operator_stats_collection()
