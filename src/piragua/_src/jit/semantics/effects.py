"""`print`, `assert` and `raise` as operations, which call back into Python when a Program runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from piragua._src.control.values import as_tensor
from piragua._src.core.meta import Meta
from piragua._src.core.readings import Reading, fixed
from piragua._src.dispatch import Array, Effect, Tensor, op, wrap
from piragua._src.ir.program import Operation
from piragua._src.jit.modes import Mode, current
from piragua._src.jit.semantics import numbers
from piragua._src.jit.semantics.templates import filled, found_in, replaced, structure_of
from piragua._src.ops.checks import ensure


@op(effects=[Effect.OUTPUT])
def call_python(condition: Meta, values: Sequence[Meta], function: Any) -> tuple[()]:
    """Call `function` with `values` if `condition` holds."""
    return ()


@call_python.reference
def _(condition: Array, values: Sequence[Array], function: Any) -> tuple[()]:
    if condition.item():
        function(*map(wrap, values))
    return ()


def _is_export() -> bool:
    tracing = current()
    return tracing is not None and tracing.mode is Mode.EXPORT


def print_(*values: Any, **options: Any) -> None:
    """`print`, each time that the Program comes here. A file cannot hold it."""
    values = tuple(x if found_in(x, Tensor) else str(x) for x in values)  # as they are by now
    values = replaced(values, fixed)
    template, tensors = structure_of(values), found_in(values, Tensor)
    roles = list(map(numbers.role_of, tensors))
    have_gradients = [not tensor.stop_gradient for tensor in tensors]

    def show(*given: Tensor) -> None:
        for tensor, has_gradient in zip(given, have_gradients, strict=True):
            tensor.stop_gradient = not has_gradient
        print(*filled(template, map(numbers.as_python, given, roles)), **options)

    if not _is_export():
        call_python(as_tensor(True), tensors, show)


@dataclasses.dataclass(frozen=True, eq=False)
class _Raising:
    error: BaseException

    def __call__(self) -> None:
        error = type(self.error).__new__(type(self.error))  # its `__init__` may take anything
        error.args = self.error.args
        vars(error).update(vars(self.error))
        raise error


def raise_when_run(error: BaseException, condition: Any = True, is_users: bool = True) -> None:
    """Have each run that comes here raise `error`, if `condition` holds."""
    if is_users and (tracing := current()) and tracing.open_handlers:
        tracing.decline("a tensor decides whether it raises an error inside a `try`")
    for number in found_in((error.args, vars(error)), Reading):
        fixed(number)
    if _is_export():  # a file holds it as Paddle's assert op
        ensure(~as_tensor(condition), f"{type(error).__name__}: {error}".removesuffix(": "))
    else:
        call_python(as_tensor(condition), [], _Raising(error.with_traceback(None)))


def only_raises(operation: Operation) -> bool:
    """Tell whether all that an operation can do is to stop a run."""
    return operation.definition is ensure or isinstance(operation.attrs.get("function"), _Raising)


def raised(error: Any) -> Any:
    """Mark what a `raise` statement raises, which may be meant for only some runs."""
    error = error() if isinstance(error, type) else error
    if isinstance(error, Exception):
        vars(error)["_is_deliberate"] = True
    return error


def is_deliberate(error: BaseException) -> bool:
    """Tell whether the user's own `raise` or `assert` made `error`."""
    return "_is_deliberate" in vars(error)
