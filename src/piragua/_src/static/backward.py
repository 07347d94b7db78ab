"""Adding the operations of a gradient to a Program."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from piragua._src.autograd import versions
from piragua._src.autograd.leaves import as_seeds, as_tensors
from piragua._src.core.errors import require_type
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.state import state, using
from piragua._src.static.builder import owner_of
from piragua._src.static.program import Program


def _program_of(tensor: Any, user: str) -> Program | None:
    require_type(tensor, Symbolic, f"{user}: expected a tensor of a Program")
    return owner_of(tensor._value.block)


def _tensors(program: Program | None, items: Iterable[Any] | None, what: str) -> list[Tensor]:
    require_type(items, list | tuple | set | None, f"{what} must be a list or a set")
    found = [program.find(x) if program and isinstance(x, str) else x for x in items or ()]
    return as_tensors(found, what)


def gradients(
    targets: Any, inputs: Any, target_gradients: Any = None, no_grad_set: Any = None
) -> list[Tensor | None]:
    """Return the gradient of `targets` for each of `inputs`, or None where none arrives."""
    outputs = as_tensors(targets, "gradients: targets")
    if not outputs:
        raise ValueError("gradients: targets is empty")
    program = _program_of(outputs[0], "gradients")
    seeds = as_seeds(target_gradients, len(outputs), "gradients: target_gradients")
    blocked = _tensors(program, no_grad_set, "gradients: no_grad_set")
    sources = as_tensors(inputs, "gradients: inputs")
    with using(tracer=program.builder if program else state.tracer):
        return versions.gradients(outputs, sources, seeds, create_graph=True, blocked=blocked)


def _persistable(program: Program) -> list[Tensor]:
    marked = [x for x in program.builder.handles() if x.persistable]
    return [*program.all_parameters(), *marked]


def append_backward(
    loss: Tensor,
    parameter_list: Any = None,
    no_grad_set: Any = None,
    callbacks: Any = None,
    checkpoints: Any = None,
    distop_context: Any = None,
) -> list[tuple[Tensor, Tensor]]:
    """Return each parameter or persistable tensor that `loss` depends on, with its gradient.

    A gradient can also be fetched as its parameter's name followed by `@GRAD`.
    """
    options = {"callbacks": callbacks, "checkpoints": checkpoints, "distop_context": distop_context}
    for name, value in options.items():
        if isinstance(value, Tensor) or value:
            raise NotImplementedError(f"append_backward: {name} is not supported")
    program = _program_of(loss, "append_backward")
    if program is None:
        raise ValueError("append_backward: loss is not part of a static Program")
    parameters: list[Any] = _tensors(program, parameter_list, "append_backward: parameter_list")
    parameters = parameters or _persistable(program)
    blocked = _tensors(program, no_grad_set, "append_backward: no_grad_set")
    with program.builder.active():
        found: list[Any] = versions.gradients([loss], parameters, blocked=blocked)
    pairs: list[Any] = [
        (x, grad) for x, grad in zip(parameters, found, strict=True) if grad is not None
    ]
    for parameter, grad in pairs:
        grad.name = f"{parameter.name}@GRAD"
    return pairs
