"""A saved model gives eager's result at another shape, or refuses it."""

import copy
import functools
import json

import numpy as np
import pytest

import piragua as paddle
from piragua import extend, jit, nn, static
from piragua._src.compiler import compile
from piragua._src.core.meta import Meta
from piragua._src.dispatch.tracer import trace
from piragua.nn import functional as F
from piragua.static import InputSpec
from tests.fuzz.fuzzers import entries


def normal(*shape):
    return paddle.to_tensor(np.random.default_rng(0).standard_normal(shape, "float32"))


def predictor_of(prefix):
    predict = entries.predicted(prefix)
    return lambda *inputs: predict(*inputs)[0]


def same(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-5, 1e-5)


@pytest.fixture
def saved(tmp_path):
    """Save a function, and return it as each of the things that run a file."""

    def save(function, *shapes):
        jit.save(function, tmp_path / "model", [InputSpec(shape) for shape in shapes])
        jit.save(jit.load(tmp_path / "model"), tmp_path / "again")
        return [
            load(tmp_path / name)
            for name in ("model", "again")
            for load in (jit.load, predictor_of)
        ]

    return save


def tokens(x):
    batch, channels, height, width = x.shape
    assert isinstance(batch, int)
    assert channels == 4
    x = x + paddle.arange(width, dtype="float32") if type(width) is int else x
    return x.reshape([batch, channels, height * width]).transpose([0, 2, 1]) / (width + 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.flatten(1),
        lambda x: F.adaptive_avg_pool2d(x, 3),
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        lambda x: F.max_pool2d(x, 3, 2, "SAME"),
        lambda x: x.reshape([0, 2, -1]).var(2),
        lambda x: paddle.ones_like(x).sum() + x.unsqueeze(1),
        lambda x: F.interpolate(x[:, :, 1:], x.shape[2:]) + x[-1, 0],
        tokens,
    ],
)
def test_known_sizes_are_saved_as_formulas(function, saved):
    for loaded in saved(function, [1, 4, 8, 8]):
        for shape in ([1, 4, 8, 8], [3, 4, 11, 5]):
            same(loaded(normal(*shape)), function(normal(*shape)))


def test_the_file_declares_the_shape_that_was_given(tmp_path):
    jit.save(lambda x: x.flatten(1), tmp_path / "model", [InputSpec([2, None, 3])])
    document = json.loads((tmp_path / "model.json").read_text())
    data, flatten, *_ = document["program"]["regions"][0]["blocks"][0]["ops"]
    assert data["O"][0]["TT"]["D"][1] == [2, -1, 3]
    assert flatten["#"] == "1.flatten"


@pytest.mark.parametrize(
    ("function", "served", "refused"),
    [
        (lambda x: x * x.shape[1] ** -0.5, [5, 4], [2, 9]),
        (lambda x: sum(x[:, n] for n in range(x.shape[1])), [5, 4], [2, 5]),
        (lambda x: x + 1 if x.shape[0] > 1 else x, [7, 3], [1, 4]),
        (lambda x: x * float(np.prod(x.shape[1:])), [3, 4], [2, 3]),
        (lambda x: x * {2: 1.0, 3: 5.0}[x.shape[0]], [2, 7], [3, 4]),
        (lambda x: paddle.unbind(x, 1)[-1], [3, 4], [2, 5]),
        (lambda x: F.softmax(x, -1), [3, 5], [2, 4, 4]),
    ],
)
def test_what_python_made_of_a_size_is_checked(function, served, refused, saved):
    for loaded in saved(function, [2, 4]):
        same(loaded(normal(*served)), function(normal(*served)))
        with pytest.raises(ValueError, match=r"input 'x'"):
            loaded(normal(*refused))


def test_a_size_that_outlives_the_export_is_a_number(saved):
    padded = functools.lru_cache(lambda length: (length, 2))

    def function(x):
        return paddle.ones(padded(x.shape[0])) * x.sum()

    loaded, *_ = saved(function, [3])
    same(loaded(normal(3)), function(normal(3)))


def test_every_shape_of_a_loaded_layer_trains_the_same_weights(tmp_path):
    net = nn.Sequential(nn.Flatten(), nn.Linear(4, 2))
    jit.save(net, tmp_path / "model", [InputSpec([16, 2, 2])])
    loaded = copy.deepcopy(jit.load(tmp_path / "model"))
    for model in (net, loaded):
        optimizer = paddle.optimizer.SGD(0.1, model.parameters())
        for batch in (1, 16, 3):
            model(normal(batch, 2, 2)).square().sum().backward()
            optimizer.step()
            optimizer.clear_grad()
    same(loaded(normal(5, 2, 2)), net(normal(5, 2, 2)))
    same(jit.to_static(lambda x: loaded(x), full_graph=True)(normal(5, 2, 2)), net(normal(5, 2, 2)))


@pytest.mark.parametrize("is_served", [True, False])
def test_a_static_program_serves_other_sizes_if_it_cannot_hold_one(is_served, tmp_path):
    paddle.enable_static()
    try:
        with static.program_guard(static.Program(), static.Program()):
            x = static.data("x", [1, 4])
            y = F.relu(nn.Linear(4, 2)(x)) if is_served else paddle.ones_like(x).sum() + x
            static.Executor().run(static.default_startup_program())
            static.save_inference_model(tmp_path / "model", [x], [y], static.Executor())
    finally:
        paddle.disable_static()
    predict = predictor_of(tmp_path / "model")
    if is_served:
        same(predict(normal(3, 4))[:1], predict(normal(1, 4)))
        assert not jit.load(tmp_path / "model")(normal(3, 4)).stop_gradient
    else:
        with pytest.raises(ValueError, match="axis 0 of input 'x'"):
            predict(normal(3, 4))


def test_few_entries_refuse_another_shape():
    entries.TALLY.clear()
    for seed in range(1000, 1015):
        entries.check(seed)
    refused = sum(count for (_, kind), count in entries.TALLY.items() if kind == "refused")
    assert refused < entries.TALLY.total() / 8


# Ranks that depend on a size.


def mended(x):
    y = F.softmax(x.squeeze(), -1)
    return y.unsqueeze(0) * 2 if y.ndim == 1 else y


@pytest.mark.parametrize(
    "function",
    [lambda x: x.squeeze([0, 2]), paddle.squeeze, mended, lambda x: paddle.linalg.cov(x[:, :, 0])],
)
@pytest.mark.parametrize("shape", [[None, 3, None], [1, 3, 2]])
def test_each_rank_has_a_variant(function, shape, saved):
    loaded, predict, again, _ = saved(function, shape)
    for run, x in zip(
        [loaded, predict, loaded, predict, again, again],
        [normal(*n) for n in ([1, 3, 1], [2, 3, 1], [1, 3, 4], [2, 3, 4], [2, 3, 1], [1, 3, 4])],
        strict=True,
    ):
        same(run(x), function(x))


def test_a_squeeze_op_in_a_file_follows_the_real_sizes(tmp_path):
    jit.save(lambda x: x.unsqueeze(1), tmp_path / "model", [InputSpec([None, None])])
    file = tmp_path / "model.json"
    file.write_text(file.read_text().replace("1.unsqueeze", "1.squeeze"))
    for loaded in (jit.load(tmp_path / "model"), predictor_of(tmp_path / "model")):
        for shape in ([2, 1], [2, 3], [0, 3], [4, 1]):
            same(loaded(normal(*shape)), normal(*shape).squeeze(1))


def test_a_rank_that_the_data_decide_is_checked(saved):
    for loaded in saved(lambda x: paddle.nonzero(x > 0).squeeze(), [3]):
        assert loaded(paddle.to_tensor([1.0, 0, 1])).tolist() == [0, 2]
        with pytest.raises(ValueError, match="rank of squeeze"):
            loaded(paddle.to_tensor([1.0, 0, 0]))


@pytest.mark.filterwarnings("ignore:to_static")
def test_to_static_never_guesses_a_rank_in_silence():
    spec = [InputSpec([None, 2])]
    for full_graph in (False, True):
        function = jit.to_static(lambda x: x.squeeze(), spec, full_graph=full_graph)
        assert [function(normal(n, 2)).shape for n in (3, 1)] == [[3, 2], [2]]


def test_a_compiled_program_checks_the_rank_that_it_guessed():
    program = trace(lambda x: [(x * 2).squeeze() + 1], {"x": Meta((-1, 2), paddle.float32)})
    compiled = compile(program)
    assert compiled(normal(3, 2))[0].shape == [3, 2]
    with pytest.raises(ValueError, match="rank of squeeze"):
        compiled(normal(1, 2))


# Checks.


def test_assert_and_raise_are_saved(saved):
    def checked(x):
        assert x.sum() > 0, "the sum is low"
        if x.max() > 5:
            raise KeyError("the peak is high")
        return x * 2

    for loaded in saved(checked, [None]):
        same(loaded(paddle.ones([2])), paddle.full([2], 2.0))
        for value, message in ((-1.0, "sum is low"), (9.0, "peak is high")):
            with pytest.raises(ValueError, match=message):
                loaded(paddle.full([2], value))


def test_static_mode_saves_the_assert_of_a_loaded_model_again(tmp_path):
    def checked(x):
        assert x.sum() > 0, "the sum is low"
        return x * 2

    jit.save(checked, tmp_path / "model", [InputSpec([2], name="x")])
    paddle.enable_static()
    try:
        program, _, outputs = static.load_inference_model(tmp_path / "model", static.Executor())
        inputs = [program.global_block().var("x")]
        static.save_inference_model(tmp_path / "again", inputs, outputs, None, program=program)
    finally:
        paddle.disable_static()
    with pytest.raises(ValueError, match="sum is low"):
        predictor_of(tmp_path / "again")(-paddle.ones([2]))


def test_labels_are_checked_in_a_saved_loss(saved):
    for loaded in saved(lambda x, y: F.cross_entropy(x, y.astype("int64")), [2, 3], [2]):
        assert loaded(normal(2, 3), paddle.to_tensor([-100.0, 2])) > 0
        with pytest.raises(ValueError, match="labels"):
            loaded(normal(2, 3), paddle.to_tensor([-1.0, 2]))


# Gradients that are not those of the saved ops.


@extend.elementwise(gradient=lambda grad, x, y, levels: (grad * y * levels, None))
def stepped(x, y, levels=4):
    return extend.scalar.floor(x * levels) * y


WEIGHT = np.float32([1, 2, 3])


class Crossed(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x.tanh())
        return x * 2, y + 1

    @staticmethod
    def backward(ctx, first, second):
        return second * ctx.saved_tensor()[0], first * paddle.to_tensor(WEIGHT)


def partly_frozen(x):
    with paddle.no_grad():
        scale = x.abs() + 1
    shifted = x + 1
    shifted.stop_gradient = True
    return x * scale * shifted * x.detach()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: stepped(x, x.sum(0), levels=3),
        lambda x: paddle.multiply(*Crossed.apply(x, x.exp())),
        partly_frozen,
    ],
)
def test_a_loaded_model_has_the_gradient_that_was_saved(function, saved):
    loaded, predict, again, _ = saved(function, [2, 3])
    same(predict(normal(4, 3)), function(normal(4, 3)))
    gradients = []
    for run in (function, loaded, again):
        x = normal(4, 3)
        x.stop_gradient = False
        gradients += paddle.grad(run(x).square().sum(), x, create_graph=run is again)
    same(gradients[1], gradients[0])
    same(gradients[2], gradients[0])


def test_a_saved_pseudo_inverse_has_a_gradient_at_equal_singular_values(saved):
    loaded, *_ = saved(paddle.linalg.pinv, [2, 2])
    x = paddle.eye(2)
    x.stop_gradient = False
    same(paddle.grad(loaded(x).sum(), x)[0], -paddle.ones([2, 2]))


def test_a_gradient_that_cannot_be_saved_is_refused_by_name(saved):
    class ThroughNumpy(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return paddle.to_tensor(np.sort(grad.numpy()))

    with pytest.raises(NotImplementedError, match="cannot save ThroughNumpy"):
        saved(lambda x: ThroughNumpy.apply(x), [2])


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: paddle.bernoulli(x / x),
        lambda x: paddle.multinomial(x * paddle.to_tensor([0.0, 1, 0]), 3, replacement=True),
        lambda x: (paddle.poisson(x * 100) > 0).astype("int64"),
    ],
)
def test_a_draw_from_computed_probabilities_is_saved(draw, tmp_path):
    paddle.jit.save(draw, tmp_path / "m", [InputSpec([None])])
    assert paddle.jit.load(tmp_path / "m")(paddle.ones([3])).tolist() == [1, 1, 1]
