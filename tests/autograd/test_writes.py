"""The tape keeps the old values of what is written to, and serves several threads."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import piragua as paddle


def test_rows_that_are_filled_in_turn_keep_their_gradients():
    weight, rows = paddle.to_tensor(0.5, stop_gradient=False), paddle.ones([4])
    for n in range(1, 4):
        rows[n] = rows[n - 1] * weight
    rows[3].backward()
    assert weight.grad.item() == 0.75


def test_second_derivatives_use_the_old_values_too():
    x = paddle.to_tensor([0.5], stop_gradient=False)
    y = (inner := x * 1).sin()
    inner.zero_()
    (slope,) = paddle.grad(y, x, create_graph=True)
    slope.backward()
    assert x.grad.item() == pytest.approx(-np.sin(0.5))


def test_a_weight_does_not_remember_every_graph():
    weight = paddle.ones([2], requires_grad=True)
    for _ in range(200):
        (weight * weight).sum().backward()
    assert len(weight._counter()) <= 32


def written_after_packing(pack, unpack):
    weight, x = paddle.ones([1], requires_grad=True), paddle.full([1], 3.0)
    with paddle.autograd.saved_tensors_hooks(pack, unpack):
        y = weight * x
    x.zero_()
    return paddle.grad(y, weight)[0].item()


@pytest.mark.parametrize("pack", [lambda x: x, paddle.clone, paddle.Tensor.detach, paddle.flatten])
def test_a_hook_keeps_the_old_value(pack):
    assert written_after_packing(pack, lambda x: x) == 3
    assert written_after_packing(lambda x: [pack(x), "note"], lambda x: x[0].clone()) == 3


def test_a_view_that_a_hook_hides_is_refused_after_a_write():
    with pytest.raises(RuntimeError, match="changed in place"):
        written_after_packing(lambda x: SimpleNamespace(view=x.detach()), lambda x: x.view)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_threads_add_to_one_gradient(is_compiled):
    weight, interval = paddle.ones([1 << 16], requires_grad=True), sys.getswitchinterval()

    def heads(x):
        return (weight * x).sum(), (weight * x * 2).sum()

    function = paddle.jit.to_static(heads) if is_compiled else heads
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: function(paddle.ones([1]))[n % 2].backward(), range(200)))
    finally:
        sys.setswitchinterval(interval)
    assert weight.grad.unique().tolist() == [300]


@pytest.mark.parametrize("has_view", [False, True])
def test_large_parts_of_a_split_share_no_write_with_their_source(has_view):
    leaf = paddle.ones([512, 512]).requires_grad_()
    x = leaf * 2
    rows = x[:2] if has_view else None
    left, right = paddle.chunk(x, 2, 1)
    assert np.shares_memory(left._array, x._array) != has_view
    loss = (left * left).sum() + right.sum()
    with paddle.no_grad():
        x[0] = 5
        left[1].add_(1)
        right.scale_(4)
    assert [x[:2, 0].tolist(), x[:2, -1].tolist()] == [[5, 2], [5, 2]]
    assert [left[:2, 0].tolist(), right[:2, 0].tolist()] == [[2, 3], [8, 8]]
    assert rows is None or rows[0, 0] == 5
    loss.backward()
    assert leaf.grad[:2, ::511].tolist() == [[8, 2], [8, 2]]
