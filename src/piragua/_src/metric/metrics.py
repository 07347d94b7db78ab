"""Accuracy, precision, recall and the area under a curve."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import ArgumentError, require
from piragua._src.dispatch import Array, Tensor
from piragua._src.ops.basic import cast, detach, meta_of, reshape
from piragua._src.ops.search import argmax
from piragua._src.ops.sorting import topk
from piragua._src.tensor.conversion import values_of

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall"]


def _array_of(x: Any, what: str) -> Array:
    if not isinstance(x, (Tensor, np.ndarray, np.generic)):
        raise ArgumentError(f"{what} must be a Tensor or an array, not {type(x).__name__}")
    return values_of(x) if isinstance(x, Tensor) else np.asarray(x)


def _paired(preds: Array, labels: Any) -> tuple[Array, Array]:
    labels = _array_of(labels, "labels")
    if preds.size != labels.size:
        raise ValueError(f"there are {preds.size} predictions for {labels.size} labels")
    return preds.ravel(), labels.ravel()


def _share(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else 0.0


class Metric(abc.ABC):
    """A score over batches. `Model` calls `update(*compute(*outputs, *labels))` for each."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget every batch."""

    @abc.abstractmethod
    def update(self, *args: Any) -> Any:
        """Count one batch, given as arrays."""

    @abc.abstractmethod
    def accumulate(self) -> Any:
        """Return the score of the batches so far, or a list of scores."""

    @abc.abstractmethod
    def name(self) -> Any:
        """Return the name of the score, or a list of names."""

    def compute(self, *args: Any) -> Any:
        """Turn a batch's output and label tensors into what `update` takes."""
        return args


class Accuracy(Metric):
    """The share of samples whose label is among the k highest scores, for each k of `topk`."""

    total: list[float]
    count: list[int]

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        require(min(topk, default=0) >= 1, "topk", topk, "counts of at least 1")
        self.topk, self.maxk, name = topk, max(topk), name or "acc"
        self._name = [name] if self.maxk == 1 else [f"{name}_top{k}" for k in topk]
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        """Return 1 where one of the best classes is the label, an index or a one-hot row."""
        *rows, classes = meta_of(pred, "pred").shape
        best = topk(detach(pred), min(self.maxk, classes))[1]
        if meta_of(label, "label").rank == pred.ndim and label.meta.shape[-1] != 1:
            label = argmax(label, -1)
        return cast(best == reshape(cast(label, best.dtype), (*rows, 1)), dtypes.float32)

    def update(self, correct: Any, *args: Any) -> Any:
        """Count what `compute` returned, and return the accuracy of that batch alone."""
        correct = _array_of(correct, "correct")
        samples = int(np.prod(correct.shape[:-1]))
        hits = [float(correct[..., :k].sum(dtype=np.float64)) for k in self.topk]
        self.total = [total + more for total, more in zip(self.total, hits, strict=True)]
        self.count = [count + samples for count in self.count]
        return self._one_or_all([_share(hit, samples) for hit in hits])

    def _one_or_all(self, scores: list[float]) -> Any:
        return scores[0] if len(scores) == 1 else scores

    def reset(self) -> None:
        """Forget every batch."""
        self.total = [0.0] * len(self.topk)
        self.count = [0] * len(self.topk)

    def accumulate(self) -> Any:
        """Return the accuracy, or a list of them for several k."""
        return self._one_or_all(list(map(_share, self.total, self.count)))

    def name(self) -> list[str]:
        """Return a name for each k."""
        return self._name


class _Named(Metric):
    def __init__(self, name: str) -> None:
        self._name = name
        self.reset()

    def name(self) -> str:
        """Return the name of the score."""
        return self._name


class Precision(_Named):
    """The share of positive predictions that are right. A probability from 0.5 is positive."""

    def __init__(self, name: str = "precision") -> None:
        super().__init__(name)

    def reset(self) -> None:
        """Forget every batch."""
        self.tp = self.fp = 0

    def update(self, preds: Any, labels: Any) -> None:
        """Count probabilities against labels of 0 and 1."""
        preds, labels = _paired(_array_of(preds, "preds"), labels)
        chosen = labels[np.floor(preds + 0.5) == 1]
        self.tp += int(np.sum(chosen == 1))
        self.fp += int(np.sum(chosen != 1))

    def accumulate(self) -> float:
        """Return the precision."""
        return _share(self.tp, self.tp + self.fp)


class Recall(_Named):
    """The share of positive labels that are found. A probability above 0.5 is positive."""

    def __init__(self, name: str = "recall") -> None:
        super().__init__(name)

    def reset(self) -> None:
        """Forget every batch."""
        self.tp = self.fn = 0

    def update(self, preds: Any, labels: Any) -> None:
        """Count probabilities against labels of 0 and 1."""
        preds, labels = _paired(_array_of(preds, "preds"), labels)
        is_found = np.rint(preds[labels == 1]) == 1
        self.tp += int(np.sum(is_found))
        self.fn += int(np.sum(~is_found))

    def accumulate(self) -> float:
        """Return the recall."""
        return _share(self.tp, self.tp + self.fn)


class Auc(_Named):
    """The area under the ROC curve or, with "PR", the average precision, over even thresholds."""

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        require(curve in ("ROC", "PR"), "curve", curve, "ROC or PR")
        require(num_thresholds >= 1, "num_thresholds", num_thresholds, "at least 1")
        self._curve, self._num_thresholds = curve, num_thresholds
        super().__init__(name)

    def reset(self) -> None:
        """Forget every batch."""
        self._stat_pos, self._stat_neg = np.zeros((2, self._num_thresholds + 1))

    def update(self, preds: Any, labels: Any) -> None:
        """Count rows of two probabilities, of which the second is the positive class's."""
        preds = _array_of(preds, "preds")
        require(preds.ndim == 2 and preds.shape[1] > 1, "preds' shape", preds.shape, "[n, 2]")
        scores, labels = _paired(preds[:, 1], labels)
        require(np.all((scores >= 0) & (scores <= 1)), "preds", scores, "probabilities")
        wide = scores.astype(np.promote_types(scores.dtype, np.float32))
        bins = (wide * self._num_thresholds).astype(np.intp)
        np.add.at(self._stat_pos, bins[labels != 0], 1)
        np.add.at(self._stat_neg, bins[labels == 0], 1)

    def accumulate(self) -> float:
        """Return the area."""
        positives, negatives = self._stat_pos[::-1], self._stat_neg[::-1]
        found = np.cumsum(positives)
        if self._curve == "PR":
            chosen = np.maximum(found + np.cumsum(negatives), 1)
            return _share(np.sum(positives * found / chosen), found[-1])
        return _share(np.sum(negatives * (found - positives / 2)), found[-1] * negatives.sum())
