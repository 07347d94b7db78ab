"""Losses that sum over all alignments of two sequences, and helpers for padded sequences."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.meta import Meta, may_match
from piragua._src.dispatch import Array, Tag, Tensor, op, public
from piragua._src.dispatch.attributes import as_size
from piragua._src.ops.basic import as_type, full, meta_of, reshape, widened
from piragua._src.ops.checks import within
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.gather import (
    check_index_dtype,
    check_indices,
    gather_at,
    gather_slices,
    positions,
    take_along,
)
from piragua._src.ops.indexing import getitem
from piragua._src.ops.joining import stack
from piragua._src.ops.nn.losses import check_rank, check_reduction, reduced_loss
from piragua._src.ops.nn.softmax import log_softmax_op
from piragua._src.ops.reduction import amax, sum
from piragua._src.ops.scans import delayed
from piragua._src.ops.slicing import concat

__all__ = ["ctc_loss", "gather_tree", "rnnt_loss", "sequence_mask"]


@op(accepts=dtypes.FLOATS, tags=Tag.OWN_GRADIENT)
def path_total(scores: Meta, steps: Meta, ends: Meta) -> Meta:
    """Return for each sample the `logsumexp`, over all paths, of the scores along the path.

    A path starts in state 0, and after `steps[sample]` steps is where `ends[sample]` is true.
    `scores[jump, step, sample, state]` is for entering a state from the one `jump` below it.
    """
    if scores.rank != 4 or not may_match(steps.shape + ends.shape[1:], scores.shape[2:]):
        raise ValueError(f"scores of {list(scores.shape)} do not fit {list(ends.shape)}")
    return Meta(steps.shape, scores.dtype)


@op(accepts=dtypes.FLOATS)
def path_shares(scores: Meta, steps: Meta, ends: Meta) -> Meta:
    """Return the gradient of `path_total`: the share of the paths that take each score."""
    return scores


def _reached(scores: Array, steps: Array, ends: Array) -> tuple[Array, Array]:
    """Return the total of the paths to each state after each step, and that of whole paths."""
    jumps, length, samples, states = scores.shape
    reached = np.full_like(scores, -np.inf, np.float64, "C", shape=(length + 1, samples, states))
    reached[0, :, 0] = 0
    for step in range(length):
        for jump in range(min(jumps, states)):
            entered = reached[step + 1, :, jump:]
            arrivals = reached[step, :, : states - jump] + scores[jump, step, :, jump:]
            np.logaddexp(entered, arrivals, out=entered)
    last = reached[steps, np.arange(samples, like=steps)]
    nothing = np.full_like(last, -np.inf, shape=(samples,))
    return reached, functools.reduce(np.logaddexp, np.where(ends, last, -np.inf).T, nothing)


@path_total.reference
def _(scores: Array, steps: Array, ends: Array) -> Array:
    return _reached(scores, steps, ends)[1]


@path_shares.reference
def _(scores: Array, steps: Array, ends: Array) -> Array:
    jumps, length, _, states = scores.shape
    reached, total = _reached(scores, steps, ends)
    final = np.where(ends & (total != -np.inf)[:, None], -total[:, None], -np.inf)
    shares, ahead = np.zeros_like(scores), np.full_like(final, -np.inf)
    for step in reversed(range(length)):
        after = np.where((steps == step + 1)[:, None], final, ahead)
        ahead = np.full_like(final, -np.inf)
        for jump in range(min(jumps, states)):
            onwards, left = (after + scores[jump, step])[:, jump:], ahead[:, : states - jump]
            shares[jump, step, :, jump:] = np.exp(reached[step, :, : states - jump] + onwards)
            np.logaddexp(left, onwards, out=left)
        shares[:, step, steps <= step] = 0  # whatever the padding holds
    return shares


@path_total.vjp("scores")
def _(grad: Tensor, scores: Tensor, steps: Tensor, ends: Tensor) -> Tensor:
    return path_shares(scores, steps, ends) * getitem(grad, (..., None))


@path_shares.vjp("scores")
def _() -> Tensor:
    raise NotImplementedError("ctc_loss and rnnt_loss have no second-order gradient")


@op(is_view=True, tags=Tag.OWN_GRADIENT)
def with_scaled_gradient(x: Meta, factor: Meta) -> Meta:
    """Return `x`, and multiply the gradient that comes back through it by `factor`."""
    return x


@with_scaled_gradient.reference
def _(x: Array, factor: Array) -> Array:
    return x


@with_scaled_gradient.vjp("x")
def _(grad: Tensor, factor: Tensor) -> Tensor:
    return grad * factor


def _lengths(lengths: Tensor, samples: Any, low: int, high: Any, what: str) -> Tensor:
    """Return checked lengths as an int64 column."""
    check_index_dtype(meta_of(lengths, what).dtype, what)
    if not may_match((lengths.meta.numel,), (samples,)):
        raise ValueError(f"{what} needs {samples} entries, not {lengths.meta.numel}")
    return within(as_type(reshape(lengths, (samples, 1)), dtypes.int64), low, high, what)


def _symbols(labels: Tensor, counts: Tensor, blank: int, classes: Any, user: str) -> Tensor:
    """Return checked labels, with the blank for the padding and in one more column."""
    check_index_dtype(labels.dtype, f"{user}: labels")
    spare = full((labels.meta.shape[0], 1), blank, labels.dtype)
    used = where(positions(labels.meta.shape[1]) < counts, labels, blank)
    return within(concat([used, spare], 1), 0, classes - 1, f"{user}: labels and the blank")


@public
def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Return the connectionist temporal classification loss of logits [time, batch, classes].

    As in Paddle, a sample with too few frames for its labels costs nothing, "mean" first divides
    by the label lengths, and `norm_by_times` divides only the gradient by the input lengths.
    """
    check_reduction(reduction)
    check_rank(log_probs, 3, "ctc_loss: log_probs")
    check_rank(labels, 2, "ctc_loss: labels")
    (time, samples, classes), longest = log_probs.meta.shape, labels.meta.shape[1]
    frames = _lengths(input_lengths, samples, 0, time, "ctc_loss: input_lengths")
    counts = _lengths(label_lengths, samples, 0, longest, "ctc_loss: label_lengths")
    # Odd states are the labels, and even ones the blanks around them.
    states = positions(2 * longest + 1)
    symbols = _symbols(labels, counts, blank, classes, "ctc_loss")
    symbols = gather_slices(symbols, where(states % 2 == 1, states // 2, longest), 1)
    can_skip = (states % 2 == 1) & (symbols != delayed(delayed(symbols, 1, -1), 1, -1))
    chances = log_softmax_op(widened(log_probs), 2)
    scores = take_along(chances, getitem(symbols, None), 2)
    scores = stack([scores, scores, where(can_skip, scores, -math.inf)])
    ends = (states == 2 * counts) | (states == 2 * counts - 1)
    repeats = sum((states % 2 == 1) & (states < 2 * counts) & ~can_skip, 1)
    frames, counts = reshape(frames, (samples,)), reshape(counts, (samples,))
    loss = where(counts + repeats > frames, 0, -path_total(scores, frames, ends))
    if zero_infinity:
        loss = where(loss == math.inf, 0, loss)
    if norm_by_times:
        loss = with_scaled_gradient(loss, 1 / as_type(maximum(frames, 1), loss.dtype))
    if reduction == "mean":
        loss = loss / as_type(maximum(counts, 1), loss.dtype)
    return as_type(reduced_loss(loss, reduction), log_probs.dtype)


@public
def rnnt_loss(
    input: Tensor,
    label: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
) -> Tensor:
    """Return the transducer loss of log-probabilities [batch, time, labels + 1, classes].

    `fastemit_lambda` strengthens the gradient for emitting a label, and leaves the loss as it is.
    """
    check_rank(input, 4, "rnnt_loss: input")
    samples, time, width, classes = input.meta.shape
    if not may_match(meta_of(label, "label").shape, (samples, width - 1)):
        shapes = f"{list(label.meta.shape)} do not fit an input of {list(input.meta.shape)}"
        raise ValueError(f"rnnt_loss: labels of the shape {shapes}")
    frames = _lengths(input_lengths, samples, 1, time, "rnnt_loss: input_lengths")
    counts = _lengths(label_lengths, samples, 0, width - 1, "rnnt_loss: label_lengths")
    symbols = _symbols(label, counts, blank, classes, "rnnt_loss")
    # A state is the number of labels so far. Each step either adds one, or moves on a frame.
    states = positions(width)
    frame = positions(time + width - 1, 2) - states
    at = [positions(samples, 1), where((frame >= 0) & (frame < time), frame, 0), states]
    is_inside = (frame >= 0) & (frame < frames) & (states <= counts)

    def scores_of(symbol: Tensor) -> Tensor:
        scores = as_type(gather_at(input, [*at, symbol]), dtypes.widened(input.dtype))
        return where(is_inside, scores, -math.inf)

    emitting = scores_of(symbols)
    emitting = with_scaled_gradient(emitting, full((), 1 + fastemit_lambda, emitting.dtype))
    scores = stack([scores_of(full((), blank, dtypes.int64)), delayed(emitting, 2, -math.inf)])
    loss = -path_total(scores, reshape(frames + counts, (samples,)), states == counts)
    return as_type(reduced_loss(loss, reduction), input.dtype)


@public
def sequence_mask(x: Tensor, maxlen: Any = None, dtype: Any = "int64") -> Tensor:
    """Return for each length in `x` a row of that many ones, padded with zeros to `maxlen`."""
    shape = meta_of(x).shape
    width = -1 if maxlen is None else as_size(maxlen)
    if isinstance(width, int) and width < 0:
        lengths = reshape(as_type(x, dtypes.int64), (x.meta.numel,))
        width = as_size(amax(concat([lengths, full((1,), 0, lengths.dtype)])))
    wide = dtypes.float64 if x.dtype.kind == "f" else dtypes.int64
    is_used = as_type(positions(width), wide) < as_type(reshape(x, (*shape, 1)), wide)
    return as_type(is_used, dtypes.as_dtype(dtype))


@op(accepts={dtypes.int32, dtypes.int64})
def gather_tree(ids: Meta, parents: Meta) -> Meta:
    """Return the whole sequences of a beam search, traced back from the last step.

    Both operands are [time, batch, beam]: each step's ids, and the beams that they continued.
    """
    check_index_dtype(parents.dtype, "parents")
    if ids.rank != 3 or not may_match(ids.shape, parents.shape):
        shapes = f"{list(ids.shape)} and {list(parents.shape)}"
        raise ValueError(f"ids and parents need one shape of three axes, not {shapes}")
    return ids


@gather_tree.reference
def _(ids: Array, parents: Array) -> Array:
    check_indices([parents[1:]], ids.shape[2:])
    beams = np.empty_like(parents)
    beams[-1:] = np.arange(ids.shape[2], like=ids)
    for step in range(len(ids) - 1, 0, -1):
        beams[step - 1] = np.take_along_axis(parents[step], beams[step], 1)
    return np.take_along_axis(ids, beams, 2)
