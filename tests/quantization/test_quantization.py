import numpy as np
import pytest
from piragua.nn.quant.format import LinearQuanter, LinearQuanterDequanter

import piragua as paddle
from piragua import nn
from piragua.quantization import PTQ, QAT, BaseObserver, QuantConfig, quanter
from piragua.quantization.observers import AbsmaxObserver, GroupWiseWeightObserver
from piragua.quantization.quanters import FakeQuanterWithAbsMaxObserver
from tests.recorded.scenarios.quantization import small_net


def calibrated(net, *batches, activation=None, weight=None):
    method = PTQ(QuantConfig(activation, weight or AbsmaxObserver()))
    net = method.quantize(net)
    for batch in batches:
        net(batch)
    return method.convert(net)


def test_a_converted_model_is_saved_as_the_linear_ops(tmp_path):
    net, batches = small_net(paddle)
    converted = calibrated(net, *batches, activation=AbsmaxObserver())
    paddle.jit.save(converted, str(tmp_path / "m"), [paddle.static.InputSpec([None, 1, 3, 3])])
    text = (tmp_path / "m.json").read_text()
    assert (text.count('"1.quantize_linear"'), text.count('"1.dequantize_linear"')) == (4, 6)
    loaded = paddle.jit.load(str(tmp_path / "m"))
    np.testing.assert_allclose(loaded(batches[0]), converted(batches[0]), atol=1e-6)
    assert 0 < abs(loaded(batches[0]) - net(batches[0])).max() < 0.05


def test_gradients_pass_straight_through():
    x = paddle.to_tensor([-9.0, 0.3, 0.7], stop_gradient=False)
    fake = FakeQuanterWithAbsMaxObserver(bit_length=3)._instance(None)
    for layer in (fake, LinearQuanterDequanter.from_quanter(fake)):
        np.testing.assert_allclose(paddle.grad(layer(x).sum(), x)[0], 1, rtol=1e-6)


def test_training_under_to_static_equals_eager():
    states = []
    for wrap in (lambda net: net, paddle.jit.to_static):
        net, batches = small_net(paddle)
        fake = FakeQuanterWithAbsMaxObserver()
        net = wrap(QAT(QuantConfig(fake, fake)).quantize(net))
        for batch in batches[:2]:
            net(batch).sum().backward()
        states.append([*net.state_dict().values(), net[0].weight.grad])
    for eager, static in zip(*states, strict=True):
        np.testing.assert_allclose(static, eager, rtol=1e-5, atol=1e-6)


def test_each_group_of_rows_has_its_own_scale():
    net = nn.Sequential(nn.Linear(4, 1, bias_attr=False))
    net[0].weight.set_value(np.array([[0.01], [-0.04], [300], [400]], "float32"))
    converted = calibrated(net, paddle.eye(4), weight=GroupWiseWeightObserver(4, 2))
    assert converted[0].weight.flatten().tolist() == [2, -7, 5, 7]
    expected = [0.08 / 7, -0.04, 2000 / 7, 400]
    np.testing.assert_allclose(converted(paddle.eye(4)).flatten(), expected, rtol=1e-6)


def test_ids_and_tied_weights_keep_their_meaning(tmp_path):
    net = nn.Sequential(nn.Embedding(4, 4), nn.Linear(4, 4), nn.Linear(4, 4))
    net[1].weight = net[2].weight = net[0].weight
    ids = paddle.to_tensor([0, 3, 1])
    converted = calibrated(net, ids, activation=AbsmaxObserver())
    np.testing.assert_allclose(converted(ids), net(ids), atol=0.05)
    paddle.jit.save(converted, str(tmp_path / "m"), [ids])
    np.testing.assert_allclose(paddle.jit.load(str(tmp_path / "m"))(ids), converted(ids), atol=1e-6)


@quanter("ByColumn")
class ByColumnLayer(BaseObserver):
    def __init__(self, layer, bits):
        super().__init__()
        self.bits, self.top = bits, layer.weight.abs().max(0)

    forward = staticmethod(lambda input: input)
    cal_thresholds = zero_points = staticmethod(lambda: None)
    quant_axis = staticmethod(lambda: 1)

    def scales(self):
        return self.top

    def bit_length(self):
        return self.bits


def test_a_custom_observer_gets_a_factory():
    converted = calibrated(nn.Sequential(nn.Linear(5, 3)), weight=globals()["ByColumn"](bits=4))
    assert converted[0].weight.abs().max(0).tolist() == [7, 7, 7]


def test_a_name_beats_a_type_and_a_type_beats_the_parent():
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.quant.Stub())
    config = QuantConfig(AbsmaxObserver(3), None)
    config.add_layer_config(net[0], AbsmaxObserver(5))
    config.add_type_config(nn.Linear, AbsmaxObserver(4))
    first, second, stub = PTQ(config).quantize(net)
    observers = first.activation_quanter, second.activation_quanter, stub._observer
    assert [observer.bit_length() for observer in observers] == [5, 4, 3]
    assert type(net[0]) is nn.Linear


def test_refusals():
    with pytest.raises(AssertionError, match=r"model.train\(\)"):
        QAT(QuantConfig(None, None)).quantize(nn.Linear(1, 1).eval())
    with pytest.raises(TypeError, match="expected a factory"):
        QuantConfig("abs_max", None)
    with pytest.raises(NotImplementedError, match="zero_point"):
        LinearQuanter([1.0], [3.0])
    with pytest.raises(ValueError, match=r"\(4, 3\) bits"):
        LinearQuanter([1.0], bit_length=(4, 3))
