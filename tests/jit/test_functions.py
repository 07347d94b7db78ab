"""When a function is traced again, what it may change, and when it runs eagerly."""

import copy
import math
import random

import numpy as np
import pytest

import piragua as paddle
from piragua import nn
from piragua.jit import to_static
from piragua.static import InputSpec


class Gate(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([3])
        self.register_buffer("seen", paddle.zeros([3]))
        self.scale = 2.0

    def forward(self, x):
        if self.training:
            self.seen.set_value(self.seen + x.detach())
        if x.sum() > 0:
            x = x * self.weight
        return x * self.scale + self.weight * self.weight


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([3])
        self.state = None

    @to_static(full_graph=True)
    def forward(self, x):
        self.state = x if self.state is None else self.state * self.weight + x
        return self.state * 2


def close(a, b):
    np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-5, atol=1e-6)


def test_sublayers_buffers_modes_and_attributes():
    eager = nn.Sequential(Gate(), Gate())
    static = to_static(copy.deepcopy(eager), full_graph=True)
    changes = [
        lambda net: None,
        lambda net: net[0].weight.set_value(np.float32([1, 2, 3])),
        lambda net: net[1].eval(),
        lambda net: net.train(),
        lambda net: setattr(net[0], "scale", 0.5),
        lambda net: setattr(net[0].weight, "stop_gradient", True),
        lambda net: net[1].register_forward_post_hook(lambda layer, x, y: y + 1),
    ]
    for step, change in enumerate(changes):
        x, results = paddle.to_tensor([1.0, -2.0, step]), []
        for net in (eager, static):
            change(net)
            y = net(x)
            y.sum().backward()
            results.append([y, *net.buffers(), *(p.grad for p in net.parameters())])
        for a, b in zip(*results, strict=True):
            close(a, b)
    assert static.forward.get_traced_count() == 5


def test_signatures():
    def affine(x, scale=2, shifts=()):
        return x * scale + sum(shifts)

    static, x = to_static(affine, full_graph=True), paddle.ones([2])
    assert static(x, 3).tolist() == static(x=x, scale=3).tolist() == [3, 3]
    assert static(np.ones(2, "float32"), 3).tolist() == [3, 3]
    assert static.get_traced_count() == 1
    assert static(x, 4, [x, 1]).tolist() == [6, 6]
    assert static(paddle.ones([1], "int64"), 3).dtype == paddle.int64
    with pytest.raises(ValueError, match=r"'x' has the shape \[-1, 2\], not \[2\]"):
        to_static(affine, [InputSpec([None, 2])])(x)


def test_a_rebound_attribute_carries_values_and_gradients_between_calls():
    static = Recurrent()
    eager = copy.deepcopy(static)
    eager.forward.rollback()
    for net in (static, eager):
        sum(net(paddle.full([3], step + 1.0)).sum() for step in range(5)).backward()
    close(static.weight.grad, eager.weight.grad)
    assert static.forward.get_traced_count() <= 4


def test_each_call_keeps_its_own_values_and_random_numbers():
    static = to_static(lambda w: nn.functional.dropout(w * w * w, 0.5), full_graph=True)
    w = paddle.full([64], 2.0, requires_grad=True)
    first, second = static(w), static(w)
    assert not first.equal_all(second)
    (grad,) = paddle.grad(first, w, create_graph=True)
    close(grad, first * 1.5)
    close(paddle.grad(grad, w)[0], first * 1.5)
    close(paddle.grad(second, w, retain_graph=False)[0], second * 1.5)
    with pytest.raises(RuntimeError, match="retain_graph"):
        paddle.grad(second, w)


def test_an_input_may_be_changed_before_backward():
    x, w = paddle.ones([2]), paddle.ones([2], requires_grad=True)
    y = to_static(lambda a, b: a * b, full_graph=True)(x, w)
    x.zero_()
    y.sum().backward()
    assert w.grad.tolist() == [1, 1]


def test_writes_to_an_argument_reach_the_caller():
    x = paddle.ones([2])
    y = to_static(lambda x: x.add_(x) + 1, full_graph=True)(x)
    assert (x.tolist(), y.tolist()) == ([2, 2], [3, 3])


def through_numpy(x):
    return x * float(np.median(x.numpy()))


def jittered(x):
    return x + random.choice([0])


@pytest.mark.parametrize("function", [through_numpy, jittered])
def test_falls_back_with_one_warning(function):
    static = to_static(function)
    with pytest.warns(UserWarning, match="runs eagerly") as caught:
        for values in ([1.0, 2.0], [4.0, 6.0], [3.0]):
            close(static(paddle.to_tensor(values)), function(paddle.to_tensor(values)))
    assert len(caught) == 1


def test_the_whole_graph_is_an_error_that_shows_the_line():
    with pytest.raises(TypeError, match=r"test_functions.py, line \d+: return x \* float"):
        to_static(through_numpy, full_graph=True)(paddle.ones([2]))


def test_a_value_read_while_tracing_is_not_kept_once_it_changes():
    count = paddle.to_tensor(2)
    static = to_static(lambda x: x.tile([int(count)]), full_graph=True)
    assert static(paddle.ones([1])).shape == [2]
    count.fill_(3)
    assert static(paddle.ones([1])).shape == [3]


def test_functions_without_source():
    names = {}
    exec("def plain(x): return x * 2\ndef branching(x): return x if x > 0 else -x", names)
    x = paddle.to_tensor([-3.0])
    assert to_static(names["plain"], full_graph=True)(x).item() == -6
    assert to_static(paddle.abs, full_graph=True)(x).item() == 3
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert to_static(names["branching"])(x).item() == 3


def test_switches(capsys):
    @paddle.jit.not_to_static
    def kept(x):
        return x if x > 0 else -x

    static = to_static(lambda x: kept(x), full_graph=True)
    paddle.jit.set_verbosity(1)
    paddle.jit.set_code_level()
    try:
        with pytest.raises(TypeError, match="no value"):
            static(paddle.ones([1]))
        paddle.jit.enable_to_static(False)
        assert static(-paddle.ones([1])).item() == 1
    finally:
        paddle.jit.enable_to_static(True)
        paddle.jit.set_verbosity(0)
        paddle.jit.set_code_level(0)
    log = capsys.readouterr().err
    assert "tracing" in log and static.code in log


def write_to_a_view(x):
    y = x * 1
    y[0].add_(x[1])
    return y


def write_under_a_view(x):
    y = x * 1
    row = y[0]
    y[0] = 5
    return row * 2


@pytest.mark.parametrize("function", [write_to_a_view, write_under_a_view])
def test_writes_through_shared_memory_run_eagerly_if_a_gradient_passes(function):
    x = paddle.eye(2)
    static = to_static(function)
    close(static(x), function(x))
    assert static.get_traced_count() == 1
    x.stop_gradient = False
    with pytest.warns(UserWarning, match="shares memory"):
        found = static(x)
    close(found, function(x))
    close(paddle.grad(found, x)[0], paddle.grad(function(x), x)[0])


def test_a_write_that_broadcasts_unknown_sizes_reaches_what_shares_the_memory():
    def add_to_chosen(x, y):
        chosen = x if y.sum() > 0 else x * 2
        chosen.add_(y)

    static = to_static(add_to_chosen, [InputSpec([None]), InputSpec([None])])
    x = paddle.ones([2])
    with pytest.warns(UserWarning, match="shares memory"):
        static(x, paddle.ones([2]))
    assert x.tolist() == [2, 2]


def test_a_write_cannot_make_a_tensor_of_unknown_size_larger():
    static = to_static(lambda x, y: (x * 1).add_(y), [InputSpec([None]), InputSpec([None])])
    assert static(paddle.ones([3]), paddle.ones([1])).tolist() == [2, 2, 2]
    with pytest.raises(ValueError):
        static(paddle.ones([1]), paddle.ones([3]))


def test_an_index_that_only_unknown_sizes_need_does_not_forbid_a_second_backward():
    def without_first(x):
        y = x.clone()
        y[0] = 0
        return y

    x = paddle.ones([3])
    x.stop_gradient = False
    y = to_static(without_first, [InputSpec([None])])(x)
    y.backward()
    y.backward()
    assert x.grad.tolist() == [0, 2, 2]


def test_a_global_that_only_shares_an_attributes_name_is_not_watched(monkeypatch):
    static = to_static(Gate())
    for step in range(3):
        monkeypatch.setitem(globals(), "scale", step)
        static(paddle.ones([3]))
    assert static.forward.get_traced_count() == 1


def write_to_an_element_of_a_row(x):
    y = x * 1
    y[0][1] = 5
    return y


def write_to_each_row(x):
    y = x * 1
    for row in range(x.shape[0]):
        y[row][1:].scale_(3)
    return y


def write_to_two_views_of_one_row(x):
    y = x * 1
    row = y[0]
    y[0, 0] = 7
    row[1:][0] = 8
    return y


@pytest.mark.parametrize("full_graph", [True, False])
@pytest.mark.parametrize(
    "function",
    [
        write_to_a_view,
        write_to_an_element_of_a_row,
        write_to_each_row,
        write_to_two_views_of_one_row,
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_write_to_an_indexed_part_reaches_the_whole(function, full_graph):
    static = to_static(function, [InputSpec([None, 3])], full_graph=full_graph)
    x = paddle.arange(12.0).reshape([4, 3])
    close(static(x), function(x))


def test_a_comprehension_goes_over_an_unknown_number_of_rows():
    def weighted(x):
        return paddle.stack([row * row * position for position, row in enumerate(x)])

    static = to_static(weighted, [InputSpec([None, 2])], full_graph=True)
    for rows in (1, 4):
        x = paddle.ones([rows, 2])
        x.stop_gradient = False
        close(static(x), weighted(x))
        close(paddle.grad(static(x), x)[0], paddle.grad(weighted(x), x)[0])


def test_plain_arithmetic_works_on_an_unknown_size():
    def first_half(x):
        count = math.ceil(len(x) / 2)
        return sum(x[row] for row in range(count)) / math.sqrt(count)

    static = to_static(first_half, [InputSpec([None, 2])], full_graph=True)
    for rows in (1, 4, 5):
        x = paddle.arange(2.0 * rows).reshape([rows, 2])
        close(static(x), first_half(x))


def test_a_write_under_no_grad_keeps_the_gradient_of_its_target():
    def edited(x):
        y = x * 2
        with paddle.no_grad():
            y[0] = 5
            y[1][0] = 7
            y.add_(x)
        return y * y

    x = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]], stop_gradient=False)
    found = to_static(edited, full_graph=True)(x)
    assert found.tolist() == [[36, 49], [100, 144]]
    assert paddle.grad(found, x)[0].tolist() == [[24, 28], [40, 48]]


def test_a_parameter_that_is_clipped_under_no_grad_still_gets_its_gradient():
    weight = nn.Parameter(paddle.to_tensor([3.0, 1.0]))

    def bounded(x):
        with paddle.no_grad():
            weight.clip_(0, 2)
        return weight * weight * x

    to_static(bounded, full_graph=True)(paddle.ones([2])).sum().backward()
    assert weight.tolist() == [2, 1] and weight.grad.tolist() == [4, 2] and weight.is_leaf


@pytest.mark.parametrize("part", [slice(1, None), slice(None, None, -1), slice(-3, 9, 2)])
def test_a_list_of_unknown_length_can_be_sliced(part):
    def squares(x):
        return paddle.stack([row * row for row in x][part])

    static = to_static(squares, [InputSpec([None, 2])], full_graph=True)
    for rows in (2, 5):
        x = paddle.arange(2.0 * rows).reshape([rows, 2])
        x.stop_gradient = False
        close(static(x), squares(x))
        close(paddle.grad(static(x), x)[0], paddle.grad(squares(x), x)[0])


def test_an_op_of_the_users_is_part_of_the_program():
    @paddle.extend.elementwise()
    def tripled_for_to_static(x):
        return x * 3

    static = to_static(lambda x: tripled_for_to_static(x) + 1)
    assert static(paddle.ones([1])).item() == 4
    assert static.get_traced_count() == 1


def test_a_write_under_no_grad_keeps_nothing_for_the_gradient():
    @paddle.jit.to_static(full_graph=True)
    def function(x):
        y = x + 0
        with paddle.no_grad():
            y.scale_(0.75)
        return y

    x = paddle.to_tensor([4.0, float("inf")], stop_gradient=False)
    y = function(x)
    for _ in range(2):
        y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([3, float("inf")], [2, 2])
