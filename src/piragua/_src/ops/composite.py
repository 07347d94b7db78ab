"""The composite family: ops that are made of others, and yet are one operation in a Program.

A back end or an exporter can so see a norm or an attention as a whole. The compiler takes apart
what its back end does not claim. Eager code just calls the decomposition.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from piragua._src.core.meta import Layout, Meta
from piragua._src.core.trees import as_list, leaves
from piragua._src.dispatch import OpDef, Symbolic, Tensor
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Node, edge_of
from piragua._src.dispatch.tracer import current_tracer, snapshot
from piragua._src.ops.basic import assign, detach

Result = TypeVar("Result")
Operands = tuple[Tensor | None, ...]
Walk = Callable[..., Sequence[Tensor | None]]  # `autograd.engine.gradients`
_PLAIN = (bool, int, float, str, type(None))


class CompositeOp(OpDef[Result]):
    """An op that has a meta rule and a decomposition, which gives its values and its gradients.

    Its operands are tensors or None, and are passed by position. Only the first result has a
    gradient, and none goes to the `constant_operands`.

    The meta rule describes the usual form of the op. A call that it refuses is traced as the
    decomposition, which either copes or raises the error that eager code does. So is a call under
    `auto_cast`, where each part gets a precision of its own unless the op declares `amp`.
    """

    decompose: Callable[..., Any]

    def __init__(
        self,
        meta_rule: Callable[..., Any],
        *,
        constant_operands: Collection[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(meta_rule, **options)
        self.has_gradient = [name not in constant_operands for name in self.operand_names]

    def __call__(self, *args: Any) -> Result:
        """Compute the op, or add it to the Program that is being built."""
        if (amp := state.amp) is not None:
            is_whole = amp.covers(self.amp)
            return amp.call(self, self.amp, args, {}) if is_whole else self.decompose(*args)
        tracer = state.tracer
        is_wanted_whole = self.kernels or (tracer is not None and tracer.keeps_composites)
        if not is_wanted_whole:
            return self.decompose(*args)
        count = len(self.operand_names)
        operands, settings = args[:count], args[count:]
        if self.kernels:  # a user's kernel takes real floats, not what stands for one in a trace
            settings = tuple(float(x) if isinstance(x, float) else x for x in settings)
        if not self._are_plain(operands, settings):
            return self.decompose(*args)
        metas = [None if x is None else x.meta for x in operands]
        named = dict(zip(self.attribute_names, settings, strict=True))
        try:
            attrs = tuple(self.checked_attributes(metas, named).values())
            result_metas, packer = self.result_metas(metas, attrs)
        except (TypeError, ValueError):
            result_metas = ()
        if not result_metas:  # outside the handler, so that an error has no other as its context
            return self.decompose(*args)
        if self.kernels:  # a user has registered one
            return super().__call__(*operands, *attrs)
        return packer(self._record(operands, attrs, result_metas))

    def _are_plain(self, operands: Sequence[object], settings: Sequence[object]) -> bool:
        """Tell whether the operands are dense tensors, and the settings are known numbers."""
        for kind, x in zip(self._operand_kinds, operands, strict=True):
            if x is None and "None" in kind:
                continue
            if not isinstance(x, Tensor) or x.meta.layout is not Layout.DENSE or x.meta.lod:
                return False
        return all(type(x) in _PLAIN or isinstance(x, np.generic) for x in leaves(settings))

    def _record(
        self, operands: Operands, attrs: tuple[Any, ...], result_metas: Sequence[Meta]
    ) -> list[Tensor]:
        tracer = current_tracer()
        lifted = tuple(None if x is None else tracer.lift(x) for x in operands)
        results: list[Tensor] = tracer.append(self, lifted, attrs, result_metas)
        if state.grad_enabled:
            node = CompositeNode(self, lifted, attrs, results[0].meta)
            if any(node.edges):
                node.attach(results[:1])
        return results

    def replay(
        self, operands: tuple[Any, ...], attrs: tuple[Any, ...], blocks: Sequence[Any]
    ) -> Sequence[Tensor]:
        """Return the results of an operation of a Program."""
        return as_list(self(*operands, *attrs))


class CompositeNode(Node):
    """A composite operation on the tape of a Program. It has an edge for each operand."""

    __slots__ = ("attrs", "op", "operands")

    def __init__(
        self, op: CompositeOp[Any], operands: Operands, attrs: tuple[Any, ...], result: Meta
    ) -> None:
        pairs = zip(operands, op.has_gradient, strict=True)
        edges = [
            edge_of(x) if x is not None and has_gradient else None for x, has_gradient in pairs
        ]
        super().__init__(edges, [result])
        self.op, self.attrs = op, attrs
        self.operands = [None if x is None else snapshot(x) for x in operands]

    def pull_by(self, walk: Walk, grad: Tensor, wanted: Sequence[bool]) -> list[Tensor | None]:
        """Trace the decomposition, and have `walk` differentiate it.

        The compiler later merges these operations with those that the op itself comes to.
        """
        create_graph, block = state.grad_enabled, current_tracer().block
        start = len(block.ops)
        operands = list(map(_source, self.operands, wanted))
        with using(grad_enabled=True):
            results = as_list(self.op.decompose(*operands, *self.attrs))
        sources = list(itertools.compress(operands, wanted))
        found = iter(walk(results[:1], sources, [grad], create_graph))
        _erase_unused(results)
        block.ops[start:] = [op for op in block.ops[start:] if op.block is not None]
        for op in block.ops[start:]:  # they belong to the backward pass
            op.differentiable = op.differentiable and create_graph
        return [next(found) if is_wanted else None for is_wanted in wanted]


def _source(operand: Tensor | None, is_wanted: bool) -> Tensor | None:
    """Give an operand a place of its own on the tape, which leads on only for a higher order."""
    if operand is None or (state.grad_enabled and not is_wanted):
        return operand
    source = assign(operand) if state.grad_enabled else detach(operand)
    source.stop_gradient = not is_wanted
    return source


def _erase_unused(results: Sequence[Symbolic]) -> None:
    for result in results:
        producer = result._value.producer
        if producer is not None and producer.is_dead():
            producer.erase()


def composite(**options: Any) -> Callable[[Callable[..., Any]], CompositeOp[Any]]:
    """Make a composite op from its meta rule. The options are `CompositeOp`'s and `OpDef`'s."""
    return functools.partial(CompositeOp, **options)
