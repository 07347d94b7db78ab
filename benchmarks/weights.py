"""The `predictor-memory` suite: a predictor's peak memory beside the size of its weights.

Each figure is that of a process of its own, from its start through its first runs.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import call, progress
from table import Table

WEIGHT_BYTES = 10**9
CHANNELS = 512, 1024
SIDES = 16, 16, 24  # of the images of the runs; the model declares only the first
COLUMNS = ["Weights, MB", "Empty cache", "Warm cache"]


def measure(options: argparse.Namespace, weight_bytes: int = WEIGHT_BYTES) -> Table:
    """Save stacks of 3×3 convolutions, and run each with an empty and with a warm cache."""
    table = Table("A predictor's peak memory ÷ its weights, 3×3 convolutions", COLUMNS)
    for channels in CHANNELS:
        row = f"{channels} channels, with batch norm"
        progress(f"Predictor memory: {row}")
        with tempfile.TemporaryDirectory() as folder:
            prefix, cache = Path(folder, "model"), str(Path(folder, "cache"))
            call(sys.executable, __file__, "save", prefix, channels, weight_bytes)
            size = prefix.with_suffix(".pdiparams").stat().st_size
            command = sys.executable, __file__, "run", prefix, channels, options.threads
            peaks = [int(call(*command, PIRAGUA_CACHE_DIR=cache)) for _ in COLUMNS[1:]]
        figures = [size / 1e6, *(peak / size for peak in peaks)]
        table.rows[row] = dict(zip(COLUMNS, figures, strict=True))
    return table


def _save(prefix: str, channels: int, weight_bytes: int) -> None:
    import piragua
    from piragua import nn

    def layers() -> list[nn.Layer]:
        return [nn.Conv2D(channels, channels, 3, padding=1), nn.BatchNorm2D(channels), nn.ReLU()]

    count = -(-weight_bytes // (channels * channels * 9 * 4))
    network = nn.Sequential(*itertools.chain.from_iterable(layers() for _ in range(count)))
    network.eval()
    spec = piragua.static.InputSpec([1, channels, SIDES[0], SIDES[0]], name="x")
    piragua.jit.save(network, prefix, [spec])


def _run(prefix: str, channels: int, threads: int) -> None:
    from piragua import inference

    config = inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    config.set_cpu_math_library_num_threads(threads)
    predictor = inference.create_predictor(config)
    for side in SIDES:
        images = np.random.default_rng(0).random((1, channels, side, side), np.float32)
        predictor.get_input_handle("x").copy_from_cpu(images)
        predictor.run()
    status = Path("/proc/self/status").read_text()
    print(int(status.partition("VmHWM:")[2].split()[0]) * 1024)


if __name__ == "__main__":
    action, prefix, *numbers = sys.argv[1:]
    {"save": _save, "run": _run}[action](prefix, *map(int, numbers))
