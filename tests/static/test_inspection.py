import numpy as np
import pytest

import piragua
from piragua import pir, static


def test_a_loop_has_the_form_of_pir(main):
    i, x = static.data("i", [1], "int64"), static.data("x", [None, 2])
    _, y = static.nn.while_loop(lambda i, _: i < 3, lambda i, v: [i + 1, v * v], [i, x])
    op = y.get_defining_op()
    assert op == main.global_block().back() and op.name() == "pd_op.while"
    assert op.operand(2).source().is_same(x) and op.result(1) is y and x.all_used_ops() == [op]
    body = op.as_while_op().body()
    assert main.blocks[1] == body and body.parent_op == op and body.program is main
    assert [list(arg.shape) for arg in body.args()] == [[1], [-1, 2]]
    assert body.back().name() == "cf.yield" and body.back().operand_source(0).dtype == piragua.bool
    assert body.args()[0].get_defining_op() is None and isinstance(y, pir.Value)
    with pytest.raises(ValueError, match=r"is not pd_op\.if"):
        op.as_if_op()


def test_an_operation_shows_its_attributes(main):
    op = static.data("x", [2, 3]).transpose([1, 0]).get_defining_op()
    assert op.attrs() == {"perm": [1, 0], "stop_gradient": [True]}
    assert str(op).startswith('(%1) = "pd_op.transpose" (%0) {perm:[1,0]')


def test_the_printed_form_reads_back_and_runs(main, run):
    x = static.data("x", [None, 3])
    hidden = static.nn.fc(x, 2, activation="tanh")
    y = static.nn.cond(hidden.sum() > 0, lambda: hidden * 2, lambda: hidden - 1)
    parsed, fed = pir.parse_program(str(main)), np.ones((4, 3), "float32")
    assert str(parsed) == str(main)
    last = parsed.global_block().back().result(0)
    with pytest.raises(ValueError, match="the scope has no value"):
        run(last, program=parsed, x=fed)
    np.testing.assert_array_equal(run(y, x=fed), run(last, program=parsed, x=fed))


def test_guards_and_modes(main):
    assert not piragua.in_dynamic_mode()
    with pytest.raises(KeyError), static.program_guard(inner := static.Program()):
        piragua.ones([1])
        raise KeyError
    assert (inner.num_ops(), main.num_ops(), static.default_main_program()) == (1, 0, main)
    piragua.disable_static()
    with static.program_guard(inner):
        assert piragua.in_dynamic_mode() and piragua.ones([1]).item() == 1
    with pytest.raises(RuntimeError, match="enable_static"):
        static.data("x", [1])


def test_input_spec():
    spec = static.InputSpec.from_numpy(np.ones((2, 3), "int32"), "x")
    assert spec.batch(None) == static.InputSpec([-1, 2, 3], "int32", "x")
    assert spec.unbatch().shape == (2, 3)
    with pytest.raises(ValueError, match="below -1"):
        static.InputSpec([-2])


def test_a_parsed_program_remembers_what_was_made_under_no_grad(main):
    x = static.data("x", [2])
    x.stop_gradient = False
    with piragua.no_grad():
        peak = x.max()
    (x / peak).sum()
    assert str(piragua.pir.parse_program(str(main))) == str(main)
