"""The `decoding` suite: GPT-2 with a cache, beside the limit that the memory sets."""

import argparse
import contextlib
import math
import sys
from functools import partial

import jobs
import numpy as np
from engines import ENGINES
from models import Decoder, prepare
from processes import Worker, progress
from race import by_title, chosen_engines, race, start
from table import Table

PROMPT = [32, 17050, 318, 257, 1430, 326]  # "A compiler is a program that"
# These run one step at a time from Python, because both refuse the loop as ONNX.
BY_STEPS = ("onnxruntime", "openvino")

ROW, LIMIT, RATIO = "GPT-2", "Memory's limit", "piragua ÷ fastest peer"


def measure(options: argparse.Namespace) -> Table:
    """Continue one prompt on each engine, and compare the tokens with Paddle's."""
    engines, threads = chosen_engines(options, "float32"), options.threads
    search, step = (prepare(f"gpt2-{x}", Decoder(x), (), options.peers) for x in ("search", "step"))
    arguments = np.array([PROMPT]), len(PROMPT) + options.tokens
    progress("Decoding")
    with contextlib.ExitStack() as stack:
        workers = {}
        for engine in {"paddle", *engines}:
            by_steps = engine in BY_STEPS
            model = step if by_steps else search
            job = partial(jobs.decode, engine, model, threads, by_steps=by_steps)
            workers[engine] = stack.enter_context(start(engine, job, threads, options))
        expected = workers["paddle"].run(*arguments).result

        def fault_in(tokens: list[int]) -> str | None:
            return None if tokens == expected else f"it gives {tokens}, and Paddle {expected}"

        seconds, faults = race(
            {name: workers[name] for name in engines}, arguments, fault_in, options
        )
    rates = {engine: (len(expected) - len(PROMPT)) / time for engine, time in seconds.items()}
    weights = (search / "model.pdiparams").stat().st_size
    bandwidth = _bandwidth(weights, threads)
    row = by_title(rates) | {LIMIT: bandwidth / weights}
    if (ours := rates.pop("piragua", None)) and rates:
        row[RATIO] = ours / max(rates.values())
    columns = [*(ENGINES[engine].title for engine in engines), LIMIT, RATIO]
    notes = [
        f"Each token reads {weights / 1e6:.0f} MB of weights, and the memory gives "
        f"{bandwidth / 1e9:.1f} GB/s. The time of {options.tokens} tokens includes the prompt's.",
        "piragua and Paddle run one file that holds the whole loop. ONNX Runtime and OpenVINO run "
        "a model of one step, from a loop in Python.",
    ]
    title = f"Tokens a second, float32, threads: {threads}"
    return Table(title, columns, {ROW: row}, {ROW: by_title(faults)}, notes)


def _bandwidth(size: int, threads: int) -> float:
    """Return the bytes a second at which the threads read this much memory, at best."""
    rates = []
    for by_blas in (False, True):
        job = partial(jobs.read_memory, size, threads, by_blas=by_blas)
        with Worker(sys.executable, job, threads) as worker:
            rates.append(size / min(worker.run(repeats=20, seconds=math.inf).seconds))
    return max(rates)
