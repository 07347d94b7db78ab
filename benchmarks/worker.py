"""Times one engine on one model. Each has a process to itself, because idle thread pools spin."""

import sys
import time
from pathlib import Path

import numpy as np
from engines import ENGINES

# The first runs of an engine compile kernels, pack weights and grow its memory pools.
WARM_UP_RUNS = 3


def main(engine: str, model: str, scratch: str, threads: str, repeats: str) -> None:
    """Read `input.npy` in the scratch folder, and write `result.npz` there."""
    run = ENGINES[engine].load(Path(model), int(threads))
    array = np.load(Path(scratch, "input.npy"))
    seconds = []
    for _ in range(WARM_UP_RUNS + int(repeats)):
        start = time.perf_counter()
        outputs = run(array)
        seconds.append(time.perf_counter() - start)
    np.savez(Path(scratch, "result.npz"), *outputs, seconds=seconds[WARM_UP_RUNS:])


if __name__ == "__main__":
    main(*sys.argv[1:])
