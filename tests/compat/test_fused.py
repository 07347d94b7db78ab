"""The ops of `incubate`, against plain formulas."""

import numpy as np
import pytest
from scipy.special import softmax

import piragua
from piragua import incubate, to_tensor

X = np.random.default_rng(0).normal(size=(2, 3, 3, 4))
functional = incubate.nn.functional


@pytest.mark.parametrize("adjacent", [True, False])
@pytest.mark.parametrize("time_major", [True, False])
def test_rotary_embedding_is_a_product_with_complex_phases(adjacent, time_major):
    angles, positions = np.arange(10).reshape(5, 2) / 7, np.array([[0, 1, 2], [4, 2, 3]])
    real, imaginary = (np.s_[::2], np.s_[1::2]) if adjacent else (np.s_[:2], np.s_[2:])
    turned = (X[..., real] + 1j * X[..., imaginary]) * np.exp(1j * angles[positions][:, :, None])
    table = angles.repeat(2, 1) if adjacent else np.tile(angles, 2)
    order = [1, 0, 2, 3] if time_major else [0, 1, 2, 3]
    operands = map(to_tensor, (np.sin(table), np.cos(table), positions))
    q, k, _ = functional.fused_rotary_position_embedding(
        to_tensor(X.transpose(order)), None, None, *operands, adjacent, time_major
    )
    found = q.numpy().transpose(order)
    np.testing.assert_allclose(found[..., real] + 1j * found[..., imaginary], turned)
    assert k is None


def test_rotary_embedding_makes_its_own_angles():
    found = functional.fused_rotary_position_embedding(to_tensor(X))[0].numpy()
    phases = np.exp(1j * np.outer(np.arange(3), [1, 0.01]))[:, None]
    np.testing.assert_allclose(found.view(complex), X.view(complex) * phases, rtol=1e-6)


def test_rms_norm_also_gives_the_inverse_root():
    found, inverse = functional.fused_rms_norm_ext(to_tensor(X), to_tensor(X[0, 0, 0]), 0.5)
    root = np.sqrt((X * X).mean(-1) + 0.5)
    np.testing.assert_allclose(found.numpy(), X / root[..., None] * X[0, 0, 0])
    np.testing.assert_allclose(inverse.numpy(), 1 / root)


def test_masked_softmaxes():
    mask = np.triu(np.full((3, 4), -np.inf), 1)
    for found in (
        incubate.softmax_mask_fuse(to_tensor(X), to_tensor(mask)),
        incubate.softmax_mask_fuse_upper_triangle(to_tensor(X)),
    ):
        np.testing.assert_allclose(found.numpy(), softmax(X + mask, -1))


def test_a_linear_map_may_hold_its_weight_transposed():
    layer = incubate.nn.FusedLinear(4, 2, transpose_weight=True)
    found = layer(piragua.eye(4))
    np.testing.assert_allclose(found.numpy(), layer.weight.numpy().T)
