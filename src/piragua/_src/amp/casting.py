"""`auto_cast`: the precision that each op runs in."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

from piragua._src.core import dtypes, gpu
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import require
from piragua._src.core.flags import get_flags
from piragua._src.core.meta import Layout
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Tensor, devices
from piragua._src.dispatch.modes import AmpMode
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.traits import Amp, AmpRule
from piragua._src.ops.basic import as_type
from piragua._src.ops.creation import check_device


def _names(names: Collection[str] | None) -> frozenset[str]:
    require(not isinstance(names, str), "a custom list", names, "a list or a set of names")
    return frozenset(names or ())


def _map_tensors(function: Callable[[Tensor], Any], argument: Any) -> Any:
    def applied(leaf: Any) -> Any:
        is_dense = isinstance(leaf, Tensor) and leaf.meta.layout is Layout.DENSE
        return function(leaf) if is_dense else leaf

    return tree_map(applied, argument, lambda part: type(part) not in (list, tuple))


@dataclasses.dataclass(frozen=True)
class Policy(AmpMode):
    """The settings of an `auto_cast` block. Equal ones trace a function to the same Program."""

    level: str
    dtype: DType
    white: frozenset[str]  # the user's custom lists
    black: frozenset[str]
    promotes: bool
    is_for_gpus: bool = False  # whether calls on the host are left as they are

    def _applies(self, tensors: Sequence[Tensor]) -> bool:
        if not self.is_for_gpus:
            return True
        if state.tracer is None:
            return devices.involve_gpu(tensors)
        return state.traces_for_gpu or state.tracer.is_static_mode

    def _fixed_precision(self, rule: AmpRule) -> DType | None:
        """Return the dtype that an op runs in whatever its operands are, if there is one."""
        if not self.black.isdisjoint(rule.names):
            return dtypes.float32
        if Amp.LOW in rule.precision or not self.white.isdisjoint(rule.names):
            return self.dtype
        if Amp.ALWAYS_FLOAT32 in rule.precision:
            return dtypes.float32
        if Amp.FLOAT32 in rule.precision and self.level == "O1":
            return dtypes.float32
        return None

    def covers(self, rule: AmpRule) -> bool:
        """Tell whether a public function is converted as a whole, and not op by op."""
        if Amp.MIXED in rule.precision or Amp.PROMOTE in rule.precision:
            return True
        return self._fixed_precision(rule) is not None

    def _precision(self, rule: AmpRule, given: set[DType]) -> DType | None:
        if fixed := self._fixed_precision(rule):
            return fixed
        if Amp.MIXED in rule.precision:
            return None
        if self.level == "OD":
            return dtypes.float32
        if {self.dtype, dtypes.float32} <= given:
            return dtypes.float32 if self.promotes else self.dtype
        return None

    def call(
        self,
        function: Callable[..., Any],
        rule: AmpRule,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Call an op or a public function, with its float operands in the precision it gets."""
        tensors: list[Tensor] = []
        _map_tensors(tensors.append, [*args, *kwargs.values()])
        given = {x.dtype for x in tensors}
        dtype = self._precision(rule, given) if self._applies(tensors) else None

        def converted(x: Tensor) -> Tensor:
            is_free = x.dtype is dtypes.float32 or x.dtype in dtypes.LOW_PRECISION
            return as_type(x, dtype) if dtype and is_free else x

        with using(amp=None):
            if Amp.FIRST_ONLY in rule.precision:
                return function(*_map_tensors(converted, args[:1]), *args[1:], **kwargs)
            named = {k: x if k == "out" else _map_tensors(converted, x) for k, x in kwargs.items()}
            return function(*_map_tensors(converted, args), **named)


def _takes_effect_on_host() -> bool:
    # A `to_static` call may run eagerly at any time, so it must do the same either way.
    is_call = state.convert is not None and state.convert.may_run_eagerly
    is_program = state.tracer is not None and not is_call
    return is_program or get_flags("FLAGS_amp_on_cpu")["FLAGS_amp_on_cpu"]


def takes_effect(tensors: Sequence[Tensor] | None = None) -> bool:
    """Tell whether to mix precisions, and warn if not. Paddle does not, eagerly on a CPU.

    That is for `tensors` or, if they are not known yet, for any that there may be.
    """
    if _takes_effect_on_host():
        return True
    if gpu.loaded and (tensors is None or devices.involve_gpu(tensors)):
        return True
    warnings.warn(
        "as in Paddle, eager mixed precision has no effect on a CPU; "
        'paddle.set_flags({"FLAGS_amp_on_cpu": True}) turns it on',
        stacklevel=1,  # one place, so that it shows once
    )
    return False


def low_precision_dtype(dtype: Any) -> DType:
    """Return the DType of `dtype`, which must be float16 or bfloat16."""
    found = dtypes.as_dtype(dtype.lower() if isinstance(dtype, str) else dtype)
    require(found in dtypes.LOW_PRECISION, "dtype", dtype, "float16 or bfloat16")
    return found


class _Casting(contextlib.ContextDecorator):
    """A block under `policy`. Models enter one to turn precisions off in each of their norms."""

    def __init__(self, policy: Policy | None) -> None:
        self._policy = policy

    def _recreate_cm(self) -> _Casting:  # for each call of a function that it decorates
        return _Casting(self._policy)

    def __enter__(self) -> None:
        policy, self._before = self._policy, state.amp
        if policy is not None and not _takes_effect_on_host():
            policy = dataclasses.replace(policy, is_for_gpus=True) if takes_effect() else None
        if policy is not self._before:
            state.amp = policy

    def __exit__(self, *exception: object) -> None:
        if state.amp is not self._before:
            state.amp = self._before


def auto_cast(
    enable: bool = True,
    custom_white_list: Collection[str] | None = None,
    custom_black_list: Collection[str] | None = None,
    level: str = "O1",
    dtype: Any = "float16",
    use_promote: bool = True,
) -> _Casting:
    """In this block, run matmuls and convolutions in `dtype`.

    At level O1, ops that need range run in float32. O2 keeps almost all in `dtype`, and OD only
    those. The white list adds ops to run in `dtype`, and the black list in float32.
    Eagerly on a CPU, it needs the flag `FLAGS_amp_on_cpu`.
    """
    level = str(level).upper()
    require(level in ("O0", "OD", "O1", "O2"), "level", level, "O0, OD, O1 or O2")
    policy = None
    if enable and level != "O0":
        white, black = _names(custom_white_list), _names(custom_black_list)
        require(not white & black, "the names in both custom lists", set(white & black), "none")
        promotes = use_promote or level != "O2"
        policy = Policy(level, low_precision_dtype(dtype), white, black, promotes)
    return _Casting(policy)


def autocast(
    device_type: str | None,
    dtype: Any = "float16",
    enabled: bool = True,
    cache_enabled: bool = True,  # a hint
) -> contextlib.AbstractContextManager[None]:
    """Return `auto_cast` at level O1, from PyTorch's arguments."""
    return auto_cast(enabled, dtype=dtype)


def amp_state() -> dict[str, Any] | None:
    """Return the arguments that would repeat the present `auto_cast` block, if there is one."""
    if not isinstance(policy := state.amp, Policy):
        return None
    return {
        "enable": True,
        "custom_white_list": policy.white,
        "custom_black_list": policy.black,
        "level": policy.level,
        "dtype": policy.dtype.label,
        "use_promote": policy.promotes,
    }


class _GlobalState:
    @property
    def amp_dtype(self) -> str:
        return "float32" if state.amp is None else state.amp.dtype.label


def amp_global_state() -> _GlobalState:
    """Return an object whose `amp_dtype` names the dtype that matmuls run in."""
    return _GlobalState()


def is_autocast_enabled(device_type: Any = None) -> bool:
    """Tell whether this thread is in an enabled `auto_cast` block."""
    return state.amp is not None


def get_autocast_dtype(device_type: Any = None) -> str:
    """Return the name of the low precision. Outside `auto_cast` it is float16."""
    return "float16" if state.amp is None else state.amp.dtype.label


def is_bfloat16_supported(device: Any = None) -> bool:
    """Tell whether to offer bfloat16 on `device`."""
    check_device(device)
    return True


def is_float16_supported(device: Any = None) -> bool:
    """Tell whether to offer float16 on `device`. A CPU runs it, but gains nothing from it."""
    return devices.chosen(device) is not None
