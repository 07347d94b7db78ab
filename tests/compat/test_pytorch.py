"""`compat`, and the other names that have PyTorch's conventions."""

import numpy as np
import pytest

import piragua
from piragua import compat, to_tensor
from piragua.compat.nn import functional

RANDOM = np.random.default_rng(0)
ROWS = [[3.0, 1.0, 3.0, 2.0], [0.0, 5.0, 4.0, 6.0]]


def listed(tensors):
    return [x.tolist() for x in tensors]


def normal(*shape):
    return to_tensor(RANDOM.normal(size=shape), "float32")


def test_max_and_min_have_three_forms():
    x = to_tensor(ROWS, stop_gradient=False)
    assert compat.max(x).item() == 6
    assert listed(compat.min(x, 1, keepdim=True)) == [[[1], [0]], [[1], [0]]]
    assert compat.min(x[0], other=x[1]).tolist() == [0, 1, 3, 2]
    compat.max(x, dim=1).values.sum().backward()
    assert x.grad.tolist() == [[1, 0, 0, 0], [0, 0, 0, 1]]
    for wrong in ({"axis": 1}, {"keepdim": True}, {"dim": 0, "other": x}):
        with pytest.raises(TypeError):
            compat.max(x, **wrong)


def test_results_with_places_can_go_to_a_pair():
    x, out = to_tensor(ROWS), (piragua.empty([2]), piragua.empty([2], "int64"))
    compat.median(x, 1, out=out)
    assert listed(out) == [[2, 4], [3, 2]]
    assert compat.sort(x[1], descending=True).indices.tolist() == [3, 1, 2, 0]
    assert compat.nanmedian(to_tensor([[np.nan], [2.0]]), 1).indices.tolist() == [0, 0]
    sign, logarithm = compat.slogdet(to_tensor([[0.0, 2.0], [1.0, 0.0]]))
    assert (sign.item(), logarithm.item()) == (-1, pytest.approx(np.log(2)))


def test_split_takes_a_length_and_equal_any_dtypes():
    assert listed(compat.split(piragua.arange(5), 2)) == [[0, 1], [2, 3], [4]]
    assert listed(piragua.functional.split(piragua.arange(3), [0, 3])) == [[], [0, 1, 2]]
    assert listed(compat.unique(to_tensor([2, 1, 2]), return_counts=True)) == [[1, 2], [1, 2]]
    assert compat.seed() == piragua.random.initial_seed()
    assert compat.equal(to_tensor([1]), to_tensor([1.0])) is True
    assert compat.equal(to_tensor([1]), to_tensor([1.5])) is False


def test_padding_starts_at_the_last_axis():
    x = normal(2, 3, 4)
    for mode, name in (("constant", "constant"), ("reflect", "reflect"), ("circular", "wrap")):
        expected = np.pad(x.numpy(), [(0, 0), (2, 0), (1, 2)], name)
        assert functional.pad(x, [1, 2, 2, 0], mode).tolist() == expected.tolist()


def test_layers_take_pytorchs_options():
    layer, x = compat.nn.Linear(4, 3), to_tensor(ROWS)
    assert float(layer.weight.abs().max()) <= 0.5
    np.testing.assert_allclose(layer(x), x @ layer.weight.T + layer.bias, atol=1e-6)
    assert compat.nn.AvgPool1d(2, padding=1)(x[None]).tolist()[0][0] == [1.5, 2, 1]
    assert compat.nn.AvgPool2d(2, divisor_override=1)(x[None, None]).tolist() == [[[[9, 15]]]]
    assert compat.nn.Softmax()(piragua.ones([4, 2, 1])).unique().tolist() == [0.25]
    assert compat.nn.Unfold([1, 2], [1, 3])(x[None, None]).tolist() == [[[3, 0], [2, 6]]]


def attention_by_numpy(layer, x, hidden):
    """Return the result and the weights for [position, feature], with two heads."""
    state = {name: value.numpy() for name, value in layer.state_dict().items()}
    query, key, value = np.split(x @ state["in_proj_weight"].T + state["in_proj_bias"], 3, 1)
    key = np.vstack([key, state["bias_k"][0], np.zeros(4)])
    value = np.vstack([value, state["bias_v"][0], np.zeros(4)])
    query, key, value = (each.reshape(-1, 2, 2).swapaxes(0, 1) for each in (query, key, value))
    weights = np.exp(query @ key.swapaxes(1, 2) / 2**0.5) * ~np.pad(hidden, [(0, 0), (0, 2)])
    weights /= weights.sum(-1, keepdims=True)
    mixed = (weights @ value).swapaxes(0, 1).reshape(-1, 4)
    return mixed @ state["out_proj.weight"].T + state["out_proj.bias"], weights.mean(0)


@pytest.mark.parametrize("need_weights", [True, False])
def test_attention_hides_what_is_true_and_adds_keys(need_weights):
    layer = compat.nn.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True)
    x, padding = normal(3, 2, 4), np.array([[False, False, False], [False, True, False]])
    mixed, weights = layer(x, x, x, to_tensor(padding), need_weights, is_causal=True)
    expected = attention_by_numpy(layer, x.numpy()[:, 1], ~np.tri(3, dtype=bool) | padding[1])
    np.testing.assert_allclose(mixed[:, 1], expected[0], atol=1e-5)
    if need_weights:
        np.testing.assert_allclose(weights[1], expected[1], atol=1e-5)


def test_attention_takes_other_widths_and_no_batch():
    layer = compat.nn.MultiheadAttention(4, 2, kdim=3, vdim=5, batch_first=True)
    inputs, mask = (normal(2, 4), normal(6, 3), normal(6, 5)), normal(2, 2, 6)
    mixed, weights = layer(*inputs, attn_mask=mask, average_attn_weights=False)
    assert weights.shape == [2, 2, 6]
    batched, _ = layer(*(x[None] for x in inputs), attn_mask=mask, need_weights=False)
    np.testing.assert_allclose(mixed, batched[0], atol=1e-5)


def test_a_choice_of_kernels_is_checked():
    kernels = piragua.nn.attention
    with kernels.sdpa_kernel([kernels.SDPBackend.MATH]), piragua.nn.functional.sdp_kernel(True):
        assert functional.scaled_dot_product_attention(*[normal(1, 1, 2, 4)] * 3).ndim == 4
    with pytest.raises(ValueError, match="backend"), kernels.sdpa_kernel([]):
        pass
