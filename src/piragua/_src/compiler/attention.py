"""Patterns that give attention, whole or spelled out, and rotary embeddings their own kernels."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from piragua._src.compiler.constants import is_ours, number_of
from piragua._src.compiler.rewriting import rewrite
from piragua._src.compiler.rotary import Rotation
from piragua._src.core import sizes
from piragua._src.core.dtypes import float16, float32
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tensor import symbolic
from piragua._src.ir.program import Operation, Program, Value
from piragua._src.ir.rewriter import Builder, pattern
from piragua._src.ops.arithmetic import add, divide, multiply, subtract
from piragua._src.ops.basic import (
    as_type,
    assign,
    cast,
    expand,
    full,
    reshape,
    transpose,
    widened,
)
from piragua._src.ops.comparison import where
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.attention import attention_op, in_blocks
from piragua._src.ops.nn.blocked_attention import DTYPES, blocked_attention, fits
from piragua._src.ops.nn.dropout import dropout_op, thinned
from piragua._src.ops.nn.softmax import softmax_op
from piragua._src.ops.shapes import swap_axes
from piragua._src.ops.slicing import concat
from piragua._src.runtime.interpreter import copy_program

_MOVES = assign, cast, reshape
_MAX_STEPS = 12  # between the first matmul and the softmax


def block_attention(program: Program) -> None:
    """Rewrite `program` in place."""
    if _may_attend(program):
        rewrite(program, [block_attention_op, recognise_attention, recognise_rotation])


def with_blocked_attention(program: Program) -> Program:
    """Return `program`, or a copy that `block_attention` has rewritten, to be differentiated."""
    if _may_attend(program):
        with using(grad_enabled=True, amp=None):
            program = copy_program(program)
            block_attention(program)
    return program


def _may_attend(program: Program) -> bool:
    return any(
        op.definition is attention_op or _Chain.ending_in(op) or Rotation.ending_in(op)
        for op in program.block.walk()
    )


def _built_like(op: Operation, build: Builder, function: Callable[..., Tensor], *args: Any) -> Any:
    """Build what has a gradient if `op` has one."""

    def taped(*tensors: Any) -> Tensor:
        with using(grad_enabled=op.differentiable):
            return function(*tensors)

    return build(taped, *args)


@pattern(attention_op)
def block_attention_op(op: Operation, build: Builder) -> Value | None:
    """The op is computed in blocks, if it has a form for that."""
    if not fits(*(x.meta for x in op.operands[:3])):
        return None
    return _built_like(op, build, in_blocks, *op.operands, *op.attrs.values())


@pattern(matmul)
def recognise_attention(op: Operation, build: Builder) -> Value | None:
    """A matmul, masks, a softmax and a matmul are attention, if nothing else sees the weights."""
    chain = _Chain.ending_in(op)
    return None if chain is None else _built_like(op, build, chain.build)


@pattern(concat, reshape)
def recognise_rotation(op: Operation, build: Builder) -> Value | None:
    """The halves of pairs that are sliced apart, turned and joined again stay where they are."""
    rotation = Rotation.ending_in(op)
    return None if rotation is None else _built_like(op, build, rotation.build)


class _Step(NamedTuple):
    """An operation on the scores or the weights, which are its operand number `place`."""

    op: Operation
    place: int

    @property
    def source(self) -> Value:
        """What it changes."""
        source: Value = self.op.operands[self.place]
        return source

    @property
    def other(self) -> Value:
        """The factor, the term or the fill."""
        other: Value = self.op.operands[-1 if self.place < len(self.op.operands) - 1 else -2]
        return other

    @property
    def is_masking(self) -> bool:
        """Whether it has an operand that is more than a number."""
        is_arithmetic = self.op.definition in (add, subtract, multiply, divide)
        return self.op.definition is where or (is_arithmetic and self.other.meta.numel != 1)

    @property
    def broadcast_operand(self) -> Value:
        """That operand."""
        return self.op.operands[0] if self.op.definition is where else self.other


def _plain_factor(value: Value, like: Value) -> float | None:
    """Return the number that a factor of `like` is, if any scale can stand for it."""
    number = number_of(value) if value.meta.numel == 1 else None
    is_plain = number is not None and 2.0**-30 < abs(number) < 2.0**30
    return number if is_plain and value.meta.rank <= like.meta.rank else None


def _maker(value: Value, last: Operation) -> Operation | None:
    """Return the operation that makes a value, if attention that ends in `last` may absorb it."""
    op = value.producer
    if op is None or op.block is not last.block or op.differentiable != last.differentiable:
        return None
    is_plain = value.meta.dtype in DTYPES and not (value.meta.lod or value.symbols)
    return op if is_plain and is_ours(op) else None


def _private_maker(value: Value, last: Operation) -> Operation | None:
    """Do as `_maker` does, for a value that has just one use."""
    is_private = len(value.users) == 1 and next(iter(value.users)).inputs().count(value) == 1
    return _maker(value, last) if is_private else None


def _dropout_of(op: Operation) -> tuple[Value | None, float, float] | None:
    """Return the seed, the probability and a further factor, if `op` drops single elements."""
    if op.definition not in (dropout_op, thinned) or len(op.operands) != 2:
        return None
    seed, p = op.operands[1], op.attrs["p"]
    if seed is None:
        return None, 0.0, 1.0 if op.attrs["upscales"] else 1 - p
    if len(op.attrs["axes"]) != op.result.meta.rank or p == 1:
        return None
    if op.definition is thinned:
        return seed, p, (1 - p) / op.attrs["divisor"]
    return seed, p, 1.0 if op.attrs["upscales"] else 1 - p


def _places_of_scores(op: Operation) -> Sequence[int]:
    """Return which operands of `op` could be scores, if it is a step that the kernel can do."""
    if op.definition in (*_MOVES, subtract):
        return [0]
    if op.definition is add:
        return [0, 1]
    if op.definition in (multiply, divide):  # a factor for each key would have to be a bias's too
        places = [0, 1] if op.definition is multiply else [0]
        return [n for n in places if op.operands[1 - n].meta.shape[-1:] in ((), (1,))]
    if op.definition is where:
        return [n for n in (1, 2) if _is_fill(op.operands[3 - n], op.operands[n], op.operands[0])]
    return []


def _is_fill(value: Value, scores: Value, mask: Value) -> bool:
    """It is a number, in a shape that broadcasts nothing."""
    is_one = value.meta.numel == 1 and value.meta.rank <= scores.meta.rank
    has_shape = is_one or value.meta.shape in (scores.meta.shape, mask.meta.shape)
    return has_shape and number_of(value) is not None


def _steps_to(scores: Value, last: Operation, depth: int = 0) -> list[_Step] | None:
    """Return the steps by which a matmul gives `scores`. That matmul is the first."""
    op = _private_maker(scores, last)
    if op is None or depth > _MAX_STEPS:
        return None
    if op.definition is matmul:
        return [_Step(op, 0)] if all(x.meta.rank >= 2 for x in op.operands) else None
    for place in _places_of_scores(op):
        if op.operands[place].meta.rank >= 2:
            earlier = _steps_to(op.operands[place], last, depth + 1)
            if earlier is not None:
                return [*earlier, _Step(op, place)]
    return None


class _Operand(NamedTuple):
    """The query, the key or the value, as a function of an earlier value."""

    source: Value
    views: list[Operation]  # the transposes and casts after it
    factor: float

    @classmethod
    def of(cls, value: Value, last: Operation, takes_factor: bool) -> _Operand:
        """Look back through transposes, casts and, if it `takes_factor`, constant factors."""
        views: list[Operation] = []
        factor = 1.0
        while (op := _maker(value, last)) is not None:
            if op.definition in (transpose, cast, assign):
                views.insert(0, op)
                if op.definition is cast and value.meta.dtype is float16:
                    takes_factor = False  # it may be what brings the values into that range
            elif takes_factor and op.definition in (multiply, divide):
                number = _plain_factor(op.operands[1], op.operands[0])
                if number is None:
                    break
                factor *= number if op.definition is multiply else 1 / number
            else:
                break
            value = op.operands[0]
        return cls(value, views, factor)

    def head_axis(self) -> int:
        """Return the axis of the source that becomes the third last."""
        axis = self.source.meta.rank - 3
        for op in reversed(self.views):
            if op.definition is transpose:
                axis = op.attrs["perm"][axis] % self.source.meta.rank
        return axis

    def repetition(self, last: Operation) -> tuple[Value, int] | None:
        """Return some heads and a count, if the source holds each so many times in a row."""
        value, shape = self.source, self.source.meta.shape
        while (op := _maker(value, last)) is not None and op.definition in (reshape, assign):
            value = op.operands[0]
        if op is None or op.definition is not expand or len(shape) < 3:
            return None
        (heads,), copies, axis = op.operands, value.meta.shape, self.head_axis()
        if heads.meta.rank != len(copies):
            return None
        grown = [n for n, length in enumerate(copies) if length != heads.meta.shape[n]]
        count = copies[grown[0]] if len(grown) == 1 else None
        if not isinstance(count, int) or heads.meta.shape[grown[0]] != 1 or count < 2:
            return None
        is_innermost = sizes.product(copies[grown[0] + 1 :]) == sizes.product(shape[axis + 1 :])
        return (heads, count) if is_innermost and shape[axis] % count == 0 else None

    def build(self, repetition: tuple[Value, int] | None = None) -> Tensor:
        """Return it without its factor, and without the repetition."""
        x: Tensor = symbolic(self.source)
        if repetition is not None:
            shape, (heads, count) = list(x.meta.shape), repetition
            shape[self.head_axis()] //= count
            x = reshape(symbolic(heads), shape)
        for op in self.views:
            if op.definition is transpose:
                x = transpose(x, op.attrs["perm"])
            else:
                x = as_type(x, op.result.meta.dtype)
        return x


@dataclasses.dataclass
class _Scores:
    """`where(mask, scale * query @ key.T, fill) + bias`, as far as the steps have got."""

    query: Tensor
    scale: float
    mask: Tensor | None = None
    fill: float = 0.0
    bias: Tensor | None = None

    def take(self, step: _Step) -> None:
        """Do one more step."""
        if step.op.definition in (add, subtract):
            term: Tensor = symbolic(step.other)
            term = term if step.op.definition is add else -term
            self.bias = term if self.bias is None else widened(self.bias) + widened(term)
        elif step.op.definition in (multiply, divide):
            self._take_factor(step)
        elif step.op.definition is where:
            mask: Tensor = symbolic(step.op.operands[0])
            mask = mask if step.place == 1 else ~mask
            self.bias = None if self.bias is None else where(mask, self.bias, 0)
            self.mask = mask if self.mask is None else self.mask & mask
            self.fill = _fill_of(step)

    def _take_factor(self, step: _Step) -> None:
        def scaled(x: Tensor) -> Tensor:
            operation = multiply if step.op.definition is multiply else divide
            return operation(widened(x), widened(symbolic(step.other)))

        number = _plain_factor(step.other, step.source)
        if number is None:  # the product may be beyond the range of float16
            dtype = float32 if self.query.dtype is float16 else self.query.dtype
            self.query = as_type(scaled(self.query), dtype)
        else:
            self.scale *= number if step.op.definition is multiply else 1 / number
        self.bias = None if self.bias is None else scaled(self.bias)


def _fill_of(step: _Step) -> float:
    number = number_of(step.other)
    assert number is not None
    return number


def _is_one_mask(steps: Sequence[_Step]) -> bool:
    """Tell whether what `where` puts in the scores is still there when the biases are added."""
    masks = [n for n, step in enumerate(steps) if step.op.definition is where]
    if not masks:
        return True
    later = [step.op.definition for step in steps[masks[0] :]]
    between = later[: masks[-1] - masks[0]]
    fills = {_fill_of(steps[n]) for n in masks}
    is_scaled = multiply in later or divide in later
    is_rounded = any(  # a huge fill may become infinite
        step.op.definition is cast and step.op.result.meta.dtype is not float32
        for step in steps[masks[0] :]
    )
    is_shifted = add in between or subtract in between
    return len(fills) == 1 and not (is_scaled or is_rounded or is_shifted)


def _frame_of(steps: Sequence[_Step], later: Sequence[Shape], last: Operation) -> Shape | None:
    """Return the shape of the scores in which all masks broadcast as they did, if there is one.

    Scripts fold heads into the batch and unfold them for a mask. `later` are the shapes that the
    weights get. If all hold just the scores' matrices, no mask can have added any.
    """
    frame = shape = product = steps[0].op.result.meta.shape
    shapes, masks = list(later), []
    for step in steps:
        if step.op.definition is reshape:
            shapes.append(shape := step.op.result.meta.shape)
        elif step.is_masking:
            frame = shape
            masks.append((step.broadcast_operand.meta.shape, shape))
    shapes.append((*last.result.meta.shape[:-2], *product[-2:]))
    count = sizes.product(product)
    if any(x[-2:] != product[-2:] or sizes.product(x) != count for x in shapes):
        return None
    for mask, own in masks:
        axes = len(list(itertools.dropwhile(lambda length: length == 1, mask)))
        if len(mask) > min(len(own), len(frame)) or own[::-1][:axes] != frame[::-1][:axes]:
            return None
    return frame


def _reframed(x: Tensor, before: Shape, after: Shape) -> Tensor:
    """Return a batch of matrices, broadcast to the batch `before`, in the batch `after`."""
    if before == after:
        return x
    matrix = x.meta.shape[-2:]
    whole = x if x.meta.shape[:-2] == before else expand(x, (*before, *matrix))
    return reshape(whole, (*after, *matrix))


@dataclasses.dataclass
class _Chain:
    """Attention that is spelled out."""

    steps: list[_Step]  # from the first matmul up to the softmax
    last: Operation
    seed: Value | None
    dropout: float
    factor: float  # of the result
    frame: Shape | None  # see `_frame_of`; None if nothing is reshaped

    @classmethod
    def ending_in(cls, last: Operation) -> _Chain | None:
        """Return the attention whose second matmul is `last`, if there is one."""
        if last.definition is not matmul:
            return None
        weights, value = last.operands
        if last.attrs["transpose_x"] or min(weights.meta.rank, value.meta.rank) < 2:
            return None
        seed, dropout, factor, shapes = None, 0.0, 1.0, []
        while (op := _private_maker(weights, last)) and op.definition is not softmax_op:
            if found := _dropout_of(op):
                if found[0] is not None and seed is not None:
                    return None
                seed, dropout, factor = seed or found[0], dropout or found[1], factor * found[2]
            elif op.definition not in _MOVES:
                return None
            if op.definition is reshape:
                shapes.append(weights.meta.shape)
            weights = op.operands[0]
        if op is None or op.attrs["axis"] != weights.meta.rank - 1:
            return None
        steps = _steps_to(op.operands[0], last)
        if steps is None or not _is_one_mask(steps):
            return None
        chain = cls(steps, last, seed, dropout, factor, None)
        if shapes or any(step.op.definition is reshape for step in steps):
            chain.frame = _frame_of(steps, shapes, last)
            if chain.frame is None:
                return None
        return chain if fits(*chain.metas()) else None

    def turns(self) -> tuple[bool, bool, bool]:
        """Tell whether the matmuls get the query, the key and the value with the features first."""
        first, last = self.steps[0].op.attrs, self.last.attrs
        return first["transpose_x"], not first["transpose_y"], last["transpose_y"]

    def metas(self) -> list[Meta]:
        """Return those of the query, the key and the value, with the features last."""
        metas = (x.meta for x in (*self.steps[0].op.operands, self.last.operands[1]))
        return [
            x.with_shape((*x.shape[:-2], x.shape[-1], x.shape[-2])) if is_turned else x
            for x, is_turned in zip(metas, self.turns(), strict=True)
        ]

    def build(self) -> Tensor:
        """Return its result."""
        first, last = self.steps[0].op, self.last
        queries, keys = (_Operand.of(x, last, takes_factor=True) for x in first.operands)
        values = _Operand.of(last.operands[1], last, takes_factor=False)
        key, value, groups = self._without_repeats(keys, values)
        query, key, value = map(_upright, (queries.build(), key, value), self.turns())
        if self.frame is not None:
            batches = (op.result.meta.shape[:-2] for op in (first, first, last))
            pairs = zip((query, key, value), batches, strict=True)
            query, key, value = (_reframed(x, batch, self.frame[:-2]) for x, batch in pairs)
        scores = _Scores(query, queries.factor * keys.factor)
        for step in self.steps[1:]:
            scores.take(step)
        mixed = self._attend(scores, key, value, groups)
        rank = last.result.meta.rank
        if self.frame is not None:
            mixed = reshape(mixed, last.result.meta.shape)
        elif mixed.ndim > rank:
            mixed = reshape(mixed, mixed.meta.shape[-rank:])
        return mixed if math.isclose(self.factor, 1) else mixed * self.factor

    def _without_repeats(self, keys: _Operand, values: _Operand) -> tuple[Tensor, Tensor, int]:
        of_keys, of_values = keys.repetition(self.last), values.repetition(self.last)
        if self.frame is None and of_keys and of_values and of_keys[1] == of_values[1]:
            return keys.build(of_keys), values.build(of_values), of_keys[1]
        return keys.build(), values.build(), 1

    def _attend(self, scores: _Scores, key: Tensor, value: Tensor, groups: int) -> Tensor:
        key = as_type(key, scores.query.dtype)
        query, key, value = (
            x if x.ndim > 2 else reshape(x, (1, *x.meta.shape)) for x in (scores.query, key, value)
        )
        heads = query.meta.shape[-3]
        if groups == 1 == key.meta.shape[-3] == value.meta.shape[-3] and isinstance(heads, int):
            groups = heads
        seed = None if self.seed is None else symbolic(self.seed)
        dropout = None if seed is None else full((), self.dropout, float32)
        operands = full((), scores.scale, float32), scores.mask, scores.bias, seed, dropout
        return blocked_attention(query, key, value, *operands, scores.fill, False, groups)[0]


def _upright(x: Tensor, is_transposed: bool) -> Tensor:
    return swap_axes(x, -1, -2) if is_transposed else x
