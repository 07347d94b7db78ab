import copy

import numpy as np
import pytest

import piragua
from piragua import nn, to_tensor
from piragua.nn import functional
from tests.ops.harness import assert_close

X, Y, Z = map(to_tensor, np.random.default_rng(0).uniform(0.1, 0.9, (3, 2, 3)).astype("float32"))
CLASSES, SIGNS, WEIGHT = to_tensor([2, 0]), to_tensor([1.0, -1.0]), to_tensor([1.0, 2.0, 3.0])
ONE = to_tensor([1])


@pytest.mark.parametrize(
    ("layer", "function", "inputs", "options"),
    [
        ("L1Loss", "l1_loss", (X, Y), {}),
        ("MSELoss", "mse_loss", (X, Y), {}),
        ("SmoothL1Loss", "smooth_l1_loss", (X, Y), {"delta": 0.1, "is_huber": False}),
        ("BCELoss", "binary_cross_entropy", (X, Y), {"weight": WEIGHT}),
        ("BCEWithLogitsLoss", "binary_cross_entropy_with_logits", (X, Y), {"pos_weight": WEIGHT}),
        ("CrossEntropyLoss", "cross_entropy", (X, CLASSES), {"label_smoothing": 0.1}),
        ("NLLLoss", "nll_loss", (X, CLASSES), {"weight": WEIGHT, "ignore_index": 0}),
        ("KLDivLoss", "kl_div", (X, Y), {"log_target": True, "reduction": "batchmean"}),
        ("PoissonNLLLoss", "poisson_nll_loss", (X, Y), {"log_input": False}),
        ("GaussianNLLLoss", "gaussian_nll_loss", (X, Y, Z), {"full": True}),
        ("SoftMarginLoss", "soft_margin_loss", (X, Y), {}),
        ("MultiLabelSoftMarginLoss", "multi_label_soft_margin_loss", (X, Y), {"weight": WEIGHT}),
        ("MarginRankingLoss", "margin_ranking_loss", (X, Y, Z), {"margin": 0.5}),
        ("HingeEmbeddingLoss", "hinge_embedding_loss", (X[:, 0], SIGNS), {"margin": 2}),
        ("CosineEmbeddingLoss", "cosine_embedding_loss", (X, Y, SIGNS), {"margin": 0.5}),
        ("MultiMarginLoss", "multi_margin_loss", (X, CLASSES), {"p": 2}),
        ("MultiLabelMarginLoss", "multi_label_margin_loss", (X[:, :1], ONE.tile([2, 1]) - 1), {}),
        ("TripletMarginLoss", "triplet_margin_loss", (X, Y, Z), {"p": 1, "swap": True}),
        ("TripletMarginWithDistanceLoss", "triplet_margin_with_distance_loss", (X, Y, Z), {}),
        ("CTCLoss", "ctc_loss", (X[:, None], ONE[None], ONE + 1, ONE), {"blank": 2}),
        ("RNNTLoss", "rnnt_loss", (X[None, None], ONE[None], ONE, ONE), {"blank": 2}),
    ],
)
def test_a_layer_passes_its_options_on(layer, function, inputs, options):
    options = {"reduction": "none", **options}
    made = copy.deepcopy(getattr(nn, layer)(**options))
    assert_close(made(*inputs), getattr(functional, function)(*inputs, **options))
    with pytest.raises(ValueError, match="reduction"):
        getattr(nn, layer)(reduction="most")


def test_options_can_be_changed_later():
    layer = nn.CrossEntropyLoss(WEIGHT)
    layer.reduction = "sum"
    expected = functional.cross_entropy(X, CLASSES, WEIGHT, reduction="sum")
    assert_close(layer(X, target=CLASSES), expected)


def test_the_hierarchical_sigmoid_is_a_distribution_over_its_classes():
    losses = nn.HSigmoidLoss(3, 4)(X[:1].tile([4, 1]), piragua.arange(4))
    assert_close(piragua.exp(-losses).sum(), 1.0)


def test_the_adaptive_softmax_is_a_distribution_and_trains_its_tail():
    layer = nn.AdaptiveLogSoftmaxWithLoss(3, 7, [2, 4], div_value=1.5, head_bias=True)
    everything = layer.log_prob(X)
    chosen, loss = layer(X, to_tensor([6, 3]))
    loss.backward()
    assert_close(everything.exp().sum(1), [1.0, 1.0])
    assert_close(chosen, everything[[0, 1], [6, 3]])
    assert_close(layer.predict(X), everything.numpy().argmax(1))
    assert [parameter.grad is not None for parameter in layer.parameters()] == [True] * 6
    with pytest.raises(ValueError, match="cutoffs"):
        nn.AdaptiveLogSoftmaxWithLoss(3, 7, [2, 7])
