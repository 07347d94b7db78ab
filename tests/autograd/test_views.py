"""The gradient of a tensor follows a write to any tensor that shares its memory."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import piragua
from piragua._src.ops import slicing

X = np.linspace(0.5, 2, 6).reshape(2, 3)


def through_a_row(y):
    y[0].scale_(2)
    return y


def through_two_indices(y):
    y[0][1] = y[1, 2] * y[1, 0]
    return y


def through_a_chain(y):
    y.reshape([3, 2]).transpose([1, 0])[1, ::2].tanh_()
    return y


def with_a_constant(y):
    y[:, 1].zero_()
    return y


def seen_by_a_view(y):
    row = y[1]
    y.multiply_(y * 2)
    return row


def seen_by_another_view(y):
    row, column, apart = y[0], y[:, 2], y[1, :2]
    before = column * column
    row.exp_()
    column.add_(before)
    return piragua.concat([row, column, apart, y.flatten()])


def after_the_whole_was_replaced(y):
    row, kept = y[0], y * y
    y.fill_(3)
    return row * kept


def after_a_view_took_other_memory(y):
    row = y[0]
    row.resize_([4]).scale_(5)
    return y


def assigned_a_constant(y):
    kept = y * y
    piragua.assign(piragua.ones_like(y), y)
    return y * 7 + kept


def filled_by_a_whole_slice(y):
    kept, row = y * y, y[0]
    y[:] = 7
    return y * kept + row


def slope_of(function, at):
    x = piragua.to_tensor(at, stop_gradient=False)
    loss = function(x * x).sin().sum()
    return x, loss, piragua.grad(loss, x, create_graph=True)[0]


@pytest.mark.parametrize(
    "function",
    [
        through_a_row,
        through_two_indices,
        through_a_chain,
        with_a_constant,
        seen_by_a_view,
        seen_by_another_view,
        after_the_whole_was_replaced,
        after_a_view_took_other_memory,
        assigned_a_constant,
        filled_by_a_whole_slice,
    ],
)
def test_two_orders_of_gradients_agree_with_differences(function):
    step = 1e-7 * np.cos(np.arange(6.0)).reshape(X.shape)
    x, _, slope = slope_of(function, X)
    (_, low, low_slope), (_, high, high_slope) = (slope_of(function, X + h) for h in (-step, step))
    along = (slope * piragua.to_tensor(2 * step)).sum()
    assert_allclose(along.item(), (high - low).item(), 1e-5)
    assert_allclose(piragua.grad(along, x)[0], (high_slope - low_slope).numpy(), 1e-5, 1e-12)


def test_a_tensor_off_the_tape_stays_off_it():
    cache, x = piragua.zeros([2, 2]), piragua.to_tensor(1.0, stop_gradient=False)
    cache[0][1] = x
    assert cache.stop_gradient


def test_copies_leave_the_views_behind():
    y = piragua.to_tensor(X, stop_gradient=False) * 1
    row = y[0]
    for tensor in (y, row):
        assert_allclose(pickle.loads(pickle.dumps(tensor)), copy.deepcopy(tensor))


def test_a_row_keeps_its_place_when_another_is_assigned():
    y, seen = piragua.to_tensor(X, stop_gradient=False) * 1, []
    row = y[0]
    row.register_hook(lambda grad: seen.append(grad.tolist()))
    y[1] = row * 3
    assert piragua.grad(y.sum(), row)[0].tolist() == [3, 3, 3]
    assert seen == [[3, 3, 3]]


def test_the_gradients_of_slices_add_up_without_touching_a_shared_one():
    x, y = (piragua.ones([3, 4]).requires_grad_() for _ in range(2))
    seed, rows = piragua.full([3, 4], 10.0), x.unbind()
    outputs = [rows[0] * 2, rows[2], x[::-1, 1::2], x + y]
    of_x, of_y = piragua.grad(outputs, [x, y], [None, None, None, seed])
    assert of_x.tolist() == [[12, 13, 12, 13], [10, 11, 10, 11], [11, 12, 11, 12]]
    assert of_y.tolist() == seed.tolist() == [[10] * 4] * 3


def test_many_slices_fill_one_gradient(monkeypatch):
    fills, fill = [], slicing.background
    monkeypatch.setattr(slicing, "background", lambda *args: fills.append(args) or fill(*args))
    x = piragua.ones([20, 2]).requires_grad_()
    sum(number * row.sum() for number, row in enumerate(x.unbind())).backward()
    assert x.grad[:, 0].tolist() == list(range(20))
    assert len(fills) == 1
