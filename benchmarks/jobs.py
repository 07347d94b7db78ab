"""What workers run, besides single models. Each function prepares a job and returns it."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np


def read_pages(package: str, libraries: Path, threads: int) -> Callable[[np.ndarray], list[str]]:
    """Return a function from a page to its lines, by `rapidocr_paddle` as it is published."""
    sys.path.insert(0, str(libraries))
    if package == "piragua":
        importlib.import_module(package).install_as_paddle()
    from rapidocr_paddle import RapidOCR

    reader = RapidOCR(cpu_math_library_num_threads=threads)
    return lambda page: [text for _, text, _ in reader(page)[0] or []]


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
