"""The steps that an ONNX graph is read into: nodes, and calls of functions."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Layout
from piragua._src.core.trees import leaves, tree_map
from piragua._src.dispatch import Symbolic, Tensor, devices, wrap
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.formats.model import FileVariable, Scope, Step, run_steps, value_in
from piragua._src.formats.onnx.operands import constant_in, is_small, of_sizes, tracked
from piragua._src.ops.basic import as_type, from_array
from piragua._src.ops.checks import provided
from piragua._src.ops.comparison import equal, where

_WIDE_UNSIGNED = (dtypes.uint32, dtypes.uint64)  # our arithmetic refuses them


@dataclasses.dataclass
class Subgraph:
    """The body of a loop, a branch or a function."""

    inputs: Sequence[FileVariable]
    steps: Sequence[Any]
    outputs: Sequence[FileVariable]

    def call(self, outer: Scope, *values: Any) -> list[Any]:
        """Trace it, and return its outputs. It sees the variables of `outer`."""
        if len(values) != len(self.inputs):
            raise ValueError(f"its graph takes {len(self.inputs)} inputs, not {len(values)}")
        scope = collections.ChainMap(dict(zip(self.inputs, values, strict=True)), outer)
        location = current_tracer().location
        run_steps(self.steps, scope)
        current_tracer().location = location
        return [value_in(scope, variable) for variable in self.outputs]


class NodeStep(NamedTuple):
    """A node that a function of the table reads."""

    step: Step
    keeps_type: bool  # whether its first result has the type of its first operand

    @property
    def location(self) -> str:
        """Which node it is."""
        return self.step.location

    def run(self, scope: Scope) -> None:
        """Trace the node, and assign its results."""
        args = tree_map(lambda x: value_in(scope, x), list(self.step.args))
        keywords = dict(self.step.keywords)
        graphs = {name: x for name, x in keywords.items() if isinstance(x, Subgraph)}
        keywords |= {name: functools.partial(x.call, scope) for name, x in graphs.items()}
        call = functools.partial(self._call, keywords)
        values = call(args) if graphs else _folded(call, args)
        if any(self.step.results[len(values) :]):
            raise NotImplementedError(f"no support for more than {len(values)} outputs")
        pairs = zip(self.step.results, values, strict=False)
        scope.update((x, value) for x, value in pairs if isinstance(x, FileVariable))

    def _call(self, keywords: dict[str, Any], args: list[Any]) -> tuple[Any, ...]:
        if (rule := _ON_SIZES.get(self.step.function)) and (decided := rule(*args)) is not None:
            return (decided,)
        try:
            return _as_tuple(self.step.function(*args, **keywords))
        except DTypeError:
            tensors = [x for x in leaves(args) if isinstance(x, Tensor)]
            if not any(x.dtype in _WIDE_UNSIGNED for x in tensors):
                raise
        first, *others = _as_tuple(self.step.function(*tree_map(_signed, args), **keywords))
        return as_type(first, tensors[0].dtype) if self.keeps_type else first, *others


def _as_tuple(answer: Any) -> tuple[Any, ...]:
    return answer if isinstance(answer, tuple) else (answer,)


def _signed(x: Any) -> Any:
    if not (isinstance(x, Tensor) and x.dtype in _WIDE_UNSIGNED):
        return x
    signed = as_type(x, dtypes.int64)
    if x.dtype is dtypes.uint32:
        return signed
    return provided(signed, signed >= 0, "no support for arithmetic on uint64 from 2**63 on")


def _folded(call: Callable[[list[Any]], tuple[Any, ...]], args: list[Any]) -> tuple[Any, ...]:
    """Return a node's results, as constants if they are small and made only of constants.

    Exporters compute axes, scales and paddings in the graph, and later ops must know those.
    """
    block = current_tracer().block
    first = len(block.ops)
    results = call(args)  # which tells their sizes
    tensors = [x for x in leaves(args) if isinstance(x, Tensor)]
    if not all(map(_is_small_and_dense, [*results, *tensors])):
        return results
    if any(constant_in(x) is None for x in tensors) or any(
        x.has_effects() for x in block.ops[first:]
    ):
        return results
    if all(constant_in(x) is not None for x in results):
        return results
    eager = tree_map(_as_eager, args)
    with using(tracer=None, tuned=False), devices.using(None):
        try:
            values = call(eager)
        except (ArithmeticError, IndexError, ValueError):  # it may be in a branch that never runs
            return results
    return tuple(from_array(x._array.copy()) for x in values)


def _is_small_and_dense(x: Any) -> bool:
    return isinstance(x, Symbolic) and x.meta.layout is Layout.DENSE and is_small(x)


def _as_eager(x: Any) -> Any:
    array = constant_in(x)
    return x if array is None else wrap(array)


# Exporters spell out `expand` with comparisons of sizes, which must keep their formulas.


def _is_equal(a: sizes.Size, b: sizes.Size) -> bool | None:
    is_apart = sizes.is_non_negative(a - b - 1) or sizes.is_non_negative(b - a - 1)
    return True if a == b else False if is_apart else None


def _decided_equal(x: Tensor, y: Tensor) -> Tensor | None:
    """Return where two tensors of sizes are equal, if their formulas tell."""
    left, right = tracked(x), tracked(y)
    if left is None or right is None:
        return None
    answers = np.asarray(np.frompyfunc(_is_equal, 2, 1)(left, right), object)
    return None if None in answers else from_array(answers.astype(bool))


def _decided_where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor | None:
    """Return the sizes that a constant condition chooses."""
    mask, left, right = constant_in(condition), tracked(x), tracked(y)
    if mask is None or left is None or right is None:
        return None
    return of_sizes(np.where(mask, left, right), x.dtype)


_ON_SIZES: dict[Any, Callable[..., Tensor | None]] = {equal: _decided_equal, where: _decided_where}


class CallStep(NamedTuple):
    """A node that a function of the file, or of ONNX's schemas, stands for."""

    body: Callable[[Sequence[Any]], Subgraph]  # which may depend on the types of the arguments
    args: Sequence[FileVariable | None]
    results: Sequence[FileVariable | None]
    location: str

    def run(self, scope: Scope) -> None:
        """Trace the function's body, and assign its results."""
        args = [value_in(scope, x) for x in self.args]
        body = self.body(args)
        values = body.call(scope, *[x for x in args if x is not None])
        scope.update(zip(filter(None, self.results), values, strict=True))
