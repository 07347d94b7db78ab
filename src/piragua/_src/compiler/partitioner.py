"""Chooses what a forward Program keeps for its backward one, and what that rematerialises.

Elementwise ops cost next to nothing once they are fused, so the fewest bytes that the needed values
can be made from are kept: a minimum cut between them and the costly ops.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from piragua._src.compiler import lowering
from piragua._src.compiler.lowering import is_quick
from piragua._src.dispatch import structure
from piragua._src.ir.program import Operation, Value
from piragua._src.kernels.views import estimate
from piragua._src.ops.basic import assign, detach, expand, full, reshape, transpose
from piragua._src.ops.counting import flat_indices
from piragua._src.ops.slicing import strided_slice

_VIEWS = (assign, detach, expand, reshape, transpose, strided_slice)
_Graph = dict[Any, dict[Any, float]]  # what can still flow from one node to another


def _needed_for(
    results: Sequence[Value], later: Sequence[Operation]
) -> tuple[list[Operation], Collection[Value]]:
    """Return the operations that `results` need, last first, and the values that those read."""
    wanted, needed = dict.fromkeys(results), []
    for op in reversed(later):
        if any(result in wanted for result in op.results) or op.has_effects():
            needed.append(op)
            wanted |= dict.fromkeys([*op.inputs(), *op.captures()])
    return needed, wanted


def rematerialised(
    results: Sequence[Value], earlier: Sequence[Operation], later: Sequence[Operation]
) -> set[Operation]:
    """Return the `earlier` operations that the `later` ones, which give `results`, do again."""
    needed, wanted = _needed_for(results, later)
    forward = set(earlier)
    return _minimum_cut([x for x in wanted if x.producer in forward], {*forward, *needed})


def arranged(
    results: Sequence[Value], later: Sequence[Operation], again: Collection[Operation]
) -> tuple[list[Operation], list[Value]]:
    """Return a backward Program's operations, which give `results`, and the values they read."""
    needed = _needed_for(results, later)[0]
    ordered: dict[Operation, None] = {}
    read: dict[Value, None] = {}

    def provide(values: Iterable[Value]) -> None:
        """Each operation is repeated just before its first use."""
        stack = list(values)[::-1]
        while stack:
            op = stack[-1].producer
            if op is None or op in ordered or op not in again:
                value = stack.pop()
                if op not in ordered:
                    read[value] = None
            elif missing := [x for x in op.inputs() if x.producer not in ordered and x not in read]:
                stack += missing
            else:
                ordered[op] = None

    for op in reversed(needed):
        provide([*op.inputs(), *op.captures()])
        ordered[op] = None
    provide(results)
    return list(ordered), list(read)


def _is_in_memory(value: Value, live: Collection[Operation]) -> bool:
    """Tell whether some op needs it whole, whatever is kept."""
    return any(
        _is_in_memory(user.result, live)
        if user.definition in _VIEWS
        else not lowering.is_fusible(user)
        for user in value.users
        if user in live
    )


def _minimum_cut(needed: Sequence[Value], live: Collection[Operation]) -> set[Operation]:
    """Flow goes from the needed values, through each value's cost, back to the costly ops."""
    graph: _Graph = collections.defaultdict(dict)
    stack = list(needed)
    while stack:
        value = stack.pop()
        if value in graph:
            continue
        op = value.producer
        assert op is not None
        size = estimate(value.meta.numel) * value.meta.dtype.itemsize
        is_view = op.definition in _VIEWS
        is_there = not is_view and _is_in_memory(value, live)
        is_free = is_view or op.definition in (full, flat_indices, structure.constant)
        # Keeping what is not in memory anyway takes a store, and a view takes a copy besides.
        graph[value][value, "made"] = max(size, 1) * (3 if is_view else 1 if is_there else 2)
        if (is_free or (is_quick(op) and not is_there)) and not value.symbols:
            graph[value, "made"] |= dict.fromkeys(op.inputs(), math.inf)
            stack += op.inputs()
        else:
            graph[value, "made"][None] = math.inf
    reached: set[Any] = set()
    for value in needed:
        while None in (sources := _search(graph, value, reached)):
            _augment(graph, sources)
        reached.update(sources)
    return {node[0].producer for node in reached if isinstance(node, tuple)}


def _search(graph: _Graph, start: Value, closed: Collection[Any]) -> dict[Any, Any]:
    """Return where each node is reached from. None is the end; no path to it leaves `closed`."""
    sources: dict[Any, Any] = {start: start}
    queue = collections.deque([start])
    while queue and None not in sources:
        node = queue.popleft()
        for following, room in graph[node].items():
            if room and following not in sources and following not in closed:
                sources[following] = node
                queue.append(following)
    return sources


def _augment(graph: _Graph, sources: dict[Any, Any]) -> None:
    path, node = [], None
    while sources[node] is not node:
        path.append((sources[node], node))
        node = sources[node]
    flow = min(graph[a][b] for a, b in path)
    for a, b in path:
        graph[a][b] -= flow
        graph[b][a] = graph[b].get(a, 0) + flow
