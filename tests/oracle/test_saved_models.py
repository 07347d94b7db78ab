"""Real Paddle runs what we save, and gets our results."""

import os
import subprocess
from pathlib import Path

import numpy as np

from piragua._src.formats import load_program, save_program
from tests.formats.entries import saved_samples
from tests.formats.legacy import dense, doubling, run
from tests.ops.harness import all_cases, assert_close

# Entries on which Paddle's own kernel answers otherwise, and how.
PADDLES_OWN = {
    "convolution.conv1d_transpose": "an output padding of a stride or more fails",
    "losses.cross_entropy": "log_softmax stops at -64",
    "quantized.dequantize_linear": "it quantizes",
    "search.topk": "equal elements come in any order",
}


def faults_in_paddle(samples):
    """Return, by prefix, what went wrong with each (prefix, inputs by name, results)."""
    for prefix, inputs, _ in samples:
        np.savez(f"{prefix}.in.npz", **inputs)
    command = [os.environ["PADDLE_PYTHON"], Path(__file__).with_name("run_saved.py")]
    prefixes = "\n".join(str(sample[0]) for sample in samples)
    subprocess.run(command, input=prefixes, text=True, capture_output=True, check=True)
    faults = {}
    for prefix, _, expected in samples:
        try:
            with np.load(f"{prefix}.out.npz") as results:
                for result, wanted in zip(results.values(), expected, strict=True):
                    assert result.dtype == wanted.dtype
                    assert_close(result, wanted, 1e-4)
        except (AssertionError, FileNotFoundError) as error:
            report = Path(f"{prefix}.error")
            faults[prefix] = report.read_text() if report.exists() else str(error)
    return faults


def is_ordinary(array):
    """Paddle's kernels differ from ours on what is empty or not finite."""
    return array.size and array.dtype.kind in "fib" and np.isfinite(array).all()


def test_paddle_runs_the_entries_of_all_ops(tmp_path):
    samples = []
    for name, case in all_cases():
        try:
            saved = [] if name in PADDLES_OWN else list(saved_samples(case, tmp_path / name, 3))
        except NotImplementedError:
            continue
        ordinary = [
            (prefix, {f"x{n}": x for n, x in enumerate(inputs)}, [y._array for y in results])
            for prefix, inputs, results in saved
            if all(map(is_ordinary, [*inputs, *(y._array for y in results)]))
        ]
        samples += ordinary[1::3] or ordinary
    assert len(samples) > 400
    assert faults_in_paddle(samples) == {}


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
