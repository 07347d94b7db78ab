"""The order in which a graph's nodes can run.

The standard asks for that order, but tools that edit graphs often add nodes at the end, and other
engines do not mind.
"""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

from onnx import AttributeProto, GraphProto, NodeProto


def in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """Return the nodes so that each comes after those whose results it reads."""
    makers = {name: n for n, node in reversed(list(enumerate(nodes))) for name in node.output}
    makers.pop("", None)  # an output that is left out
    needs = {
        number: sorted(makers[name] for name in _names_read(node) if name in makers)
        for number, node in enumerate(nodes)
    }
    if all(maker < number for number, needed in needs.items() for maker in needed):
        return nodes
    try:
        return [nodes[number] for number in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        raise ValueError("it is damaged: its nodes form a cycle") from None


def _names_read(node: NodeProto) -> set[str]:
    graphs = (x.g for x in node.attribute if x.type == AttributeProto.GRAPH)
    return set(node.input).union(*map(_outer_names, graphs))


def _outer_names(graph: GraphProto) -> set[str]:
    """Return the names that a graph takes from those around it."""
    read = {value.name for value in graph.output}.union(*map(_names_read, graph.node))
    own = {value.name for value in graph.input} | {x.name for x in graph.initializer}
    own.update(x.values.name for x in graph.sparse_initializer)
    own.update(name for node in graph.node for name in node.output)
    return read - own
