"""The shapes that `reshape` and `expand` give, as formulas that allow for sizes of 0 and -1."""

from __future__ import annotations

from piragua._src.core import sizes
from piragua._src.core.sizes import Shape, Size, above_zero, maximum, product
from piragua._src.ir.program import Operation


def reshaped(op: Operation) -> Shape:
    """Return the shape of a reshape's result, and collect the conditions on which it has one."""
    x, asked = op.operands[0].meta, op.attrs["shape"]
    is_full = all(sizes.is_non_negative(length - 1) for length in x.shape)
    if not op.result.own_lengths() and (is_full or not (0 in asked or -1 in asked)):
        return op.result.meta.shape
    opens = list(map(_is_open, asked))
    _require(sum(opens), 1)
    has_elements = above_zero(x.numel)
    zero_keeps = maximum(has_elements, sum(opens))
    factors = []  # the lengths, with 1 for the open one
    for axis, (length, is_open) in enumerate(zip(asked, opens, strict=True)):
        keeps = (1 - above_zero(length) - is_open) * zero_keeps
        if axis >= x.rank:
            _require(keeps, 0)
        kept = keeps * x.shape[axis] if axis < x.rank else 0
        factors.append(maximum(length + 2 * is_open + kept, 0))
    # Beside a length of 0, the open one is what it would be if each 0 were 1.
    given, others = (product(maximum(n, 1) for n in shape) for shape in (x.shape, factors))
    rest = maximum(given // others, 0) * maximum(has_elements, 1 - above_zero(product(factors)))
    pairs = zip(factors, opens, strict=True)
    shape = tuple(maximum(factor + is_open * (rest - 1), 0) for factor, is_open in pairs)
    sizes.require_equal(product(shape), x.numel)
    return shape


def expanded(op: Operation) -> Shape:
    """Return the shape of an expansion's result."""
    x, shape = op.operands[0].meta, list(op.result.meta.shape)
    for symbol in op.result.own_lengths():
        length = op.attrs["shape"][symbol.index]
        shape[symbol.index] = length + _is_open(length) * (1 + x.shape[symbol.index - len(shape)])
    return tuple(shape)


def _is_open(length: Size) -> Size:
    """Return 1 for a length of -1, and 0 for any other that is allowed."""
    _require(-1, length)
    return above_zero(-length)


def _require(smaller: Size, larger: Size) -> None:
    if not sizes.may_be_at_most(smaller, larger):
        raise ValueError("no run can make this shape")
