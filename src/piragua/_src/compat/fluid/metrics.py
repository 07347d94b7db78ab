"""`fluid.metrics`: what a script adds up from the arrays that it has fetched."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

__all__ = [
    *("Accuracy", "Auc", "ChunkEvaluator", "CompositeMetric", "EditDistance", "MetricBase"),
    *("Precision", "Recall"),
]


def _number(value: Any) -> Any:
    return np.asarray(value).item()


class MetricBase:
    """A metric whose state is its attributes that do not start with an underscore."""

    def __init__(self, name: str | None = None) -> None:
        self._name = type(self).__name__ if name is None else str(name)

    def __str__(self) -> str:
        return self._name

    def _states(self) -> dict[str, Any]:
        return {key: x for key, x in vars(self).items() if not key.startswith("_")}

    def reset(self) -> None:
        """Set the state to zero."""
        for key, x in self._states().items():
            if isinstance(x, (np.ndarray, np.generic)):
                setattr(self, key, np.zeros_like(x))
            else:
                setattr(self, key, type(x)() if isinstance(x, (int, float)) else None)

    def get_config(self) -> dict[str, Any]:
        """Return its name and a copy of its state."""
        return {"name": self._name, "states": copy.deepcopy(self._states())}


class CompositeMetric(MetricBase):
    """Several metrics that are updated alike."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metrics: list[Any] = []

    def add_metric(self, metric: MetricBase) -> None:
        """Add one."""
        self._metrics.append(metric)

    def update(self, preds: Any, labels: Any) -> None:
        """Update each."""
        for metric in self._metrics:
            metric.update(preds, labels)

    def eval(self) -> list[Any]:
        """Return the value of each."""
        return [metric.eval() for metric in self._metrics]


class _Binary(MetricBase):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fp = self.fn = 0

    def update(self, preds: Any, labels: Any) -> None:
        """Count a batch of probabilities, and of labels that are 0 or 1."""
        guess, truth = np.rint(np.ravel(preds)) == 1, np.ravel(labels) == 1
        self.tp += int(np.sum(guess & truth))
        self.fp += int(np.sum(guess & ~truth))
        self.fn += int(np.sum(~guess & truth))


class Precision(_Binary):
    """The share of positive guesses that are right."""

    def eval(self) -> float:
        """Return it."""
        return self.tp / max(self.tp + self.fp, 1)


class Recall(_Binary):
    """The share of positives that are found."""

    def eval(self) -> float:
        """Return it."""
        return self.tp / max(self.tp + self.fn, 1)


class Accuracy(MetricBase):
    """A weighted mean, such as of the accuracies of batches."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.value = self.weight = 0.0

    def update(self, value: Any, weight: Any) -> None:
        """Add a value."""
        if _number(weight) < 0:
            raise ValueError("the weight cannot be negative")
        self.value = self.value + value * _number(weight)
        self.weight += _number(weight)

    def eval(self) -> float:
        """Return the mean."""
        if not self.weight:
            raise ValueError("nothing has been added yet")
        return self.value / self.weight

    add = update  # its name in `average.WeightedAverage`


class ChunkEvaluator(MetricBase):
    """Precision, recall and F1 from the counts that `layers.chunk_eval` gives."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.num_infer_chunks = self.num_label_chunks = self.num_correct_chunks = 0

    def update(self, num_infer_chunks: Any, num_label_chunks: Any, num_correct_chunks: Any) -> None:
        """Add the counts of a batch."""
        self.num_infer_chunks += _number(num_infer_chunks)
        self.num_label_chunks += _number(num_label_chunks)
        self.num_correct_chunks += _number(num_correct_chunks)

    def eval(self) -> tuple[float, ...]:
        """Return the three."""
        guessed, true = self.num_infer_chunks, self.num_label_chunks
        wholes = guessed, true, (guessed + true) / 2
        return tuple(self.num_correct_chunks / whole if whole else 0.0 for whole in wholes)


class EditDistance(MetricBase):
    """The mean of what `layers.edit_distance` gives, and the share of pairs that differ."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.total_distance, self.seq_num, self.instance_error = 0.0, 0, 0

    def update(self, distances: Any, seq_num: Any) -> None:
        """Add a batch."""
        self.total_distance += float(np.sum(distances))
        self.seq_num += _number(seq_num)
        self.instance_error += _number(seq_num) - int(np.sum(np.asarray(distances) == 0))

    def eval(self) -> tuple[float, float]:
        """Return the two."""
        if not self.seq_num:
            raise ValueError("nothing has been added yet")
        return self.total_distance / self.seq_num, self.instance_error / self.seq_num


class Auc(MetricBase):
    """The area under the ROC curve."""

    def __init__(self, name: Any = None, curve: str = "ROC", num_thresholds: int = 4095) -> None:
        super().__init__(name)
        if curve != "ROC":
            raise NotImplementedError(f"Auc: curve must be ROC, not {curve!r}")
        self.counts = np.zeros((2, num_thresholds + 1))

    def update(self, preds: Any, labels: Any) -> None:
        """Count a batch, whose second column is the probability of a positive."""
        bins = (np.asarray(preds)[:, 1] * (self.counts.shape[1] - 1)).astype(int)
        np.add.at(self.counts, ((np.ravel(labels) != 0).astype(int), bins), 1)

    def eval(self) -> float:
        """Return it."""
        below, above = self.counts
        return float(above @ (below.cumsum() - below / 2) / max(above.sum() * below.sum(), 1))
