"""Callbacks that report progress: to the terminal, to VisualDL and to Weights & Biases."""

from __future__ import annotations

import functools
import importlib
import time
from typing import Any

import numpy as np

from piragua._src.core.errors import require
from piragua._src.core.ranks import rank
from piragua._src.hapi.callbacks import Callback, Logs, score_in

__all__ = ["ProgBarLogger", "VisualDL", "WandbCallback"]

_BAR_WIDTH = 30


def _shown(value: Any) -> str:
    items = np.ravel(value).tolist()
    return " ".join(
        format(x, ".4f" if abs(x) >= 1e-3 or x == 0 else ".4e") if type(x) is float else str(x)
        for x in items
    )


class ProgBarLogger(Callback):
    """Prints every `log_freq` steps: a bar if `verbose` is 1, lines if 2, and also speeds if 3."""

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        super().__init__()
        require(log_freq >= 1, "log_freq", log_freq, "at least 1")
        self.log_freq, self.verbose = log_freq, verbose

    def _print(self, text: str, end: str = "\n") -> None:
        if self.verbose and rank() == 0:
            print(text, end=end, flush=True)

    def _begin(self, title: str, steps: int | None) -> None:
        self._steps, self._step, self._samples, self._width = steps, 0, 0, 0
        self._start = self._last_end = time.perf_counter()
        self._reading = 0.0
        self._print(title)

    def _begin_batch(self, step: int, logs: Logs = None) -> None:
        self._reading += time.perf_counter() - self._last_end

    def _end_batch(self, step: int, logs: Logs = None) -> None:
        self._step += 1
        self._samples += (logs or {}).get("batch_size", 1)
        if self._step % self.log_freq == 0 and self._step != self._steps:
            self._report(logs or {}, "" if self.verbose == 1 else "\n")
        self._last_end = time.perf_counter()

    on_train_batch_begin = on_eval_batch_begin = on_predict_batch_begin = _begin_batch
    on_train_batch_end = on_eval_batch_end = on_predict_batch_end = _end_batch

    def _report(self, logs: dict[str, Any], end: str = "\n") -> None:
        seconds, count = time.perf_counter() - self._start, max(self._step, 1)
        head = f"step {self._step}/{self._steps or '?'}"
        if self.verbose == 1 and self._steps:
            head += f" [{'=' * (_BAR_WIDTH * self._step // self._steps):.<{_BAR_WIDTH}}]"
        parts = [head, *(f"{k}: {_shown(logs[k])}" for k in self.params["metrics"] if k in logs)]
        if self.verbose == 3:
            parts.append(f"reading: {1000 * self._reading / count:.1f}ms/step")
            parts.append(f"{self._samples / seconds:.1f} samples/s")
        line = " - ".join([*parts, f"{1000 * seconds / count:.0f}ms/step"])
        self._print(f"\r{line:{self._width}}" if self.verbose == 1 else line, end)
        self._width = len(line)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Print the epoch's number."""
        self._begin(f"Epoch {epoch + 1}/{self.params['epochs']}", self.params["steps"])

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Print the last step."""
        self._report(logs or {})

    def on_eval_begin(self, logs: Logs = None) -> None:
        """Print a title."""
        self._begin("Eval begin...", (logs or {}).get("steps"))

    def on_eval_end(self, logs: Logs = None) -> None:
        """Print the scores, and the number of samples."""
        self._report(logs or {})
        self._print(f"Eval samples: {self._samples}")

    def on_predict_begin(self, logs: Logs = None) -> None:
        """Print a title."""
        self._begin("Predict begin...", (logs or {}).get("steps"))

    def on_predict_end(self, logs: Logs = None) -> None:
        """Print the number of samples."""
        self._report({})
        self._print(f"Predict samples: {self._samples}")


class _Recorder(Callback):
    """Sends the scores of each training step, and of each evaluation, to another package."""

    _is_training, _step, _epoch = False, 0, 0

    def _write(self, mode: str, position: int, scores: dict[str, float]) -> None:
        raise NotImplementedError

    def _close(self) -> None:
        raise NotImplementedError

    def _record(self, mode: str, position: int, logs: Logs) -> None:
        scores = {f"{mode}/{name}": score_in(logs, name) for name in self.params["metrics"]}
        if rank() == 0:
            self._write(mode, position, {tag: x for tag, x in scores.items() if x is not None})

    def on_train_begin(self, logs: Logs = None) -> None:
        """Count steps from zero."""
        self._is_training, self._step = True, 0

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Note the epoch."""
        self._epoch = epoch

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        """Record the step's scores."""
        self._step += 1
        self._record("train", self._step, logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        """Record the evaluation's scores."""
        self._record("eval", self._epoch, logs)
        if not self._is_training:
            self._close()

    def on_train_end(self, logs: Logs = None) -> None:
        """Close the log."""
        self._is_training = False
        self._close()


class VisualDL(_Recorder):
    """Logs to `log_dir`. It needs the package `visualdl`."""

    def __init__(self, log_dir: str) -> None:
        super().__init__()
        self.log_dir = log_dir

    @functools.cached_property
    def writer(self) -> Any:
        """The open log."""
        return importlib.import_module("visualdl").LogWriter(self.log_dir)

    def _write(self, mode: str, position: int, scores: dict[str, float]) -> None:
        for tag, value in scores.items():
            self.writer.add_scalar(tag=tag, step=position, value=value)

    def _close(self) -> None:
        if writer := vars(self).pop("writer", None):
            writer.close()


class WandbCallback(_Recorder):
    """Logs to Weights & Biases. It needs the package `wandb`, whose `init` gets the arguments."""

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        dir: str | None = None,
        mode: str | None = None,
        job_type: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.wandb = importlib.import_module("wandb")
        self.wandb_args = dict(
            project=project,
            entity=entity,
            name=name,
            dir=dir,
            mode=mode,
            job_type=job_type,
            **kwargs,
        )

    @functools.cached_property
    def run(self) -> Any:
        """The run in progress, or a new one."""
        run = self.wandb.run or self.wandb.init(**self.wandb_args)
        run.define_metric("train/*", step_metric="train/step")
        run.define_metric("eval/*", step_metric="epoch")
        return run

    def _write(self, mode: str, position: int, scores: dict[str, float]) -> None:
        self.run.log({"train/step" if mode == "train" else "epoch": position, **scores})

    def _close(self) -> None:
        if run := vars(self).pop("run", None):
            run.finish()
