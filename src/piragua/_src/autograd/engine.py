"""The backward walk. It knows no particular op, and no mode."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from piragua._src.autograd import absent
from piragua._src.core.meta import Layout, Meta, may_match
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Composite, Edge, Leaf, Node, edge_of
from piragua._src.ops.arrays import accumulated, is_array, zeros_for
from piragua._src.ops.basic import cast, filled_like, sum_to
from piragua._src.ops.composite import CompositeNode


def gradients(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None] | None = None,
    create_graph: bool = False,
    retain_graph: bool = False,
    blocked: Sequence[Tensor] = (),
) -> list[Tensor | None]:
    """Return the gradient of the seeded outputs for each input, or None where none arrives."""
    targets = [_edge(tensor) for tensor in inputs]
    stops = set(filter(None, map(_edge, blocked)))
    found = propagate(outputs, seeds, set(filter(None, targets)), create_graph, retain_graph, stops)
    return [found.get(target) if target else None for target in targets]


def propagate(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None] | None,
    targets: Collection[Edge] | None,
    create_graph: bool = False,
    retain_graph: bool = False,
    stops: Collection[Edge] = (),
    deliver: Callable[[Leaf, Tensor], None] | None = None,
) -> dict[Edge, Tensor]:
    """Return the gradients that reach `targets`, or every leaf if that is None.

    Nothing is sent to `stops`. That of a leaf with a receiver goes to `deliver`, during the walk.
    """
    pending: dict[Edge, Tensor] = {}
    found: dict[Edge, Tensor] = {}
    is_traced = state.tracer is not None
    add = absent.added if is_traced else accumulated

    def send(edge: Edge, grad: Tensor) -> None:
        fitted = _fitted(grad, edge[0].result_metas[edge[1]])
        if fitted is not grad:
            fitted = absent.with_flag_of(grad, fitted)
        pending[edge] = add(pending[edge], fitted) if edge in pending else fitted

    def arrive(node: Node, index: int, grad: Tensor) -> None:
        if isinstance(node, Leaf) if targets is None else (node, index) in targets:
            if deliver and isinstance(node, Leaf) and node.receiver:
                deliver(node, grad)
            else:
                found[node, index] = absent.zeroed(grad) if is_traced else grad

    with using(grad_enabled=create_graph, amp=None):
        for output, seed in zip(outputs, seeds or [None] * len(outputs), strict=True):
            if not (
                seed is None or is_array(seed) or may_match(seed.meta.shape, output.meta.shape)
            ):
                shapes = f"{list(seed.meta.shape)}, but its tensor {list(output.meta.shape)}"
                raise ValueError(f"a gradient has the shape {shapes}")
            if edge := _edge(output):
                send(edge, filled_like(output, 1) if seed is None else seed)
        order = _reachable([node for node, _ in pending])
        useful = _leading_to(targets, order)
        while order:
            node = order.pop()
            wanted = [bool(edge and edge[0] in useful and edge not in stops) for edge in node.edges]
            if isinstance(node, Composite) and _is_watched(node, pending, targets, stops):
                pulled = _pull_inside(node, wanted, pending, found, targets or (), stops)
                if not any(wanted):
                    continue
            else:
                grads = [_hooked(node, n, pending) for n in range(len(node.result_metas))]
                for index, grad in enumerate(grads):
                    if grad is not None:
                        arrive(node, index, grad)
                if not any(wanted) or all(grad is None for grad in grads):
                    continue
                complete: list[Any] = [
                    zeros_for(meta) if grad is None and not node.takes_none else grad
                    for grad, meta in zip(grads, node.result_metas, strict=True)
                ]
                if not is_traced:
                    pulled = node.pull(complete, wanted)
                elif isinstance(node, CompositeNode):
                    pulled = node.pull_by(gradients, complete[0], wanted)
                else:
                    pulled = absent.pull(node, grads, complete, wanted)
            for edge, is_wanted, grad in zip(node.edges, wanted, pulled, strict=True):
                if edge and is_wanted and grad is not None:
                    send(edge, grad)
            if not (retain_graph or create_graph):
                node.release()
    return found


def _is_watched(
    node: Composite,
    pending: Collection[Edge],
    targets: Collection[Edge] | None,
    stops: Collection[Edge],
) -> bool:
    """Tell whether a gradient that passes from one of its results to another must be seen."""
    for index, fed in node.feeding.items():
        edge, has_hooks = (node, index), node.hooks and node.hooks.get(index)
        is_seen = has_hooks or edge in stops or edge in (targets or ())
        if is_seen and any((node, number) in pending for number in fed):
            return True
    return False


def _pull_inside(
    node: Composite,
    wanted: Sequence[bool],
    pending: dict[Edge, Tensor],
    found: dict[Edge, Tensor],
    targets: Collection[Edge],
    stops: Collection[Edge],
) -> Sequence[Tensor | None]:
    """Walk a repeat of the steps that `node` stands for, with its hooks, targets and stops."""
    grads = [pending.pop((node, index), None) for index in range(len(node.result_metas))]
    results, inputs = node.repeat(grads)
    for index, hooks in (node.hooks or {}).items():
        if edge := edge_of(results[index]):
            edge[0].hooks = (edge[0].hooks or {}) | {edge[1]: hooks}
    used = [index for index, grad in enumerate(grads) if grad is not None]
    asked = [index for index in range(len(results)) if (node, index) in targets]
    answers = gradients(
        [results[index] for index in used],
        [*(results[index] for index in asked), *itertools.compress(inputs, wanted)],
        [grads[index] for index in used],
        create_graph=state.grad_enabled,
        blocked=[result for index, result in enumerate(results) if (node, index) in stops],
    )
    found |= {(node, n): grad for n, grad in zip(asked, answers, strict=False) if grad is not None}
    pulled = iter(answers[len(asked) :])
    return [next(pulled) if is_wanted else None for is_wanted in wanted]


def _edge(tensor: Tensor) -> Edge | None:
    return edge_of(state.tracer.lift(tensor) if state.tracer else tensor)


def _reachable(roots: Sequence[Node]) -> list[Node]:
    """Return the nodes that `roots` depend on, oldest first."""
    seen, stack = set(roots), list(roots)
    while stack:
        for edge in stack.pop().edges:
            if edge and edge[0] not in seen:
                seen.add(edge[0])
                stack.append(edge[0])
    order = sorted(seen, key=lambda node: node.serial)
    if early := {node for node in order if isinstance(node, Leaf) and node.receiver}:
        # Such a leaf comes right before its first user, so its turn comes as soon as it can.
        order = [
            node
            for user in order
            if user not in early
            for node in (*filter(early.__contains__, user.next_functions), user)
        ]
        order = list(dict.fromkeys([*order, *filter(early.__contains__, roots)]))
    return order


def _leading_to(targets: Collection[Edge] | None, order: Sequence[Node]) -> set[Node]:
    if targets is None:
        return set(order)
    useful = {node for node, _ in targets}
    for node in order:
        if any(edge and edge[0] in useful for edge in node.edges):
            useful.add(node)
    return useful


def _hooked(node: Node, index: int, pending: dict[Edge, Tensor]) -> Tensor | None:
    grad = pending.pop((node, index), None)
    if grad is not None and node.hooks:
        for hook in list(node.hooks.get(index, {}).values()):
            changed = hook(absent.zeroed(grad))
            grad = grad if changed is None else absent.with_flag_of(grad, changed)
    return grad


def _fitted(grad: Tensor, meta: Meta) -> Tensor:
    """Undo broadcasting and promotion, so that no rule has to."""
    if meta.layout is Layout.ARRAY:
        return grad
    if grad.meta.shape != meta.shape:
        grad = sum_to(grad, meta.shape)
    return grad if grad.dtype is meta.dtype else cast(grad, meta.dtype)
