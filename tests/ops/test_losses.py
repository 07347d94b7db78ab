"""Where a loss or its gradient is, on purpose, not the plain formula."""

import math

import numpy as np
import pytest

import piragua
from piragua import to_tensor
from piragua.nn import functional
from tests.ops.harness import assert_close


def gradient(loss, values):
    x = to_tensor(values, stop_gradient=False)
    loss(x).sum().backward()
    return x.grad.numpy()


def test_only_a_class_as_ignore_index_shrinks_the_divisor():
    logits = piragua.zeros([2, 2])
    assert_close(functional.cross_entropy(logits, to_tensor([1, -100])), math.log(2) / 2)
    assert_close(functional.cross_entropy(logits, to_tensor([1, 0]), None, 0), math.log(2))
    assert_close(functional.cross_entropy(logits, to_tensor([0, 0]), None, 0), 0.0)


def test_a_masked_class_has_no_gradient():
    label = to_tensor([[1.0, 0.0, 0.0]])
    found = gradient(
        lambda x: functional.cross_entropy(x, label, soft_label=True), [[0, -np.inf, 0]]
    )
    assert_close(found, [[-0.5, 0, 0.5]])


def test_binary_cross_entropy_is_finite_at_the_ends():
    def loss(x):
        return functional.binary_cross_entropy(x, to_tensor([1.0, 1.0]), reduction="none")

    assert loss(to_tensor([0.0, 1.0])).tolist() == [100, 0]
    assert_close(gradient(loss, [0.0, 1.0]), [-1e12, 0])
    with pytest.raises(ValueError, match="between 0 and 1"):
        loss(to_tensor([0.0, 1.5]))


def test_a_triplet_with_nan_costs_nan():
    x = to_tensor([[math.nan], [0.0]])
    assert_close(functional.triplet_margin_loss(x, x, x, reduction="none"), [math.nan, 1.0])


def test_a_lead_of_just_the_margin_gets_half_the_gradient():
    label = to_tensor([[1, -1]])
    found = gradient(lambda x: functional.multi_label_margin_loss(x, label), [[0.0, 1.0]])
    assert found.tolist() == [[0.25, -0.25]]


def test_huge_logits_cost_their_size_or_nothing():
    logits, label = to_tensor([np.inf, -1e4, 1e4]), to_tensor([1.0, 1.0, 1.0])
    found = functional.binary_cross_entropy_with_logits(logits, label, reduction="none")
    assert found.tolist() == [0, 1e4, 0]


def test_norm_by_times_scales_only_the_gradient():
    logits = np.random.default_rng(0).normal(size=(4, 2, 3))
    rest = to_tensor([[1], [2]]), to_tensor([4, 2]), to_tensor([1, 1])
    plain, scaled = (
        lambda x, norm=norm: functional.ctc_loss(x, *rest, norm_by_times=norm)
        for norm in (False, True)
    )
    assert_close(scaled(to_tensor(logits)), plain(to_tensor(logits)))
    assert_close(gradient(scaled, logits), gradient(plain, logits) / [[4], [2]])


def test_zero_infinity_drops_an_impossible_sample():
    logits, one = [[[0.0, -np.inf]]], to_tensor([1])

    def loss(x, **options):
        return functional.ctc_loss(x, one[None], one, one, **options)

    assert float(loss(to_tensor(logits))) == np.inf
    assert float(loss(to_tensor(logits), zero_infinity=True)) == 0
    assert not gradient(lambda x: loss(x, zero_infinity=True), logits).any()


def test_fastemit_strengthens_only_the_labels():
    scores = np.random.default_rng(0).normal(size=(1, 2, 2, 2))
    rest = to_tensor([[1]]), to_tensor([2]), to_tensor([1])
    plain, fast = (
        gradient(lambda x, by=by: functional.rnnt_loss(x, *rest, fastemit_lambda=by), scores)
        for by in (0, 0.5)
    )
    assert_close(fast, plain * [1, 1.5])


def test_hsigmoid_follows_a_given_path():
    x, weight = to_tensor([[1.0]]), to_tensor([[0.1], [0.2], [0.3]])
    path = to_tensor([[0, 2, -1]]), to_tensor([[1, 0, -1]])
    found = functional.hsigmoid_loss(x, to_tensor([0]), 3, weight, None, *path)
    assert_close(found, [[np.logaddexp(0, [-0.1, 0.3, 0]).sum()]])


def test_class_center_sample_fills_up_with_other_classes():
    places, sample = functional.class_center_sample(to_tensor([7, 1, 7]), 9, 6)
    assert sample[places].tolist() == [7, 1, 7]
    assert len(set(sample.tolist())) == 6
