"""Losses, and the conditional random field."""

from __future__ import annotations

from typing import Any

from piragua._src.compat.fluid.calling import layer, op, outputs
from piragua._src.control.scan import scan
from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state
from piragua._src.nn.parameter import ParamAttr
from piragua._src.ops.basic import as_type, full, reshape, transpose
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import gather_slices, positions, take_along
from piragua._src.ops.lod import without_lod
from piragua._src.ops.nn.activation import log_sigmoid, softplus
from piragua._src.ops.nn.softmax import log_softmax_op
from piragua._src.ops.ragged import Spans
from piragua._src.ops.reduction import logsumexp, reduce_mean, reduce_sum
from piragua._src.ops.scans import delayed
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import slice_axis
from piragua._src.static.layers import _Maker

__all__ = [
    *("bpr_loss", "crf_decoding", "ctc_greedy_decoder", "dice_loss", "fsp_matrix", "label_smooth"),
    *("linear_chain_crf", "mse_loss", "npair_loss", "sigmoid_focal_loss", "smooth_l1"),
    *("softmax_with_cross_entropy", "square_error_cost", "warpctc", "beam_search"),
]


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """Return the square of each difference."""
    return op("square", X=op("elementwise_sub", X=input, Y=label))


def mse_loss(input: Tensor, label: Tensor) -> Tensor:
    """Return the mean square of the differences."""
    return op("mean", X=square_error_cost(input, label))


def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """Return the cross entropy of the softmax along `axis`, which stays with a length of 1."""
    if label.ndim < logits.ndim:
        label = op("unsqueeze2", X=label, axes=[axis])
    settings = {"soft_label": soft_label, "ignore_index": ignore_index, "axis": axis}
    found = outputs("softmax_with_cross_entropy", Logits=logits, Label=label, **settings)
    return (found["Loss"], found["Softmax"]) if return_softmax else found["Loss"]


def label_smooth(
    label: Tensor,
    prior_dist: Tensor | None = None,
    epsilon: float = 0.1,
    dtype: Any = "float32",
    name: str | None = None,
) -> Tensor:
    """Return labels blended with a distribution. As in Paddle, they keep their own dtype."""
    return op("label_smooth", X=label, PriorDist=prior_dist, epsilon=epsilon)


def _row_sums(x: Tensor) -> Tensor:
    return reduce_sum(reshape(x, (x.meta.shape[0], sizes.product(x.meta.shape[1:]))), 1, True)


@layer
def smooth_l1(
    x: Tensor,
    y: Tensor,
    inside_weight: Tensor | None = None,
    outside_weight: Tensor | None = None,
    sigma: float | None = None,
) -> Tensor:
    """Return each row's sum of a loss that is quadratic within `1 / sigma**2`, and then linear."""
    gap, steepness = (
        abs(x - y if inside_weight is None else (x - y) * inside_weight),
        (sigma or 1) ** 2,
    )
    loss = where(gap < 1 / steepness, gap * gap * (steepness / 2), gap - 0.5 / steepness)
    return _row_sums(loss if outside_weight is None else loss * outside_weight)


@layer
def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-5, name: Any = None) -> Tensor:
    """Return one less the mean Dice coefficient of probabilities and labels."""
    truth = as_type(label == positions(input.meta.shape[-1]), input.dtype)
    shared = _row_sums(input * truth)
    return reduce_mean(1 - 2 * shared / (_row_sums(input + truth) + epsilon), None)


@layer
def bpr_loss(input: Tensor, label: Tensor, name: str | None = None) -> Tensor:
    """Return each row's mean loss for ranking its label's score above each other score."""
    count, label = input.meta.shape[-1], as_type(label, dtypes.int64)
    each = -log_sigmoid(take_along(input, label, input.ndim - 1) - input)
    return reduce_sum(where(label == positions(count), 0, each), -1, True) / (count - 1)


@layer
def npair_loss(anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002) -> Tensor:
    """Return the loss for matching each anchor with the positives of its label."""
    same = as_type(reshape(labels, (-1, 1)) == reshape(labels, (1, -1)), anchor.dtype)
    same = same / reduce_sum(same, 1, True)
    logs = log_softmax_op(anchor @ transpose(positive, (1, 0)), 1)
    entropy = reduce_sum(same * -reduce_sum(same * logs, 1, True), 0)
    squares = _row_sums(anchor * anchor + positive * positive)
    return reduce_mean(entropy, None) + reduce_mean(squares, None) * (l2_reg / 4)


@layer
def sigmoid_focal_loss(
    x: Tensor, label: Tensor, fg_num: Tensor, gamma: float = 2.0, alpha: float = 0.25
) -> Tensor:
    """Return the focal loss of each logit. Labels count from 1; 0 is background, -1 ignored."""
    is_true = as_type(label, dtypes.int64) == positions(x.meta.shape[1]) + 1
    wrong = where(is_true, -x, x)
    loss = softplus(wrong) * op("sigmoid", X=wrong) ** gamma
    loss = where(label == -1, 0, where(is_true, loss * alpha, loss * (1 - alpha)))
    return loss / as_type(where(fg_num > 1, fg_num, 1), x.dtype)


@layer
def fsp_matrix(x: Tensor, y: Tensor) -> Tensor:
    """Return the mean product of each channel of `x` with each channel of `y`."""
    area = sizes.product(x.meta.shape[2:])
    first, second = (reshape(z, (*z.meta.shape[:2], area)) for z in (x, y))
    return first @ transpose(second, (0, 2, 1)) / full((), area, x.dtype)


def padded(x: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return a padded batch and a vector of lengths, given that or a tensor of sequences."""
    if lengths is not None:
        return x, as_type(reshape(lengths, (-1,)), dtypes.int64)
    spans = Spans.of(x)
    return spans.padded(without_lod(x), sizes.maximum(spans.longest(), 1), 0), spans.lengths


@layer
def warpctc(
    input: Tensor,
    label: Tensor,
    blank: int = 0,
    norm_by_times: bool = False,
    input_length: Tensor | None = None,
    label_length: Tensor | None = None,
) -> Tensor:
    """Return the CTC loss of each sequence, or of a batch of [step, sequence, class]."""
    if input_length is None:
        (input, input_length), (label, label_length) = padded(input, None), padded(label, None)
        input, label = transpose(input, (1, 0, 2)), reshape(label, label.meta.shape[:2])
    given = {"LogitsLength": input_length, "LabelLength": label_length}
    return op(
        "warpctc", Logits=input, Label=label, blank=blank, norm_by_times=norm_by_times, **given
    )


def ctc_greedy_decoder(
    input: Tensor,
    blank: int,
    input_length: Tensor | None = None,
    padding_value: int = 0,
    name: str | None = None,
) -> Any:
    """Return the likeliest classes without repeats and blanks, and their counts if padded."""
    best = outputs("top_k", X=input, k=1)["Indices"]
    if input_length is None:
        return op("ctc_align", Input=best, blank=blank)
    given = {"Input": op("squeeze2", X=best, axes=[2]), "InputLength": input_length}
    return tuple(outputs("ctc_align", blank=blank, padding_value=padding_value, **given).values())


def beam_search(
    pre_ids: Tensor,
    pre_scores: Tensor,
    ids: Tensor | None,
    scores: Tensor,
    beam_size: int,
    end_id: int,
    level: int = 0,
    is_accumulated: bool = True,
    name: str | None = None,
    return_parent_idx: bool = False,
) -> tuple[Tensor, ...]:
    """Return the best continuations of each source's beams, and their scores."""
    given = {"pre_ids": pre_ids, "pre_scores": pre_scores, "ids": ids, "scores": scores}
    settings = {"beam_size": beam_size, "end_id": end_id, "is_accumulated": is_accumulated}
    found = outputs("beam_search", level=level, **given, **settings)
    return tuple(found.values())[: 2 + return_parent_idx]


@layer
def crf_cost(emission: Tensor, transition: Tensor, label: Tensor, length: Tensor | None) -> Tensor:
    """Return each sequence's negative log likelihood. See `best_tags` for `transition`."""
    (emission, lengths), label = padded(emission, length), padded(label, length)[0]
    batch, count, tags = emission.meta.shape
    start, end = slice_axis(transition, 0, 0, 1), slice_axis(transition, 0, 1, 2)
    between = slice_axis(transition, 0, 2, tags + 2)

    def advance(now: list[Tensor], totals: Tensor) -> tuple[Tensor, Tensor]:
        score, is_first = now
        totals = where(is_first, start, logsumexp(unsqueeze(totals, 2) + between, 1)) + score
        return is_first, totals

    steps = positions(count)
    inputs = [transpose(emission, (1, 0, 2)), steps == 0]
    _, totals = scan(advance, inputs, full((batch, tags), 0, emission.dtype), lengths)
    lengths = unsqueeze(lengths, 1)
    is_inside = steps < lengths
    path = where(is_inside, as_type(reshape(label, (batch, count)), dtypes.int64), 0)
    flat = reshape(transition, (-1,))
    origins = where(steps == 0, 0, delayed(path, 1, 0) + 2)
    gains = gather_slices(flat, origins * tags + path)
    gains = gains + reshape(take_along(emission, unsqueeze(path, 2), 2), (batch, count))
    gains = gains + where(steps == lengths - 1, gather_slices(flat, path + tags), 0)
    cost = logsumexp(totals + end, 1, True) - reduce_sum(where(is_inside, gains, 0), 1, True)
    return where(lengths > 0, cost, 0)


def linear_chain_crf(
    input: Tensor, label: Tensor, param_attr: Any = None, length: Tensor | None = None
) -> Tensor:
    """Return each sequence's negative log likelihood, under new weights for the transitions."""
    tags = input.shape[-1]
    transition = _Maker("linear_chain_crf", None, input.dtype).weight([tags + 2, tags], param_attr)
    return crf_cost(input, transition, label, length)


def crf_decoding(
    input: Tensor, param_attr: Any, label: Tensor | None = None, length: Tensor | None = None
) -> Tensor:
    """Return the likeliest tags under the weights that `param_attr` names, or which are right."""
    name, known = ParamAttr._to_attr(param_attr).name, state.tracer and state.tracer.program
    if not known or name not in known.parameters:
        raise ValueError(f"crf_decoding: the Program has no parameter called {name!r}")
    given = {"Transition": known.parameters[name], "Label": label, "Length": length}
    return op("crf_decoding", Emission=input, **given)
