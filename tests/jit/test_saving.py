import numpy as np
import pytest

import piragua as paddle
from piragua import jit, nn
from piragua.static import InputSpec


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([3, 2])
        self.offset = paddle.to_tensor([1.0, 2.0])

    def forward(self, x):
        assert x.shape[0] > 0
        y = nn.functional.dropout(x @ self.weight, training=self.training)
        while y.abs().max() > 1:
            y = y * 0.5
        return {"b": y + self.offset, "a": y.sum()}

    @jit.to_static(input_spec=[InputSpec([None, 2])])
    def decode(self, y):
        return y @ self.weight.T


def close(a, b):
    np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-5, atol=1e-6)


def test_a_saved_layer_runs_any_size_and_can_be_trained(tmp_path):
    net = Net()
    jit.save(net, tmp_path / "new" / "net", [InputSpec([None, 3])])
    assert net.training
    loaded = jit.load(tmp_path / "new" / "net")
    net.eval()
    x = paddle.randn([5, 3]) * 9
    (a, b), expected = loaded(x), net(x)
    close(b, expected["b"])
    close(loaded.decode(b), net.decode(b))
    a.backward()
    expected["a"].backward()
    (weight,) = [p for p in loaded.parameters() if p.trainable]
    assert weight.name == net.weight.name
    close(weight.grad, net.weight.grad)

    weight.set_value(paddle.zeros([3, 2]))
    jit.save(loaded, tmp_path / "tuned")
    assert jit.load(tmp_path / "tuned")(x=x)[0].item() == 0
    with pytest.raises(ValueError, match="'x' must have the shape"):
        loaded(paddle.ones([2, 4]))


def test_a_function_is_saved_as_it_was_last_called(tmp_path):
    function = jit.to_static(lambda x, y, scale: (x > y, x * scale))
    with pytest.raises(ValueError, match="no input_spec"):
        jit.save(function, tmp_path / "f")
    function(paddle.ones([2]), paddle.ones([2]), 3)
    jit.save(function, tmp_path / "f")
    assert jit.load(tmp_path / "f")(paddle.ones([2]), paddle.zeros([2]))[0].tolist() == [True] * 2
    jit.save(function, tmp_path / "g", output_spec=[1], input_names_after_prune=["x"])
    assert jit.load(tmp_path / "g")(paddle.ones([2])).tolist() == [3, 3]


def test_an_export_never_falls_back(tmp_path):
    def sorted_by_numpy(x):
        return paddle.to_tensor(np.sort(x.numpy()))

    with pytest.raises(TypeError, match=r"line \d+: return paddle.to_tensor"):
        jit.save(sorted_by_numpy, tmp_path / "f", [InputSpec([2])])
    assert not list(tmp_path.iterdir())


def test_a_saved_clip_gives_nan_no_gradient(tmp_path):
    jit.save(lambda x: x.clip(min=0), tmp_path / "model", [InputSpec([3])])
    x = paddle.to_tensor([float("nan"), -1, 2], stop_gradient=False)
    y = jit.load(tmp_path / "model")(x)
    np.testing.assert_array_equal(y, [np.nan, 0, 2])
    assert paddle.grad(y, x)[0].tolist() == [0, 0, 1]


def test_a_saved_gammainc_keeps_its_small_values(tmp_path):
    jit.save(lambda x, y: paddle.gammainc(x, y), tmp_path / "model", [InputSpec([1])] * 2)
    x, y = paddle.full([1], 20.0), paddle.ones([1], requires_grad=True)
    found, expected = jit.load(tmp_path / "model")(x, y), paddle.gammainc(x, y)
    assert found.item() == expected.item() > 0
    assert paddle.grad(found, y)[0].item() == pytest.approx(
        paddle.grad(expected, y)[0].item(), 1e-4, 0
    )


class _NormalizedTwice(paddle.nn.Layer):
    def __init__(self, reads_statistics):
        super().__init__()
        self.norm = paddle.nn.BatchNorm1D(3, use_global_stats=False)
        self.reads_statistics = reads_statistics

    def forward(self, x):
        y = self.norm(self.norm(x) ** 3)
        return y + self.norm._mean if self.reads_statistics else y


def test_a_batch_norm_that_uses_the_batch_in_evaluation_is_saved(tmp_path):
    layer = _NormalizedTwice(reads_statistics=False)
    paddle.jit.save(layer, tmp_path / "norm", [paddle.static.InputSpec([None, 3])])
    loaded = paddle.jit.load(tmp_path / "norm")
    layer.eval()
    for count in (1, 5):
        x = paddle.arange(count * 3.0).reshape([count, 3]) ** 2
        np.testing.assert_allclose(loaded(x).numpy(), layer(x).numpy(), rtol=1e-4, atol=1e-5)


def test_statistics_that_move_and_are_read_are_refused(tmp_path):
    layer = _NormalizedTwice(reads_statistics=True)
    with pytest.raises(NotImplementedError, match="changes batch_norm"):
        paddle.jit.save(layer, tmp_path / "norm", [paddle.static.InputSpec([None, 3])])
