"""The layers of the older quantization-aware training."""

import numpy as np
import pytest
from piragua.nn.quant import quant_layers as layers

import piragua as paddle
from piragua import nn


def rounded(x, top, axes=None):
    scale = np.abs(x).max(axes, keepdims=True) / top
    return np.round(x / scale) * scale


@pytest.mark.parametrize(
    ("kind", "make", "axes"),
    [
        (layers.QuantizedLinear, lambda: nn.Linear(3, 2), 0),
        (
            layers.QuantizedConv2D,
            lambda: nn.Conv2D(2, 3, 2, 2, 1, padding_mode="reflect"),
            (1, 2, 3),
        ),
        (layers.QuantizedConv2DTranspose, lambda: nn.Conv2DTranspose(2, 3, 2, 2, 0, 1), (0, 2, 3)),
    ],
)
def test_a_layer_works_on_rounded_operands(kind, make, axes):
    plain, x = make(), np.random.default_rng(0).normal(size=(1, 2, 3, 3)).astype("float32")
    quantized = kind(plain, 3, 4, weight_quantize_type="channel_wise_abs_max")
    found, weight = quantized(paddle.to_tensor(x)), plain.weight.numpy()
    found.sum().backward()
    assert plain.weight.grad.abs().sum() > 0
    np.testing.assert_array_equal(quantized._fake_quant_weight._scale, np.abs(weight).max(axes))
    plain.weight.set_value(rounded(weight, 3, axes))
    np.testing.assert_allclose(found, plain(paddle.to_tensor(rounded(x, 7))), atol=1e-5)


def test_scales_move_only_in_training():
    x = paddle.to_tensor([[0.4, -2.0]])
    measured = layers.MAOutputScaleLayer(nn.ReLU6(), 0.5)
    stepped = layers.FakeQuantMAOutputScaleLayer(nn.Identity(), activation_bits=2, moving_rate=0.0)
    for layer in (measured, stepped):
        layer(x), layer(x * 4), layer.eval()(x * 100)
    assert measured._ma_output_scale._scale.item() == pytest.approx((0.2 + 1.6) / 1.5)
    assert stepped(x * 3).tolist() == [[0, -8]]
    assert layers.QuantizedMatmul(activation_bits=2)(x, x, False, True).item() == 4
    with pytest.raises(ValueError, match="lsq_weight"):
        layers.QuantizedLinear(nn.Linear(1, 1), weight_quantize_type="lsq_weight")
