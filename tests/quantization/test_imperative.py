"""Quantization-aware training through Paddle's earlier interface."""

import pytest
from numpy.testing import assert_allclose

import piragua as paddle
from piragua import nn
from piragua.quantization import ImperativeQuantAware


def test_a_model_is_rounded_and_exported(tmp_path):
    net = nn.Sequential(nn.Sequential(nn.Linear(2, 1, bias_attr=False)), nn.Linear(1, 1))
    net[0][0].weight.set_value(paddle.to_tensor([[1.0], [0.3]]))
    net[1].skip_quant = True
    method, x = ImperativeQuantAware(weight_bits=2), paddle.ones([1, 2])
    method.quantize(net)(x)
    assert type(net[1]._layer) is nn.Linear
    assert "0.0._layer._fake_quant_input._scale" in net.state_dict()
    net.eval()
    assert net[0](paddle.to_tensor([[0.0, 1.0]])).item() == 0  # two bits round 0.3 to nothing
    method.save_quantized_model(net, str(tmp_path / "net"), [paddle.static.InputSpec([None, 2])])
    assert_allclose(paddle.jit.load(str(tmp_path / "net"))(x), net(x).numpy(), rtol=1e-5)


def test_an_unknown_layer_is_refused():
    with pytest.raises(ValueError, match="LSTM"):
        ImperativeQuantAware(["LSTM"])
