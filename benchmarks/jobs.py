"""What workers run, besides single models. Each function prepares a job and returns it."""

import importlib
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from engines import ENGINES

GPT2_CACHES, GPT2_EMPTY_CACHE = 24, (1, 12, 0, 64)


def read_pages(package: str, libraries: Path, threads: int) -> Callable[[np.ndarray], list[str]]:
    """Return a function from a page to its lines, by `rapidocr_paddle` as it is published."""
    sys.path.insert(0, str(libraries))
    if package == "piragua":
        importlib.import_module(package).install_as_paddle()
    from rapidocr_paddle import RapidOCR

    reader = RapidOCR(cpu_math_library_num_threads=threads)
    return lambda page: [text for _, text, _ in reader(page)[0] or []]


def decode(engine: str, model: Path, threads: int, *, by_steps: bool) -> Callable:
    """Return a function that continues a row of GPT-2's tokens to a length."""
    run = ENGINES[engine].load(model, threads, "float32")

    def search(ids: np.ndarray, length: int) -> list[int]:
        return run(ids, np.array(length))[0][0].tolist()

    def loop(ids: np.ndarray, length: int) -> list[int]:
        tokens, caches = ids[0].tolist(), [np.zeros(GPT2_EMPTY_CACHE, np.float32)] * GPT2_CACHES
        while len(tokens) < length:
            ids, *caches = run(ids, *caches)
            tokens.append(ids.item())
        return tokens

    return loop if by_steps else search


def read_memory(size: int, threads: int, *, by_blas: bool) -> Callable[[], object]:
    """Return a function that reads `size` bytes. Machines differ in which way is the faster."""
    matrix, pool = np.ones((size // 4096, 1024), np.float32), ThreadPoolExecutor(threads)
    if by_blas:
        return lambda: matrix @ matrix[0]
    return lambda: list(pool.map(np.max, np.array_split(matrix.view(np.int32), threads)))


def train(package: str, batch: int, *, static: bool) -> Callable[[], float]:
    """Return a function that takes a training step of ResNet-18, and returns the loss."""
    paddle, generator = importlib.import_module(package), np.random.default_rng(0)
    network = paddle.vision.models.resnet18()
    for _, weight in sorted(network.named_parameters()):  # equal weights, so that losses compare
        weight.set_value(generator.uniform(-0.05, 0.05, weight.shape).astype("float32"))
    optimizer = paddle.optimizer.Momentum(0.01, parameters=network.parameters())
    forward = paddle.jit.to_static(network, full_graph=True) if static else network
    images = paddle.to_tensor(generator.standard_normal((batch, 3, 224, 224), np.float32))
    labels = paddle.to_tensor(generator.integers(0, 1000, batch))

    def step() -> float:
        loss = paddle.nn.functional.cross_entropy(forward(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return float(loss)

    return step
