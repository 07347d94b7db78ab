"""Losses as layers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.stateless import Stateless
from piragua._src.ops.nn import alignment, classification, losses
from piragua._src.ops.search import argmax
from piragua._src.ops.slicing import concat, slice_axis

__all__ = [
    "AdaptiveLogSoftmaxWithLoss",
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "GaussianNLLLoss",
    "HSigmoidLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelMarginLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "PoissonNLLLoss",
    "RNNTLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]


class _Loss(Stateless):
    def _settle(self: Any) -> None:
        losses.check_reduction(self.reduction)

    def forward(self, *inputs: Any, **keywords: Any) -> Tensor:
        """Return the loss of the tensors that the layer's function takes."""
        loss: Tensor = type(self)._function(*inputs, **keywords, **self._options())
        return loss

    def extra_repr(self) -> str:
        """Return nothing, as Paddle's losses do."""
        return ""


class L1Loss(_Loss, calls=losses.l1_loss):
    """The absolute error."""

    reduction: str = "mean"
    name: str | None = None


class MSELoss(_Loss, calls=losses.mse_loss):
    """The squared error."""

    reduction: str = "mean"


class SmoothL1Loss(_Loss, calls=losses.smooth_l1_loss):
    """The Huber loss."""

    reduction: str = "mean"
    delta: float = 1.0
    is_huber: bool = True
    name: str | None = None


class BCELoss(_Loss, calls=losses.binary_cross_entropy):
    """The binary cross entropy of probabilities."""

    weight: Tensor | None = None
    reduction: str = "mean"
    name: str | None = None


class BCEWithLogitsLoss(_Loss, calls=losses.binary_cross_entropy_with_logits):
    """The binary cross entropy of logits."""

    weight: Tensor | None = None
    reduction: str = "mean"
    pos_weight: Tensor | None = None
    name: str | None = None


class CrossEntropyLoss(_Loss, calls=classification.cross_entropy):
    """The cross entropy over classes."""

    weight: Tensor | None = None
    ignore_index: int = -100
    reduction: str = "mean"
    soft_label: bool = False
    axis: int = -1
    use_softmax: bool = True
    label_smoothing: float = 0.0
    name: str | None = None


class NLLLoss(_Loss, calls=classification.nll_loss):
    """The negated log-probability of the label."""

    weight: Tensor | None = None
    ignore_index: int = -100
    reduction: str = "mean"
    name: str | None = None


class KLDivLoss(_Loss, calls=losses.kl_div):
    """The Kullback-Leibler divergence."""

    reduction: str = "mean"
    log_target: bool = False

    def _settle(self) -> None:
        losses.check_reduction(self.reduction, "batchmean")


class PoissonNLLLoss(_Loss, calls=losses.poisson_nll_loss):
    """The negative log-likelihood of counts."""

    log_input: bool = True
    full: bool = False  # type: ignore[assignment]  # it hides `Layer.full`, as in Paddle
    epsilon: float = 1e-8
    reduction: str = "mean"
    name: str | None = None


class GaussianNLLLoss(_Loss, calls=losses.gaussian_nll_loss):
    """The negative log-likelihood under a normal distribution."""

    full: bool = False  # type: ignore[assignment]  # it hides `Layer.full`, as in Paddle
    epsilon: float = 1e-6
    reduction: str = "mean"
    name: str | None = None


class SoftMarginLoss(_Loss, calls=losses.soft_margin_loss):
    """The logistic loss for labels of 1 and -1."""

    reduction: str = "mean"
    name: str | None = None


class MultiLabelSoftMarginLoss(_Loss, calls=losses.multi_label_soft_margin_loss):
    """The logistic loss, averaged over classes."""

    weight: Tensor | None = None
    reduction: str = "mean"
    name: str | None = None


class MarginRankingLoss(_Loss, calls=losses.margin_ranking_loss):
    """The hinge loss of a ranking."""

    margin: float = 0.0
    reduction: str = "mean"
    name: str | None = None


class HingeEmbeddingLoss(_Loss, calls=losses.hinge_embedding_loss):
    """The hinge loss of distances."""

    margin: float = 1.0
    reduction: str = "mean"
    name: str | None = None


class CosineEmbeddingLoss(_Loss, calls=losses.cosine_embedding_loss):
    """The hinge loss of cosines."""

    margin: float = 0
    reduction: str = "mean"
    name: str | None = None

    def _settle(self) -> None:
        super()._settle()
        if not -1 <= self.margin <= 1:
            raise ValueError(f"the margin of a cosine must be in [-1, 1], not {self.margin}")


class MultiMarginLoss(_Loss, calls=losses.multi_margin_loss):
    """The hinge loss for one right class."""

    p: int = 1
    margin: float = 1.0
    weight: Tensor | None = None
    reduction: str = "mean"
    name: str | None = None


class MultiLabelMarginLoss(_Loss, calls=losses.multi_label_margin_loss):
    """The hinge loss for several right classes."""

    reduction: str = "mean"
    name: str | None = None


class TripletMarginLoss(_Loss, calls=losses.triplet_margin_loss):
    """The hinge loss of triplets."""

    margin: float = 1.0
    p: float = 2.0
    epsilon: float = 1e-6
    swap: bool = False
    reduction: str = "mean"
    name: str | None = None


class TripletMarginWithDistanceLoss(_Loss, calls=losses.triplet_margin_with_distance_loss):
    """The triplet loss for any distance."""

    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None
    margin: float = 1.0
    swap: bool = False
    reduction: str = "mean"
    name: str | None = None


class CTCLoss(_Loss, calls=alignment.ctc_loss):
    """Connectionist temporal classification."""

    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False

    def forward(
        self,
        log_probs: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        norm_by_times: bool = False,
    ) -> Tensor:
        """Return the loss of logits [time, batch, classes]."""
        tensors = log_probs, labels, input_lengths, label_lengths
        return super().forward(*tensors, norm_by_times=norm_by_times)


class RNNTLoss(_Loss, calls=alignment.rnnt_loss):
    """The transducer loss."""

    blank: int = 0
    fastemit_lambda: float = 0.001
    reduction: str = "mean"
    name: str | None = None


class HSigmoidLoss(Layer):
    """The hierarchical sigmoid, with a weight for each node of its tree: see `hsigmoid_loss`."""

    def __init__(
        self,
        feature_size: int,
        num_classes: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        is_custom: bool = False,
        is_sparse: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtypes.default_float().label)
        if num_classes < 2 and not is_custom:
            raise ValueError(f"HSigmoidLoss: num_classes must be at least 2, not {num_classes}")
        self._num_classes = num_classes
        nodes = num_classes if is_custom else num_classes - 1
        self.weight = self.create_parameter([nodes, feature_size], weight_attr, self._dtype)
        self.bias = self.create_parameter([nodes, 1], bias_attr, self._dtype, is_bias=True)

    def forward(
        self,
        input: Tensor,
        label: Tensor,
        path_table: Tensor | None = None,
        path_code: Tensor | None = None,
    ) -> Tensor:
        """Return a column of the samples' losses."""
        return classification.hsigmoid_loss(
            input, label, self._num_classes, self.weight, self.bias, path_table, path_code
        )


class AdaptiveLogSoftmaxWithLoss(Layer):
    """A softmax over many classes, sorted by frequency, that spends less on the rare ones.

    `cutoffs` splits them into a head and clusters. Each cluster is `div_value` times narrower.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        weight_attr: Any = None,
        bias_attr: Any = None,
        div_value: float = 4.0,
        head_bias: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        edges = [0, *cutoffs, n_classes]
        if len(edges) < 3 or any(low >= high or low % 1 for low, high in itertools.pairwise(edges)):
            raise ValueError(f"cutoffs must be rising integers in (0, {n_classes}), not {cutoffs}")
        self.in_features, self.n_classes, self.div_value = in_features, n_classes, div_value
        self.cutoffs = [int(edge) for edge in edges[1:]]
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head_weight = self.create_parameter([in_features, self.head_size], weight_attr)
        bias_attr = bias_attr if head_bias else False
        self.head_bias = self.create_parameter([self.head_size], bias_attr, is_bias=True)
        for cluster, (low, high) in enumerate(itertools.pairwise(self.cutoffs)):
            width = int(in_features // div_value ** (cluster + 1))
            for n, shape in enumerate([(in_features, width), (width, high - low)]):
                self.add_parameter(f"tail_{cluster}_{n}", self.create_parameter(shape, weight_attr))

    @property
    def tail_weights(self) -> list[list[Tensor]]:
        """The two matrices of each cluster."""
        clusters = range(self.n_clusters)
        return [[getattr(self, f"tail_{cluster}_{n}") for n in (0, 1)] for cluster in clusters]

    def forward(self, input: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        """Return each label's log-probability, and the negated mean."""
        return classification.adaptive_log_softmax_with_loss(
            input, label, self.head_weight, self.tail_weights, self.cutoffs, self.head_bias
        )

    def log_prob(self, input: Tensor) -> Tensor:
        """Return the log-probabilities of all classes."""
        head = classification.head_log_chances(input, self.head_weight, self.head_bias)
        clusters = [
            classification.cluster_log_chances(input, weights) + slice_axis(head, -1, n, n + 1)
            for n, weights in enumerate(self.tail_weights, self.shortlist_size)
        ]
        return concat([slice_axis(head, -1, 0, self.shortlist_size), *clusters], -1)

    def predict(self, input: Tensor) -> Tensor:
        """Return the most probable class of each sample."""
        return argmax(self.log_prob(input), -1)


HuberLoss = SmoothL1Loss
