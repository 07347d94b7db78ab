"""Functions made of ops that run as one compiled step when their eager operands are large."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

from piragua._src.dispatch.jit import jit
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
MIN_ELEMENTS = 1 << 14  # on fewer, a few calls of NumPy are done before a plan has started


def fused(*fixed: str, least: int = MIN_ELEMENTS) -> Callable[[Function], Function]:
    """Mark a function for `jit`, which serves the calls with an operand of `least` elements.

    The choice depends on sizes alone, so that results never depend on earlier calls.
    """

    def decorate(function: Function) -> Function:
        compiled = jit(function, fixed=fixed)

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            if state.tracer is None:
                for x in args:
                    if isinstance(x, Tensor) and math.prod(x.meta.shape) >= least:
                        return compiled(*args)
            return function(*args)

        return cast(Function, call)

    return decorate
