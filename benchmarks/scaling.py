"""Data parallelism on one-thread ranks: speed, bytes, sharding's memory, and an estimate from them.

python benchmarks/scaling.py

It needs the extra `distributed`, Linux and two idle cores, and prints tables in Markdown.
"""

import argparse
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import sysconfig
import time

from kits import kit_for
from steps import convolutional_net

BATCH = 64
LEVELS = {"none": "`DataParallel`", "os": "`os`", "os_g": "`os_g`", "p_g_os": "`p_g_os`"}
LINKS = {"1 Gb/s": (1e9, 100e-6), "10 Gb/s": (10e9, 30e-6), "100 Gb/s": (100e9, 5e-6)}  # latency, s


def train(job: str, batch: int, steps: int) -> None:
    """Be one rank. `job` is a mode of the convolutional net, or a level of sharding for an MLP."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[int(os.environ.get("PMI_RANK", 0)) % len(cores)]])
    import piragua
    from piragua import distributed, nn
    from piragua._src.core.groups import payload

    world = distributed.init_parallel_env()
    if job in LEVELS:
        model, shape = nn.Sequential(*(nn.Linear(1280, 1280) for _ in range(24))), [1280]
    else:
        model, shape = convolutional_net(kit_for("piragua", 1)), [3, 32, 32]
    optimizer = piragua.optimizer.AdamW(1e-4, parameters=model.parameters())
    if job in LEVELS and job != "none":
        model, optimizer, _ = distributed.sharding.group_sharded_parallel(model, optimizer, job)
    else:
        model = piragua.DataParallel(piragua.jit.to_static(model) if job == "static" else model)
    x, labels = piragua.randn([batch, *shape]), piragua.randint(0, 10, [batch])
    times = []
    for _ in range(steps):
        payload.clear()
        start = time.perf_counter()
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        times.append(time.perf_counter() - start)
    assert math.isfinite(loss.item())
    found = {"seconds": statistics.median(times[steps // 4 :]), "bytes": payload.total()}
    peak = max(world.gathered(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    if world.rank == 0:
        print(json.dumps(found | {"megabytes": peak / 1024}))


def measured(ranks: int, job: str, batch: int, steps: int) -> dict[str, float]:
    """Return what a new job finds."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = ["mpiexec", "-n", ranks, sys.executable, __file__, "--steps", steps, "--as-rank"]
    words = [*map(str, [*command, job, batch])]
    return json.loads(subprocess.check_output(words, env=os.environ | {"PATH": folders}))


def show(title: str, header: list[str], rows: list[list[str]]) -> None:
    """Print a table."""
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    print(title, "", lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n", flush=True)


def estimate(seconds: float, size: float, count: int, bits: float, latency: float) -> float:
    """Return the speed-up of `count` machines, if nothing overlaps a ring all-reduce."""
    exchange = 2 * (count - 1) * (size / count / (bits / 8) + latency)
    return count * seconds / (seconds + exchange)


def medians(mode: str, steps: int, rounds: int) -> list[dict[str, float]]:
    """Measure one rank, two that share its batch and two that double it, in turns."""
    jobs = (1, BATCH), (2, BATCH // 2), (2, BATCH)
    turns = [[measured(ranks, mode, batch, steps) for ranks, batch in jobs] for _ in range(rounds)]
    runs = zip(*turns, strict=True)
    return [sorted(each, key=lambda run: run["seconds"])[rounds // 2] for each in runs]


def main(steps: int, rounds: int) -> None:
    """Measure, and print the tables."""
    rows = []
    for mode, title in {"eager": "Eager", "static": "`to_static`"}.items():
        one, halves, double = medians(mode, steps, rounds)
        times = [f"{1000 * x['seconds']:.0f} ms" for x in (one, halves, double)]
        gains = one["seconds"] / halves["seconds"], 2 * one["seconds"] / double["seconds"]
        rows.append([title, times[0], times[1], f"{gains[0]:.2f}×", times[2], f"{gains[1]:.2f}×"])
    header = ["Mode", "1 rank, 64 images", "2 ranks, 32 each", "Speed-up", "2 ranks, 64 each"]
    title = f"Time of a step. Each rank all-reduces {double['bytes'] / 1e6:.2f} MB in it."
    show(title, [*header, "Throughput"], rows)

    found = {level: measured(2, level, 8, 3) for level in LEVELS}
    usual = found["none"]["megabytes"]
    rows = [
        [LEVELS[level], f"{x['megabytes']:.0f}", f"{1 - x['megabytes'] / usual:.0%}"]
        for level, x in found.items()
    ]
    title = "Peak resident memory of a rank, of two that train an MLP of 150 MiB with AdamW."
    show(title, ["Level", "MiB", "Saved"], rows)

    counts, step = (2, 8, 16, 64), (one["seconds"], double["bytes"])
    rows = [
        [name, *(f"{estimate(*step, count, *link):.1f}×" for count in counts)]
        for name, link in LINKS.items()
    ]
    title = "Estimated throughput against one rank, with one rank and 64 images on each machine."
    show(title, ["Network", *(f"{count} machines" for count in counts)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8, help="the first quarter only warms up")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each job")
    parser.add_argument("--as-rank", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        train(options.as_rank[0], int(options.as_rank[1]), options.steps)
    else:
        main(options.steps, options.rounds)
