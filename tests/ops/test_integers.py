"""Integers keep all their bits, and every dtype broadcasts."""

import itertools

import pytest

import piragua
from piragua._src.dispatch import OPS
from piragua._src.ops.elementwise import Elementwise

BINARY = [
    op
    for name, op in OPS.items()
    if isinstance(op, Elementwise)
    and name.startswith("pd_op.")
    and len(op.operand_names) == 2
    and not op.attribute_names
]


@pytest.mark.parametrize(
    ("x", "y", "atol", "expected"),
    [
        (2**53 + 1, 2**53, 0, False),
        (2**62 + 3, 2**62, 3, True),
        (2**32, 2**32 - 1, 1, True),
        (2**63 - 1, -(2**63), 2, False),
    ],
)
def test_isclose_measures_large_integers_exactly(x, y, atol, expected):
    pair = piragua.to_tensor([x]), piragua.to_tensor([y])
    assert piragua.isclose(*pair, rtol=0.0, atol=float(atol)).item() is expected


@pytest.mark.parametrize("op", BINARY, ids=lambda op: op.label)
def test_every_dtype_broadcasts_both_operands(op):
    for dtype, shapes in itertools.product(op.accepts, itertools.permutations([[3], [2, 1]])):
        x, y = (piragua.ones(shape).astype(dtype) for shape in shapes)
        assert op(x, y).numpy().shape == (2, 3)
