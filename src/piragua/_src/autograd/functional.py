"""Gradients as return values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from piragua._src.autograd.engine import gradients
from piragua._src.autograd.leaves import as_seeds, as_tensors
from piragua._src.core import buffers, gpu
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor, wrap
from piragua._src.dispatch.attributes import as_ints
from piragua._src.dispatch.copying import MIN_COPIED, copied_as_it_lies
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tensor import freeze, fresh, frozen, is_frozen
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
        for seed in (seed for seed in seeds if seed is not None):
            _share_with_seed(seed, found)
        return [_taken(found) for _ in sources]


def _is_plain(gradient: Tensor) -> bool:
    """Tell whether it is only an array on the host, off the tape."""
    is_eager = type(gradient) is Tensor and state.tracer is None and not gpu.loaded
    return is_eager and gradient.stop_gradient and type(gradient._array) is np.ndarray


def _share_with_seed(seed: Tensor, found: list[Tensor | None]) -> None:
    """Put off copying the gradients that are views of a large seed, as those of a sum's terms are.

    If nothing else can reach that memory, they and the seed are all frozen in it.
    """
    if not (_is_plain(seed) and seed._array.size >= MIN_COPIED and seed._array.flags.c_contiguous):
        return
    places = {n: place for n, x in enumerate(found) if (place := _place_in(seed, x))}
    for number in places:
        found[number] = None  # so that their views are no longer counted
    make = frozen if places and freeze(seed) else wrap
    for number, (meta, offset, strides) in places.items():
        view = np.ndarray(as_ints(meta.shape), meta.dtype.numpy, seed._array, offset, strides)
        found[number] = make(view, meta)


def _place_in(seed: Tensor, x: Tensor | None) -> tuple[Meta, int, tuple[int, ...]] | None:
    """Return the Meta, the offset and the strides of a tensor that is a view of `seed`."""
    if x is None or not _is_plain(x):
        return None
    if x._array is not seed._array and x._array.base is not seed._array:
        return None
    offset = x._array.ctypes.data - seed._array.ctypes.data
    return (x.meta, offset, x._array.strides) if x._array.size else None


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
