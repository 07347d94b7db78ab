"""Gradients as return values."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import cast

import numpy as np

from piragua._src.autograd.engine import gradients
from piragua._src.autograd.leaves import as_seeds, as_tensors
from piragua._src.core import buffers, gpu
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.copying import MIN_COPIED, copied_as_it_lies
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tensor import fresh, frozen, is_frozen
from piragua._src.ops.basic import assign


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Sequence[Tensor] | None = None,
    *,
    dump_backward_graph_path: None = None,
) -> list[Tensor | None]:
    """Return the gradient of `outputs`, weighted by `grad_outputs`, for each of `inputs`.

    With `create_graph` the results can be differentiated in turn. No gradient passes through
    `no_grad_vars`. An input that none reaches is an error, or None with `allow_unused`.
    The graph can be walked again, unless `retain_graph` is False.
    """
    if dump_backward_graph_path is not None:
        raise NotImplementedError("grad: dump_backward_graph_path is not supported")
    if not only_inputs:
        raise ValueError("grad: only_inputs=False is not supported; use backward")
    results, sources = as_tensors(outputs, "grad: outputs"), as_tensors(inputs, "grad: inputs")
    if not (results and sources):
        raise ValueError("grad: outputs and inputs cannot be empty")
    seeds = as_seeds(grad_outputs, len(results), "grad: grad_outputs")
    blocked = [] if no_grad_vars is None else no_grad_vars
    blocked = as_tensors(list(blocked) if isinstance(blocked, set) else blocked, "no_grad_vars")
    retains = retain_graph is None or bool(retain_graph)  # Paddle frees only a copy of the graph
    found = gradients(results, sources, seeds, create_graph, retains, blocked)
    for position in range(len(found)):
        if found[position] is None and not allow_unused:
            reason = "stops gradients" if sources[position].stop_gradient else "is not used"
            raise ValueError(f"grad: input {position} {reason}; pass allow_unused=True for None")
    with using(grad_enabled=create_graph):
        _freeze_repeats(found)
        return [_taken(found) for _ in sources]


def _is_plain(gradient: Tensor) -> bool:
    """Tell whether it is only an array on the host, off the tape."""
    is_eager = type(gradient) is Tensor and state.tracer is None and not gpu.loaded
    return is_eager and gradient.stop_gradient and type(gradient._array) is np.ndarray


def _freeze_repeats(found: list[Tensor | None]) -> None:
    """Give the large gradients that are one array, as those of a sum's terms are, one copy."""
    places = collections.defaultdict(list)
    for number, x in enumerate(found):
        if x is not None and _is_plain(x) and x._array.size >= MIN_COPIED and not is_frozen(x):
            places[x._array.ctypes.data, x._array.strides, x.meta].append(number)
    for (*_, meta), numbers in places.items():
        if len(numbers) > 1:
            copy = copied_as_it_lies(cast(Tensor, found[numbers[0]])._array)
            for number in numbers:
                found[number] = frozen(copy, meta)


def _taken(found: list[Tensor | None]) -> Tensor | None:
    """Remove the first gradient. Return a copy, unless nothing else can change its memory."""
    gradient = found.pop(0)
    if gradient is None or not _is_plain(gradient):
        return None if gradient is None else assign(gradient)
    if is_frozen(gradient):
        return frozen(gradient._array, gradient.meta)
    gradient = fresh(gradient._array, gradient.meta)  # it shows whether others hold the old one
    if buffers.is_private(gradient):
        return gradient
    if gradient._array.size < MIN_COPIED:
        return assign(gradient)
    return fresh(copied_as_it_lies(gradient._array), gradient.meta)
