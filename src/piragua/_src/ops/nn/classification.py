"""Losses for choosing one class among many, and what prepares their labels."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import may_match, normalize_axis
from piragua._src.dispatch import Amp, Tensor, devices, public
from piragua._src.dispatch.attributes import as_int
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import as_type, detach, full, meta_of, reshape, widened
from piragua._src.ops.checks import within
from piragua._src.ops.comparison import where
from piragua._src.ops.exponential import exp, log
from piragua._src.ops.gather import gather_slices, positions, scatter_at, take_along
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.activation import log_sigmoid
from piragua._src.ops.nn.losses import (
    check_rank,
    check_reduction,
    check_same_shape,
    public_loss,
    reduced_loss,
)
from piragua._src.ops.nn.softmax import log_softmax_op
from piragua._src.ops.random import randperm
from piragua._src.ops.reduction import reduce_mean, reduce_sum, reduced_shape
from piragua._src.ops.scans import running_sum
from piragua._src.ops.search import nonzero
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.trigonometry import acos, cos

__all__ = [
    "adaptive_log_softmax_with_loss",
    "class_center_sample",
    "cross_entropy",
    "dice_loss",
    "hsigmoid_loss",
    "label_smooth",
    "margin_cross_entropy",
    "nll_loss",
    "npair_loss",
    "softmax_with_cross_entropy",
]


def _class_axis(scores: Tensor, axis: int, user: str) -> int:
    if meta_of(scores, f"{user}: input").rank == 0:
        raise ValueError(f"{user}: the input needs an axis of classes")
    return normalize_axis(as_int(axis), scores.ndim)


def _along(vector: Tensor, scores: Tensor, axis: int) -> Tensor:
    """Return one value for each class, shaped to broadcast against `scores`."""
    classes = scores.meta.shape[axis]
    if not sizes.may_equal(meta_of(vector, "weight").numel, classes):
        raise ValueError(f"{classes} classes cannot have weights of {list(vector.meta.shape)}")
    return reshape(vector, [classes if n == axis else 1 for n in range(scores.ndim)])


def _hard_labels(
    scores: Tensor, label: Tensor, axis: int, ignore_index: int | None, user: str
) -> tuple[Tensor, Tensor]:
    """Return checked labels that keep `axis`, with 0 for ignored ones, and which ones count."""
    given, shape = meta_of(label, f"{user}: label").shape, scores.meta.shape
    if not may_match(given, reduced_shape(shape, (axis,), len(given) == len(shape))):
        shapes = f"{list(given)} do not name one class on axis {axis} of {list(shape)}"
        raise ValueError(f"{user}: labels of the shape {shapes}")
    label = as_type(reshape(label, reduced_shape(shape, (axis,), True)), dtypes.int64)
    counts = full((), True, dtypes.bool_) if ignore_index is None else label != ignore_index
    return within(where(counts, label, 0), 0, shape[axis] - 1, f"{user}: labels"), counts


def _surprise(log_chances: Tensor, label: Tensor, axis: int) -> Tensor:
    """Return the cross entropy with a distribution. A class that it rules out may be at -inf."""
    label = as_type(detach(label), log_chances.dtype)
    return -reduce_sum(where(label == 0, 0, log_chances) * label, axis, True)


def _weighted_mean(loss: Tensor, weights: Tensor) -> Tensor:
    total = reduce_sum(as_type(weights, loss.dtype))
    return reduce_sum(loss) / where(total == 0, 1, total)


@public
def label_smooth(label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1) -> Tensor:
    """Move the share `epsilon` of each distribution to `prior_dist`, by default an even one."""
    if not 0 <= epsilon <= 1:
        raise ValueError(f"label_smooth: epsilon must lie between 0 and 1, not {epsilon}")
    axis = _class_axis(label, -1, "label_smooth")
    if prior_dist is not None:
        return (1 - epsilon) * label + epsilon * _along(prior_dist, label, axis)
    kept = (1 - epsilon) * label
    return kept + full((), epsilon, kept.dtype) / label.meta.shape[axis]


@public_with(amp=Amp.FLOAT32, amp_names=["softmax_with_cross_entropy"], target="label")
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross entropy of logits, or without `use_softmax` of probabilities.

    `label` names a class on `axis`, or with `soft_label` is a distribution. A label equal to
    `ignore_index` costs nothing. As in Paddle, it still counts in the divisor of an unweighted
    mean if `ignore_index` is negative.
    """
    check_reduction(reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must lie between 0 and 1, not {label_smoothing}")
    if soft_label and ignore_index > 0:
        raise ValueError("cross_entropy: ignore_index cannot be used with soft labels")
    options = soft_label, _class_axis(input, axis, "cross_entropy"), use_softmax, label_smoothing
    return _cross_entropy(input, label, weight, ignore_index, reduction, *options)


@fused("weight", least=1 << 9)  # it is some thirty ops, with its gradient
def _cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    soft_label: bool,
    axis: int,
    use_softmax: bool,
    label_smoothing: float,
) -> Tensor:
    classes, has_axis = input.meta.shape[axis], meta_of(label, "label").rank == input.ndim
    scores = log_softmax_op(widened(input), axis) if use_softmax else widened(input)
    class_weights = None if weight is None else as_type(_along(weight, input, axis), scores.dtype)
    weights = counts = None
    if label_smoothing:
        soft_label = has_axis and label.dtype.kind == "f"
    if soft_label:
        check_same_shape("cross_entropy", input=input, label=label)
    else:
        label, counts = _hard_labels(input, label, axis, ignore_index, "cross_entropy")
    if label_smoothing:
        label = label if soft_label else label == _along(positions(classes), input, axis)
        spread = full((), label_smoothing, scores.dtype) / classes
        label = (1 - label_smoothing) * as_type(label, scores.dtype) + spread
    if soft_label or label_smoothing:
        loss = _surprise(scores if use_softmax else log(where(label == 0, 1, scores)), label, axis)
        if class_weights is not None:
            weights = reduce_sum(as_type(label, scores.dtype) * class_weights, axis, True)
    else:
        # Unlike a gather, this and its gradient are in one kernel with the softmax.
        is_label = label == _along(positions(classes), input, axis)
        chosen = reduce_sum(where(is_label, scores, 0), axis, True)
        loss = -(chosen if use_softmax else log(where(counts, chosen, 1)))
        weights = None if class_weights is None else take_along(class_weights, label, axis)
    loss = loss if weights is None else loss * weights
    if counts is not None:
        loss = where(counts, loss, 0)
        if weights is not None or ignore_index >= 0:
            weights = counts if weights is None else where(counts, weights, 0)
    if reduction == "mean" and weights is not None:
        return as_type(_weighted_mean(loss, weights), input.dtype)
    if not (has_axis or label_smoothing):
        loss = reshape(loss, reduced_shape(input.meta.shape, (axis,), False))
    return as_type(reduced_loss(loss, reduction), input.dtype)


@public_with(amp=Amp.FLOAT32)
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """Return each sample's cross entropy, with a length of 1 on `axis`. It is always stable."""
    user = "softmax_with_cross_entropy"
    axis = _class_axis(logits, axis, user)
    scores = log_softmax_op(widened(logits), axis)
    if soft_label:
        check_same_shape(user, logits=logits, label=label)
        loss = _surprise(scores, label, axis)
    else:
        label, counts = _hard_labels(logits, label, axis, ignore_index, user)
        loss = where(counts, -take_along(scores, label, axis), 0)
    loss = as_type(loss, logits.dtype)
    return (loss, as_type(exp(scores), logits.dtype)) if return_softmax else loss


@public_with(amp=Amp.FLOAT32, target="label")
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Return the negated log-probability of each label. The classes lie along axis 1."""
    if meta_of(input, "input").rank < 2:
        raise ValueError(f"nll_loss: input needs two axes or more, not {list(input.meta.shape)}")
    return _nll_loss(input, label, weight, ignore_index, reduction)


@fused("weight")
def _nll_loss(
    input: Tensor, label: Tensor, weight: Tensor | None, ignore_index: int, reduction: str
) -> Tensor:
    label, weights = _hard_labels(input, label, 1, ignore_index, "nll_loss")
    loss = where(weights, -widened(take_along(input, label, 1)), 0)
    if weight is not None:
        weights = where(weights, take_along(_along(weight, input, 1), label, 1), 0)
        loss = loss * as_type(weights, loss.dtype)
    if reduction == "mean":
        return as_type(_weighted_mean(loss, weights), input.dtype)
    loss = reshape(loss, reduced_shape(input.meta.shape, (1,), False))
    return as_type(reduced_loss(loss, reduction), input.dtype)


@public_loss
def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-5) -> Tensor:
    """Return 1 less the mean Dice overlap of probabilities on the last axis with their labels."""
    axis = _class_axis(input, -1, "dice_loss")
    if axis == 0:
        raise ValueError(f"dice_loss: input needs two axes or more, not {list(input.meta.shape)}")
    label, _ = _hard_labels(input, label, axis, None, "dice_loss")
    axes = range(1, input.ndim)
    overlap = reduce_sum(take_along(input, label, axis), axes)
    area = reduce_sum(input, axes) + sizes.product(input.meta.shape[1:-1])
    return reduce_mean(1 - 2 * overlap / (area + epsilon))


@public
def npair_loss(anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002) -> Tensor:
    """Return the cross entropy of each anchor's products with all positives, and an L2 penalty."""
    check_rank(anchor, 2, "npair_loss: anchor")
    check_same_shape("npair_loss", anchor=anchor, positive=positive)
    rows = anchor.meta.shape[0]
    alike = as_type(reshape(labels, (rows, 1)) == reshape(labels, (rows,)), anchor.dtype)
    shares = alike / reduce_sum(alike, 1, True)
    loss = cross_entropy(matmul(anchor, positive, False, True), shares, soft_label=True)
    squares = reduce_sum(anchor * anchor + positive * positive, 1)
    return loss + reduce_mean(squares) * (l2_reg / 4)


def _check_alone(group: Any, user: str) -> None:
    if group not in (None, False) and getattr(group, "nranks", None) != 1:
        raise NotImplementedError(f"{user}: classes cannot be split over a group of processes")


@public_with(amp=Amp.FLOAT32)
def margin_cross_entropy(
    logits: Tensor,
    label: Tensor,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: Any = None,
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Any:
    """Return the ArcFace loss of cosines.

    The right class's cosine becomes `cos(margin1 * angle + margin2) - margin3` before scaling.
    """
    _check_alone(group, "margin_cross_entropy")
    axis = _class_axis(logits, -1, "margin_cross_entropy")
    label, _ = _hard_labels(logits, label, axis, None, "margin_cross_entropy")
    cosines = widened(logits)
    right = take_along(cosines, label, axis)
    if (margin1, margin2) != (1, 0):
        right = cos(margin1 * acos(right) + margin2)
    scores = where(label == positions(logits.meta.shape[axis]), right - margin3, cosines) * scale
    loss, chances = softmax_with_cross_entropy(scores, label, return_softmax=True)
    loss = as_type(reduced_loss(loss, reduction or "none"), logits.dtype)
    return (loss, as_type(chances, logits.dtype)) if return_softmax else loss


@public
def class_center_sample(
    label: Tensor, num_classes: int, num_samples: int, group: Any = None
) -> tuple[Tensor, Tensor]:
    """Return the labels as places in a sample of the classes, and that sample.

    It has the classes in `label`, in order, and then random others up to `num_samples`.
    """
    _check_alone(group, "class_center_sample")
    check_rank(label, 1, "class_center_sample: label")
    if not 0 < num_samples <= num_classes:
        raise ValueError(f"cannot sample {num_samples} of {num_classes} classes")
    label = within(label, 0, num_classes - 1, "class_center_sample: labels")
    used = scatter_at(full((num_classes,), 0, label.dtype), [label], full((), 1, label.dtype))
    shuffled = devices.freed(randperm(num_classes))
    (own,), (unused,) = nonzero(used, True), nonzero(gather_slices(used, shuffled) == 0, True)
    missing = sizes.maximum(num_samples - own.meta.shape[0], 0)
    sample = concat([own, gather_slices(shuffled, slice_axis(unused, 0, 0, missing))])
    return gather_slices(running_sum(used, 0) - 1, label), as_type(sample, label.dtype)


@public_with(amp=Amp.FLOAT32)
def hsigmoid_loss(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    weight: Tensor,
    bias: Tensor | None = None,
    path_table: Tensor | None = None,
    path_code: Tensor | None = None,
    is_sparse: bool = False,
) -> Tensor:
    """Return the logistic losses summed along each label's path in a binary tree of the classes.

    The tree is complete, unless `path_table` gives each sample's nodes, padded with -1, and
    `path_code` its turns. As in Paddle, each step of padding adds the constant log 2.
    """
    if num_classes < 2 and path_table is None:
        raise ValueError(f"hsigmoid_loss: num_classes must be at least 2, not {num_classes}")
    if (path_table is None) != (path_code is None):
        raise ValueError("hsigmoid_loss: give both path_table and path_code, or neither")
    check_rank(input, 2, "hsigmoid_loss: input")
    rows, width = input.meta.shape
    if path_table is None or path_code is None:
        label = within(reshape(label, (rows, 1)), 0, num_classes - 1, "hsigmoid_loss: labels")
        leaves = as_type(label, dtypes.int64) + num_classes  # numbered as in a binary heap
        children = leaves >> positions(int(num_classes - 1).bit_length())
        path_table, path_code = children // 2 - 1, children % 2
    check_same_shape("hsigmoid_loss", path_table=path_table, path_code=path_code)
    on_path = running_sum(as_type(path_table < 0, dtypes.int64), 1) == 0
    nodes = where(on_path, path_table, 0)
    logits = reduce_sum(gather_slices(weight, nodes) * reshape(input, (rows, 1, width)), -1)
    if bias is not None:
        logits = logits + gather_slices(reshape(bias, (-1,)), nodes)
    towards = where(on_path, where(path_code == 0, -logits, logits), 0)
    return -reduce_sum(log_sigmoid(towards), 1, True)


def head_log_chances(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return the log-probabilities of an adaptive softmax's frequent classes and its clusters."""
    logits = matmul(input, weight)
    return log_softmax_op(logits if bias is None else logits + bias, -1)


def cluster_log_chances(input: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Return the log-probabilities of the classes within one cluster of an adaptive softmax."""
    return log_softmax_op(matmul(matmul(input, weights[0]), weights[1]), -1)


@public_loss
def adaptive_log_softmax_with_loss(
    input: Tensor,
    label: Tensor,
    head_weight: Tensor,
    tail_weights: Sequence[Sequence[Tensor]],
    cutoffs: Sequence[int],
    head_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each label's log-probability under an adaptive softmax, and the negated mean.

    The head scores the classes below `cutoffs[0]`, and one cluster for each later cutoff.
    """
    user, shape = "adaptive_log_softmax_with_loss", meta_of(label, "label").shape
    if len(shape) > 1 or not may_match(meta_of(input, "input").shape[:-1], shape):
        raise ValueError(f"{user}: labels of {list(shape)} do not fit {list(input.meta.shape)}")
    rows = label.meta.numel
    input = reshape(input, (rows, input.meta.shape[-1]))
    in_head = label = within(reshape(label, (rows,)), 0, cutoffs[-1] - 1, f"{user}: labels")
    result = full((rows,), 0, input.dtype)
    for number, (low, high) in enumerate(itertools.pairwise(cutoffs)):
        in_cluster = (label >= low) & (label < high)
        in_head = where(in_cluster, cutoffs[0] + number, in_head)
        (members,) = nonzero(in_cluster, True)
        chances = cluster_log_chances(gather_slices(input, members), tail_weights[number])
        own = -nll_loss(chances, gather_slices(label, members) - low, reduction="none")
        result = scatter_at(result, [members], own)
    chances = head_log_chances(input, head_weight, head_bias)
    result = reshape(result - nll_loss(chances, in_head, reduction="none"), shape)
    return result, -reduce_mean(result)
