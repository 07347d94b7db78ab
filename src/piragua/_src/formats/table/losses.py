"""Losses, which models for ranking, matching and scoring keep as their outputs."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import reads, same
from piragua._src.formats.kinds import F32, I32, I64, Bool, Hint, Text
from piragua._src.formats.rows import attr, legacy, slot
from piragua._src.ops import complex
from piragua._src.ops.basic import as_type, full, reshape
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.exponential import exp, log
from piragua._src.ops.gather import take_along
from piragua._src.ops.nn import alignment, classification, losses
from piragua._src.ops.nn.activation import relu, softplus
from piragua._src.ops.nn.softmax import log_softmax_op
from piragua._src.ops.reduction import reduce_any, reduce_sum

same("label_smooth", classification.label_smooth, "label", "prior_dist", epsilon=F32)
same("kldiv_loss", losses.kl_div, "x", "label", reduction=Text, log_target=Bool)
same("log_loss", losses.log_loss, "input", "label", epsilon=F32)


def _surprise(logs: Tensor, label: Tensor, soft_label: bool, ignore_index: int, axis: int) -> Any:
    if soft_label:
        return -reduce_sum(label * logs, axis, True)
    is_ignored = label == ignore_index
    return where(is_ignored, 0, -take_along(logs, where(is_ignored, 0, label), axis % logs.ndim))


def _cross_entropy(
    x: Tensor, label: Tensor, *, soft_label: Bool = False, ignore_index: I32 = -100
) -> Tensor:
    if label.ndim < x.ndim:  # the result has the shape of the labels
        column = reshape(label, (*label.meta.shape, 1))
        return reshape(_cross_entropy(x, column, ignore_index=ignore_index), label.meta.shape)
    return _surprise(maximum(log(x), -1e20), label, soft_label, ignore_index, -1)


@reads("cross_entropy_with_softmax", results=2)
def _softmax_cross_entropy(
    input: Tensor,
    label: Tensor,
    *,
    soft_label: Bool = False,
    use_softmax: Bool = True,
    numeric_stable_mode: Hint[Bool] = True,
    ignore_index: I32 = -100,
    axis: I32 = -1,
) -> Any:
    logs = log_softmax_op(input, axis) if use_softmax else maximum(log(input), -1e20)
    return exp(logs), _surprise(logs, label, soft_label, ignore_index, axis)


@reads("sigmoid_cross_entropy_with_logits")
def _sigmoid_cross_entropy(
    x: Tensor,
    label: Tensor,
    pos_weight: Tensor | None,
    *,
    normalize: Bool = False,
    ignore_index: I32 = -100,
) -> Tensor:
    loss = losses.binary_cross_entropy_with_logits(x, label, None, "none", pos_weight)
    counts = as_type(label != ignore_index, x.dtype)
    return loss * counts / (maximum(reduce_sum(counts, None), 1e-5) if normalize else 1)


@reads("huber_loss", results=2)
def _huber_loss(input: Tensor, label: Tensor, *, delta: F32) -> Any:
    return losses.smooth_l1_loss(input, label, "none", delta), label - input


@reads("nll_loss", results=2)
def _nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None,
    *,
    ignore_index: I64 = -100,
    reduction: Text = "mean",
) -> Tensor:
    return classification.nll_loss(input, label, weight, ignore_index, reduction)


@reads("hinge_loss")
def _hinge_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return relu(1 - logits * (2 * labels - 1))


def _rank_loss(label: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return softplus(left - right) - label * (left - right)


def _margin_rank_loss(x1: Tensor, x2: Tensor, label: Tensor, *, margin: F32 = 0) -> Tensor:
    return relu(margin - label * (x1 - x2))


@reads("squared_l2_norm")
def _squared_l2_norm(x: Tensor) -> Tensor:
    return reshape(reduce_sum(x * x, None), (1,))


@reads("l1_norm")
def _l1_norm(x: Tensor) -> Tensor:
    return reduce_sum(complex.abs(x), None)


@reads("accuracy", results=3)
def _accuracy(x: Hint[Tensor], indices: Tensor, label: Tensor) -> Any:
    hits = as_type(reduce_any(indices == reshape(label, (-1, 1)), 1, False), dtypes.int32)
    correct = as_type(reduce_sum(hits, None), dtypes.int32)
    total = full((), indices.meta.shape[0], dtypes.int32)
    return (
        as_type(correct, dtypes.float32) / as_type(maximum(total, 1), dtypes.float32),
        correct,
        total,
    )


@reads("hsigmoid_loss", results=3)
def _hsigmoid_loss(
    x: Tensor, label: Tensor, w: Tensor, bias: Any, path: Any, code: Any, *, num_classes: I32
) -> Any:
    return classification.hsigmoid_loss(x, label, num_classes, w, bias, path, code)


@reads("warpctc", results=2)
def _ctc_loss(
    logits: Tensor,
    label: Tensor,
    logits_length: Tensor | None,
    labels_length: Tensor | None,
    *,
    blank: I32 = 0,
    norm_by_times: Bool = False,
) -> Any:
    if logits_length is None or labels_length is None:
        raise NotImplementedError("no support for warpctc on LoD sequences")
    lengths = (as_type(each, dtypes.int64) for each in (logits_length, labels_length))
    losses = alignment.ctc_loss(logits, label, *lengths, blank, "none", norm_by_times)
    return reshape(losses, (logits.meta.shape[1], 1))


legacy("cross_entropy", _cross_entropy, outputs=["Y"])
legacy("cross_entropy2", _cross_entropy, outputs=["Y"])
legacy(
    "softmax_with_cross_entropy",
    "cross_entropy_with_softmax",
    input=slot("Logits"),
    outputs=["Softmax", "Loss"],
)
legacy("sigmoid_cross_entropy_with_logits")
legacy("bce_loss", input=slot("X"))
legacy("label_smooth", label=slot("X"), epsilon=attr("epsilon", 0.0))
legacy("log_loss", input=slot("Predicted"), label=slot("Labels"), outputs=["Loss"])
legacy("huber_loss", input=slot("X"), label=slot("Y"), outputs=["Out", "Residual"])
legacy("kldiv_loss", label=slot("Target"), outputs=["Loss"])
legacy("hinge_loss", outputs=["Loss"])
legacy("rank_loss", _rank_loss)
legacy("margin_rank_loss", _margin_rank_loss)
legacy("squared_l2_norm")
legacy("l1_norm")
legacy("nll_loss", input=slot("X"))
legacy("accuracy", x=slot("Out"), outputs=["Accuracy", "Correct", "Total"])
legacy("hierarchical_sigmoid", "hsigmoid_loss", path=slot("PathTable"), code=slot("PathCode"))
legacy("warpctc", labels_length=slot("LabelLength"), outputs=["Loss"])
