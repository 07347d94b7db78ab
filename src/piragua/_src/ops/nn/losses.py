"""Losses that compare a prediction with its target element by element, or by a margin.

As in Paddle, no gradient reaches the label of a cross entropy or a divergence.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.core import dtypes
from piragua._src.core.meta import may_match
from piragua._src.core.settings import Setting
from piragua._src.dispatch import Amp, Tensor, public
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import as_type, detach, full, meta_of, reshape, widened
from piragua._src.ops.checks import provided, within
from piragua._src.ops.comparison import clip, maximum, minimum, where
from piragua._src.ops.elementwise import elementwise
from piragua._src.ops.exponential import exp, log, sigmoid, sqrt
from piragua._src.ops.gather import (
    gather_at,
    gather_slices,
    grid,
    scatter_at,
    summed_at,
    take_along,
)
from piragua._src.ops.nn.activation import log_sigmoid, relu
from piragua._src.ops.nn.distance import pairwise_distance
from piragua._src.ops.reduction import reduce_mean, reduce_sum
from piragua._src.ops.scans import running_sum
from piragua._src.ops.search import nonzero

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "gaussian_nll_loss",
    "hinge_embedding_loss",
    "kl_div",
    "l1_loss",
    "log_loss",
    "margin_ranking_loss",
    "mse_loss",
    "multi_label_margin_loss",
    "multi_label_soft_margin_loss",
    "multi_margin_loss",
    "poisson_nll_loss",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "square_error_cost",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]

public_loss = public_with(target="label")
_IGNORED_LABEL = -100


def check_reduction(reduction: str, *others: str) -> None:
    """Refuse a reduction other than the usual three and `others`."""
    if reduction not in (known := ("mean", "sum", "none", *others)):
        raise ValueError(f"reduction must be one of {', '.join(known)}, not {reduction!r}")


def reduced_loss(loss: Tensor, reduction: str) -> Tensor:
    """Return the mean of the losses, their sum, or with "none" all of them."""
    check_reduction(reduction)
    if reduction == "none":
        return loss
    return reduce_sum(loss) if reduction == "sum" else reduce_mean(loss)


def check_same_shape(user: str, **tensors: Tensor) -> None:
    """Refuse tensors whose shapes differ, since broadcasting them would hide a mistake."""
    first, *others = (meta_of(x, f"{user}: {name}").shape for name, x in tensors.items())
    if not all(may_match(first, shape) for shape in others):
        listed = ", ".join(f"{name} {list(x.meta.shape)}" for name, x in tensors.items())
        raise ValueError(f"{user}: the shapes must be equal, but are {listed}")


def check_rank(x: Tensor, rank: int, what: str) -> None:
    """Refuse a tensor that does not have `rank` axes."""
    if meta_of(x, what).rank != rank:
        raise ValueError(f"{what} must have {rank} axes, not the shape {list(x.meta.shape)}")


def _fixed_label(user: str, input: Tensor, label: Tensor) -> Tensor:
    check_same_shape(user, input=input, label=label)
    return as_type(detach(label), input.dtype)


def _weighted(loss: Tensor, weight: Tensor | None) -> Tensor:
    return loss if weight is None else loss * weight


@public_loss
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """Return `(input - label) ** 2`."""
    error = input - label
    return error * error


@public_loss
def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """Return the squared error."""
    return _squared_error(input, label, reduction)


@fused()
def _squared_error(input: Tensor, label: Tensor, reduction: str) -> Tensor:
    return reduced_loss(square_error_cost(input, label), reduction)


@public_loss
def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """Return the absolute error."""
    return _absolute_error(input, label, reduction)


@fused()
def _absolute_error(input: Tensor, label: Tensor, reduction: str) -> Tensor:
    return reduced_loss(abs(input - label), reduction)


@public_with(amp=Amp.FLOAT32, target="label")
def smooth_l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True
) -> Tensor:
    """Return the Huber loss: quadratic within `delta` of the label, and linear beyond.

    Without `is_huber` it is divided by `delta`, so that the linear part has the slope 1.
    """
    check_same_shape("smooth_l1_loss", input=input, label=label)
    if delta == 0 and not is_huber:
        return l1_loss(input, label, reduction)
    return _huber(input, label, reduction, delta, is_huber)


@fused()
def _huber(input: Tensor, label: Tensor, reduction: str, delta: float, is_huber: bool) -> Tensor:
    error = input - label
    near = clip(error, -delta, delta)
    loss = near * (error - 0.5 * near)
    return reduced_loss(loss if is_huber else loss / delta, reduction)


@public_with(amp=Amp.FLOAT32, target="label")
def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4) -> Tensor:
    """Return the binary cross entropy of each probability, with `epsilon` inside the logarithms."""
    label = _fixed_label("log_loss", input, label)
    return -label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)


@elementwise(accepts=dtypes.FLOATS)
def bce_loss(input: Scalar, label: Scalar) -> Scalar:
    """Return the cross entropy of a probability. No logarithm counts as less than -100."""
    hit, miss = (scalar.maximum(x, -100) for x in (scalar.log(input), scalar.log1p(-input)))
    return (label - 1) * miss - label * hit


@bce_loss.vjp("input")
def _(grad: Tensor, input: Tensor, label: Tensor) -> Tensor:
    chance = widened(input)
    return grad * (chance - label) / maximum(chance * (1 - chance), 1e-12)  # finite at 0 and 1


@public_loss
def binary_cross_entropy(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """Return the cross entropy of probabilities, which stays finite at 0 and 1."""
    label = _fixed_label("binary_cross_entropy", input, label)
    chance = within(input, 0, 1, "binary_cross_entropy: input")
    return reduced_loss(_weighted(bce_loss(chance, label), weight), reduction)


def _logistic_loss(logit: Tensor, label: Tensor, pos_weight: Tensor | None = None) -> Tensor:
    """Each side counts only where it has a share, so a right and infinite logit costs nothing."""
    ones = where(label == 0, 0, log_sigmoid(logit)) * _weighted(label, pos_weight)
    return -ones - where(label == 1, 0, log_sigmoid(-logit)) * (1 - label)


@public_with(
    target="label", input="logit", amp=Amp.FLOAT32, amp_names=["sigmoid_cross_entropy_with_logits"]
)
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return the cross entropy of `sigmoid(logit)`. A label of -100 costs nothing."""
    return _logistic(logit, label, weight, reduction, pos_weight)


@fused()
def _logistic(
    logit: Tensor, label: Tensor, weight: Tensor | None, reduction: str, pos_weight: Tensor | None
) -> Tensor:
    label = _fixed_label("binary_cross_entropy_with_logits", logit, label)
    loss = where(label == _IGNORED_LABEL, 0, _logistic_loss(logit, label, pos_weight))
    return reduced_loss(_weighted(loss, weight), reduction)


@public_loss
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
) -> Tensor:
    """Return the logistic loss, scaled by the chance of a miss to the power `gamma`.

    Positive labels weigh `alpha`, and negative ones `1 - alpha`.
    """
    if normalizer is not None and meta_of(normalizer, "normalizer").rank > 1:
        shape = list(normalizer.meta.shape)
        raise ValueError(f"sigmoid_focal_loss: normalizer must be one number, not {shape}")
    return _focal(logit, label, normalizer, alpha, gamma, reduction)


@fused()
def _focal(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None,
    alpha: float,
    gamma: Any,
    reduction: str,
) -> Tensor:
    if type(gamma) is Setting and gamma == 2:  # as a number, this power is one multiplication
        gamma = 2.0
    loss = binary_cross_entropy_with_logits(logit, label, None, "none")
    miss = sigmoid(-logit) * label + sigmoid(logit) * (1 - label)
    loss = loss * (alpha * label + (1 - alpha) * (1 - label)) * miss**gamma
    return reduced_loss(loss if normalizer is None else loss / normalizer, reduction)


@public_loss
def multi_label_soft_margin_loss(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """Return the logistic loss, averaged over the classes on the last axis."""
    check_same_shape("multi_label_soft_margin_loss", input=input, label=label)
    loss = _weighted(_logistic_loss(input, as_type(label, input.dtype)), weight)
    return reduced_loss(reduce_mean(loss, -1), reduction)


@public_loss
def soft_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """Return `log(1 + exp(-label * input))`, for labels of 1 and -1."""
    check_same_shape("soft_margin_loss", input=input, label=label)
    return reduced_loss(-log_sigmoid(as_type(label, input.dtype) * input), reduction)


@public_loss
def kl_div(
    input: Tensor, label: Tensor, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """Return the Kullback-Leibler divergence of the log-probabilities `input` from `label`.

    The reduction "batchmean" divides the sum by the length of the first axis.
    """
    check_reduction(reduction, "batchmean")
    check_same_shape("kl_div", input=input, label=label)
    return _divergence(input, label, reduction, log_target)


@fused()
def _divergence(input: Tensor, label: Tensor, reduction: str, log_target: bool) -> Tensor:
    label = detach(label)
    chance, logarithm = (exp(label), label) if log_target else (label, log(label))
    loss = chance * where(chance <= 0, 0, logarithm - input)
    if reduction != "batchmean":
        return reduced_loss(loss, reduction)
    return reduce_sum(loss) / loss.meta.shape[0] if loss.ndim else loss


@public_loss
def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """Return the negative log-likelihood of counts. `full` adds Stirling's `log(label!)`."""
    if epsilon <= 0:
        raise ValueError(f"poisson_nll_loss: epsilon must be positive, not {epsilon}")
    check_same_shape("poisson_nll_loss", input=input, label=label)
    loss = exp(input) - label * input if log_input else input - label * log(input + epsilon)
    if full:
        count = maximum(label, 1)
        stirling = count * log(count) - count + 0.5 * log(2 * math.pi * count)
        loss = loss + where(label > 1, stirling, 0)
    return reduced_loss(loss, reduction)


@public_loss
def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Return the negative log-likelihood of `label` under a normal distribution around `input`.

    The last axis may share one variance. It counts as at least `epsilon`.
    """
    shape = meta_of(input, "input").shape
    if meta_of(variance, "variance").rank == len(shape) - 1:
        variance = reshape(variance, (*variance.meta.shape, 1))
    if not any(may_match(variance.meta.shape, each) for each in (shape, (*shape[:-1], 1))):
        shapes = f"{list(variance.meta.shape)} does not fit the input, {list(shape)}"
        raise ValueError(f"gaussian_nll_loss: a variance of the shape {shapes}")
    fixed = detach(variance)  # the floor passes the gradient on, so a variance can leave it
    variance = where(fixed < epsilon, variance - fixed + epsilon, variance)
    loss = 0.5 * (log(variance) + square_error_cost(input, label) / variance)
    return reduced_loss(loss + 0.5 * math.log(2 * math.pi) if full else loss, reduction)


@public_loss
def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """Return by how much `input` fails to lead `other` by `margin`, or to trail it for -1."""
    return reduced_loss(relu((other - input) * label + margin), reduction)


def _by_sign(label: Tensor, alike: Tensor, unlike: Tensor) -> Tensor:
    return where(label == 1, alike, where(label == -1, unlike, 0))


@public_loss
def hinge_embedding_loss(
    input: Tensor, label: Tensor, margin: float = 1.0, reduction: str = "mean"
) -> Tensor:
    """Return `input` where `label` is 1, and how far it is below `margin` where it is -1."""
    return reduced_loss(_by_sign(label, input, relu(margin - input)), reduction)


@public_loss
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: str = "mean"
) -> Tensor:
    """Return 1 less the rows' cosine where `label` is 1, and its excess over `margin` for -1."""
    check_same_shape("cosine_embedding_loss", input1=input1, input2=input2)
    check_rank(label, 1, "cosine_embedding_loss: label")
    if input1.ndim != 1:
        check_rank(input1, 2, "cosine_embedding_loss: input1")
    first, second = (sqrt(reduce_sum(x * x, -1) + 1e-11) for x in (input1, input2))
    cosine = reduce_sum(input1 * input2, -1) / (first * second)
    return reduced_loss(_by_sign(label, 1 - cosine, clip(cosine - margin, 0)), reduction)


@public
def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return by how much `negative` fails to be `margin` further from `input` than `positive`.

    With `swap`, its distance from `positive` counts if that is less. The default is Euclidean.
    """
    if margin < 0:
        raise ValueError(f"the margin of a triplet loss cannot be negative, but is {margin}")
    check_same_shape("triplet loss", input=input, positive=positive, negative=negative)
    distance = distance_function or pairwise_distance
    near, far = distance(input, positive), distance(input, negative)
    if swap:
        far = minimum(far, distance(positive, negative))
    if distance_function is not None:
        message = "the distances of a triplet cannot be negative"
        near, far = (provided(x, ~(x < 0), message) for x in (near, far))  # NaN passes
    return reduced_loss(clip(near - far + margin, 0), reduction)


@public_with(eps="epsilon", amp=Amp.FLOAT32)
def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return `triplet_margin_with_distance_loss` for the distance of order `p`."""

    def distance(x: Tensor, y: Tensor) -> Tensor:
        return pairwise_distance(x, y, p, epsilon)

    return triplet_margin_with_distance_loss(
        input, positive, negative, distance, margin, swap, reduction
    )


@public_loss
def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return by how much the right class fails to lead each other by `margin`, to the power `p`."""
    check_rank(input, 2, "multi_margin_loss: input")
    rows, classes = input.meta.shape
    label = within(reshape(label, (rows, 1)), 0, classes - 1, "multi_margin_loss: labels")
    shortfall = clip(margin - take_along(input, label, 1) + input, 0) ** p
    loss = scatter_at(shortfall, grid(input.meta.shape, label, 1), full((), 0, input.dtype))
    if weight is not None:
        loss = loss * take_along(reshape(weight, (1, classes)), label, 1)
    return reduced_loss(reduce_mean(loss, 1), reduction)


@public_loss
def multi_label_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """Return by how much each right class fails to lead each wrong one by 1.

    A row of `label` lists the right classes, up to its first -1.
    """
    check_rank(input, 2, "multi_label_margin_loss: input")
    check_same_shape("multi_label_margin_loss", input=input, label=label)
    shape: Any = input.meta.shape
    label = within(label, -1, shape[1] - 1, "multi_label_margin_loss: labels")
    is_listed = running_sum(as_type(label < 0, dtypes.int64), 1) == 0
    uses = summed_at(shape, grid(shape, label, 1), as_type(is_listed, dtypes.int64))
    # One row for each listed class: all pairs of classes would take far more memory.
    rows, places = nonzero(is_listed, True)
    right = gather_at(take_along(input, label, 1), [rows, places])
    shortfall = maximum(1 - reshape(right, (*right.meta.shape, 1)) + gather_slices(input, rows), 0)
    shortfall = reduce_sum(where(gather_slices(uses == 0, rows), shortfall, 0), 1)
    return reduced_loss(summed_at(shape[:1], [rows], shortfall) / shape[1], reduction)
