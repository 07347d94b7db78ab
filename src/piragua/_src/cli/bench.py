"""`piragua bench`: how fast a model runs, and where its time goes."""

from __future__ import annotations

import ctypes
import json
import re
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from piragua._src.cli import feeding, models, output, timeline
from piragua._src.codegen import pool, target
from piragua._src.dispatch import OPS
from piragua._src.formats.files import replacing
from piragua._src.profiler.events import Span
from piragua._src.runtime import peak

_SECONDS, _MIN_RUNS, _MAX_RECORDED = 2.0, 5, 15
_LARGEST_COPY = 1 << 28  # bytes; beyond any cache


@click.command(epilog=f"{models.NAMING}\n\n{feeding.FILES} {feeding.MADE_UP}")
@models.model_argument
@feeding.files_argument
@models.shape_option
@click.option(
    "--runs", type=click.IntRange(1), help="How many to time.  [default: 2 seconds' worth]"
)
@feeding.threads_option
@models.precision_option
@click.option(
    "--top", type=click.IntRange(0), default=15, show_default=True, help="How many kernels to list."
)
@click.option(
    "--trace",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write one run as a Chrome trace, which Perfetto opens.",
)
@output.json_option
def bench(
    model: str,
    weights: str | None,
    files: tuple[str, ...],
    shapes: tuple[str, ...],
    runs: int | None,
    threads: int | None,
    precisions: tuple[str, ...],
    top: int,
    trace: Path | None,
    as_json: bool,
) -> None:
    """Time a model and each of its kernels.

    A kernel's share of the peak is the least time that its arithmetic or its memory traffic could
    take, over the time that it took. Both limits are measured here and now.

    \b
        piragua bench ocr/inference --shape 1,3,48,320
        piragua bench bert ids.npy --threads 1 --trace bert.json
    """
    path = models.locate(model)
    started = time.perf_counter()
    predictor = feeding.predictor_for(path, weights, threads, precisions)
    loading = time.perf_counter() - started
    inputs = feeding.all_inputs(predictor._engine.model, files, shapes)

    def timed_run() -> float:
        before = time.perf_counter()
        predictor.run(inputs)
        return 1000 * (time.perf_counter() - before)

    with models.blaming_inputs(predictor._engine.model, [x.meta for x in inputs]):
        first, times, spent = timed_run(), list[float](), 0.0
    while len(times) < (runs or _MIN_RUNS) or (not runs and spent < 1000 * _SECONDS):
        times.append(timed_run())
        spent += times[-1]
    memory = _peak_memory()
    recorded = timeline.record(predictor, inputs, min(len(times), _MAX_RECORDED))
    if trace:
        events = [span.for_chrome() for span in recorded[-1]]
        with replacing(trace) as (stream,):
            stream.write(json.dumps({"displayTimeUnit": "ms", "traceEvents": events}).encode())
    host, threads = target.host(), pool.shared().threads(threads)
    named = dict(zip(predictor.get_input_names(), inputs, strict=True))
    times.sort()
    kernels = _kernels(recorded, host, threads)
    report = {
        "inputs": {name: list(x.meta.shape) for name, x in named.items()},
        "target": host and host.name,
        "threads": threads,
        "peak_flops_per_second": host and peak.flops_per_second(host, threads),
        "load_ms": 1000 * loading,
        "first_run_ms": first,
        "runs": len(times),
        "least_ms": times[0],
        "median_ms": statistics.median(times),
        "p90_ms": times[len(times) * 9 // 10],
        "peak_memory_bytes": memory,
        "kernels": kernels,
        "interpreted": {
            x["ops"][0]: {"calls": x["calls"], "ms": x["ms"]}
            for x in kernels
            if x["kernel"] == "reference"
        },
    }
    if as_json:
        return output.print_json(report)
    _print(report, feeding.described(named), top)


def _peak_memory() -> int:
    """Return the most bytes that this process has held."""
    if sys.platform == "linux":  # where `getrusage` counts the parent's memory too
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS: two DWORDs, then the peak
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return counters[1]
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _kernels(
    runs: Sequence[Sequence[Span]], host: target.Target | None, threads: int
) -> list[dict[str, Any]]:
    """Return each kernel's median time in a run, the slowest first."""
    grouped: dict[str, list[list[Span]]] = defaultdict(lambda: [[] for _ in runs])
    for number, spans in enumerate(runs):
        for span in spans:
            grouped[span.details.get("kernel", span.name)][number].append(span)
    kernels = []
    for by_run in grouped.values():
        spans = max(by_run, key=len)
        seconds = statistics.median(sum(x.length for x in each) for each in by_run) / 1e9
        details = spans[0].details
        flops, moved = (sum(x.details.get(key, 0) for x in spans) for key in ("flops", "bytes"))
        names = [x.name for x in spans] if "kernel" in details else ["reference"]
        limits = {}
        if host and moved and seconds:
            count = 1 << min(spans[-1].details["bytes"] or moved, _LARGEST_COPY).bit_length() - 1
            limits["arithmetic"] = flops / peak.flops_per_second(host, threads) / seconds
            limits["memory"] = moved / peak.bytes_per_second(host, threads, count) / seconds
        kernels.append(
            {
                "kernel": "+".join(dict.fromkeys(names)),
                "ops": details.get("ops", [spans[0].name]),
                "location": details.get("location"),
                "shape": details.get("shape"),
                "calls": len(spans) // len(set(names)),
                "ms": 1000 * seconds,
                "flops": flops if limits else None,
                "bytes": moved if limits else None,
                "share_of_peak": max(limits.values(), default=None),
                "limit": max(limits, key=limits.__getitem__, default=None),
            }
        )
    return sorted(kernels, key=lambda kernel: -kernel["ms"])


def _print(report: dict[str, Any], inputs: str, top: int) -> None:
    kernels, best = report["kernels"], report["peak_flops_per_second"]
    rate = 1000 * sum(kernel["flops"] or 0 for kernel in kernels) / report["median_ms"]
    latency = "{median_ms:.3f} ms (least {least_ms:.3f}, 90% within {p90_ms:.3f}; {runs:,} runs)"
    start = "{load_ms:.0f} ms to load, {first_run_ms:.0f} ms for the first run"
    speeds = rate and best and (output.amount(x, "FLOP/s") for x in (rate, best))
    output.print_facts(
        {
            "Inputs": inputs,
            "Machine": "{target}, threads: {threads}".format_map(report),
            "Latency": latency.format_map(report),
            "Speed": "{}, {share:.0%} of {}".format(*speeds, share=rate / best) if speeds else None,
            "Start": start.format_map(report),
            "Memory": f"{output.amount(report['peak_memory_bytes'], 'B')} for the whole process",
            "Not compiled": _interpreted(report["interpreted"]),
        }
    )
    total = sum(kernel["ms"] for kernel in kernels) or 1
    rows = [
        (
            f"{kernel['ms']:.3f}",
            f"{kernel['ms'] / total:.1%}",
            kernel["limit"] and f"{kernel['share_of_peak']:.0%}",
            kernel["limit"],
            kernel["kernel"],
            kernel["shape"] and "x".join(map(str, kernel["shape"])),
            _abridged(kernel["ops"]),
        )
        for kernel in kernels[:top]
    ]
    if rows and (rest := sum(kernel["ms"] for kernel in kernels[top:])):
        more = f"{len(kernels) - top} more"
        rows.append((f"{rest:.3f}", f"{rest / total:.1%}", None, None, more, None, ""))
    output.print_table([">ms", ">Time", ">Peak", "Limit", "Kernel", "Result", "Ops"], rows)


def _interpreted(ops: dict[str, dict[str, Any]]) -> str:
    """Return the ops that ran outside the plans, with their calls, the slowest first."""
    if not ops:
        return "none"
    listed = ", ".join(f"{name} ({op['calls']})" for name, op in ops.items())
    return f"{sum(op['ms'] for op in ops.values()):.3f} ms in {listed}"


def _abridged(names: Sequence[str]) -> str:
    """Return the first few kinds of op, products first."""
    products = {definition.label for definition in OPS.values() if definition.count_flops}
    counts = sorted(Counter(names).items(), key=lambda item: item[0] not in products)
    kinds = [name if count == 1 else f"{count} {name}" for name, count in counts]
    return ", ".join(kinds if len(", ".join(kinds)) < 26 else [*kinds[:2], "..."])
