"""Functions made of ops that run as one compiled step when their eager operands are large."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import devices
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.dispatch.calls import cached
from piragua._src.dispatch.jit import jit
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import Tensor, wrap

Function = TypeVar("Function", bound=Callable[..., Any])
MIN_ELEMENTS = 1 << 14  # on fewer, a few calls of NumPy are done before a plan has started


def fused(*fixed: str, least: int = MIN_ELEMENTS) -> Callable[[Function], Function]:
    """Mark a function for `jit`, which serves the calls with an operand of `least` elements.

    The choice depends on sizes alone, so that results never depend on earlier calls.
    """

    def decorate(function: Function) -> Function:
        compiled = jit(function, fixed=fixed)

        small = cached(function)

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            if state.tracer is None:
                for x in args:
                    if isinstance(x, Tensor) and math.prod(x.meta.shape) >= least:
                        return compiled(*args)
                if state.checker is not None and state.checker.is_looking:
                    return state.checker.step(function.__name__, function, *args)
            return small(*args)

        return cast(Function, call)

    return decorate


def fused_with_sizes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Do what `fused` does on the host, for a function whose first argument is a tuple of sizes.

    Its code reads those at run time, so new ones compile nothing. The result takes one more
    argument before them: the number of elements that the call comes to.
    """

    def traced(numbers: Tensor, *args: Any) -> Tensor:
        return function(as_sizes(numbers), *args)

    traced.__name__ = function.__name__
    compiled = jit(traced, fixed=["numbers"])

    def call(count: Size, numbers: Shape, *args: Any) -> Tensor:
        if state.tracer is None and count >= MIN_ELEMENTS and not devices.involve_gpu(args):
            return compiled(wrap(np.array(numbers, np.int64)), *args)
        return function(numbers, *args)

    return call
