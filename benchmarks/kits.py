"""Paddle's layers and PyTorch's under one set of names, with equal seeded weights."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

RATE = 1e-4
Actions = tuple[Callable[[], None], Callable[[], None]]


class PaddleKit:
    """For piragua and for Paddle."""

    def __init__(self, package: str, threads: int) -> None:
        self.api = importlib.import_module(package)
        self.nn, self.functional = self.api.nn, self.api.nn.functional
        self._generator = np.random.default_rng(0)
        self._adapt(threads)
        if package == "piragua":  # it only matters inside `mixed_precision`
            self.api.set_flags({"FLAGS_amp_on_cpu": True})

    def _adapt(self, threads: int) -> None:
        nn = self.nn
        self.Layer, self.tensor = nn.Layer, self.api.to_tensor
        self.norm, self.max_pool, self._conv = nn.BatchNorm2D, nn.MaxPool2D, nn.Conv2D
        self._no_bias, self._batch_first = {"bias_attr": False}, {}
        self.concat, self.rows = self.api.concat, self.api.gather

    def normal(self, *shape: int) -> Any:
        """Return the next seeded tensor."""
        return self.tensor(self._generator.standard_normal(shape, np.float32))

    def uniform(self, *shape: int) -> Any:
        """Return the next seeded tensor between 0 and 1."""
        return self.tensor(self._generator.random(shape, np.float32))

    def labels(self, count: int | tuple[int, ...], classes: int) -> Any:
        """Return the next seeded classes."""
        return self.tensor(self._generator.integers(0, classes, count))

    def trainable(self, x: Any) -> Any:
        """Return `x`, which now gets a gradient."""
        x.stop_gradient = False
        return x

    def _weight(self, *shape: int) -> np.ndarray:
        bound = math.prod(shape[1:] or shape) ** -0.5
        return self._generator.uniform(-bound, bound, shape).astype(np.float32)

    def _set(self, parameter: Any, value: np.ndarray) -> None:
        parameter.set_value(np.ascontiguousarray(value))

    def _seeded(self, layer: Any) -> Any:
        for parameter in layer.parameters():
            self._set(parameter, self._weight(*parameter.shape))
        return layer

    def _seed_linear(self, layer: Any) -> None:
        self._set(layer.weight, self._weight(*layer.weight.shape[::-1]).T)
        self._set(layer.bias, np.zeros(layer.bias.shape, np.float32))

    def _seed_attention(self, layer: Any) -> None:
        for projection in (layer.q_proj, layer.k_proj, layer.v_proj):
            self._seed_linear(projection)

    def linear(self, inputs: int, outputs: int) -> Any:
        """Return a dense layer."""
        self._seed_linear(layer := self.nn.Linear(inputs, outputs))
        return layer

    def conv(self, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Any:
        """Return a padded convolution without a bias."""
        options = {"groups": groups, **self._no_bias}
        return self._seeded(self._conv(inputs, outputs, size, stride, size // 2, **options))

    def embedding(self, rows: int, width: int) -> Any:
        """Return a table of vectors."""
        return self._seeded(self.nn.Embedding(rows, width))

    def lstm(self, inputs: int, width: int, layers: int) -> Any:
        """Return an LSTM over [batch, step, feature]."""
        return self._seeded(self.nn.LSTM(inputs, width, layers, **self._batch_first))

    def encoder_layer(self, width: int, heads: int, hidden: int, dropout: float) -> Any:
        """Return a Transformer's encoder layer."""
        layer = self.nn.TransformerEncoderLayer(width, heads, hidden, dropout, **self._batch_first)
        self._seed_attention(layer.self_attn)
        for part in (layer.self_attn.out_proj, layer.linear1, layer.linear2):
            self._seed_linear(part)
        return layer

    def attention(self, query: Any, key: Any, value: Any, is_causal: bool) -> Any:
        """Return fused attention over [batch, position, head, feature]."""
        return self.functional.scaled_dot_product_attention(query, key, value, is_causal=is_causal)

    def optimizer(self, network: Any, max_norm: float | None = None) -> Actions:
        """Return AdamW's `step`, and what clears the gradients, each with its defaults.

        With `max_norm`, the step first clips the gradients by their global norm.
        """
        clip = max_norm and self.nn.ClipGradByGlobalNorm(max_norm)
        optimizer = self.api.optimizer.AdamW(RATE, parameters=network.parameters(), grad_clip=clip)
        return optimizer.step, optimizer.clear_grad

    def added_rows(self, x: Any, index: Any, rows: Any) -> Any:
        """Return `x` with each of `rows` added at its index."""
        return self.api.index_add(x, index, 0, rows)

    def pixel_loss(self, scores: Any, labels: Any) -> Any:
        """Return the cross entropy of images whose channels are the classes."""
        return self.functional.cross_entropy(scores, labels, axis=1)

    def permuted(self, x: Any, *order: int) -> Any:
        """Return `x` with its axes in another order."""
        return x.transpose(order)

    def taken(self, x: Any, index: Any, axis: int) -> Any:
        """Return the elements at `index` along an axis."""
        return self.api.take_along_axis(x, index, axis)

    def one_hot(self, labels: Any, classes: int) -> Any:
        """Return a row of floats for each label."""
        return self.functional.one_hot(labels, classes)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return the function as the framework compiles it."""
        return self.api.jit.to_static(function, full_graph=True)

    def mixed_precision(self) -> Any:
        """Return a context in which products are made in bfloat16."""
        return self.api.amp.auto_cast(dtype="bfloat16")

    def slope(self, y: Any, x: Any) -> Any:
        """Return a gradient that can be differentiated."""
        return self.api.grad(y.sum(), x, create_graph=True)[0]

    def stanh(self, x: Any) -> Any:
        """Return Paddle's scaled tanh."""
        return self.api.stanh(x)

    def forget(self, x: Any) -> None:
        """Drop a gradient."""
        x.clear_gradient(False)


class TorchKit(PaddleKit):
    """For PyTorch."""

    def _adapt(self, threads: int) -> None:
        nn = self.nn
        self.api.set_num_threads(threads)
        self.Layer, self.tensor = nn.Module, self.api.tensor
        self.norm, self.max_pool, self._conv = nn.BatchNorm2d, nn.MaxPool2d, nn.Conv2d
        self._no_bias, self._batch_first = {"bias": False}, {"batch_first": True}
        self.concat, self.rows = self.api.cat, lambda x, index: x.index_select(0, index)

    def trainable(self, x: Any) -> Any:
        """See `PaddleKit`."""
        return x.requires_grad_()

    def _set(self, parameter: Any, value: np.ndarray) -> None:
        parameter.data.copy_(self.tensor(value))

    def _seed_linear(self, layer: Any) -> None:
        self._set(layer.weight, self._weight(*layer.weight.shape))
        layer.bias.data.zero_()

    def _seed_attention(self, layer: Any) -> None:
        self._set(layer.in_proj_weight, self._weight(*layer.in_proj_weight.shape))

    def attention(self, query: Any, key: Any, value: Any, is_causal: bool) -> Any:
        """See `PaddleKit`."""
        heads = (x.transpose(1, 2) for x in (query, key, value))
        return super().attention(*heads, is_causal).transpose(1, 2)

    def optimizer(self, network: Any, max_norm: float | None = None) -> Actions:
        """See `PaddleKit`."""
        parameters = list(network.parameters())
        optimizer = self.api.optim.AdamW(parameters, RATE)

        def step() -> None:
            if max_norm:
                self.nn.utils.clip_grad_norm_(parameters, max_norm)
            optimizer.step()

        return step, optimizer.zero_grad

    def added_rows(self, x: Any, index: Any, rows: Any) -> Any:
        """See `PaddleKit`."""
        return x.index_add(0, index, rows)

    def pixel_loss(self, scores: Any, labels: Any) -> Any:
        """See `PaddleKit`."""
        return self.functional.cross_entropy(scores, labels)

    def permuted(self, x: Any, *order: int) -> Any:
        """See `PaddleKit`."""
        return x.permute(order)

    def taken(self, x: Any, index: Any, axis: int) -> Any:
        """See `PaddleKit`."""
        return self.api.take_along_dim(x, index, axis)

    def one_hot(self, labels: Any, classes: int) -> Any:
        """See `PaddleKit`."""
        return self.functional.one_hot(labels, classes).float()

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """See `PaddleKit`."""
        return self.api.compile(function)

    def mixed_precision(self) -> Any:
        """See `PaddleKit`."""
        return self.api.autocast("cpu", self.api.bfloat16)

    def slope(self, y: Any, x: Any) -> Any:
        """See `PaddleKit`."""
        return self.api.autograd.grad(y.sum(), x, create_graph=True)[0]

    def stanh(self, x: Any) -> Any:
        """See `PaddleKit`."""
        return 1.7159 * self.api.tanh(0.67 * x)

    def forget(self, x: Any) -> None:
        """See `PaddleKit`."""
        x.grad = None


def kit_for(package: str, threads: int) -> PaddleKit:
    """Return the kit of "piragua", "paddle" or "torch"."""
    return (TorchKit if package == "torch" else PaddleKit)(package, threads)
