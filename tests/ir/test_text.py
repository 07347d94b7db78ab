"""The printer, and the parser that reads its text back."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import piragua as paddle
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OPS, structure
from piragua._src.dispatch.tracer import trace
from piragua._src.ir.parser import parse_program
from piragua._src.ir.printer import print_program
from piragua._src.runtime.interpreter import Interpreter

INPUTS = {"x": Meta((-1, 3), paddle.float32)}
TEXT = """\
{
    (%0) = "pd_op.data" () {dtype:float32,lod_level:0,name:"x",shape:[-1,3],stop_gradient:[true]} : () -> tensor<-1x3xf32>
    (%1) = "pd_op.reshape" (%0) {shape:[mul(dim(%0,0),3)],stop_gradient:[true]} : (tensor<-1x3xf32>) -> tensor<-1xf32>
    () = "pd_op.fetch" (%1) {name:"y"} : (tensor<-1xf32>) ->\x20
}
"""  # noqa: E501
FUNCTIONS = {
    "lists": lambda x: paddle.concat([x, x.exp()], 1),
    "numbers": lambda x: x * (1 / 3) + x.clip(float("-inf"), 1e-20) + (x * 1j).imag(),
    "literal": lambda x: x + paddle.to_tensor([0.1, -0.0, float("nan")]),
    "sizes": lambda x: x[1::2].reshape([-1]).tile([2]),
    "branch": lambda x: paddle.static.nn.cond(x.sum() > 0, lambda: x * 2, lambda: x - 1),
    "loop": lambda x: paddle.static.nn.while_loop(lambda y: y.sum() < 99, lambda y: [y + x], [x])[
        0
    ],
}


def test_the_printed_form():
    program = trace(lambda x: [x.reshape([x.meta.numel])], INPUTS, ["y"])
    assert print_program(program) == TEXT


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_text_reads_back_to_the_same_text_and_results(function):
    text = print_program(trace(lambda x: [function(x)], INPUTS))
    program, x = parse_program(text, OPS), paddle.arange(12.0).reshape([4, 3])
    expected, _, loop = text.partition('"pd_op.while"')
    if loop:  # the text gives no types for what a loop carries, so its sizes come back unknown
        loop = re.sub(r"(%arg_0.*?|fetch.*?)tensor<-1x3x", r"\1tensor<-1x-1x", loop)
        expected += '"pd_op.while"' + loop
    assert print_program(program) == expected
    np.testing.assert_array_equal(Interpreter(program)(x)[0].numpy(), function(x).numpy())


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text('a"\\\n%{}<>,:é\0 '))
def test_any_name_stays_text(name):
    text = print_program(trace(lambda: [structure.data(name, [1], "bool")], {}))
    assert list(parse_program(text, OPS).inputs()) == [name]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("pd_op.reshape", "pd_op.nothing", "line 3 .* no op called pd_op.nothing"),
        ('reshape" (%0)', 'reshape" (%7)', "%7 is not a defined value"),
        ("-> tensor<-1xf32>", "-> tensor<-1xi32>", "declared to give"),
        ("-> tensor<-1xf32>", "-> tensor<nxf32>", "is not a type"),
        ("mul(", "exec(", "cannot read"),
        ("[-1,3]", "[" * 500, "nests"),
    ],
)
def test_bad_text_is_explained(old, new, words):
    with pytest.raises(ValueError, match=words):
        parse_program(TEXT.replace(old, new), OPS)


def test_text_that_is_cut_anywhere_is_refused():
    for length in range(len(TEXT) - 1):
        with pytest.raises(ValueError, match="of the program"):
            parse_program(TEXT[:length], OPS)
