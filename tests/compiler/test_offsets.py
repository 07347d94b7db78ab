"""Programs with a LoD: what is left to the interpreter, and that they give what it gives."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose

import piragua as paddle
from piragua._src.autograd.engine import gradients
from piragua._src.compiler import compile
from piragua._src.control import branch, loop
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OpDef, structure, wrap
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from piragua._src.ops import sequences
from piragua._src.ops.lod import with_lod, without_lod
from piragua._src.runtime.interpreter import Interpreter

ROWS = np.random.default_rng(0).normal(size=(7, 4)).astype("float32")
FILTER = paddle.to_tensor(np.random.default_rng(1).normal(size=(12, 4)).astype("float32"))
DECLARED = Meta((-1, 4), paddle.float32, lod=(None,))


def marked(*lod):
    return wrap(ROWS[: lod[-1][-1]], Meta((lod[-1][-1], 4), paddle.float32, lod=lod))


def interpreted_ops(function, caplog):
    """Return the ops outside plans, having compared a compiled run with an interpreted one."""
    program = trace(function, {"x": DECLARED})
    executable = compile(program)
    for x in (marked((0, 2, 2, 7)), marked((0, 3, 4))):
        with using(tuned=False):
            expected = Interpreter(program)(x)
        with caplog.at_level(logging.DEBUG, "piragua.compile"):
            results = executable(x)
        for result, wanted in zip(results, expected, strict=True):
            assert result.meta == wanted.meta
            assert_allclose(result._array, wanted._array, 1e-4, 1e-5)
    assert "interpreting" not in caplog.text
    left = {op.definition for op in executable.program.block.walk()}
    left -= {structure.data, structure.parameter, structure.fetch, structure.yield_}
    return {op.label for op in left if isinstance(op, OpDef)}


def averages(x):
    return sequences.sequence_pool(x, "average")


def repadded(x):
    padded, lengths = sequences.sequence_pad(x, paddle.zeros([1]))
    return sequences.sequence_unpad(padded * 2, lengths)


FUNCTIONS = {
    "softmax": lambda x: sequences.sequence_softmax(x[:, :1]),
    "average": averages,
    "max": lambda x: sequences.sequence_pool(x, "max"),
    "last": sequences.sequence_last_step,
    "conv": lambda x: sequences.sequence_conv(x, FILTER, 3, -1),
    "row_conv": lambda x: sequences.row_conv(x, FILTER[:2]),
    "expand": lambda x: sequences.sequence_expand(averages(x), x),
    "expand_as": lambda x: sequences.sequence_expand_as(averages(x), x),
    "reverse": sequences.sequence_reverse,
    "concat": lambda x: sequences.sequence_concat([x, -x]),
    "reshape": lambda x: sequences.sequence_reshape(x, 2),
    "pad_and_unpad": repadded,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_op_and_its_gradient_are_native(name, caplog):
    def with_gradient(x):
        x.stop_gradient = False
        y = FUNCTIONS[name](x)
        return [y, without_lod(*gradients([y * y], [x]))]

    assert interpreted_ops(with_gradient, caplog) == set()


def test_a_loop_that_only_reads_sequences_is_native(caplog):
    def function(x):
        def iteration(index, total):
            return [index < 2, index + 1, total + averages(x * total).sum()]

        start = paddle.zeros([], "int64")
        return loop(start < 1, [start, paddle.ones([])], iteration)[1:]

    assert interpreted_ops(function, caplog) == set()


def test_the_ops_around_a_branch_that_gives_sequences_are_native(caplog):
    def function(x):
        whole = paddle.stack([paddle.zeros([], "int64"), paddle.shape(x)[0].astype("int64")])
        (y,) = branch(x.sum() > 0, lambda: [x], lambda: [with_lod(x, [whole])])
        return [averages(y.tanh()), y]

    left = interpreted_ops(function, caplog)
    assert "if" in left and left.isdisjoint({"sum", "tanh", "ragged_pool", "sequence_pool"})


def test_a_lod_that_only_a_run_can_tell_of_is_interpreted(caplog):
    def function(x):
        (y,) = branch(x.sum() < 1e9, lambda: [x], lambda: [without_lod(x)])
        return [averages(y.tanh())]

    program, x = trace(function, {"x": DECLARED}), marked((0, 2, 7))
    assert_allclose(compile(program)(x)[0]._array, averages(x.tanh())._array, 1e-5)


def test_inputs_must_have_the_declared_levels_and_good_offsets():
    executable = compile(trace(lambda x: [x.tanh()], {"x": DECLARED}))
    with pytest.raises(ValueError, match="must have 1 levels of LoD, not 2"):
        executable(marked((0, 2), (0, 2, 7)))
    with pytest.raises(ValueError, match="must rise from 0 to 7"):
        executable(marked((0, 9, 7)))


def test_offsets_that_a_program_sets_are_checked():
    metas = {"x": Meta((-1, 4), paddle.float32), "offsets": Meta((-1,), paddle.int32)}
    executable = compile(trace(lambda x, y: [sequences.lod_reset(x.tanh(), y)], metas))
    assert executable(wrap(ROWS), wrap(np.int32([0, 3, 7])))[0].meta.lod == ((0, 3, 7),)
    with pytest.raises(ValueError, match="must rise from 0 to 7"):
        executable(wrap(ROWS), wrap(np.int32([0, 3, 6])))


@pytest.mark.parametrize("name", ["softmax", "max"])
def test_large_eager_calls_and_their_gradients_run_on_generated_code(name, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(20_000, 4)).astype("float32")

    def with_gradient():
        x = wrap(rows, Meta(rows.shape, paddle.float32, lod=((0, 0, 5, 700, 20_000),)))
        x.stop_gradient = False
        y = FUNCTIONS[name](x)
        return [each._array for each in (y, *gradients([y * y], [x]))]

    with using(tuned=False):
        expected = with_gradient()
    monkeypatch.setattr("piragua._src.ops.ragged.check_offsets", None)  # the references need it
    for result, wanted in zip(with_gradient(), expected, strict=True):
        assert_allclose(result, wanted, 1e-4, 1e-7)
