"""Lengths and numbers that change from call to call become inputs of one Program."""

import dataclasses
import functools
import gc
import json
import math
import types
import weakref

import numpy as np
import pytest

import piragua as paddle
import piragua.nn.functional as F
from piragua._src.jit import cache
from piragua._src.tensor.properties import ElementCount
from piragua.jit import to_static

pytestmark = pytest.mark.filterwarnings("error:to_static")
FLOATS = (0.5, 0.1, 1 / 3, 0.7, 0.30000000000000004)
INTS = (2, 3, 5, 4, 6)
LENGTHS = (4, 6, 5, 9, 7)
level = 1.0


def described(value, is_expected=False):
    """Return data that are equal only for values of the same types and the same digits."""
    if isinstance(value, paddle.Tensor):
        numbers = value.astype("float64").numpy().ravel().tolist()
        error = 1e-6 if value.dtype == paddle.float32 else 1e-14
        return value.dtype, value.shape, pytest.approx(numbers, error) if is_expected else numbers
    if isinstance(value, (list, tuple)):
        return type(value), [described(item, is_expected) for item in value]
    if dataclasses.is_dataclass(value):
        return described(list(vars(value).values()), is_expected)
    return int if isinstance(value, ElementCount) else type(value), repr(value)


def rows(count, dtype="float32"):
    return (paddle.arange(count * 3).reshape([count, 3]) % 7 + 1).astype(dtype)


def traces_for(function, calls, **options):
    """Check each call against the plain function, and return the number of Programs."""
    static = to_static(function, **options)
    for arguments in calls:
        assert described(static(*arguments)) == described(function(*arguments), is_expected=True)
    return static.get_traced_count()


@dataclasses.dataclass
class Output:
    tensor: object
    number: object


@functools.cache
def doubled(number):
    return number * 2


def with_a_handler(x, t):
    try:
        return x, json.dumps(t)
    except TypeError:
        return x, None


def in_a_branch(x, t):
    if x.sum() > 0:
        x = x * t
    return x


def zeroed_at_steps(x, n):
    x[::n] = 0
    return x


def row_by_row(x):
    total = paddle.zeros([3])
    for row in x:
        total = total * 0.5 + row
    return total


ON_FLOATS = [
    lambda x, t: F.softmax(x / t),
    lambda x, t: (x.astype("float64") * t, x.astype("int64") + t, x.astype("bfloat16") * t * 1e5),
    lambda x, t: x * ((1e9 + t) - 1e9) + math.exp(-t) * math.cos(t) ** 2,
    lambda x, t: (t, -t, t // 0.25, int(t * 10), round(t, 2), np.sqrt(t), sum([t, t, 0.1])),
    lambda x, t: (isinstance(t, float), type(t) is float, hasattr(t, "size"), paddle.is_tensor(t)),
    lambda x, t: (paddle.full([2], t, "float64"), paddle.to_tensor([1, t]), paddle.scale(x, t, t)),
    lambda x, t: paddle.where(x > t * 10, t, x) if 0 < t < 1 else x,
    lambda x, t: Output(x**t, float(t)),
    lambda x, t: F.dropout(x, t, training=False, mode="downscale_in_infer"),
    lambda x, t: (x.clip(1 + t, 5 - t), x.astype("int32").clip(max=t * 10)),
    in_a_branch,
]
ON_INTS = [
    lambda x, n: (x * n, x.astype("int32") + n, x.astype("uint8") < n * 100, x / n),
    lambda x, n: (x[:n], x[n], x[-n:], paddle.zeros([n, 2]), paddle.arange(n, n + 2)),
    lambda x, n: (n + 1, n / 2, n**2, 7 // n, n << 70 > 0, isinstance(n, int), x * 0.5**n),
]
ON_LENGTHS = [
    lambda x: (x / np.prod(x.shape), x / math.prod(x.shape), np.prod(x.shape) // 2),
    lambda x: x.reshape([np.prod(x.shape)]) + x.reshape([int(np.prod(x.shape))]) + x.flatten(),
    lambda x: (x.astype("int32") * np.sum(x.shape), np.mean(x.shape), x[np.min(x.shape) - 1]),
    lambda x: (np.prod(x.shape, dtype="float32"), np.prod([len(x), 0.5]), np.prod(x.shape).item()),
    lambda x: F.softmax(x @ x.T).sum(0),
    lambda x: (x.shape, len(x), x.size, int(x.shape[0]) // 2, type(x.shape[0]), x[-1], x[1:]),
    lambda x: x.reshape([x.shape[0] * 3]) / math.sqrt(x.shape[0]) + 1 / len(x),
    lambda x: x.squeeze() if x.shape[0] > 2 else None,
]
WITH_SETTINGS = [
    lambda x, t: F.leaky_relu(x, t) + F.elu(x, t) + F.celu(x, t) + F.selu(x, 1 + t, t),
    lambda x, t: F.softplus(x, t, 2 * t) + F.hardtanh(x, -t, t) + F.hardsigmoid(x, t, t),
    lambda x, t: F.hardshrink(x, t) + F.softshrink(x, t) + F.thresholded_relu(x, t),
    lambda x, t: paddle.stanh(x, t, t) + paddle.logit(F.sigmoid(x.detach()), t / 2),
    lambda x, t: x * paddle.normal(t, t, x.shape) + paddle.uniform(x.shape, min=-t, max=t),
    lambda x, t: F.layer_norm(x, [3], x[0], x[1], t),
    lambda x, t: F.group_norm(x.reshape([2, 4, 3]), 2, t) + F.instance_norm(x[None], eps=t)[:, :4],
    lambda x, t: F.rrelu(x, t / 2, t) + F.dropout(x, t),
]
WITH_COUNTS = [
    lambda x, n: F.pad(x, [n, 1, 0, n]),
    lambda x, n: F.pad(x[None], [n, 2 * n], mode="replicate", data_format="NCL"),
    lambda x, n: F.pad(x.T[None], [n, n], mode="reflect", data_format="NCL"),
    lambda x, n: x.tile([n, 2]) + x.repeat_interleave(n, 0).tile([2]),
    lambda x, n: x[:1].expand([n, -1]),
    lambda x, n: x[::n] * x[::-n],
    lambda x, n: x.flatten()[1:-2:n].exp(),
    lambda x, n: zeroed_at_steps(x * 2, n),
]
NEEDING_VALUES = [
    lambda x, n: (x, f"{n / 4:.1f}", "%d" % n, str(x.shape)),  # noqa: UP031
    lambda x, n: sum(x * step for step in range(n)),
    lambda x, n: (x.unsqueeze(n % 2), paddle.topk(x.flatten(), n)),
    lambda x, n: ({n: 1}.get(3), [0] * n, slice(n), np.array([n]), doubled(n)),
    lambda x, n: list(map(type, [n])),
    lambda x, n: (paddle.assign(n), paddle.assign([n, 0.5]), paddle.assign([n, 1])),
    with_a_handler,
]


@pytest.mark.parametrize("function", ON_FLOATS)
def test_a_float_becomes_an_input(function):
    assert traces_for(function, [(rows(2), t) for t in FLOATS]) == 2


@pytest.mark.parametrize("function", ON_FLOATS[:2])
def test_a_float_of_numpy_becomes_an_input(function):
    assert traces_for(function, [(rows(2), t) for t in np.array(FLOATS)]) == 2


@pytest.mark.parametrize("function", ON_INTS)
def test_an_int_becomes_an_input(function):
    assert traces_for(function, [(rows(8), n) for n in INTS]) == 2


@pytest.mark.parametrize("full_graph", [False, True])
@pytest.mark.parametrize("function", ON_LENGTHS)
def test_a_length_becomes_unknown(function, full_graph):
    assert traces_for(function, [(rows(n),) for n in LENGTHS], full_graph=full_graph) == 2


def check_with_gradients(function, numbers, dtype="float32"):
    """Check values and gradients against the plain function, and return the number of Programs."""
    static = to_static(function)
    for number in numbers:
        outcomes = []
        for call in (static, function):
            paddle.seed(1)
            x = (rows(8, dtype) / 3 - 1.1).detach()
            x.stop_gradient = False
            y = call(x, number)
            (y * y).sum().backward()
            outcomes.append([y.astype("float64").numpy(), x.grad.astype("float64").numpy()])
        error = {"bfloat16": 5e-2, "float32": 1e-4, "float64": 1e-10}[dtype]
        for found, expected in zip(*outcomes, strict=True):
            np.testing.assert_allclose(found, expected, error, error, strict=True)
    return static.get_traced_count()


@pytest.mark.parametrize("function", WITH_SETTINGS)
def test_a_float_attribute_becomes_an_input(function):
    assert check_with_gradients(function, FLOATS) == 2


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_float_attribute_keeps_the_precision_of_its_op(dtype):
    check_with_gradients(lambda x, t: F.leaky_relu(x, t), (*FLOATS[:3], 0.0, 1.0, -2.5), dtype)


def test_a_float_attribute_serves_loops_and_second_gradients():
    def function(x, t):
        while x.abs().sum() > 10:
            x = F.elu(x, t) * 0.5
        return F.layer_norm(F.celu(x, t), [3], epsilon=t)

    def slope_of_slope(call, t):
        x = (rows(8) / 3 - 1.1).detach()
        x.stop_gradient = False
        (slope,) = paddle.grad((call(x, t) ** 3).sum(), x, create_graph=True)
        return paddle.grad((slope**2).sum(), x)[0].numpy()

    assert check_with_gradients(function, FLOATS[:3]) == 2
    static = to_static(function)
    for t in FLOATS[:3]:
        found, expected = slope_of_slope(static, t), slope_of_slope(function, t)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
    assert "celu" in str(static.main_program)


def test_a_float_attribute_is_checked_in_each_call():
    static = to_static(lambda x, t: F.softshrink(x, t))
    for threshold in FLOATS[:3]:
        static(rows(2), threshold)
    with pytest.raises(ValueError, match="threshold"):
        static(rows(2), -0.5)


@pytest.mark.parametrize("function", WITH_COUNTS)
def test_widths_counts_and_steps_become_unknown(function):
    assert check_with_gradients(function, INTS) == 2


@pytest.mark.parametrize("mode", ["constant", "circular", "reflect"])
def test_a_width_of_any_sign_and_size(mode):
    def outcome(call, width):
        try:
            return call(rows(2).reshape([1, 1, 6]), width).tolist()
        except ValueError as error:
            return str(error)

    def function(x, n):
        return F.pad(x, [1, n], mode=mode, data_format="NCL")

    static = to_static(function)
    for width in (2, 3, 6, 7, 15, 0, -2, -3, -9):
        assert outcome(static, width) == outcome(function, width)


def test_a_reshape_that_nothing_uses_is_still_checked():
    static = to_static(lambda x, n: x.reshape([n, -1]).shape)
    assert [static(rows(20), n)[1] for n in (2, 3, 5)] == [30, 20, 12]
    assert static.get_traced_count() == 2
    with pytest.raises(ValueError, match="cannot make the shape"):
        static(rows(20), 7)


def test_a_step_of_any_sign_and_size():
    static = to_static(lambda x, n: x[::n] + 1)
    for step in (2, 3, 100, -2, -3, -100, 1, -1, 2**62):
        assert static(rows(8), step).tolist() == (rows(8)[::step] + 1).tolist()
    with pytest.raises(ValueError, match="stride cannot be 0"):
        static(rows(8), 0)


def test_windows_that_keep_changing_get_a_bounded_number_of_programs(monkeypatch):
    monkeypatch.setattr(cache, "MAX_SIGNATURES", 2)
    monkeypatch.setattr("piragua._src.jit.function.MAX_SIGNATURES", 4)
    static, x = to_static(lambda x, n: F.max_pool1d(x, n)), rows(8).reshape([1, 1, 24])
    programs = []
    with pytest.warns(UserWarning, match="keep changing"):
        for window in range(2, 12):
            assert static(x, window).tolist() == F.max_pool1d(x, window).tolist()
            programs.append(weakref.ref(static.concrete_program.ir))
    gc.collect()
    assert sum(program is not None for program in {alive() for alive in programs}) == 2


def test_a_loop_over_rows_serves_any_number_of_them():
    assert traces_for(row_by_row, [(rows(n),) for n in LENGTHS]) == 2


@pytest.mark.parametrize("full_graph", [False, True])
@pytest.mark.parametrize("function", NEEDING_VALUES)
def test_a_value_that_is_needed_gets_its_own_program(function, full_graph):
    calls = [(rows(n), n) for n in (*INTS[:4], *INTS[:4])]
    assert traces_for(function, calls, full_graph=full_graph) == 4


def test_values_with_a_meaning_of_their_own():
    def function(x, n):
        return x[:n], x.squeeze().shape, x.reshape([len(x) - 3, -1]).shape if n == 1 else None

    calls = [(6, 2), (5, 3), (4, 1), (3, 1), (1, 0), (0, 2), (6, -1), (6, -2), (6, 2**70)]
    traces_for(function, [(rows(length), n) for length, n in calls])


def test_python_raises_its_own_errors():
    static = to_static(lambda x, t: (1 / t, x * math.log(t + 1))[1])
    for t in (1.0, 2.0):
        static(rows(1), t)
    with pytest.raises(ZeroDivisionError):
        static(rows(1), 0.0)
    with pytest.raises(ValueError, match="math domain"):
        static(rows(1), -2.0)


@pytest.mark.parametrize("bounds", [(*FLOATS, 2.0, math.nan, math.inf), INTS])
def test_changing_bounds_clip_as_in_eager_code(bounds):
    def function(x, bound):
        return x.clip(1e-3 - bound, bound)

    static = to_static(function)
    for bound in bounds:
        outcomes = []
        for call in (static, function):
            x = paddle.to_tensor([math.nan, -9, 0.25, 2, 9], stop_gradient=False)
            y = call(x, bound)
            y.backward()
            outcomes.append([y.numpy(), x.grad.numpy()])
        np.testing.assert_array_equal(*outcomes)
    assert static.get_traced_count() == 2
    with pytest.raises(ValueError, match="above max"):
        static(x, -bounds[0])


def test_lengths_that_do_not_fit_raise_as_in_eager_code():
    static = to_static(lambda x, y: x + y)
    for count in (2, 3):
        static(rows(count), rows(count))
    assert static(rows(1), rows(4)).shape == [4, 3]
    with pytest.raises(ValueError, match="broadcast"):
        static(rows(2), rows(4))


class Annealed(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = paddle.nn.Linear(3, 3, paddle.nn.initializer.Constant(0.25))
        self.norm = paddle.nn.BatchNorm1D(3)
        self.temperature, self.seen = 2.0, 0
        self.options, self.history = {"shift": 0.0}, paddle.zeros([1, 3])

    def forward(self, x):
        global level
        level = level * 0.5
        self.temperature *= 0.9
        self.seen += x.shape[0]
        self.history = paddle.concat([self.history, x])
        y = self.norm(self.linear(x)) / self.temperature + self.options["shift"] + level
        return (y * x).mean() + self.history.mean() / self.seen


def test_numbers_and_lengths_in_the_state():
    global level
    outcomes = []
    for net in (Annealed(), to_static(Annealed())):
        level, losses = 1.0, []
        for step in range(24):
            net.options["shift"] = step / 8
            losses.append(net(rows(2 + step % 5)))
            losses[-1].backward()
        tensors = [paddle.stack(losses), net.norm.weight.grad, net.norm._mean, net.history]
        outcomes.append((tensors, described([net.temperature, net.seen, level])))
    for expected, found in zip(outcomes[0][0], outcomes[1][0], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    assert outcomes[0][1] == outcomes[1][1]
    assert net.forward.get_traced_count() <= 4


def test_a_number_that_is_assigned_what_it_held():
    state = types.SimpleNamespace(scale=1.0)

    @to_static
    def reset(x):
        x, state.scale = x * state.scale, 2.0
        return x

    for scale in (1.0, 2.0, 3.0, 4, "text"):
        state.scale = scale
        if scale != "text":
            assert reset(rows(1)).tolist() == (rows(1) * scale).tolist()
            assert described(state.scale) == described(2.0)
    with pytest.raises(TypeError):
        reset(rows(1))


def test_the_gradient_of_a_py_layer_has_the_number_of_its_call():
    class Scaled(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.factor = factor
            return x + 0

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factor

    static = to_static(lambda x, t: Scaled.apply(x, t) + 1)
    for t in (1.0, 2.0, 3.0):
        x = paddle.ones([1], requires_grad=True)
        assert paddle.grad(static(x, t), x)[0].item() == t


def test_a_function_that_keeps_needing_values_ends_up_running_eagerly(monkeypatch):
    monkeypatch.setattr("piragua._src.jit.function.MAX_SIGNATURES", 5)
    static, x = to_static(lambda x, t: (x, f"{t}")), rows(1)
    with pytest.warns(UserWarning, match="keep changing"):
        assert [static(x, n / 2)[1] for n in range(20)] == [f"{n / 2}" for n in range(20)]
    assert static.get_traced_count() == 5


def test_a_steady_shape_gets_known_lengths_again():
    static = to_static(lambda x: x + 1)
    for count in (2, 3):
        static(rows(count))
    assert static.inputs[0].shape == (-1, 3)
    x = rows(4)
    for _ in range(cache.STEADY_CALLS + 1):
        static(x)
    assert static.inputs[0].shape == (4, 3)
    assert static.get_traced_count() == 3


def test_saving_takes_the_latest_call(tmp_path):
    static = to_static(lambda x, t: x * t)
    for count, t in ((2, 1.0), (3, 2.0), (4, 3.0)):
        static(rows(count), t)
    paddle.jit.save(static, tmp_path / "model")
    loaded = paddle.jit.load(tmp_path / "model")
    assert loaded._input_spec()[0].shape == (4, 3)
    assert loaded(rows(4)).tolist() == (rows(4) * 3).tolist()


def test_a_number_in_a_list_becomes_an_input():
    scales = [1.0, 0]

    @to_static
    def counting(x):
        x = x * scales[0] + scales[-1]
        scales[1] += 1
        return x

    for step in range(20):
        scales[0] = step / 4
        assert counting(paddle.ones([])).item() == step / 4 + step
    assert scales == [19 / 4, 20] and counting.get_traced_count() == 2
    scales.append(7)
    assert counting(paddle.ones([])).item() == 19 / 4 + 7


def test_the_program_of_a_trace_with_unknowns_can_be_looked_at():
    static = to_static(lambda x, t: x * t)
    for count in (2, 3):
        static(rows(count), count / 2)
    assert [spec.shape for spec in static.inputs] == [(-1, 3), ()]
    assert "pd_op.multiply" in str(static.main_program)
    assert static.concrete_program([rows(5)]).tolist() == (rows(5) * 1.5).tolist()


def test_an_item_that_is_assigned_what_it_held():
    scales = [1.0]

    @to_static
    def reset(x):
        scales[0] = 2.0
        x = x * scales[0]
        scales[0] = 3.0
        return x

    for scales[0] in (2.0, 1.0, 2.0, 5.0):
        assert reset(paddle.ones([])).item() == 2


def test_a_list_with_a_changing_length_gets_the_default_dtype():
    def listed(x):
        return paddle.to_tensor([np.float64(0.1), x.shape[0]])

    assert traces_for(listed, [(rows(count),) for count in LENGTHS]) == 2


def test_changing_bounds_in_the_wrong_order_are_refused():
    static = to_static(lambda x, high: x.clip(0, high))
    for high in INTS:
        assert static(rows(4), high).max().item() == high
    with pytest.raises(ValueError, match="min is 0, which is above max, -2"):
        static(rows(4), -2)
