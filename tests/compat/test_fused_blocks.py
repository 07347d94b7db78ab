"""The fused parts of a transformer, against the plain layers that they stand for."""

import numpy as np
import pytest
from piragua.incubate.nn import functional as fused

import piragua as paddle
from piragua import incubate, nn
from piragua.nn import functional as F


def normal(*shape, seed=0):
    return paddle.to_tensor(np.random.default_rng(seed).normal(size=shape), "float32")


def same(found, expected, tolerance=2e-5):
    np.testing.assert_allclose(found.numpy(), expected.numpy(), tolerance, tolerance)


@pytest.mark.parametrize("before", [False, True])
def test_an_encoder_layer_is_the_plain_one(before):
    plain = nn.TransformerEncoderLayer(8, 2, 6, 0.0, "gelu", normalize_before=before)
    for seed, weight in enumerate(plain.parameters()):
        weight.set_value(normal(*weight.shape, seed=seed) / 2)
    heads = plain.self_attn
    maps = heads.q_proj, heads.k_proj, heads.v_proj
    weights = [paddle.stack([x.weight.T for x in maps]), paddle.stack([x.bias for x in maps])]
    for part in (heads.out_proj, plain.norm1, plain.linear1, plain.linear2, plain.norm2):
        weights += part.parameters()
    layer = incubate.nn.FusedTransformerEncoderLayer(8, 2, 6, 0.0, "gelu", normalize_before=before)
    for target, weight in zip(layer.parameters(), weights, strict=True):
        target.set_value(weight.reshape(target.shape))
    x, mask = normal(2, 3, 8), paddle.ones([3, 3], "bool").tril()
    same(layer(x, mask), plain(x, mask))
    cache = paddle.zeros([2, 2, 2, 0, 4])
    for step in range(3):
        out, cache = layer(x[:, step : step + 1], cache=cache)
    same(out, plain(x, mask)[:, 2:])
    assert len(nn.TransformerEncoder(layer, 2).parameters()) == 24


def test_attention_takes_either_layout_of_its_weight():
    x, weight, out = normal(1, 3, 4), normal(3, 2, 2, 4, seed=1), normal(4, 4, seed=2)
    flat = weight.reshape([12, 4]).T
    same(
        fused.fused_multi_head_attention(x, weight, out, training=False),
        fused.fused_multi_head_attention(
            x, flat, out, training=False, num_heads=2, transpose_qkv_wb=True
        ),
    )
    with pytest.raises(NotImplementedError, match="ring_id"):
        fused.fused_multi_head_attention(x, weight, out, ring_id=0)


def test_norms_add_their_residuals():
    x, residual, scale, bias = normal(3, 4), normal(3, 4, seed=1), normal(4, seed=2), normal(4)
    total = x + bias + residual
    out, kept = fused.fused_rms_norm(x, scale, bias, 1e-6, -1, bias, residual)
    same(out, total * (total.square().mean(-1, True) + 1e-6).rsqrt() * scale + bias)
    same(kept, total)
    out, _, mean, variance = fused.fused_layer_norm(
        x, scale, bias, 1e-5, 2.0, 1, bias, residual / 2
    )
    same(out, F.layer_norm(total, [4], scale, bias))
    same(paddle.stack([mean, variance]), paddle.stack([total.mean(1), total.var(1, False)]))
    layer = incubate.nn.FusedBiasDropoutResidualLayerNorm(4).eval()
    same(layer(x, residual), F.layer_norm(x + residual, [4]))
    same(incubate.nn.FusedDropoutAdd(1.0)(x, residual), residual)


def test_activations_follow_a_bias():
    x, weight, bias = normal(3, 4), normal(4, 4, seed=1), normal(4, seed=2)
    same(fused.fused_bias_act(x, bias, act_method="swiglu"), F.swiglu(x + bias))
    found = fused.fused_linear_activation(x, weight, bias, trans_y=True, activation="relu")
    same(found, F.relu(x @ weight.T + bias))
    codes = fused.fused_bias_act(
        *(paddle.to_tensor([[5, -4, 900]], "int32"), None, paddle.full([3], 0.5)),
        *(None, None, "relu", "fp32", 1 / 128, 1, 128 - 1, -127),
    )
    assert codes.dtype == paddle.int8 and codes.tolist() == [[2, 0, 127]]
