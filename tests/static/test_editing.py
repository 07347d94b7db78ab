"""Changing a Program that has been built."""

import numpy as np
import pytest

import piragua
from piragua import pir, static
from piragua.nn import functional as F

X = np.array([1.0, 2.0], "float32")


def fed(name="x", shape=(2,)):
    x = static.data(name, shape)
    x.stop_gradient = False
    return x


def names(block):
    return [op.name().removeprefix("pd_op.") for op in block.ops]


def test_a_run_after_an_edit_is_compiled_again(run):
    x = fed()
    double, triple = x * 2, x * 3
    y = piragua.square(double)
    assert run(y, x=X)[0].tolist() == [4, 16]
    double.replace_all_uses_with(triple)
    assert double.use_empty() and triple.first_use().owner() == y.get_defining_op()
    assert run(y, x=X)[0].tolist() == [9, 36]


def test_gradients_follow_an_edit_through_every_kind_of_op(run):
    def network(h):
        h = F.linear(h, piragua.eye(2)) + F.layer_norm(h, [2])
        h = static.nn.cond(h.sum() > 0, lambda: h * h, lambda: -h)
        steps = [piragua.zeros([]), h]
        return static.nn.while_loop(lambda i, _: i < 2, lambda i, a: [i + 1, a * h], steps)[1].sum()

    x = fed()
    old, new = piragua.ones([2]), piragua.sin(x)
    edited, direct = network(old), network(piragua.sin(x))
    old.replace_all_uses_with(new)
    found, expected = run(*static.gradients(edited, x), *static.gradients(direct, x), x=X)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_an_op_can_be_put_between_two_others(main, run):
    x = fed()
    y = piragua.exp(x)
    z = piragua.square(y)
    pir.set_insertion_point_after(y.get_defining_op())
    between = piragua.log(y)
    y.replace_all_uses_with(between)
    between.get_defining_op().operand(0).set_source(y)
    pir.reset_insertion_point_to_end()
    assert names(main.global_block()) == ["data", "exp", "log", "square"]
    found = run(z, *static.gradients(z, x), x=X)
    np.testing.assert_allclose(found, [X * X, 2 * X], rtol=1e-6)


def test_a_loop_body_can_be_edited_to_use_a_new_parameter(main, run):
    start = [piragua.zeros([]), fed()]
    _, y = static.nn.while_loop(lambda i, _: i < 2, lambda i, a: [i + 1, a + a], start)
    body = y.get_defining_op().as_while_op().body()
    three = piragua.nn.initializer.Constant(3.0)
    weight = pir.core.create_parameter("float32", [2], initializer=three)
    with body:
        body.back().operand(2).set_source(body.args()[1] * weight)
    assert main.current_block() == main.global_block()
    assert weight.all_used_ops()[0].get_parent_block() == body
    ((parameter, grad),) = static.append_backward(y.sum())
    assert parameter.is_same(weight.get_defining_op().result(0))
    np.testing.assert_allclose(run(y, grad, x=X), [9 * X, 6 * X])


def test_a_clone_for_testing_has_the_edit(main, run):
    x = fed()
    old, new = x * 2, x * 3
    y = F.dropout(old, 0.5)
    old.replace_all_uses_with(new)
    assert run(y, program=main.clone(for_test=True), x=X)[0].tolist() == [3, 6]


def test_a_replacement_must_have_the_same_shape(run):
    x, other, square = fed(shape=[None]), fed("other", [None]), piragua.ones([2, 2])
    y = piragua.ones_like(x).sum() + x.mean()
    x.replace_all_uses_with(other)
    x.get_defining_op().erase()
    assert run(y, other=np.ones(5, "float32"))[0] == 6
    other.replace_all_uses_with(square)
    with pytest.raises(ValueError, match=r"the shape \[2, 2\] in place of \[-1\]"):
        run(y, other=X)


def test_ops_are_moved_removed_and_given_attributes(main, run):
    x = fed(shape=[2, 2])
    y, unused = F.softmax(x, axis=1), piragua.cos(x)
    block = main.global_block()
    unused.get_defining_op().move_before(y.get_defining_op())
    assert names(block) == ["data", "cos", "softmax"]
    block.remove_op(unused.get_defining_op())
    y.get_defining_op().set_int_attr("axis", 0)
    assert run(y, x=np.stack([X, X]))[0].tolist() == [[0.5, 0.5]] * 2
    with pytest.raises(ValueError, match="has removed the tensor"):
        run(unused, x=np.stack([X, X]))
    with pytest.raises(ValueError, match="no attribute 'dim'"):
        y.get_defining_op().set_int_attr("dim", 0)


def test_edits_that_break_a_program_are_refused(main, run):
    x = fed()
    y = piragua.exp(x)
    z = piragua.sin(y)
    with pytest.raises(ValueError, match="sin uses it"):
        y.get_defining_op().erase()
    with static.program_guard(static.Program()), pytest.raises(ValueError, match="two Programs"):
        y.replace_all_uses_with(piragua.ones([2]))
    with pytest.raises(ValueError, match="while a loop or a branch"):
        static.nn.cond(x.sum() > 0, lambda: y.replace_all_uses_with(x))
    y.get_defining_op().operand(0).set_source(z)
    with pytest.raises(ValueError, match=r"pd_op.exp from .*test_editing.* not defined before"):
        run(z, x=X)


def test_ops_are_copied_to_another_program(main, run):
    y = piragua.exp(fed()) + 1
    other, mapping = static.Program(), pir.IrMapping()
    with static.program_guard(other):
        for op in main.global_block().ops:
            op.clone(mapping, pir.CloneOptions(False, True, False))
    np.testing.assert_allclose(run(mapping.look_up(y), program=other, x=X)[0], np.exp(X) + 1, 1e-6)
    clone = main.clone(mapping)
    assert mapping.look_up(y).block.program is clone
    assert names(main._prune([y.get_defining_op().operand_source(0)]).block(0)) == ["data", "exp"]


def run_passes(program, *wanted):
    manager = pir.PassManager()
    for name in wanted:
        manager.add_pass(name, {})
    manager.run(program)


def test_dead_code_goes_but_for_what_has_a_name(main, run):
    x, weight = fed(), piragua.create_parameter([2], "float32", is_bias=True)
    piragua.sin(x * weight)
    piragua.base.libpaddle.pir.append_shadow_output(main, piragua.cos(x), "kept", 0)
    run_passes(main, "dead_code_elimination_pass")
    assert names(main.global_block()) == ["data", "cos"]
    np.testing.assert_allclose(run("kept", weight + 1, x=X), [np.cos(X), [1, 1]], rtol=1e-6)


def test_the_compilers_passes_keep_the_outputs(main, run):
    x = fed()
    y = piragua.exp(x) + piragua.exp(x)
    constant = piragua.ones([2]) + piragua.ones([2])
    run_passes(main, "common_subexpression_elimination_pass", "fold", "decompose", "loops")
    assert names(main.global_block()).count("exp") == 1
    assert names(main.global_block()).count("add") == 1
    np.testing.assert_allclose(run(y, constant, x=X), [2 * np.exp(X), [2, 2]], rtol=1e-6)
    with pytest.raises(ValueError, match="before the pass loops"):
        static.gradients(y, x)
    with pytest.raises(ValueError, match="no pass 'fc_fuse_pass'"):
        run_passes(main, "fc_fuse_pass")
