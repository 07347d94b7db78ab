"""Gradients for tensors that a static Program has written to, and that so have had two values."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from piragua._src.autograd import engine
from piragua._src.autograd.leaves import is_leaf
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tape import edge_of


def _versions(tensor: Tensor) -> list[Tensor]:
    """Return what a tensor may mean, the likeliest first.

    An input or a parameter means what the run starts with, and any other tensor what it holds now.
    """
    original = state.tracer.original(tensor) if state.tracer else None
    if original is None or edge_of(original) is None:
        return [tensor]
    return [original, tensor] if is_leaf(original) else [tensor, original]


def gradients(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None] | None = None,
    create_graph: bool = False,
    blocked: Sequence[Tensor] = (),
) -> list[Tensor | None]:
    """Do what `engine.gradients` does, for the first version of each input that has a gradient."""
    groups = [*map(_versions, inputs)]
    sources = [version for group in groups for version in group]
    stops = [version for tensor in blocked for version in _versions(tensor)]
    found = iter(engine.gradients(outputs, sources, seeds, create_graph, blocked=stops))
    grads = [list(itertools.islice(found, len(group))) for group in groups]
    return [next((grad for grad in group if grad is not None), None) for group in grads]
