"""Adding the operations of a gradient to a Program."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from piragua._src.autograd import engine
from piragua._src.autograd.leaves import as_seeds, as_tensors, is_leaf
from piragua._src.core.errors import require_type
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import edge_of
from piragua._src.static.builder import Builder
from piragua._src.static.inspection import owner_of
from piragua._src.static.program import Program


def _program_of(tensor: Any, user: str) -> Program | None:
    require_type(tensor, Symbolic, f"{user}: expected a tensor of a Program")
    return owner_of(tensor._value.block)


def _tensors(program: Program | None, items: Iterable[Any] | None, what: str) -> list[Tensor]:
    require_type(items, list | tuple | set | None, f"{what} must be a list or a set")
    found = [program.find(x) if program and isinstance(x, str) else x for x in items or ()]
    return as_tensors(found, what)


def _versions(tensor: Tensor) -> list[Tensor]:
    """Return what a tensor may mean after it has been written to, the likeliest first.

    An input or a parameter means what the run starts with, and any other tensor what it holds now.
    """
    original = state.tracer.original(tensor) if isinstance(state.tracer, Builder) else None
    if original is None or edge_of(original) is None:
        return [tensor]
    return [original, tensor] if is_leaf(original) else [tensor, original]


def _gradients(
    outputs: Sequence[Tensor],
    sources: Sequence[Tensor],
    seeds: Sequence[Tensor | None] | None,
    blocked: Sequence[Tensor],
    create_graph: bool,
) -> list[Tensor | None]:
    groups = [*map(_versions, sources)]
    inputs = [version for group in groups for version in group]
    stops = [version for tensor in blocked for version in _versions(tensor)]
    found = iter(engine.gradients(outputs, inputs, seeds, create_graph, blocked=stops))
    grads = [list(itertools.islice(found, len(group))) for group in groups]
    return [next((grad for grad in group if grad is not None), None) for group in grads]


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
        return _gradients(outputs, sources, seeds, blocked, create_graph=True)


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
        found: list[Any] = _gradients([loss], parameters, None, blocked, create_graph=False)
    pairs: list[Any] = [
        (x, grad) for x, grad in zip(parameters, found, strict=True) if grad is not None
    ]
    for parameter, grad in pairs:
        grad.name = f"{parameter.name}@GRAD"
    return pairs
