"""Mixed precision, eagerly, under `to_static` and in a Program."""

import copy

import numpy as np
import pytest

import piragua as paddle
from piragua import amp, nn
from piragua.nn import functional as F

pytestmark = pytest.mark.usefixtures("amp_on_cpu")
LOW_PRECISION = ["float16", "bfloat16"]


def network():
    paddle.seed(0)
    return nn.Sequential(
        *(nn.Conv2D(1, 4, 3), nn.BatchNorm2D(4), nn.PReLU(), nn.Conv2DTranspose(4, 2, 2)),
        *(nn.InstanceNorm2D(2), nn.GroupNorm(1, 2), nn.AdaptiveAvgPool2D(2), nn.Flatten()),
        *(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3)),
    )


def batch():
    rng = np.random.default_rng(0)
    return paddle.to_tensor(rng.normal(size=(6, 1, 6, 6)), "float32"), paddle.arange(6) % 3


@pytest.mark.parametrize("dtype", LOW_PRECISION)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"level": "O1"}, "low low wide wide wide"),
        ({"level": "O2"}, "low low low wide wide"),
        ({"level": "O2", "use_promote": False}, "low low low low low"),
        ({"level": "OD"}, "low wide wide wide wide"),
        ({"enable": False}, "wide wide wide wide wide"),
        ({"custom_black_list": {"matmul_v2"}}, "wide wide wide wide wide"),
        ({"custom_white_list": {"elementwise_add", "softmax"}}, "low low low low wide"),
    ],
)
def test_the_precision_of_each_kind_of_op(dtype, options, expected):
    x = paddle.rand([2, 2])
    with amp.auto_cast(dtype=dtype, **options):
        y = F.linear(x, weight=x, bias=x[0])
        results = [y, F.relu(y) * 2, F.softmax(y), y + x, paddle.concat([y, x])]
        assert (x.double() @ x.double()).dtype == paddle.float64
    names = {"low": dtype, "wide": "float32"}
    assert [result.dtype.label for result in results] == [names[k] for k in expected.split()]
    assert (x @ x).dtype == paddle.float32 and not amp.is_autocast_enabled()


def test_writes_keep_their_target_and_gradients_are_not_recast():
    x = paddle.full([1, 1], 1 + 2**-15)
    x.stop_gradient = False
    half, product = paddle.zeros([2], "float16"), x @ x
    with amp.auto_cast():
        half[0] = paddle.zeros([])
        half.exp_()
        product.backward()
    assert half.dtype == paddle.float16 and x.grad.item() == 2 + 2**-14


def losses_of(net, optimizer, scaler, **casting):
    (x, label), losses = batch(), []
    for _ in range(4):
        with amp.auto_cast(**casting):
            loss = F.cross_entropy(net(x), label)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        losses.append(float(loss))
    return losses


@pytest.mark.parametrize("dtype", LOW_PRECISION)
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_training_follows_float32(level, dtype):
    def run(**casting):
        net = network()
        optimizer = paddle.optimizer.Momentum(0.02, parameters=net.parameters())
        if casting:
            amp.decorate(net, optimizer, master_grad=True, **casting)
        scaler = amp.GradScaler(bool(casting), 128)
        return net, losses_of(net, optimizer, scaler, enable=bool(casting), **casting)

    (_, expected), (net, losses) = run(), run(level=level, dtype=dtype)
    assert losses == pytest.approx(expected, abs=0.05) and losses != expected
    assert net[0].weight.dtype.label == (dtype if level == "O2" else "float32")
    assert net[0].weight.grad.dtype == net[1].weight.dtype == paddle.float32
    assert net[1]._mean.abs().sum() > 0


def test_to_static_traces_again_for_another_precision():
    eager, x = nn.Linear(3, 2), paddle.rand([2, 3])
    traced = paddle.jit.to_static(copy.deepcopy(eager), full_graph=True)
    for enable in (False, True, False):
        with amp.auto_cast(enable, dtype="bfloat16"):
            expected, result = eager(x), traced(x)
        assert result.dtype == expected.dtype
        (expected.sum() + result.sum()).backward()
        np.testing.assert_allclose(result.astype("float32"), expected.astype("float32"), atol=0.02)
        np.testing.assert_allclose(traced.weight.grad, eager.weight.grad, atol=0.02)


FACTORS = [1, 1, np.inf, 1, np.nan, np.inf, 1]
SCALES = [8, 16, 16, 16, 16, 8, 8]
WEIGHTS = [-1, -2, -2, -3, -3, -3, -4]


def scaled_problem():
    weight = paddle.create_parameter([], "float32", is_bias=True)
    return weight, paddle.optimizer.SGD(1.0, [weight]), amp.GradScaler(True, 8, 2, 0.5, 2, 2)


def test_bad_steps_are_skipped_and_the_scale_adapts_across_a_reload(tmp_path):
    weight, optimizer, scaler = scaled_problem()
    for factor, scale, expected in zip(FACTORS, SCALES, WEIGHTS, strict=True):
        scaled = scaler.scale(weight * factor)
        scaled.backward()
        scaler.minimize(optimizer, scaled)
        optimizer.clear_grad()
        paddle.save(scaler.state_dict(), tmp_path / "scaler")
        scaler = amp.GradScaler()
        scaler.load_state_dict(paddle.load(tmp_path / "scaler"))
        assert (float(weight), scaler.state_dict()["scale"]) == (expected, scale)
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="unscaled already"):
        scaler.unscale_(optimizer)


def test_the_same_in_a_program():
    static, program, startup = paddle.static, paddle.static.Program(), paddle.static.Program()
    paddle.enable_static()
    try:
        with static.program_guard(program, startup):
            weight, optimizer, scaler = scaled_problem()
            with amp.auto_cast():
                loss = static.data("x", [1, 1]) @ weight.reshape([1, 1])
            scaler.minimize(optimizer, scaler.scale(loss))
    finally:
        paddle.disable_static()
    assert loss.dtype == paddle.float16
    static.Executor().run(startup)
    for factor, scale, expected in zip(FACTORS, SCALES, WEIGHTS, strict=True):
        static.Executor().run(program, {"x": np.full((1, 1), factor, "float32")})
        assert (float(weight), scaler.state_dict()["scale"]) == (expected, scale)


def test_excluded_layers_and_the_saved_dtype():
    net = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    amp.decorate(net, level="O2", save_dtype="float32", excluded_layers=net[1])
    assert [layer.weight.dtype.label for layer in net] == ["float16", "float32"]
    assert {x.dtype for x in net.state_dict().values()} == {paddle.float32}


class Reader(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(9, 8), nn.LSTM(8, 4, direction="bidirect")
        self.norm, self.encoder = nn.LayerNorm(8), nn.TransformerEncoderLayer(8, 2, 8, dropout=0)

    def forward(self, ids):
        states, _ = self.lstm(self.norm(self.words(ids)), sequence_length=paddle.to_tensor([3, 2]))
        return self.encoder(states, paddle.ones([3, 3], "bool").tril())[..., 0].mean()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("level", "dtype"), [("O1", "bfloat16"), *(("O2", x) for x in LOW_PRECISION)]
)
def test_recurrence_and_attention(level, dtype, compiled):
    paddle.seed(0)
    net, ids = Reader(), paddle.arange(6).reshape([2, 3])
    expected = float(net(ids))
    amp.decorate(net, level=level, dtype=dtype)
    net = paddle.jit.to_static(net, full_graph=True) if compiled else net
    with amp.auto_cast(level=level, dtype=dtype):
        result = net(ids)
    result.backward()
    assert float(result) == pytest.approx(expected, abs=0.05)
    assert all(x.grad.dtype == x.dtype for x in net.parameters())


def test_without_the_flag_only_a_file_is_cast(tmp_path):
    paddle.set_flags({"FLAGS_amp_on_cpu": False})

    def square(x):
        with amp.auto_cast(dtype="bfloat16"):
            return x @ x

    with pytest.warns(UserWarning, match="FLAGS_amp_on_cpu"):
        assert square(paddle.eye(2)).dtype == paddle.float32
    for full_graph in (False, True):
        static = paddle.jit.to_static(square, full_graph=full_graph)
        with pytest.warns(UserWarning, match="FLAGS_amp_on_cpu"):
            assert static(paddle.eye(2)).dtype == paddle.float32
    paddle.jit.save(static, tmp_path / "model")
    assert paddle.jit.load(tmp_path / "model")(paddle.eye(2)).dtype == paddle.bfloat16
