"""`Model`: the loops that train, evaluate and predict."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from piragua._src.amp.casting import auto_cast
from piragua._src.amp.decorating import decorate
from piragua._src.amp.scaler import GradScaler
from piragua._src.autograd.leaves import backward
from piragua._src.core.errors import require, require_count
from piragua._src.core.nests import flatten
from piragua._src.core.ranks import rank, world_size
from piragua._src.core.trees import as_list
from piragua._src.data.datasets import Dataset, IterableDataset
from piragua._src.data.loader import DataLoader
from piragua._src.data.samplers import DistributedBatchSampler
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import using
from piragua._src.distributed.data_parallel import DataParallel, Wrapper
from piragua._src.distributed.environment import init_parallel_env
from piragua._src.formats.files import set_aside
from piragua._src.hapi import counting
from piragua._src.hapi.callbacks import Callback, EarlyStopping, LRScheduler, ModelCheckpoint
from piragua._src.hapi.loggers import ProgBarLogger
from piragua._src.jit import saving
from piragua._src.metric.metrics import Metric
from piragua._src.nn.layer import Layer
from piragua._src.ops.creation import to_tensor
from piragua._src.static import checkpoints
from piragua._src.static.spec import InputSpec
from piragua._src.tensor.conversion import values_of

_CASTING = ("level", "dtype", "custom_white_list", "custom_black_list", "use_promote")


def _tensors(given: Any) -> list[Tensor]:
    return [x if isinstance(x, Tensor) else to_tensor(x) for x in as_list(given)]


def _arrays(given: Any) -> list[Any]:
    return [values_of(x).copy() if isinstance(x, Tensor) else x for x in as_list(given)]


def _joined(parts: Iterable[Any]) -> Any:
    return np.concatenate([*map(np.atleast_1d, parts)])


def _loader(
    data: Any, batch_size: int, num_workers: int, shuffle: bool = False, drop_last: bool = False
) -> Any:
    if isinstance(data, IterableDataset):
        return DataLoader(data, batch_size=batch_size, drop_last=drop_last, num_workers=num_workers)
    if not isinstance(data, Dataset):
        return data
    sampler = DistributedBatchSampler(data, batch_size, shuffle=shuffle, drop_last=drop_last)
    return DataLoader(data, batch_sampler=sampler, num_workers=num_workers)


class _Gathered:
    """Joins the ranks' parts of each batch of a loader, if it shares out its samples."""

    def __init__(self, loader: Any = None) -> None:
        sampler = getattr(loader, "batch_sampler", None)
        is_shared = isinstance(sampler, DistributedBatchSampler) and sampler.nranks > 1
        self.rows = 0  # of the latest batch that was joined
        self._left = len(loader.batch_sampler.dataset) if is_shared and world_size() > 1 else None

    def __call__(self, results: list[Any]) -> list[Any]:
        if self._left is None:
            return results
        parts = init_parallel_env().gathered(_arrays(results))
        # The sampler repeats some samples at the end, so that all shares are equal.
        joined = [_joined(x)[: self._left] for x in zip(*parts, strict=True)]
        self.rows = len(joined[0])
        self._left -= self.rows
        return _tensors(joined)


class _RunningMean:
    """The mean of each loss over the samples so far."""

    def __init__(self) -> None:
        self._total: Any = 0.0
        self._count = 0

    def add(self, losses: list[float], samples: int) -> list[float]:
        """Count in a batch, and return the means."""
        self._total = self._total + np.array(losses) * samples
        self._count += samples
        return (self._total / self._count).tolist()


def _steps(loader: Any, most: int | None = None) -> int | None:
    try:
        return min(len(loader), most or len(loader))
    except TypeError:
        return None


class _Events:
    """Calls a method of every callback."""

    def __init__(self, model: Model, callbacks: Any, log_freq: int, **params: Any) -> None:
        self.callbacks = as_list(callbacks)
        if params["verbose"] and not any(isinstance(x, ProgBarLogger) for x in self.callbacks):
            self.callbacks.insert(0, ProgBarLogger(log_freq, params["verbose"]))
        defaults = {"batch_size": None, "epochs": None, "steps": None, "metrics": model._names()}
        for callback in self.callbacks:
            callback.set_model(model)
            callback.set_params(defaults | params)

    def __call__(self, event: str, *args: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, f"on_{event}")(*args)


class Model:
    """A network with what trains it. `inputs` and `labels` are InputSpecs.

    The first fields of a batch are the inputs, and the rest are labels. It runs eagerly even in
    static mode; give it a `to_static` network to have that compiled.
    """

    def __init__(self, network: Layer, inputs: Any = None, labels: Any = None) -> None:
        require(isinstance(network, Layer), "network", network, "a Layer")
        self.network, self.mode, self.stop_training = network, "train", False
        if isinstance(inputs, dict):
            inputs = [inputs[name] for name in self._argument_names() if name in inputs]
        self._inputs, self._labels = as_list(inputs), as_list(labels)
        for spec in (*self._inputs, *self._labels):
            require(isinstance(spec, InputSpec), "inputs and labels", spec, "InputSpecs")
        self._seen: list[InputSpec] = []  # the latest inputs
        self._gathered = _Gathered()
        self.prepare()

    def prepare(
        self,
        optimizer: Any = None,
        loss: Callable[..., Any] | None = None,
        metrics: Any = None,
        amp_configs: str | Mapping[str, Any] | None = None,
    ) -> None:
        """Choose the optimizer, `loss(*outputs, *labels)` and the metrics.

        `amp_configs` is a level, or a dict of arguments for `auto_cast` and `GradScaler`.
        """
        require(loss is None or callable(loss), "loss", loss, "callable")
        for metric in as_list(metrics):
            require(isinstance(metric, Metric), "a metric", metric, "a Metric")
        self._optimizer, self._loss, self._metrics = optimizer, loss, as_list(metrics)
        given = {"level": amp_configs} if isinstance(amp_configs, str) else dict(amp_configs or {})
        self._casting: dict[str, Any] = {"level": "O1" if given else "O0"}
        self._casting |= {key: given.pop(key) for key in _CASTING if key in given}
        level, dtype = self._casting["level"], self._casting.get("dtype", "float16")
        with using(tracer=None):
            self._scaler = GradScaler(level != "O0", **given)
            decorate(self.network, optimizer, level, dtype)
            self._parallel = self.network if isinstance(self.network, Wrapper) else None
            if optimizer is not None and world_size() > 1:
                self._parallel = self._parallel or DataParallel(self.network)

    def parameters(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Return the network's parameters."""
        return self.network.parameters(*args, **kwargs)

    def _argument_names(self) -> list[str]:
        parameters = inspect.signature(self.network.forward).parameters.values()
        return [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]

    def _names(self) -> list[str]:
        names = [name for metric in self._metrics for name in as_list(metric.name())]
        return names if self._loss is None else ["loss", *names]

    # One batch.

    def _forward(self, mode: str, inputs: Any) -> list[Any]:
        self.mode, tensors = mode, _tensors(inputs)
        self.network.train() if mode == "train" else self.network.eval()
        self._seen = [InputSpec([None, *x.shape[1:]][: x.ndim], x.dtype) for x in tensors]
        with auto_cast(**self._casting):
            return as_list(self.network(*tensors))

    def _losses(self, results: list[Any]) -> list[Tensor]:
        with auto_cast(**self._casting):
            return [] if self._loss is None else as_list(self._loss(*results))

    def _scores(self, losses: list[Tensor], results: list[Any]) -> Any:
        scores = [metric.update(*_arrays(metric.compute(*results))) for metric in self._metrics]
        return (_arrays(losses), scores) if losses and scores else _arrays(losses) or scores

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """Add a batch's gradients, and step if `update`. Return the losses, with any metrics."""
        is_ready = self._optimizer is not None and self._loss is not None
        require(is_ready, "the optimizer and the loss", None, "given to prepare")
        with using(tracer=None):
            if self._parallel:
                self._parallel.watch_parameters()
            results = self._forward("train", inputs) + _tensors(labels)
            losses = self._losses(results)
            backward(self._scaler.scale(functools.reduce(operator.add, losses)))
            if update:
                self._update()
            return self._scores(losses, results)

    def _update(self) -> None:
        with using(tracer=None):
            self._scaler.step(self._optimizer)
            self._scaler.update()
            self.network.clear_gradients()

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """Return the losses and the metrics of a batch, or whichever of them there are."""
        with using(tracer=None, grad_enabled=False):
            results = self._gathered(self._forward("eval", inputs) + _tensors(labels))
            return self._scores(self._losses(results), results)

    def predict_batch(self, inputs: Any) -> list[Any]:
        """Return the outputs for a batch, as arrays."""
        with using(tracer=None, grad_enabled=False):
            return _arrays(self._forward("test", inputs))

    # Many batches.

    def _divided(self, batch: Any, has_labels: bool) -> tuple[list[Any], list[Any]]:
        fields = flatten(batch)  # as in Paddle, those of a dict come in the order of its keys
        most = max(len(fields) - (len(self._labels) or 1 if has_labels else 0), 1)
        count = len(self._inputs) or min(len(self._argument_names()) or most, most)
        return fields[:count], fields[count:]

    def _epoch(
        self, mode: str, batches: Iterable[Any], events: _Events, accumulate: int = 1
    ) -> dict[str, Any]:
        logs: dict[str, Any] = {}
        for metric in self._metrics:
            metric.reset()
        is_updated, mean_loss = True, _RunningMean()
        for step, batch in enumerate(batches):
            inputs, labels = self._divided(batch, has_labels=True)
            events(f"{mode}_batch_begin", step, logs)
            if mode == "train":
                is_last = step + 1 == self._steps_per_epoch
                is_updated = (step + 1) % accumulate == 0 or is_last
                result = self.train_batch(inputs, labels, is_updated)
            else:
                result = self.eval_batch(inputs, labels)
            values = [score for metric in self._metrics for score in as_list(metric.accumulate())]
            if self._loss is not None:
                losses = result[0] if self._metrics else result
                losses = [float(np.mean(loss)) for loss in losses]
                if mode == "eval":
                    losses = mean_loss.add(losses, self._gathered.rows or len(inputs[0]))
                values.insert(0, losses)
            logs |= zip(self._names(), values, strict=True)
            logs |= {"step": step, "batch_size": np.shape(inputs[0])[0]}
            events(f"{mode}_batch_end", step, logs)
        if not is_updated:  # a stream does not tell which batch is its last
            self._update()
        if not logs:
            raise ValueError(f"the {mode} data gave no batch")
        return logs

    def _evaluation(self, loader: Any, events: _Events, most: int | None = None) -> dict[str, Any]:
        events("eval_begin", {"steps": _steps(loader, most), "metrics": self._names()})
        self._gathered = _Gathered(loader)
        try:
            logs = self._epoch("eval", itertools.islice(loader, most), events)
        finally:
            self._gathered = _Gathered()
        events("eval_end", logs)
        return {name: logs[name] for name in self._names()}

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int | Sequence[int] = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: Any = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Callback | Sequence[Callback] | None = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Train on a Dataset or a DataLoader, for `epochs` or else for `num_iters` batches.

        `batch_size` may be a pair, for training and evaluation. `verbose` is `ProgBarLogger`'s.
        """
        require(train_data is not None, "train_data", train_data, "given")
        require_count("eval_freq", eval_freq)
        require_count("accumulate_grad_batches", accumulate_grad_batches)
        sizes = as_list(batch_size)
        loader = _loader(train_data, sizes[0], num_workers, shuffle, drop_last)
        eval_loader = _loader(eval_data, sizes[-1], num_workers)
        left = None if num_iters is None else require_count("num_iters", num_iters)
        self._steps_per_epoch = _steps(loader)
        if left and self._steps_per_epoch:
            epochs = -(-left // self._steps_per_epoch)
        chosen = as_list(callbacks)
        # The schedule steps first, so that a checkpoint holds the rate of the next epoch.
        for default in (LRScheduler(), ModelCheckpoint(save_freq, save_dir)):
            if not any(isinstance(callback, type(default)) for callback in chosen):
                chosen.append(default)
        for callback in chosen:
            if isinstance(callback, EarlyStopping):
                callback.save_dir = save_dir
                if eval_data is None:
                    warnings.warn("EarlyStopping needs eval_data", stacklevel=2)
        steps = _steps(loader, left)
        events = _Events(self, chosen, log_freq, epochs=epochs, steps=steps, verbose=verbose)
        self.stop_training, logs = False, {}
        events("train_begin", None)
        for epoch in range(epochs):
            events("epoch_begin", epoch, None)
            batches = itertools.islice(loader, left)
            logs = self._epoch("train", batches, events, accumulate_grad_batches)
            del batches  # its workers end now, if it was cut short
            left = left and left - logs["step"] - 1
            events("epoch_end", epoch, logs)
            if eval_data is not None and epoch % eval_freq == 0:
                self._evaluation(eval_loader, events)
            if self.stop_training or left == 0:
                break
        events("train_end", logs)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Callback | Sequence[Callback] | None = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """Return the metrics over `eval_data` by name and, as `loss`, the mean of each loss."""
        events = _Events(self, callbacks, log_freq, verbose=verbose)
        return self._evaluation(_loader(eval_data, batch_size, num_workers), events, num_iters)

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Callback | Sequence[Callback] | None = None,
    ) -> list[Any]:
        """Return, for each output, its array for each batch or, with `stack_outputs`, one array."""
        loader = _loader(test_data, batch_size, num_workers)
        events, outputs = _Events(self, callbacks, 2, verbose=verbose), []
        logs: dict[str, Any] = {}
        gathered = _Gathered(loader)
        events("predict_begin", {"steps": _steps(loader)})
        for step, batch in enumerate(loader):
            inputs, _ = self._divided(batch, has_labels=False)
            events("predict_batch_begin", step, logs)
            own = self.predict_batch(inputs[: len(self._inputs or self._seen) or None])
            outputs.append(_arrays(gathered(own)))
            logs |= {"step": step, "batch_size": np.shape(inputs[0])[0]}
            events("predict_batch_end", step, logs)
        events("predict_end", logs)
        columns = list(zip(*outputs, strict=True))
        return [*map(_joined, columns)] if stack_outputs else columns

    # Files.

    def save(self, path: str | os.PathLike[str], training: bool = True) -> None:
        """Write `path.pdparams` and `path.pdopt` or, without `training`, a model for inference."""
        if rank() != 0:
            return
        if not training:
            if not (specs := self._inputs or self._seen):
                raise RuntimeError("save: give the Model its inputs, or run a batch first")
            with using(tracer=None), auto_cast(**self._casting):
                saving.save(self.network, path, specs)
            return
        states = {f"{path}.pdparams": self.network.state_dict()}
        if self._optimizer is not None:
            states[f"{path}.pdopt"] = self._optimizer.state_dict()
        if self._scaler.is_enable():
            states[f"{path}.pdscaler"] = self._scaler.state_dict()
        checkpoints.save_together(states)
        for name in {f"{path}.pdopt", f"{path}.pdscaler"} - set(states):
            set_aside(Path(name))  # or `load` would pair it with these weights

    def load(
        self,
        path: str | os.PathLike[str],
        skip_mismatch: bool = False,
        reset_optimizer: bool = False,
    ) -> None:
        """Resume from what `save` wrote. With `skip_mismatch`, leave out what does not fit."""
        prefix = re.sub(r"(?i)\.(pdparams|pdopt|pdmodel)$", "", os.fspath(path))
        saved = checkpoints.load(f"{prefix}.pdparams")
        require(isinstance(saved, dict), f"{prefix}.pdparams", saved, "a state dict")
        for key, tensor in self.network.state_dict().items():
            if getattr(saved.get(key), "shape", None) != tensor.shape:
                if not skip_mismatch:
                    shape = list(tensor.shape)
                    raise ValueError(f"{prefix}.pdparams has no {key} of shape {shape}")
                reset_optimizer = True
        if self._optimizer is not None and not reset_optimizer:
            if os.path.exists(f"{prefix}.pdopt"):
                self._optimizer.set_state_dict(checkpoints.load(f"{prefix}.pdopt"))
            if os.path.exists(f"{prefix}.pdscaler"):
                self._scaler.load_state_dict(checkpoints.load(f"{prefix}.pdscaler"))
        self.network.set_state_dict(saved)

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """Do `summary` of the network, by default on the Model's inputs."""
        return counting.summary(self.network, input_size or self._inputs or None, dtype)
