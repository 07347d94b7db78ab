"""Layers that measure predictions, and the evaluators that add them up in a Program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from piragua._src.compat.fluid.calling import layer, op, outputs, written
from piragua._src.compat.fluid.losses import padded
from piragua._src.compat.fluid.tensors import create_global_var
from piragua._src.core import dtypes
from piragua._src.core.names import unique_name
from piragua._src.dispatch import Array, Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.ops.basic import as_type, detach, full, reshape
from piragua._src.ops.comparison import maximum
from piragua._src.ops.gather import positions
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.scans import running_sum
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.static import training
from piragua._src.static.callbacks import py_func
from piragua._src.static.scopes import DenseTensor, global_scope

__all__ = ["accuracy", "auc", "chunk_eval", "edit_distance", "mean_iou"]

# The tags of each scheme, in the order of their numbers: begin, inside, end and single.
_SCHEMES = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "I"}


def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
) -> Tensor:
    """Return the share of rows whose label is among their `k` highest scores."""
    best = outputs("top_k", X=input, k=k)
    found = outputs("accuracy", Out=best["Out"], Indices=best["Indices"], Label=label)
    written(found["Correct"], correct)
    written(found["Total"], total)
    return found["Accuracy"]


def _area(positives: Tensor, negatives: Tensor) -> Tensor:
    above, below = (as_type(reshape(x, (-1,)), dtypes.float64) for x in (positives, negatives))
    area = reduce_sum(above * (running_sum(below, 0) - below / 2), 0, True)
    return area / maximum(reduce_sum(above, None) * reduce_sum(below, None), 1)


def auc(
    input: Tensor,
    label: Tensor,
    curve: str = "ROC",
    num_thresholds: int = 4095,
    topk: int = 1,
    slide_steps: int = 1,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the area under the ROC curve so far and over the last batches, and their state."""
    _, *counts = training.auc(input, label, curve, num_thresholds, topk)
    bins, span = num_thresholds + 1, slide_steps * (num_thresholds + 1)
    shapes = [[span + bins + 1]] * 2 + [[1, bins]] * 2
    names = [unique_name("_generated_var") for _ in shapes]
    states = [
        create_global_var(x, 0, "int64", True, name=y) for x, y in zip(shapes, names, strict=True)
    ]
    recent = []
    for window, whole, count in zip(states[:2], states[2:], counts, strict=True):
        # A window holds the counts of each of its batches, their sum, and the number of runs.
        overwrite(whole, whole + count)
        history = concat([slice_axis(window, 0, 0, span), reshape(count, (bins,))])
        recent.append(slice_axis(window, 0, span, span + bins) + reshape(count, (bins,)))
        if slide_steps:
            recent[-1] = recent[-1] - slice_axis(history, 0, 0, bins)
        runs = slice_axis(window, 0, span + bins, span + bins + 1) + 1
        overwrite(window, concat([slice_axis(history, 0, bins, span + bins), recent[-1], runs]))
    return _area(*states[2:]), _area(*recent), states


@layer
def mean_iou(input: Tensor, label: Tensor, num_classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean intersection over union, and each class's misses and hits."""
    guess, truth = (
        as_type(reshape(x, (-1, 1)), dtypes.int64) == positions(num_classes) for x in (input, label)
    )
    right, wrong = (
        as_type(reduce_sum(as_type(x, dtypes.int64), 0), dtypes.int32)
        for x in (guess & truth, guess ^ truth)
    )
    union = as_type(right + wrong, dtypes.float32)
    shares = reduce_sum(as_type(right, dtypes.float32) / maximum(union, 1), None)
    return shares / reduce_sum(as_type(union > 0, dtypes.float32), None), wrong, right


def _on_pairs(
    function: Callable[[Array, Array], Any],
    first: tuple[Tensor, Tensor],
    second: tuple[Tensor, Tensor],
    result: Tensor,
) -> Tensor:
    """Return, shaped as `result`, a row for each pair of sequences from two padded batches."""

    def each(*given: Any) -> Array:
        a, m, b, n = map(np.asarray, given)
        rows = [function(a[i].ravel()[: m[i]], b[i].ravel()[: n[i]]) for i in range(len(m))]
        return np.array(rows, result.dtype.numpy).reshape(len(m), result.meta.shape[1])

    return py_func(each, [detach(x) for x in (*first, *second)], result)


def _chunks(labels: Array, tags: str, kinds: int) -> set[tuple[int, int, int]]:
    """Return the kind, the first place and the last place of each chunk."""
    found, start, before = set(), None, (kinds, "")
    for place, label in enumerate([*labels.tolist(), kinds * len(tags)]):
        kind, tag = label // len(tags), tags[label % len(tags)]
        if start is not None and (kind != before[0] or tag in "BS" or before[1] in "ES"):
            found.add((before[0], start, place - 1))
            start = None
        if start is None and kind != kinds:
            start = place
        before = kind, tag
    return found


def _chunk_counts(
    guess: Array, truth: Array, tags: str, kinds: int, excluded: Collection[int]
) -> list[int]:
    a, b = ({x for x in _chunks(y, tags, kinds) if x[0] not in excluded} for y in (guess, truth))
    return [len(a), len(b), len(a & b)]


@layer
def chunk_eval(
    input: Tensor,
    label: Tensor,
    chunk_scheme: str,
    num_chunk_types: int,
    excluded_chunk_types: Sequence[int] | None = None,
    seq_length: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Return precision, recall and F1, and the numbers of guessed, true and matching chunks."""
    if chunk_scheme not in _SCHEMES:
        raise ValueError(f"chunk_eval: chunk_scheme must be one of {list(_SCHEMES)}")
    scheme: dict[str, Any] = {"tags": _SCHEMES[chunk_scheme], "kinds": num_chunk_types}
    count = functools.partial(_chunk_counts, excluded=excluded_chunk_types or (), **scheme)
    guess, truth = padded(input, seq_length), padded(label, seq_length)
    rows = _on_pairs(count, guess, truth, full((guess[1].meta.numel, 3), 0, dtypes.int64))
    counts = [slice_axis(reduce_sum(rows, 0), 0, n, n + 1) for n in range(3)]
    guessed, true, right = (as_type(x, dtypes.float32) for x in counts)
    shares = right / maximum(guessed, 1), right / maximum(true, 1)
    return *shares, 2 * right / maximum(guessed + true, 1), *counts


def _levenshtein(guess: Array, truth: Array) -> int:
    steps = row = np.arange(len(truth) + 1)
    for count, token in enumerate(guess, 1):
        row = np.r_[count, np.minimum(row[1:] + 1, row[:-1] + (truth != token))]
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])


@layer
def edit_distance(
    input: Tensor,
    label: Tensor,
    normalized: bool = True,
    ignored_tokens: Sequence[int] | None = None,
    input_length: Tensor | None = None,
    label_length: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each pair's distance, by default over the label's length, and the number of pairs."""

    def distance(*pair: Array) -> float:
        guess, truth = (x[~np.isin(x, ignored_tokens or ())] for x in pair)
        if normalized and not len(truth):
            raise ValueError("edit_distance: a label is empty, so nothing can be normalized by it")
        return _levenshtein(guess, truth) / (len(truth) if normalized else 1)

    guess, truth = padded(input, input_length), padded(label, label_length)
    count = guess[1].meta.numel
    found = _on_pairs(distance, guess, truth, full((count, 1), 0, dtypes.float32))
    return found, full((1,), count, dtypes.int64)


class _Evaluator:
    """Adds up counts in every run of the Program."""

    def __init__(self, kind: str, **counts: Tensor) -> None:
        self.states, owner = [], unique_name(kind)
        for suffix, count in counts.items():
            total = create_global_var(
                [1], 0, count.dtype, True, name=f"{unique_name(owner)}_{suffix}"
            )
            self.states.append(overwrite(total, total + count))

    def reset(self, executor: Any, reset_program: Any = None) -> None:
        """Set the counts to zero."""
        for total in self.states:
            DenseTensor(global_scope().tensors[total.name]).set(np.zeros(1, total.dtype.numpy))

    def _totals(self) -> list[Array]:
        held = (DenseTensor(global_scope().tensors[x.name]) for x in self.states)
        return [np.array(x, np.float32) for x in held]


class EditDistanceEvaluator(_Evaluator):
    """Adds up edit distances. `metrics` holds a batch's total, and its number of wrong pairs."""

    def __init__(self, input: Tensor, label: Tensor, ignored_tokens: Any = None) -> None:
        distances, count = edit_distance(input, label, ignored_tokens=ignored_tokens)
        wrong = as_type(distances != 0, dtypes.int64)
        total, errors = self.metrics = [
            op("reduce_sum", X=x, reduce_all=True) for x in (distances, wrong)
        ]
        super().__init__(
            "edit_distance", total_distance=total, seq_num=count, instance_error=errors
        )

    def eval(self, executor: Any, eval_program: Any = None) -> tuple[Array, Array]:
        """Return the mean distance, and the share of pairs that differ."""
        total, count, errors = self._totals()
        return total / count, errors / count


class ChunkEvaluator(_Evaluator):
    """Adds up chunks. `metrics` holds a batch's precision, recall and F1."""

    def __init__(
        self,
        input: Tensor,
        label: Tensor,
        chunk_scheme: str,
        num_chunk_types: int,
        excluded_chunk_types: Sequence[int] | None = None,
    ) -> None:
        found = chunk_eval(input, label, chunk_scheme, num_chunk_types, excluded_chunk_types)
        self.metrics, names = (
            list(found[:3]),
            [f"num_{x}_chunks" for x in ("infer", "label", "correct")],
        )
        super().__init__("chunk_eval", **dict(zip(names, found[3:], strict=True)))

    def eval(self, executor: Any, eval_program: Any = None) -> tuple[Array, ...]:
        """Return precision, recall and F1 over all runs."""
        guessed, true, right = self._totals()
        return tuple(right / np.maximum(x, 0.5) for x in (guessed, true, (guessed + true) / 2))
