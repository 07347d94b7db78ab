"""What `piragua doctor --gpu` computes on both the CPU and a GPU, and how it compares the two."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from piragua._src.autograd.engine import gradients
from piragua._src.core import gpu
from piragua._src.dispatch import Tensor, devices
from piragua._src.jit.function import to_static
from piragua._src.nn.layers.common import Linear
from piragua._src.ops import generator
from piragua._src.ops.creation import to_tensor
from piragua._src.ops.nn.activation import gelu
from piragua._src.ops.nn.attention import scaled_dot_product_attention
from piragua._src.ops.nn.classification import cross_entropy
from piragua._src.ops.nn.conv import conv2d
from piragua._src.ops.nn.dropout import dropout
from piragua._src.ops.nn.embedding import embedding
from piragua._src.ops.nn.normalization import layer_norm
from piragua._src.ops.nn.pool import max_pool2d
from piragua._src.ops.nn.softmax import softmax
from piragua._src.ops.random import randn
from piragua._src.ops.rounding import trunc_divide
from piragua._src.optimizer.adam import Adam
from piragua._src.tensor.streams import Stream, stream_guard


class Check(NamedTuple):
    """A computation on the current device. `tolerance` is a share of a result's largest value."""

    name: str
    compute: Callable[[], Sequence[Tensor]]
    tolerance: float = 1e-4


class Outcome(NamedTuple):
    """What came of a check. `problem` is None if the GPU gave the CPU's results."""

    name: str
    problem: str | None
    seconds: float


def _normal(*shape: int) -> Tensor:
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return to_tensor(values, stop_gradient=False)


def _with_gradients(result: Tensor, *inputs: Tensor) -> list[Tensor]:
    found = gradients([result], inputs, [_normal(*result.shape).detach()])
    return [result, *(grad for grad in found if grad is not None)]


def _small_ops() -> list[Tensor]:
    x, y = _normal(5, 7), _normal(7, 5)
    return _with_gradients((x.tanh() @ y).exp().sum(0), x, y)


def _extreme_numbers() -> list[Tensor]:
    tiny, large = to_tensor(np.array([1e-40, 3e-42], "float32")), to_tensor([2**62 + 1, -(2**61)])
    return [tiny + tiny, trunc_divide(large, to_tensor([5, 7]))]


def _fused() -> list[Tensor]:
    def function(x: Tensor, y: Tensor) -> Tensor:
        return softmax(layer_norm(gelu(x * y) + x, 300)) + x.mean(0)

    x, y = _normal(70, 300), _normal(300)
    return _with_gradients(to_static(function, full_graph=True)(x, y), x, y)


def _products(dtype: str) -> list[Tensor]:
    x, y = _normal(3, 40, 96).astype(dtype), _normal(72, 96).astype(dtype)
    return [to_static(lambda x, y: x @ y.T, full_graph=True)(x, y).astype("float32")]


def _convolution() -> list[Tensor]:
    x, weight = _normal(2, 8, 24, 24), _normal(16, 8, 3, 3)
    return _with_gradients(conv2d(max_pool2d(x, 3, 1, 1), weight, padding=1), x, weight)


def _attention() -> list[Tensor]:
    x = _normal(2, 64, 4, 32)
    return _with_gradients(scaled_dot_product_attention(x, x, x, is_causal=True), x)


def _indexing() -> list[Tensor]:
    table, ids = _normal(50, 16), to_tensor(np.arange(200) ** 2 % 50)
    compiled = to_static(lambda ids, table: embedding(ids, table) * 2, full_graph=True)
    return [*_with_gradients(compiled(ids, table), table), table[ids], table[:, 0].argsort()]


def _random_numbers() -> list[Tensor]:
    return [randn([100]), dropout(_normal(30, 40), 0.3)]


def _replays() -> list[Tensor]:
    """Only sums are kept, so that the memory pool gives each run the same addresses."""
    step = to_static(lambda x, w: softmax(softmax(x @ w) @ w).square().sum(0), full_graph=True)
    x, weight = _normal(8, 32).detach(), _normal(32, 32).detach()
    total = x[0] * 0
    for _ in range(12):
        total.add_(step(x.add_(weight[:8]), weight))
    return [total]


def _other_stream() -> list[Tensor]:
    with stream_guard(stream := Stream()):
        results = _small_ops()
    stream.synchronize()
    return results


def _training() -> list[Tensor]:
    layer, x, labels = Linear(256, 64), _normal(64, 256).detach(), to_tensor(np.arange(64))
    optimizer, losses = Adam(0.001, parameters=layer.parameters()), []
    for _ in range(5):
        losses.append(cross_entropy(layer(x), labels))
        losses[-1].backward()
        optimizer.step()
        optimizer.clear_grad()
    return losses


CHECKS = (
    Check("small ops", _small_ops),
    Check("subnormal floats and large integers", _extreme_numbers, 0),
    Check("fused kernels", _fused),
    Check("float32 products", lambda: _products("float32")),
    Check("float16 products", lambda: _products("float16"), 2e-3),
    Check("convolution and pooling", _convolution),
    Check("attention", _attention),
    Check("indexing and sorting", _indexing),
    Check("random numbers", _random_numbers),
    Check("CUDA graphs", _replays, 1e-3),
    Check("another stream", _other_stream),
    Check("training", _training, 1e-3),
)


def _results(check: Check, device: int | None) -> list[np.typing.NDArray[np.generic]]:
    generator.seed(0)
    with devices.using(device), gpu.selected(device):
        results = check.compute()
        if any(devices.device_of(x) != device for x in results):
            raise RuntimeError(f"a result is not on {gpu.label(device)}")
        return [x.numpy() for x in results]


def _problem(check: Check, device: int) -> str | None:
    pairs = zip(_results(check, None), _results(check, device), strict=True)
    for number, (expected, found) in enumerate(pairs):
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            return f"result {number} has another shape or dtype"
        error, largest = np.abs(np.subtract(found, expected)).max(), np.abs(expected).max()
        if not error <= check.tolerance * largest:
            return f"result {number} is off by {error:.3g}, among values up to {largest:.3g}"
    return None


def run(device: int) -> Iterator[Outcome]:
    """Yield the outcome of each check on a GPU. One that fails does not stop the others."""
    for check in CHECKS:
        start = time.perf_counter()
        try:
            problem = _problem(check, device)
        except Exception as error:  # whatever the driver or a library raises is the finding
            problem = f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
        yield Outcome(check.name, problem, round(time.perf_counter() - start, 2))
