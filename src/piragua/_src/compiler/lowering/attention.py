"""The CPU's rules for attention, its gradient and rotary embeddings."""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.codegen.target import Target
from piragua._src.compiler.forms import quarter_turn
from piragua._src.compiler.fusion.operation import Order
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU
from piragua._src.core import sizes
from piragua._src.core.sizes import Shape, Size
from piragua._src.ir.program import Operation, Value
from piragua._src.kernels.cpu import turning
from piragua._src.kernels.cpu.attention import backward, decoding, forward
from piragua._src.kernels.cpu.attention.operands import Attention, Results
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.views import View
from piragua._src.ops.nn.blocked_attention import (
    MAX_WIDTH,
    blocked_attention,
    blocked_attention_grad,
    far_below,
    scores_shape,
)


def _heads_last(op: Operation) -> Order:
    """Return [..., position, head, feature], in which heads are split off and joined for free."""
    rank = op.results[0].meta.rank
    if rank != 4:
        return tuple(range(rank))
    return 0, 2, 1, 3


class _Heads:
    """Gives operands the leading axes that the kernels take."""

    def __init__(self, context: LoweringContext, shape: Shape, groups: int) -> None:
        self.context, self.shape, self.groups = context, shape, groups
        self.shared = (*shape[:-1], shape[-1] // groups)
        sizes.require_equal(self.shared[-1] * groups, shape[-1])

    def grouped(self, view: View, *rest: Size) -> View:
        """Return what each head has for itself."""
        whole = view.broadcast_to((*self.shape, *rest)).with_shape((*self.shape, *rest))
        return whole.split(len(self.shape) - 1, self.shared[-1], self.groups)

    def of(self, value: Value, *rest: Size) -> View:
        """Do as `grouped` does, for a value."""
        return self.grouped(self.context.view(value), *rest)

    def repeated(self, value: Value, *rest: Size) -> View:
        """Return what the heads of a group share."""
        view = self.context.view(value).broadcast_to((*self.shared, *rest))
        shape = (*self.shared, self.groups, *rest)
        return view.unsqueezed(-3).broadcast_to(shape).with_shape(shape)


def _setting(context: LoweringContext, value: Value | None) -> View | float:
    if value is None:
        return 0.0
    fill = context.fills.get(value)
    return fill.value if fill and isinstance(fill.value, float) else context.view(value)


def _operands(heads: _Heads, op: Operation, operands: Sequence[Value], queries: Size) -> Attention:
    context = heads.context
    query, key, value, scale, mask, bias, seed, dropout = operands
    keys, (width, value_width) = value.meta.shape[-2], (x.meta.shape[-1] for x in (query, value))
    if not all(sizes.may_be_at_most(n, MAX_WIDTH) for n in (width, value_width)):
        raise NotImplementedError("a head is too wide")
    if op.attrs["is_causal"]:  # a position that a mask repeats would stay the first
        sizes.require_equal(query.meta.shape[-2], queries)
        sizes.require_equal(key.meta.shape[-2], keys)
    positions = None
    if seed is not None:
        masks = (x.meta for x in (mask, bias) if x is not None)
        weights = View.of_flat_indices(scores_shape(query.meta, key.meta, heads.groups, *masks))
        positions = heads.grouped(weights, queries, keys)
    return Attention(
        heads.of(query, queries, width),
        heads.repeated(key, keys, width),
        heads.repeated(value, keys, value_width),
        mask=None if mask is None else heads.of(mask, queries, keys),
        bias=None if bias is None else heads.of(bias, queries, keys),
        positions=positions,
        scale=_setting(context, scale),
        seed=None if seed is None else context.view(seed),
        dropout=_setting(context, dropout),
        fill=op.attrs["fill"],
        causal_bias=far_below(query.meta.dtype) if op.attrs["is_causal"] else None,
    )


def _results(heads: _Heads, values: Sequence[Value]) -> Results:
    mixed, peaks, totals = values
    queries, width = mixed.meta.shape[-2:]
    return Results(
        heads.of(mixed, queries, width), heads.of(peaks, queries), heads.of(totals, queries)
    )


def _has_few_queries(attention: Attention, target: Target) -> Size:
    """Return 1 if it is for the kernel that decodes, and else 0."""
    is_long = not isinstance(attention.queries, int) and attention.queries == attention.keys
    if attention.seed is not None or is_long:
        return 0
    return sizes.minimum(sizes.maximum(decoding.max_queries(target) + 1 - attention.queries, 0), 1)


@CPU.rule(blocked_attention, order=_heads_last)
def _attention(context: LoweringContext, op: Operation) -> None:
    mixed, *statistics = op.results
    context.views[mixed] = context.allocate(mixed, _heads_last(op))
    for result in statistics:
        context.views[result] = View.new(result.meta.dtype, result.meta.shape)
    heads = _Heads(context, mixed.meta.shape[:-2], op.attrs["groups"])
    attention = _operands(heads, op, op.operands, mixed.meta.shape[-2])
    results, is_few = (
        _results(heads, op.results),
        _has_few_queries(attention, context.schedule.target),
    )
    if is_few != 0:
        decoding.attend(context.schedule, attention, results, is_few)
    if is_few != 1:
        forward.attend(context.schedule, attention, results, 1 - is_few)


@CPU.rule(blocked_attention_grad, order=_heads_last)
def _attention_gradient(context: LoweringContext, op: Operation) -> None:
    mixed_grad, totals_grad, *results = op.operands[:5]
    for number, result in enumerate(op.results):
        order = _heads_last(op) if number < 3 else None
        context.views[result] = View.new(result.meta.dtype, result.meta.shape, order)
    query_grad, key_grad, value_grad, *bias_grad = op.results
    shape = results[0].meta.shape
    heads = _Heads(context, shape[:-2], op.attrs["groups"])
    attention = _operands(heads, op, op.operands[5:], shape[-2])
    by_key = [context.view(key_grad), context.view(value_grad)]
    if bias_grad and bias_grad[0].meta.shape[-2] == 1:
        by_key.append(heads.of(bias_grad.pop(), 1, attention.keys))
    by_query = backward.ByQuery(
        _results(heads, results),
        heads.of(mixed_grad, *shape[-2:]),
        heads.of(totals_grad, shape[-2]),
        heads.of(query_grad, *query_grad.meta.shape[-2:]),
        heads.of(bias_grad[0], shape[-2], attention.keys) if bias_grad else None,
    )
    backward.differentiate(context.schedule, attention, by_query, by_key)


@CPU.tuned(quarter_turn)
def _quarter_turn(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    x = context.view(op.operands[0])
    turning.turn(context.schedule, x, op.attrs["is_interleaved"], epilogue)
