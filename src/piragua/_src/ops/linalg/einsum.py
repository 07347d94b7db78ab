"""Einstein summation, lowered to transposes, sums and `matmul`."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from piragua._src.core import sizes
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Tensor
from piragua._src.ops.basic import assign, expand, reshape, transpose
from piragua._src.ops.diagonals import diag_embed, diagonal
from piragua._src.ops.matmul import matmul
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.shapes import moveaxis, tensor_list

__all__ = ["einsum"]

TYPICAL_LENGTH = 64  # stands for an unknown size when an order of contractions is chosen
_TERM = re.compile(r"[a-z]*(\.\.\.)?[a-z]*")
_SPARE = "".join(map(chr, range(0x100, 0x140)))  # labels for the axes under an ellipsis


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    x: Tensor
    labels: str

    def length(self, label: str) -> Size:
        return self.x.meta.shape[self.labels.index(label)]

    def ordered(self, labels: str) -> Tensor:
        order = [self.labels.index(label) for label in labels]
        return self.x if labels == self.labels else transpose(self.x, order)

    def summed(self, kept: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(reduce_sum(self.x, axes), _only(self.labels, kept)) if axes else self


def _only(labels: str, kept: Collection[str]) -> str:
    return "".join(label for label in labels if label in kept)


def _shaped(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return x if x.meta.shape == tuple(shape) else reshape(x, shape)


@functools.lru_cache(maxsize=256)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[tuple[str, ...], str]:
    """Return the labels of each operand and of the result. Paddle ignores their case."""
    left, arrow, right = "".join(equation.lower().split()).partition("->")
    written = left.split(",")
    if not all(map(_TERM.fullmatch, (*written, right))):
        raise ValueError(f"einsum: cannot read the equation {equation!r:.80}")
    if len(written) != len(ranks):
        raise ValueError(f"einsum: the equation has {len(written)} operands, but got {len(ranks)}")
    inputs = []
    for term, rank in zip(written, ranks, strict=True):
        spare = max(rank - len(term.replace("...", "")), 0)
        inputs.append(term.replace("...", _SPARE[:spare][::-1]))
        if len(inputs[-1]) != rank:
            raise ValueError(f"einsum: {term!r:.40} does not label a tensor with {rank} axes")
    every = "".join(inputs)
    if not arrow:
        right = "..." + "".join(c for c in sorted(every) if c.isascii() and every.count(c) == 1)
    output = right.replace("...", _only(_SPARE, every)[::-1])
    if unknown := set(output) - set(every):
        raise ValueError(f"einsum: no operand has the label {min(unknown)!r}")
    return tuple(inputs), output


def _without_repeats(x: Tensor, labels: str) -> _Term:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, second = labels.index(label), labels.rindex(label)
            if not sizes.may_equal(x.meta.shape[first], x.meta.shape[second]):
                raise ValueError(f"einsum: {label!r} has two lengths in {list(x.meta.shape)}")
            x = diagonal(x, 0, first, second)
            labels = labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + label
    return _Term(x, labels)


def _contract(a: _Term, b: _Term, kept: Collection[str]) -> _Term:
    a, b = a.summed({*kept, *b.labels}), b.summed({*kept, *a.labels})
    shared = _only(a.labels, b.labels)
    batch, inner = _only(shared, kept), _only(shared, set(shared) - set(kept))
    rows, columns = (_only(term.labels, set(term.labels) - set(shared)) for term in (a, b))
    depths = [sizes.broadcast(a.length(label), b.length(label)) for label in inner]

    def matrices(term: _Term, own: str) -> tuple[Tensor, bool]:
        """Return a batch of matrices, and whether `inner` is first: whichever needs no copy."""
        is_first = not term.labels.endswith(inner)
        groups = (inner, own) if is_first else (own, inner)
        labels = batch + "".join(groups)
        lengths = {c: term.length(c) for c in labels} | dict(zip(inner, depths, strict=True))
        x, shape = term.ordered(labels), tuple(lengths.values())
        x = x if x.meta.shape == shape else expand(x, shape)
        merged = [sizes.product(lengths[label] for label in group) for group in groups]  # type: ignore[misc]
        return _shaped(x, (*x.meta.shape[: len(batch)], *merged)), is_first

    (x, transpose_x), (y, is_upright) = matrices(a, rows), matrices(b, columns)
    if inner:
        product = matmul(x, y, transpose_x, not is_upright)
    else:
        product = x * _shaped(y, (*y.meta.shape[:-2], 1, y.meta.shape[-2]))
    shape = (*product.meta.shape[:-2], *map(a.length, rows), *map(b.length, columns))
    return _Term(_shaped(product, shape), batch + rows + columns)


@functools.lru_cache(maxsize=256)
def _order(equation: str, shapes: tuple[Shape, ...]) -> Sequence[Sequence[int]]:
    """Return which terms to take out at each step. Their product goes to the end of the list."""
    import opt_einsum

    return opt_einsum.contract_path(equation, *shapes, shapes=True)[0]


def _steps(terms: list[_Term], output: str) -> Sequence[Sequence[int]]:
    lengths: dict[str, Size] = {}
    for term in terms:
        for label, length in zip(term.labels, term.x.meta.shape, strict=True):
            both = sizes.broadcast(lengths.get(label, 1), length)
            if both is None:
                what = repr(label) if label.isascii() else "an axis under '...'"
                raise ValueError(f"einsum: {what} has the lengths {lengths[label]} and {length}")
            lengths[label] = both
    if len(terms) <= 2:
        return [range(len(terms))]
    guess = {c: max(n, 1) if isinstance(n, int) else TYPICAL_LENGTH for c, n in lengths.items()}
    shapes = tuple(tuple(guess[label] for label in term.labels) for term in terms)
    return _order(",".join(term.labels for term in terms) + "->" + output, shapes)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Return the sum of products that `equation` describes, such as "ij,jk->ik".

    Without "->" the result has the labels that occur once, in alphabetical order. "..." stands for
    axes that broadcast. A label that repeats in an operand or in the result is a diagonal.
    """
    if not isinstance(equation, str):
        raise TypeError(f"einsum: equation must be a string, not {type(equation).__name__}")
    tensors = tensor_list(operands, "einsum: operands")
    inputs, output = _parse(equation, tuple(x.ndim for x in tensors))
    distinct = "".join(dict.fromkeys(output))
    terms = list(map(_without_repeats, tensors, inputs))
    for step in _steps(terms, distinct):
        taken = [terms.pop(position) for position in sorted(step, reverse=True)]
        product = taken.pop()
        while taken:
            other = taken.pop()
            kept = distinct + "".join(term.labels for term in (*terms, *taken))
            product = _contract(product, other, kept)
        terms.append(product)
    result = terms[0].summed(distinct).ordered(distinct)
    for axis, label in enumerate(output):
        if (first := output.index(label)) < axis:
            result = diag_embed(moveaxis(result, first, -1), 0, first, axis)
    return assign(result) if len(tensors) == 1 else result
