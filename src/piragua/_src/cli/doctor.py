"""`piragua doctor`: what piragua finds on this machine."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import itertools
import platform
import sys
from pathlib import Path
from typing import Any

import click

from piragua._src.cli import cache, output, switch
from piragua._src.codegen import target
from piragua._src.core import cores, gpu
from piragua._src.core.release import PADDLE_VERSION


@click.command()
@click.option(
    "--gpu", "tries_gpu", is_flag=True, help="Also compare a GPU's results with the CPU's."
)
@output.json_option
def doctor(tries_gpu: bool, as_json: bool) -> None:
    """Show what piragua finds on this machine.

    That is the processor, threads, the cache, GPUs, MPI, and who serves `import paddle`.
    With --gpu it takes about half a minute, and fails if a result differs.
    """
    host = target.host()
    found = (importlib.metadata.distributions(name=x) for x in ("piragua", "numpy", "llvmlite"))
    versions = {each.name: each.version for named in found for each in itertools.islice(named, 1)}
    report: dict[str, Any] = {
        "versions": versions | {"python": platform.python_version()},
        "follows_paddle": PADDLE_VERSION,
        "environment": sys.prefix,
        "system": platform.platform(),
        "target": host and host.name,
        "targets": list(target.available()),
        "features": list(host.extras) if host else [],
        "threads": cores.get_num_threads(),
        "cache": cache.status(),
        "gpu": _gpu(),
        "mpi": _mpi(),
        "paddle": _paddle(),
    }
    if not as_json:
        _print_report(report)
    if tries_gpu:
        report["gpu"] |= _tried_gpu(prints=not as_json)
    if as_json:
        output.print_json(report)
    if failed := [x["name"] for x in report["gpu"].get("checks", ()) if x["problem"]]:
        raise click.ClickException(f"the GPU failed these checks: {', '.join(failed)}")


def _print_report(report: dict[str, Any]) -> None:
    host = target.host()
    extras = "".join(f", {name}" for name in report["features"])
    cause = "executable memory is denied" if report["targets"] else "unknown"
    facts = {
        "Versions": ", ".join(f"{name} {number}" for name, number in report["versions"].items()),
        "Environment": report["environment"],
        "System": report["system"],
        "Processor": f"{host.name}{extras}" if host else f"{cause}, so nothing is compiled",
        "Threads": report["threads"],
        **cache.facts(report["cache"]),
        "GPU": ", ".join(map(_gpu_in_words, report["gpu"]["devices"])) or report["gpu"]["problem"],
        "MPI": report["mpi"]["library"] or report["mpi"]["problem"],
        "import paddle": _SERVERS[report["paddle"]["served_by"]].format_map(report["paddle"]),
    }
    output.print_facts(facts)


_SERVERS = {
    "enable": "gives piragua, since `piragua enable`",
    "run": "gives piragua, since a parent process does",
    "paddle": "gives {path}, except under `piragua run`",
    None: "works only under `piragua run`, or after `piragua enable`",
}


def _paddle() -> dict[str, Any]:
    found = importlib.util.find_spec("paddle")
    if found is None or found.origin is None:
        return {"served_by": None, "path": None}
    path = Path(found.origin).parent
    ours = "enable" if switch.hook_file().exists() else "run"
    return {"served_by": ours if path.name == "piragua" else "paddle", "path": str(path)}


def _gpu() -> dict[str, Any]:
    try:
        runtime = gpu.cupy().cuda.runtime
    except gpu.NoDeviceError as error:
        return {"devices": [], "problem": str(error)}
    devices = [
        {
            "name": found["name"].decode(),
            "capability": f"{found['major']}.{found['minor']}",
            "bytes": found["totalGlobalMem"],
        }
        for found in map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    ]
    return {"devices": devices, "problem": None}


def _tried_gpu(prints: bool) -> dict[str, Any]:
    """Compare the current GPU with the CPU. Each line is printed at once, as the next may hang."""
    cupy = gpu.cupy()
    from piragua._src.cli import gpu_checks  # it loads most of piragua

    runtime = cupy.cuda.runtime
    numbers = {"CUDA": runtime.runtimeGetVersion(), "driver for CUDA": runtime.driverGetVersion()}
    versions = {"CuPy": cupy.__version__}
    versions |= {
        name: f"{number // 1000}.{number % 1000 // 10}" for name, number in numbers.items()
    }
    if prints:
        listed = ", ".join(f"{name} {number}" for name, number in versions.items())
        click.echo(f"\n{gpu.label(runtime.getDevice())} beside the CPU, with {listed}:")
    checks = []
    for outcome in gpu_checks.run(runtime.getDevice()):
        checks.append(outcome._asdict())
        if prints:
            verdict = output.printable(outcome.problem or "same")
            click.echo(f"  {outcome.name:36} {outcome.seconds:5.1f} s  {verdict}")
    return {"versions": versions, "checks": checks}


def _gpu_in_words(device: dict[str, Any]) -> str:
    memory = output.amount(device["bytes"], "B")
    return f"{device['name']} ({memory}, compute capability {device['capability']})"


def _mpi() -> dict[str, Any]:
    try:
        importlib.import_module("mpi4py").rc.initialize = False  # that would open sockets
        version = importlib.import_module("mpi4py.MPI").Get_library_version()
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        return {"library": None, "problem": f"none ({cause}): install the extra `distributed`"}
    return {"library": " ".join(version.partition("\n")[0].strip("\0").split()), "problem": None}
