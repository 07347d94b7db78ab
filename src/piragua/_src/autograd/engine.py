"""The backward walk. It knows no particular op, and no mode."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

from piragua._src.autograd import absent
from piragua._src.core import buffers, gpu
from piragua._src.core.meta import Layout, Meta, may_match
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.copying import copied
from piragua._src.dispatch.state import is_checking, state, using
from piragua._src.dispatch.tape import (
    AccumulatingNode,
    Edge,
    Leaf,
    Node,
    OpNode,
    ProgramNode,
    edge_of,
)
from piragua._src.dispatch.tensor import fresh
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
    if state.tracer is not None:
        state.tracer.update_tape()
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
    walk = _BackwardWalk(targets, stops, deliver)
    with using(grad_enabled=create_graph, amp=None):
        for output, seed in zip(outputs, seeds or [None] * len(outputs), strict=True):
            _check_seed(seed, output)
            if edge := _edge(output):
                walk.send(edge, filled_like(output, 1) if seed is None else seed)
        walk.run(releases=not (retain_graph or create_graph))
    return walk.found


def _check_seed(seed: Tensor | None, output: Tensor) -> None:
    if not (seed is None or is_array(seed) or may_match(seed.meta.shape, output.meta.shape)):
        shapes = f"{list(seed.meta.shape)}, but its tensor {list(output.meta.shape)}"
        raise ValueError(f"a gradient has the shape {shapes}")


class _BackwardWalk:
    """One pass over the tape, from the newest node to the oldest."""

    def __init__(
        self,
        targets: Collection[Edge] | None,
        stops: Collection[Edge],
        deliver: Callable[[Leaf, Tensor], None] | None,
    ) -> None:
        self.found: dict[Edge, Tensor] = {}
        self._targets, self._stops, self._deliver = targets, stops, deliver
        self._pending: dict[Edge, Tensor] = {}
        self._is_traced = state.tracer is not None
        self._add = absent.added if self._is_traced else accumulated

    def send(self, edge: Edge, grad: Tensor) -> None:
        """Add `grad` to what `edge` has had so far."""
        meta = edge[0].result_metas[edge[1]]
        if grad.meta != meta and (fitted := _fitted(grad, meta)) is not grad:
            grad = absent.with_flag_of(grad, fitted)
        total = self._pending.get(edge)
        self._pending[edge] = grad if total is None else self._add(total, grad)

    def run(self, releases: bool) -> None:
        """Pull the gradients that have been sent through every node that leads to a target."""
        order = _reachable([node for node, _ in self._pending])
        useful, stops = _leading_to(self._targets, order), self._stops
        checker = state.checker if is_checking() else None
        while order:
            node = order.pop()
            edges = node.edges
            wanted = [
                edge is not None and edge[0] in useful and edge not in stops for edge in edges
            ]
            if checker is None:
                pulled = self._pull(node, wanted)
            else:
                pulled = checker.gradient(node, self._pull, node, wanted)
            if pulled is None:
                continue
            for edge, is_wanted, grad in zip(edges, wanted, pulled, strict=True):
                if is_wanted and grad is not None:
                    self.send(edge, grad)  # type: ignore[arg-type]
            pulled = grad = None  # so that their memory serves the next node
            if releases:
                node.release()

    def _pull(self, node: Node, wanted: list[bool]) -> Sequence[Tensor | None] | None:
        """Return the gradients of the node's inputs, or None if it has nothing to pass on."""
        pending, targets, stops = self._pending, self._targets, self._stops
        if isinstance(node, ProgramNode) and _is_watched(node, pending, targets, stops):
            pulled = _pull_inside(node, wanted, pending, self.found, targets or (), stops)
            return pulled if True in wanted else None
        grads, missing = [], 0
        for index in range(len(node.result_metas)):
            grad = pending.pop((node, index), None)
            if grad is None:
                missing += 1
            else:
                grad = _hooked(node, index, grad) if node.hooks else grad
                if isinstance(node, Leaf) if targets is None else (node, index) in targets:
                    self._arrive(node, index, grad)
            grads.append(grad)
        if missing == len(grads) or True not in wanted:
            return None
        complete: list[Any] = grads
        if missing and not node.takes_none:
            pairs = zip(grads, node.result_metas, strict=True)
            complete = [zeros_for(meta) if grad is None else grad for grad, meta in pairs]
        if not self._is_traced:
            if isinstance(node, AccumulatingNode) and not state.grad_enabled:
                return node.pull_onto(complete, wanted, [*map(self._take, node.edges, wanted)])
            if type(node) is OpNode and node.call.op.add_gradient:
                return self._pull_in_place(node, complete[0])
            return node.pull(complete, wanted)
        if isinstance(node, CompositeNode):
            return node.pull_by(gradients, complete[0], wanted)
        return absent.pull(node, grads, complete, wanted)

    def _pull_in_place(self, node: OpNode, grad: Tensor) -> Sequence[Tensor | None]:
        """Add to the total of the only input where it lies, if nothing else can reach that."""
        is_plain = type(grad) is Tensor and not (grad.meta.lod or state.grad_enabled or gpu.loaded)
        total = self._take(node.edges[0], is_plain)
        if total is None:
            return node.pull([grad], [True])
        total = fresh(total._array, total.meta)  # a new handle shows whether others hold the old
        if not (buffers.is_private(total) and total._array.flags.writeable):
            total = fresh(copied(total._array), total.meta)
        assert node.call.op.add_gradient is not None
        node.call.op.add_gradient(total._array, grad, *node.call.attrs)
        return [total]

    def _take(self, edge: Edge | None, is_wanted: bool) -> Tensor | None:
        """Remove and return what `edge` has had so far, if that is a plain tensor."""
        total = self._pending.get(edge) if edge and is_wanted else None
        if edge is None or type(total) is not Tensor or total.meta.lod:
            return None
        return self._pending.pop(edge)

    def _arrive(self, node: Node, index: int, grad: Tensor) -> None:
        if self._deliver and isinstance(node, Leaf) and node.receiver:
            self._deliver(node, grad)
        else:
            self.found[node, index] = absent.zeroed(grad) if self._is_traced else grad


def _is_watched(
    node: ProgramNode,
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
    node: ProgramNode,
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
    order = sorted(seen, key=operator.attrgetter("serial"))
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
        for edge in node.edges:
            if edge and edge[0] in useful:
                useful.add(node)
    return useful


def _hooked(node: Node, index: int, grad: Tensor) -> Tensor:
    for hook in list((node.hooks or {}).get(index, {}).values()):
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
