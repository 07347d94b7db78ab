"""`print`, `assert` and `raise` as operations, which call back into Python when a Program runs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.control.values import as_tensor
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tensor, op, wrap
from piragua._src.dispatch.state import state
from piragua._src.jit.templates import filled, found_in, hollowed
from piragua._src.ops.checks import ensure


@op(effects=["output"])
def call_python(condition: Meta, values: Sequence[Meta], function: Any) -> tuple[()]:
    """Call `function` with `values` if `condition` holds."""
    return ()


@call_python.reference
def _(condition: Array, values: Sequence[Array], function: Any) -> tuple[()]:
    if condition.item():
        function(*map(wrap, values))
    return ()


def when_run(function: Callable[..., Any], values: Any = (), condition: Any = True) -> None:
    """Have each run call `function(*values)`. A file cannot hold Python, so an export omits it."""
    template = hollowed(values)

    def call(*tensors: Tensor) -> None:
        function(*filled(template, iter(tensors)))

    if not (state.convert and state.convert.is_export):
        call_python(as_tensor(condition), found_in(values, Tensor), call)


def print_(*values: Any, **options: Any) -> None:
    """`print`, each time that the Program comes here."""
    when_run(lambda *shown: print(*shown, **options), values)


def raise_when_run(error: BaseException, condition: Any = True) -> None:
    """Have each run that comes here raise `error`, if `condition` holds."""
    if state.convert and state.convert.is_export:  # a file holds it as Paddle's assert op
        ensure(~as_tensor(condition), f"{type(error).__name__}: {error}".removesuffix(": "))
        return
    error = error.with_traceback(None)

    def fail() -> None:
        raise copy.copy(error)

    when_run(fail, (), condition)


def raised(error: Any) -> Any:
    """Mark what a `raise` statement raises, which may be meant for only some runs."""
    error = error() if isinstance(error, type) else error
    if isinstance(error, Exception):
        vars(error)["_is_deliberate"] = True
    return error


def is_deliberate(error: BaseException) -> bool:
    """Tell whether the user's own `raise` or `assert` made `error`."""
    return "_is_deliberate" in vars(error)
