"""What `Model` calls as it goes: checkpoints, schedules, and reactions to a score."""

from __future__ import annotations

import math
import os
import warnings
from typing import Any, TypeAlias

import numpy as np

from piragua._src.core.errors import require
from piragua._src.core.ranks import rank
from piragua._src.optimizer import scheduler

__all__ = ["Callback", "EarlyStopping", "LRScheduler", "ModelCheckpoint", "ReduceLROnPlateau"]

Logs: TypeAlias = "dict[str, Any] | None"


class Callback:
    """The base of callbacks. `logs` holds the loss, the metrics, `step` and `batch_size`."""

    def __init__(self) -> None:
        self.model: Any = None
        self.params: dict[str, Any] = {}

    def set_params(self, params: dict[str, Any]) -> None:
        """Take the run's `epochs`, `steps`, `batch_size`, `verbose` and names of `metrics`."""
        self.params = params

    def set_model(self, model: Any) -> None:
        """Take the Model."""
        self.model = model

    def on_train_begin(self, logs: Logs = None) -> None:
        """Run before training."""

    def on_train_end(self, logs: Logs = None) -> None:
        """Run after training."""

    def on_eval_begin(self, logs: Logs = None) -> None:
        """Run before evaluation."""

    def on_eval_end(self, logs: Logs = None) -> None:
        """Run after evaluation."""

    def on_predict_begin(self, logs: Logs = None) -> None:
        """Run before prediction."""

    def on_predict_end(self, logs: Logs = None) -> None:
        """Run after prediction."""

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Run before an epoch."""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Run after an epoch."""

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Run before a batch of training."""

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        """Run after a batch of training."""

    def on_eval_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Run before a batch of evaluation."""

    def on_eval_batch_end(self, step: int, logs: Logs = None) -> None:
        """Run after a batch of evaluation."""

    def on_predict_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Run before a batch of prediction."""

    def on_predict_batch_end(self, step: int, logs: Logs = None) -> None:
        """Run after a batch of prediction."""


def score_in(logs: Logs, name: str) -> float | None:
    """Return the number that `logs` has for `name`, or the first of several."""
    values = np.ravel((logs or {}).get(name, []))
    return float(values[0]) if values.size and values.dtype.kind in "fiu" else None


class ModelCheckpoint(Callback):
    """Saves to `save_dir` every `save_freq` epochs, and as `final` at the end."""

    def __init__(self, save_freq: int = 1, save_dir: Any = None) -> None:
        super().__init__()
        require(save_freq >= 1, "save_freq", save_freq, "at least 1")
        self.save_freq, self.save_dir = save_freq, save_dir

    def _save(self, name: str) -> None:
        if self.save_dir and rank() == 0:
            path = os.path.abspath(os.path.join(self.save_dir, name))
            self.model.save(path)
            if self.params.get("verbose"):
                print(f"Saved a checkpoint at {path}")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Save, if it is this epoch's turn."""
        if epoch % self.save_freq == 0:
            self._save(str(epoch))

    def on_train_end(self, logs: Logs = None) -> None:
        """Save as `final`."""
        self._save("final")


class LRScheduler(Callback):
    """Steps the optimizer's schedule after each batch, or after each epoch."""

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        super().__init__()
        require(not (by_step and by_epoch), "by_step", by_step, "False with by_epoch")
        self.by_step, self.by_epoch = by_step, by_epoch

    def _step(self, is_due: bool) -> None:
        rate = getattr(self.model._optimizer, "_learning_rate", None)
        if is_due and isinstance(rate, scheduler.LRScheduler):
            rate.step()

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        """Step, if that goes by batches."""
        self._step(self.by_step)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Step, if that goes by epochs."""
        self._step(self.by_epoch)


class _ScoreMonitor(Callback):
    """Follows a score of the evaluations. In "auto" mode, higher is better for an accuracy."""

    def __init__(self, monitor: str, mode: str, patience: int, min_delta: float, verbose: int):
        super().__init__()
        require(mode in ("auto", "min", "max"), "mode", mode, "auto, min or max")
        self.monitor, self.patience, self.verbose = monitor, patience, verbose
        self.min_delta = abs(min_delta)
        self._sign = 1 if mode == "max" or (mode == "auto" and "acc" in monitor) else -1
        self._restart()

    def _restart(self, baseline: float | None = None) -> None:
        self.best_value = -self._sign * math.inf if baseline is None else baseline
        self.wait_epoch = 0

    def _improves(self, logs: Logs) -> bool | None:
        """Tell whether the score is the best so far, and count the wait. None if it is absent."""
        score = score_in(logs, self.monitor)
        if score is None:
            warnings.warn(f"there is no {self.monitor!r} in {list(logs or ())}", stacklevel=2)
            return None
        is_best = self._sign * (score - self.best_value) > self.min_delta
        self.best_value = score if is_best else self.best_value
        self.wait_epoch = 0 if is_best else self.wait_epoch + 1
        return is_best


class EarlyStopping(_ScoreMonitor):
    """Stops after `patience` evaluations without progress. It saves `best_model` in `save_dir`."""

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        super().__init__(monitor, mode, patience, min_delta, verbose)
        self.baseline, self.save_best_model = baseline, save_best_model
        self.save_dir: Any = None
        self.stopped_epoch = 0

    def on_train_begin(self, logs: Logs = None) -> None:
        """Start from the baseline."""
        self._restart(self.baseline)

    def on_eval_end(self, logs: Logs = None) -> None:
        """Save the best model, or stop."""
        is_best = self._improves(logs)
        self.stopped_epoch += 1
        if is_best and self.save_best_model and self.save_dir is not None:
            self.model.save(os.path.join(self.save_dir, "best_model"))
        if is_best is False and self.wait_epoch >= self.patience:
            self.model.stop_training = True
            if self.verbose and rank() == 0:
                print(f"Epoch {self.stopped_epoch}: stopping early.")


class ReduceLROnPlateau(_ScoreMonitor):
    """Multiplies the learning rate by `factor` after `patience` evaluations without progress."""

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        super().__init__(monitor, mode, patience, min_delta, verbose)
        require(factor < 1, "factor", factor, "below 1")
        self.factor, self.cooldown, self.min_lr = factor, cooldown, min_lr
        self.cooldown_counter = 0

    def on_train_begin(self, logs: Logs = None) -> None:
        """Start afresh."""
        self._restart()
        self.cooldown_counter = 0

    def on_eval_end(self, logs: Logs = None) -> None:
        """Lower the rate, if it is time."""
        optimizer = self.model._optimizer
        if optimizer is None or isinstance(optimizer._learning_rate, scheduler.LRScheduler):
            warnings.warn("ReduceLROnPlateau needs an optimizer with a plain rate", stacklevel=2)
            return
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        is_stuck = self._improves(logs) is False
        if self.cooldown_counter:
            self.wait_epoch = 0
        elif is_stuck and self.wait_epoch >= self.patience and optimizer.get_lr() > self.min_lr:
            optimizer.set_lr(max(optimizer.get_lr() * self.factor, self.min_lr))
            self.cooldown_counter, self.wait_epoch = self.cooldown, 0
            if self.verbose and rank() == 0:
                print(f"The learning rate is now {optimizer.get_lr():g}.")
