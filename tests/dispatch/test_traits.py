"""An op's traits come from its declaration, whatever it is called."""

from __future__ import annotations

import pytest

import piragua as pg
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OPS, Amp, op
from piragua._src.dispatch.keywords import is_made_of_ops, public_with
from piragua._src.dispatch.tracer import trace


def dtype_under(function, given="float16", **settings):
    def call(x):
        with pg.amp.auto_cast(**settings):
            return [function(x)]

    program = trace(call, {"x": pg.ones([2], given).meta})
    return program.outputs()[0][1].meta.dtype.label


@pytest.fixture
def declared():
    def anything(x: Meta) -> Meta:
        return x

    yield lambda **traits: op(name="test.anything", **traits)(anything)
    del OPS["test.anything"]


@pytest.mark.parametrize(
    ("amp", "given", "by_level"),
    [
        (Amp.DEFAULT, "float16", ["float16", "float16", "float32"]),
        (Amp.LOW, "float32", ["float16", "float16", "float16"]),
        (Amp.FLOAT32, "float16", ["float32", "float16", "float32"]),
        (Amp.ALWAYS_FLOAT32, "float16", ["float32", "float32", "float32"]),
        (Amp.FLOAT32 | Amp.MIXED, "float16", ["float32", "float16", "float16"]),
    ],
)
def test_an_op_gets_the_precision_that_it_declares(declared, amp, given, by_level):
    definition = declared(amp=amp)
    assert [dtype_under(definition, given, level=x) for x in ("O1", "O2", "OD")] == by_level


@pytest.mark.parametrize("name", ["anything", "anything_v2"])
def test_a_custom_list_knows_an_op_by_each_of_its_names(declared, name):
    definition = declared(amp=Amp.LOW, amp_names=["anything_v2"])
    assert dtype_under(definition, custom_black_list=[name]) == "float32"


def test_a_function_gets_nothing_from_its_name():
    def softmax(x):
        return x + x

    assert dtype_under(public_with()(softmax)) == "float16"
    assert dtype_under(public_with(amp=Amp.FLOAT32)(softmax)) == "float32"


def test_the_generators_functions_are_not_made_of_ops():
    assert all(map(is_made_of_ops, [pg.sum, pg.rand, pg.group_norm]))
    assert not any(map(is_made_of_ops, [pg.seed, pg.get_rng_state, len]))
