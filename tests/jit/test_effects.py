"""A compiled call has the effects of the eager one, or runs eagerly."""

import collections
import contextlib
import dataclasses
import io
import itertools
import logging
import math
import random
import types
import warnings

import numpy as np
import pytest

import piragua as paddle
from piragua import nn
from piragua.jit import to_static
from piragua.static import InputSpec

pytestmark = pytest.mark.filterwarnings("error")
both_modes = pytest.mark.parametrize("full_graph", [False, True])
COMPILED, EAGER = [], []


def compiled(function):
    COMPILED.append(function)
    return function


def eager(function):
    EAGER.append(function)
    return function


def new_world():
    class Tapped:
        seen = []  # noqa: RUF012

    return types.SimpleNamespace(
        calls=0,
        counts={"calls": 0},
        kept=[],
        last=None,
        names=set(),
        queue=collections.deque(maxlen=2),
        array=np.zeros(2),
        steps=itertools.count(),
        numbers=random.Random(0),
        file=io.StringIO(),
        kind=Tapped,
        weight=nn.Parameter(paddle.ones([2])),
    )


def described(value):
    if isinstance(value, paddle.Tensor):
        return str(value.dtype), value.tolist(), value.stop_gradient
    if isinstance(value, np.ndarray):
        return "array", value.tolist()
    if isinstance(value, (types.SimpleNamespace, Pair)):
        return type(value), described(vars(value))
    if isinstance(value, dict):
        return [(key, described(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple, collections.deque)):
        return type(value), [described(item) for item in value]
    if isinstance(value, type):
        return described(value.seen)
    if isinstance(value, io.StringIO):
        return value.getvalue()
    return value.getstate() if isinstance(value, random.Random) else repr(value)


@dataclasses.dataclass
class Pair:
    first: object
    second: object


@compiled
def counting(world, x):
    world.calls += 1
    world.counts["calls"] -= 2
    return x


@compiled
def appending(world, x):
    world.kept.append(x * 2)
    world.kind.seen.append({"sum": x.sum()})
    return x


@compiled
def keeping_the_result(world, x):
    world.last = result = [x + 1]
    return result, Pair(x * 2, np.ones(2))


@compiled
def assigning_in_a_branch(world, x):
    if x.sum() > 0:
        world.array = world.array
        x = x * 2
    return x


@compiled
def python_results(world, x):
    trips, scale = 0, 1.0
    while x.abs().sum() > 1:
        x, trips, scale = x / 2, trips + 1, scale / 3
    return not x[0], math.ceil(x[1]), trips / 7, scale, isinstance(trips, int), x * scale


@compiled
def printing(world, x):
    if x.sum() > 0:
        print("sum", x.sum(), file=world.file)
    return x


@compiled
def looking_up_in_a_try(world, x):
    try:
        return x * world.counts["other"]
    except KeyError:
        return x


@eager
def drawing_from_an_iterator(world, x):
    return x * next(world.steps)


@eager
def drawing_a_random_number(world, x):
    return x * world.numbers.random()


@eager
def writing_in_a_branch(world, x):
    if x.sum() < 0:
        world.file.write("negative")
    return x


@eager
def changing_a_set_in_a_branch(world, x):
    if x.sum() < 0:
        world.names.add("negative")
    return x


@eager
def counting_in_a_branch(world, x):
    if x.sum() < 0:
        world.calls += 1
    return x


@eager
def adding_a_key_in_a_loop(world, x):
    for _ in range((x < 0).sum()):
        world.kept.append("first" in world.counts)
        world.counts["first"] = 1
    return x


@eager
def changing_an_array(world, x):
    world.array += 1
    return x


@eager
def formatting(world, x):
    world.last = f"{x.sum():.1f}"
    return x


@eager
def catching_an_op(world, x):
    try:
        return paddle.gather(x, x.astype("int64").abs())
    except IndexError:
        return x


@eager
def suppressing_an_op(world, x):
    with contextlib.suppress(IndexError):
        x = paddle.gather(x, x.astype("int64").abs())
    return x


@eager
def catching_a_need_for_values(world, x):
    try:
        return x * len(x.tolist())
    except:  # noqa: E722
        return x


@eager
def catching_what_a_branch_raises(world, x):
    try:
        if x.sum() < 0:
            raise KeyError
    except KeyError:
        world.calls += 1
    return x


@eager
def seeding(world, x):
    paddle.seed(3)
    return x + paddle.rand([2])


@eager
def freezing_a_weight(world, x):
    world.weight.stop_gradient = True
    y = x * world.weight
    world.weight.stop_gradient = False
    return y


@eager
def returning_a_closure(world, x):
    y = x * 2
    return Pair(y, lambda: y)


@eager
def branches_of_two_dtypes(world, x):
    return x if x.sum() > 0 else x.astype("float64")


def history(function):
    world, found = new_world(), []
    for values in ([1.0, 0.0], [-3.0, -2.0], [7.0, 5.0], [0.25, 0.0]):
        result = function(world, paddle.to_tensor(values))
        if isinstance(result, Pair) and callable(result.second):
            result = result.second()
        found += [described(result), described(world)]
    return found


@pytest.mark.parametrize("function", COMPILED)
def test_effects_are_repeated(function):
    static = to_static(function)
    assert history(static) == history(function)
    assert static.get_traced_count() == 1


@both_modes
@pytest.mark.parametrize("function", EAGER)
def test_what_cannot_be_repeated_runs_eagerly(function, full_graph):
    with pytest.warns(UserWarning, match="runs eagerly") as caught:
        assert history(to_static(function, full_graph=full_graph)) == history(function)
    assert len(caught) == 1


def test_a_full_graph_repeats_effects_too():
    assert history(to_static(appending, full_graph=True)) == history(appending)


def test_results_of_two_calls_share_nothing():
    static, world, x = to_static(keeping_the_result), new_world(), paddle.ones([2])
    (first, pair), (second, other) = static(world, x), static(world, x)
    assert second is world.last and first is not second
    assert pair.second is not other.second


@both_modes
def test_a_list_argument_is_changed_for_the_caller(full_graph):
    items = []
    with pytest.warns(UserWarning, match="that it is given"):
        to_static(lambda x, items: items.append(x * 2), full_graph=full_graph)(
            paddle.ones([]), items
        )
    assert [item.item() for item in items] == [2]


def test_what_happens_only_once_is_compiled_afterwards():
    class Lazy(nn.Layer):
        def forward(self, x):
            if not hasattr(self, "linear"):
                self.linear = nn.Linear(x.shape[-1], 2)
            return self.linear(x)

    net, x = to_static(Lazy()), paddle.ones([3])
    with pytest.warns(UserWarning, match="creates a parameter"):
        first = net(x)
    assert net(x).allclose(first) and net.forward.get_traced_count() == 1


def test_an_error_comes_with_the_effects_before_it():
    def checked(world, x):
        world.calls += 1
        assert x.min() >= 0, f"{x.min():.0f} is negative"
        return x

    static, world = to_static(checked), new_world()
    static(world, paddle.ones([2]))
    with pytest.raises(AssertionError, match="-1 is negative"):
        static(world, -paddle.ones([2]))
    assert world.calls == 2 and static.get_traced_count() == 1


def last_above_ten(x):
    last = None
    while x.sum() > 10:
        last = x = x / 2
    return x * 2 if last is None else last


def test_a_variable_stays_none_if_a_loop_makes_no_trip(tmp_path):
    static = to_static(last_above_ten, [InputSpec([1])], full_graph=True)
    assert static(paddle.full([1], 32.0)).item() == 8
    with pytest.warns(UserWarning, match="`last` stays None"):
        assert static(paddle.ones([1])).item() == 2
    paddle.jit.save(static, tmp_path / "model")
    with pytest.raises(ValueError, match="`last` stays None"):
        paddle.jit.load(tmp_path / "model")(paddle.ones([1]))


def set_by_a_branch(x):
    if x.sum() > 0:
        y = x * 2
    if x.sum() > -5:
        x = x + y
    return x


def set_in_a_loop(x):
    for _ in range(x.astype("int64").sum()):
        if x.sum() > 0:
            y = x * 2
    return x if x.sum() < -5 else x + y


@pytest.mark.parametrize("function", [set_by_a_branch, set_in_a_loop])
def test_a_variable_that_a_path_leaves_unset_is_an_error_only_if_it_is_used(function):
    static = to_static(function)
    assert [static(paddle.full([1], value)).item() for value in (1.0, -9.0)] == [3, -9]
    with pytest.raises(UnboundLocalError):
        static(paddle.full([1], -1.0))
    assert static.get_traced_count() == 1


def test_an_argument_that_is_written_to_comes_back_as_itself():
    x = paddle.ones([2])
    assert to_static(lambda x: x.scale_(2))(x) is x and x.tolist() == [2, 2]


def test_a_leaf_that_is_updated_as_an_argument_stays_a_leaf():
    @paddle.no_grad()
    def halve(weight):
        weight.scale_(0.5)

    weight = nn.Parameter(paddle.ones([1]))
    to_static(halve)(weight)
    assert weight.item() == 0.5 and weight.is_leaf


def test_an_argument_that_is_made_to_need_a_gradient_gets_one():
    def square(x):
        x.stop_gradient = False
        return x * x

    x = paddle.full([1], 3.0)
    to_static(square)(x).backward()
    assert x.grad.item() == 6


@both_modes
def test_tensors_that_overlap_see_each_others_writes(full_graph):
    buffer = paddle.zeros([3])

    def bump(a, b):
        a[0] += 1
        buffer[1] += 1
        return b + buffer[:2]

    static = to_static(bump, full_graph=full_graph)
    for make in (
        lambda x: (x[:2], paddle.ones([2])),
        lambda x: (x[:2], x[:2]),
        lambda x: [x[:2]] * 2,
        lambda x: (buffer[:2], x[:2]),
        lambda x: (x[:2], buffer[:2]),
    ):
        found = []
        for function in (bump, static):
            x = paddle.ones([3])
            buffer.zero_()
            found.append([function(*make(x)).tolist(), x.tolist(), buffer.tolist()])
        assert found[0] == found[1]


def test_a_write_to_what_a_branch_chose_reaches_that_tensor():
    def bump(a, b):
        chosen = a if a.sum() > b.sum() else b
        chosen[0] = 9

    a, b = paddle.zeros([2]), paddle.ones([2])
    with pytest.warns(UserWarning, match="shares memory"):
        to_static(bump)(a, b)
    assert (a.tolist(), b.tolist()) == ([0, 0], [9, 1])


def test_the_backward_of_a_py_layer_runs_when_it_is_due():
    seen, options = [], {"strength": 1.0}

    class Reverse(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            return x * 1

        @staticmethod
        def backward(context, grad):
            seen.append(grad.item())
            return grad * -options["strength"]

    static = to_static(lambda x: Reverse.apply(x) * 3)
    for strength in (1.0, 2.0):
        x = paddle.ones([1], requires_grad=True)
        y = static(x)
        options["strength"] = strength
        y.backward()
        assert x.grad.item() == -3 * strength
    assert seen == [3, 3]


def test_a_view_that_a_py_layer_returns_shares_memory():
    class Flatten(paddle.autograd.PyLayer):
        @staticmethod
        def forward(context, x):
            return x.reshape([-1])

    x = paddle.ones([1, 2])
    with pytest.warns(UserWarning, match="a view that a PyLayer"):
        to_static(lambda x: Flatten.apply(x))(x)[0] = 5
    assert x.tolist() == [[5, 1]]


def export(function, folder):
    paddle.jit.save(to_static(function, [InputSpec([2])]), folder / "model")
    return paddle.jit.load(folder / "model")


def test_an_export_refuses_a_random_number_only_if_it_matters(tmp_path):
    assert export(lambda x: x * (random.random() < 2), tmp_path)(paddle.ones([2])).sum() == 2
    with pytest.raises(ValueError, match=r"(?s)another Program.*Random.random.*test_effects"):
        export(lambda x: x * random.random(), tmp_path)


def test_an_export_runs_no_effect_of_a_branch(tmp_path):
    def reporting(x):
        if x.sum() < 0:
            warnings.warn("negative", stacklevel=1)
            logging.error("negative")
        return x * 2

    def writing(x):
        if x.sum() < 0:
            (tmp_path / "negative").touch()
        return x

    assert export(reporting, tmp_path)(paddle.ones([2])).tolist() == [2, 2]
    with pytest.raises(TypeError, match=r"(?s)a tensor decides.*touch\(\)"):
        export(writing, tmp_path)
    assert not (tmp_path / "negative").exists()


def with_arrays(x):
    if x.mean().numpy() > 2:
        x = x - 1
    while (x.numpy() < 1).any():
        x = x + 1
    return x * 2 if x.numpy()[0] / 2 > 1 else x


def test_numpy_in_a_condition_converts(tmp_path):
    static, loaded = to_static(with_arrays, full_graph=True), export(with_arrays, tmp_path)
    for values in ([4.0, 5.0], [-2.0, 0.0], [1.0, 1.5]):
        x = paddle.to_tensor(values)
        assert static(x).tolist() == loaded(x).tolist() == with_arrays(x).tolist()
    assert static.get_traced_count() == 1
    with pytest.raises(TypeError, match="`std` of an array needs the value"):
        to_static(lambda x: x if x.numpy().std() else -x, full_graph=True)(x)


def through_a_reshape(x):
    y = x * 1
    column = y.reshape([2, 1]).T
    y[0] = 7
    column[0, 1] += 1
    return paddle.concat([y, column[0]])


def test_an_export_follows_writes_through_views(tmp_path):
    x = paddle.ones([2])
    assert export(through_a_reshape, tmp_path)(x).tolist() == through_a_reshape(x).tolist()


def test_only_an_error_of_the_tracing_keeps_a_handler_from_being_traced():
    def refusing(x):
        try:
            raise TypeError("that is no rank of a tensor")
        except TypeError:
            return x + 1

    def counting(x):
        try:
            return x + len(range(x.meta.shape[0]))
        except ValueError:
            return x

    static = to_static(refusing)
    assert static(paddle.ones([1])).item() == 2 and static.get_traced_count() == 1
    with pytest.warns(UserWarning, match="error of the tracing"):
        static = to_static(counting, [paddle.static.InputSpec([None])])
        assert static(paddle.ones([2])).tolist() == [3, 3]
