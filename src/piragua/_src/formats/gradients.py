"""Keeps a gradient that differs from that of the ops which a file holds, such as a PyLayer's.

The gradient is traced into a Program of its own, which is saved as an attribute that Paddle passes
over. Its inputs are the gradients of the outputs and then the saved tensors.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from piragua._src.autograd.functional import grad
from piragua._src.autograd.py_layer import pylayer
from piragua._src.core import dtypes
from piragua._src.core.trees import as_list
from piragua._src.dispatch import OpDef, Tensor, structure
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import current_tracer, trace
from piragua._src.formats.forms import WRITERS
from piragua._src.formats.model import Model
from piragua._src.ir.program import Program
from piragua._src.ops.basic import filled_like, full
from piragua._src.ops.checks import provided
from piragua._src.runtime.interpreter import Interpreter

Backward = Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor | None]]


class TracedGradient(NamedTuple):
    """A call as `pylayer` takes it, with a Program in the place of its Python function."""

    outputs: Sequence[Tensor]
    inputs: Sequence[Tensor]
    saved: Sequence[Tensor]
    program: Program
    given: list[bool]  # for each input, whether the Program gives a gradient


@dataclasses.dataclass(frozen=True, eq=False)
class SavedGradient:
    """The `backward` of a `pylayer` that was read from a file."""

    model: Model
    given: Sequence[bool]

    def __call__(self, grads: Sequence[Tensor], saved: Sequence[Tensor]) -> list[Tensor | None]:
        """Return the gradient of each input, or None."""
        tensors = [*grads, *saved]
        if state.tracer is None:
            metas = {name: x.meta for name, x in zip(self.model.inputs, tensors, strict=True)}
            found = iter(Interpreter(self.model.program(metas))(*tensors))
        else:
            found = iter(self.model.call(tensors, {}))
        return [next(found) if is_given else None for is_given in self.given]


def without_gradient(outputs: Sequence[Tensor], inputs: Sequence[Tensor | None]) -> list[Tensor]:
    """Return the results of a PyLayer that Paddle saved. Working out their gradient is an error."""

    def refuse(grads: Sequence[Tensor], saved: Sequence[Tensor]) -> list[Tensor]:
        message = "the model holds a PyLayer, whose backward Paddle does not save"
        return [provided(filled_like(x, 0), full((), False, dtypes.bool_), message) for x in saved]

    floats = [x for x in inputs if isinstance(x, Tensor) and x.dtype.kind in "fc"]
    return pylayer(outputs, floats, floats, refuse)


def traced_gradient(
    op: OpDef[Any], operands: tuple[Any, ...], attrs: tuple[Any, ...]
) -> TracedGradient:
    """Compute the results of an op that has `Tag.OWN_GRADIENT`, and trace that gradient."""
    if op is pylayer:
        backward = attrs[0]
        name = getattr(getattr(backward, "layer", None), "__name__", "a loaded model")
        outputs, inputs, saved = operands
        return _traced(name, outputs, inputs, saved, backward)

    def pull(grads: Sequence[Tensor], saved: Sequence[Tensor]) -> list[Tensor | None]:
        wanted = [x for x in saved if x.dtype.kind in "fc"]
        for x in wanted:
            x.stop_gradient = False
        found = iter(grad(op(*saved, *attrs), wanted, grads, create_graph=True, allow_unused=True))
        return [next(found) if x.dtype.kind in "fc" else None for x in saved]

    rule: Any = WRITERS.get(op, op.decompose)
    return _traced(op.label, as_list(rule(*operands, *attrs)), operands, operands, pull)


def _traced(
    name: str,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    saved: Sequence[Tensor],
    backward: Backward,
) -> TracedGradient:
    given: list[bool] = []

    def run(*tensors: Tensor) -> list[Tensor]:
        current_tracer().sizes_as_tensors = True
        grads = backward(tensors[: len(outputs)], tensors[len(outputs) :])
        given.extend(each is not None for each in grads)
        return [each for each in grads if each is not None]

    try:
        with using(grad_enabled=True):
            program = trace(run, {f"x{n}": x.meta for n, x in enumerate((*outputs, *saved))})
    except Exception as error:
        reason = f"its own gradient cannot be made part of a Program: {error}"
        raise NotImplementedError(f"cannot save {name}: {reason}") from error
    return TracedGradient(outputs, inputs, [*saved, *_made_inputs(program)], program, given)


def _made_inputs(program: Program) -> list[Tensor]:
    """Turn the weights that a Program reads into its last inputs, and return them."""
    reads = [op for op in program.block.ops if op.definition is structure.parameter]
    weights = [program.parameters[op.attrs["parameter_name"]] for op in reads]
    for op in reads:
        name, shape, dtype = op.attrs.values()
        op.definition = structure.data
        op.attrs = {"name": f"weight {name}", "shape": shape, "dtype": dtype, "lod_level": 0}
    return weights
