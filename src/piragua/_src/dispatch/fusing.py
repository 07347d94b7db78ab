"""Functions made of ops that run as one compiled step when their eager operands are large."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from piragua._src.dispatch import kernels
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
LARGE = 1 << 14  # elements; on fewer, a few calls of NumPy are done before a plan has started


def fused(*fixed: str, least: int = LARGE) -> Callable[[Function], Function]:
    """Mark a pure function whose arguments, by position, are tensors and hashable settings.

    It returns a tensor or a tuple of them. Its code is specialised on the shapes of the `fixed`
    arguments. The choice depends on sizes alone, so that results never depend on earlier calls.
    """

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any) -> Any:
            for x in args if state.tracer is None and state.tuned else ():
                if isinstance(x, Tensor) and math.prod(x.meta.shape) >= least:
                    return kernels.compiler.call(function, fixed, args)
            return function(*args)

        return call

    return decorate
