"""`try` statements. A Program has no handlers, so they must not be needed when it runs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from piragua._src.core import sizes
from piragua._src.core.errors import TracingError
from piragua._src.dispatch import Tag, opdef_of, structure
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.ir.program import Operation
from piragua._src.jit import preamble
from piragua._src.jit.libraries import is_library
from piragua._src.jit.modes import current

_NOT_FROM_OPS = (AttributeError, ImportError, KeyError, NameError, StopIteration)


@contextlib.contextmanager
def suppressing(manager: Any) -> Iterator[None]:
    """Enter a `contextlib.suppress`, which is a handler too."""
    with manager, handled(lambda: manager._exceptions):
        yield


@contextlib.contextmanager
def handled(caught: Callable[[], Any]) -> Iterator[None]:
    """Trace the body of a `try`. Its handlers would not be there for the errors of a run."""
    tracing = current()
    if tracing is None:
        yield
        return
    block, count = current_tracer().block, len(current_tracer().block.ops)
    tracing.open_handlers += 1
    try:
        yield
    except Exception as error:
        if not isinstance(error, _NOT_FROM_OPS):
            preamble.require_known()  # it may come from taking a Reading for a plain number
        if isinstance(error, caught()) and _is_of_tracing(error):
            tracing.decline(f"a handler would catch an error of the tracing ({error})")
            tracing.failure = error
        raise
    finally:
        tracing.open_handlers -= 1
        if not tracing.doubts and any(map(_may_fail, block.ops[count:])) and _catches_ops(caught()):
            tracing.decline("its `try` stands around ops, whose errors a Program cannot catch")


def _catches_ops(kinds: Any) -> bool:
    if isinstance(kinds, tuple):
        return any(map(_catches_ops, kinds))
    return is_library(kinds.__module__) and not issubclass(kinds, _NOT_FROM_OPS)


def _may_fail(operation: Operation) -> bool:
    """Tell whether a run can raise an error here that the tracing did not."""
    if operation.definition is structure.parameter:
        return False
    metas = [value.meta for value in (*operation.inputs(), *operation.results)]
    return not (
        Tag.TOTAL in opdef_of(operation).tags
        and all(sizes.is_known(meta.shape) for meta in metas)
        and all(value.meta.dtype.kind in "fb" for value in operation.inputs())
    )


def _is_of_tracing(error: BaseException | None) -> bool:
    """Tell whether eager code might not have met `error`, or what it was raised in place of."""
    if error is None:
        return False
    if isinstance(error, TracingError) or "_is_from_region" in vars(error):
        return True
    return _is_of_tracing(error.__context__)
