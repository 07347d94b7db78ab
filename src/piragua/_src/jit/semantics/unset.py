"""Variables that only some paths through a region set.

A Program holds zeros for such a variable on the other paths. So its tensor comes with a flag, and a
run that uses it while the flag is false stops, where eager code would raise `UnboundLocalError`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.tracer import snapshot
from piragua._src.jit.modes import current, running_line
from piragua._src.jit.semantics.effects import raise_when_run
from piragua._src.jit.watching.slots import ClosureCell, Slot

OWN_PREFIX = "_to_static"  # of the variables that rewriting adds, which are never read unset


def is_tracked(slot: Slot) -> bool:
    """Tell whether `slot` is a variable of the user's, in a call that eager code could finish."""
    tracing = current()
    is_users = type(slot) is ClosureCell and not str(slot.key).startswith(OWN_PREFIX)
    return is_users and tracing is not None and tracing.mode.may_run_eagerly


def flag_of(value: Any) -> Tensor | bool:
    """Tell whether a variable that holds `value` is set. None stands for nothing."""
    return vars(value).get("_is_set", True) if type(value) is Symbolic else value is not None


def with_flag(value: Any, flag: Tensor | bool) -> Any:
    """Return `value` as what a variable holds only if `flag` is true."""
    if type(value) is not Symbolic or flag is True:
        return value
    handle = snapshot(value)
    vars(handle)["_is_set"] = flag
    return handle


def without_flag(value: Any) -> Any:
    """Return `value` for a region to pass on, which is no use of it."""
    return value if flag_of(value) is True or value is None else snapshot(value)


def require_set(tensors: Iterable[Tensor]) -> None:
    """Have each run check the flags of some operands."""
    for tensor in tensors:
        if isinstance(flag := flag_of(tensor), Tensor):
            error = UnboundLocalError(f"a variable is used before it is set{running_line()}")
            raise_when_run(error, ~flag, is_users=False)
