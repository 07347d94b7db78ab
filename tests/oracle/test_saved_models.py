"""Real Paddle runs what we save, and gets our results."""

import itertools
import os
import re
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest

import piragua
from piragua._src.control import loop
from piragua._src.formats import load_program, save_program
from piragua.static import InputSpec
from piragua.static.nn import cond
from tests.formats.entries import saved_samples
from tests.formats.legacy import dense, doubling, run
from tests.ops.harness import all_cases, assert_close

# Entries on which Paddle's own kernel answers otherwise, and how.
PADDLES_OWN = {
    "convolution.conv1d_transpose": "an output padding of a stride or more fails",
    "losses.cross_entropy": "log_softmax stops at -64",
    "quantized.dequantize_linear": "it quantizes",
    "search.topk": "equal elements come in any order",
    "views.view": "its predictor has no kernel for view_dtype",
    "weight_only.product": "it has weight_only_linear only on a GPU",
}
# Paddle 3 has no op that reads or sets a LoD, and its arrays cannot have gaps.
BEYOND_PADDLE = ("sequences.", "beams.")


def faults_in_paddle(samples, ways=("plain", "onednn")):
    """Return, by prefix and way, what went wrong with each (prefix, inputs by name, results)."""
    for prefix, inputs, _ in samples:
        np.savez(f"{prefix}.in.npz", **inputs)
    command = [os.environ["PADDLE_PYTHON"], Path(__file__).with_name("run_saved.py"), *ways]
    prefixes = "\n".join(str(sample[0]) for sample in samples)
    subprocess.run(command, input=prefixes, text=True, capture_output=True, check=True)
    faults = {}
    for (prefix, _, expected), way in itertools.product(samples, ways):
        try:
            with np.load(f"{prefix}.{way}.npz") as results:
                for result, wanted in zip(results.values(), expected, strict=True):
                    assert result.dtype == wanted.dtype
                    assert_close(result, wanted, 1e-4)
        except (AssertionError, FileNotFoundError) as error:
            report = Path(f"{prefix}.{way}.error")
            faults[prefix, way] = report.read_text() if report.exists() else str(error)
    return faults


def is_ordinary(array):
    """Paddle's kernels differ from ours on what is empty or not finite."""
    return array.size and array.dtype.kind in "fib" and np.isfinite(array).all()


@pytest.mark.parametrize("frees_sizes", [False, True])
def test_paddle_runs_the_entries_of_all_ops(frees_sizes, tmp_path):
    samples = []
    for number, (name, case) in enumerate(all_cases()):
        if name in PADDLES_OWN or not re.search(os.environ.get("ENTRIES", ""), name):
            continue
        if name.startswith("collectives."):  # they need a job; see test_distributed.py
            continue
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", "only piragua can load")
            saved = list(saved_samples(case, tmp_path / f"{name}.{number}", 3, frees_sizes))
        if any("only piragua can load" in str(warning.message) for warning in caught):
            assert name.startswith(BEYOND_PADDLE)
            continue
        ordinary = [
            (prefix, {f"x{n}": x for n, x in enumerate(inputs)}, [y._array for y in results])
            for prefix, inputs, results in saved
            if all(map(is_ordinary, [*inputs, *(y._array for y in results)]))
        ]
        samples += ordinary[1::3] or ordinary
    # The samples hold float64, on which Paddle's oneDNN predictor fails even for a linear layer.
    assert faults_in_paddle(samples, ["plain"]) == {}
    assert len(samples) > (0 if "ENTRIES" in os.environ else 400)


def test_paddle_runs_weights_loops_branches_and_arrays(tmp_path):
    x, samples = np.float32([1, 2, 3]), []
    for model, inputs in (
        (dense(), {"x": x[None]}),
        (doubling(), {"x": x, "n": np.int64([3])}),
        (doubling(), {"x": -x, "n": np.int64([0])}),
    ):
        program, prefix = load_program(*model.content()), tmp_path / str(len(samples))
        save_program(program, prefix)
        samples.append((prefix, inputs, run(program, *inputs.values())))
    assert faults_in_paddle(samples) == {}


def test_paddle_runs_channels_last_layers(tmp_path):
    nn, last = piragua.nn, {"data_format": "NHWC"}
    x, samples = piragua.rand([2, 6, 7, 4]), []
    for number, first in enumerate(
        (nn.Conv2D(4, 4, 3, **last), nn.Conv2DTranspose(4, 4, 2, **last), nn.MaxPool2D(2, **last))
    ):
        model = nn.Sequential(first, nn.BatchNorm2D(4, **last), nn.Silu()).eval()
        prefix = tmp_path / str(number)
        piragua.jit.save(model, prefix, [InputSpec([None, None, None, 4], name="x")])
        samples.append((prefix, {"x": x.numpy()}, [model(x).numpy()]))
    assert faults_in_paddle(samples) == {}


def thrice(body, *first):
    zero = piragua.zeros([], "int64")
    return loop(zero < 3, [zero, *first], lambda i, *values: [i < 2, i + 1, *body(*values)])[1:]


SHARING = {
    "used later": lambda y: [thrice(lambda a: [a + 1], y)[0] + y],
    "used inside": lambda y: thrice(lambda a: [a + y], y),
    "given twice": lambda y: thrice(lambda a, b: [a + 1, b * 2], y, y),
    "swapped": lambda y: thrice(lambda a, b: [b, a], y, -y),
    "yielded twice": lambda y: thrice(lambda a, b: [a + b] * 2, y, y + 1),
    "yielded from outside": lambda y: [*thrice(lambda a, b: [a + b, y], -y, y * 3), y + 1],
    "twice from a branch": lambda y: cond(y.sum() > 0, lambda: [y + y] * 2, lambda: [y, -y]),
    "through a branch": lambda y: [*cond(y.sum() > 0, lambda: [y, y], lambda: [y + y, -y]), y],
}


def test_paddle_runs_loops_and_branches_whose_values_are_shared(tmp_path):
    x, samples = np.float32([1, 2, 3]), []
    for name, function in SHARING.items():
        spec = InputSpec([None], name="x")
        piragua.jit.save(lambda x, f=function: f(x * 2), tmp_path / name, [spec])
        results = [y.numpy() for y in function(piragua.to_tensor(x * 2))]
        samples.append((tmp_path / name, {"x": x}, results))
    assert faults_in_paddle(samples) == {}


DRAWS = {  # each of these always holds
    "uniform": lambda x: piragua.uniform(piragua.shape(x), min=2, max=3) >= 2,
    "normal": lambda x: piragua.normal(x, 0.01) > 0,
    "integers": lambda x: piragua.randint(4, 6, [3]) // 2 == 2,
    "order": lambda x: piragua.randperm(5).sum() == 10,
    "bernoulli": lambda x: piragua.bernoulli(x / x) == 1,
    "poisson": lambda x: piragua.poisson(x * 100) > 0,
    "gamma": lambda x: piragua.standard_gamma(x * 100) > 1,
    "binomial": lambda x: piragua.binomial(x.astype("int64"), x / x) == x.astype("int64"),
    "multinomial": lambda x: piragua.multinomial(x, 3).sum() == 3,
    "dropout": lambda x: piragua.nn.functional.dropout(x, 0.5) % x == 0,
    "two draws": lambda x: (piragua.rand([9]) != piragua.rand([9])).any(),
}


def test_paddle_runs_random_ops(tmp_path):
    x, samples = np.float32([1, 2, 3]), []
    for name, function in DRAWS.items():
        piragua.jit.save(function, tmp_path / name, [InputSpec([None], name="x")])
        samples.append((tmp_path / name, {"x": x}, [function(piragua.to_tensor(x)).numpy()]))
    assert faults_in_paddle(samples) == {}
