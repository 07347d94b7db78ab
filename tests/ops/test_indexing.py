"""What the entries in `cases/` cannot show: random indices, shared memory and run-time errors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import piragua
from piragua._src.runtime.interpreter import Interpreter
from piragua.nn import functional
from tests.ops.harness import assert_close, program_of, tensors_of

SHAPE = (3, 4, 2)
SLICES = st.builds(
    slice, *[st.none() | st.integers(-6, 6)] * 2, st.sampled_from([None, 1, 2, -1, -3])
)
LISTS = st.lists(st.integers(-2, 1), min_size=2, max_size=2)
INDICES = (
    arrays.basic_indices(SHAPE, allow_newaxis=True)
    | st.lists(SLICES | LISTS, max_size=3).map(tuple)
    | arrays.arrays(bool, st.sampled_from([SHAPE[:1], SHAPE[:2], SHAPE]))
)


def counting():
    return np.arange(24.0).reshape(SHAPE)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(INDICES, st.sampled_from(["plain", "taped", "program"]))
def test_reading_and_writing_agree_with_numpy(index, mode):
    expected, part = counting(), counting()[index]
    value = np.asarray(-1 - np.arange(part.size, dtype=float).reshape(part.shape))
    expected[index] = value

    def function(x, value):
        copy = x * 1
        copy[index] = value
        return x[index], copy

    operands = [counting(), value]
    run = Interpreter(program_of(function, operands, True)) if mode == "program" else function
    read, written = run(*tensors_of(operands, stop_gradient=mode != "taped"))
    assert_close(read, part)
    assert_close(written, expected)


def test_basic_indices_give_views_and_others_copies():
    x = piragua.zeros([2, 3])
    x[1][::-2] = 5
    x[piragua.to_tensor(0)][1] = 7
    x[[0]][0] = 9
    assert x.tolist() == [[0, 7, 0], [5, 0, 5]]


def test_writing_through_a_view_leaves_saved_values_alone():
    weight, x = piragua.ones([2]), piragua.ones([2])
    weight.stop_gradient = False
    product = weight * x
    x[:1][0] = 3
    product.sum().backward()
    assert (x.tolist(), weight.grad.tolist()) == ([3, 1], [1, 1])


def test_overlapping_writes_read_the_old_values():
    x, y = piragua.arange(4), piragua.arange(4)
    x[1:] = x[:-1]
    y[[1, 2, 3]] = y[:-1]
    assert x.tolist() == y.tolist() == [0, 0, 1, 2]


def test_a_bad_index_writes_nothing():
    x = piragua.zeros([3])
    with pytest.raises(IndexError, match="index 3 is out of range"):
        x[[0, 3]] = 1
    assert x.tolist() == [0, 0, 0]


def test_a_trainable_leaf_is_written_only_without_gradients():
    x = piragua.to_tensor([1.0, 2.0], stop_gradient=False)
    with pytest.raises(ValueError, match="leaf"):
        x[0] = 5
    with piragua.no_grad():
        x[0] = 5
    assert (x.tolist(), x.stop_gradient) == ([5, 2], False)


def test_integers_are_applied_before_index_tensors():
    assert_close(piragua.to_tensor(counting())[0, :, [1]], counting()[0][:, [1]])


def test_negative_indices_count_from_the_end_of_a_view():
    view, last = piragua.arange(50)[3::7], piragua.to_tensor([-1])
    for read in (piragua.gather, piragua.index_select, piragua.take, lambda x, at: x[at]):
        assert read(view, last).tolist() == [45]


def test_in_place_forms_accept_the_order_with_dim():
    x, at = piragua.zeros([1, 3]), piragua.to_tensor([[2]])
    x.scatter_(1, at, 4.0).index_add_(1, at[0], piragua.ones([1, 1]), alpha=2)
    assert x.tolist() == [[0, 0, 6]]


@pytest.mark.parametrize(
    "call",
    [
        piragua.gather,
        piragua.take,
        lambda x, at: x[:, at],
        lambda x, at: piragua.gather_nd(x, at[:, None]),
        lambda x, at: piragua.take_along_axis(x, at[None], 1),
        lambda x, at: piragua.put_along_axis(x, at[None], 1, 1, "amax"),
        lambda x, at: piragua.scatter(x, at, x),
        lambda x, at: piragua.index_add(x, at, 0, x),
        lambda x, at: piragua.index_fill(x, at, 1, 0),
        lambda x, at: functional.embedding(at, x),
        lambda x, at: functional.one_hot(at, 2),
        functional.cross_entropy,
        functional.nll_loss,
        functional.multi_margin_loss,
    ],
)
@pytest.mark.parametrize("bad", [4, -5])
def test_an_index_out_of_range_is_an_error_in_both_modes(call, bad):
    operands = [np.ones((2, 2)), np.array([0, bad])]
    program = program_of(lambda x, at: [call(x, at)], operands)
    for run in (call, Interpreter(program)):
        with pytest.raises(IndexError):
            run(*tensors_of(operands))


def test_embedding_limits_norms_and_averages_gradients():
    weight = piragua.to_tensor([[3.0, 4.0], [6.0, 8.0], [0.0, 0.5]], stop_gradient=False)
    ids = piragua.to_tensor([0, 2, 0])
    functional.embedding(ids, weight, max_norm=1, scale_grad_by_freq=True).sum().backward()
    assert_close(weight, [[0.6, 0.8], [6, 8], [0, 0.5]])
    assert weight.grad.tolist() == [[1, 1], [0, 0], [1, 1]]
