"""`piragua compile`: a model, compiled ahead of time for this CPU or for any NVIDIA GPU."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

import click

from piragua._src import formats
from piragua._src.cli import feeding, models, output
from piragua._src.codegen import nvrtc, target
from piragua._src.compiler import backends, passes, segments
from piragua._src.compiler.backend import Backend
from piragua._src.compiler.options import Options
from piragua._src.dispatch.state import using
from piragua._src.ir.program import Program
from piragua._src.kernels.cuda import grid, products
from piragua._src.kernels.schedule import Launch, Schedule
from piragua._src.runtime.interpreter import copy_program
from piragua._src.runtime.segment import Variant


@click.command(epilog=models.NAMING)
@models.model_argument
@click.option("--target", "wanted", default="cpu", metavar="cpu|cuda:sm_90", show_default=True)
@click.option(
    "--dump",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Write each kernel's source there: LLVM IR, or CUDA C that compiles alone.",
)
@feeding.threads_option
@models.precision_option
@output.json_option
def compile(
    model: str,
    weights: str | None,
    wanted: str,
    dump: Path | None,
    threads: int | None,
    precisions: tuple[str, ...],
    as_json: bool,
) -> None:
    """Put a model, or for a GPU its kernels, in the cache.

    A predictor with the same settings then starts without compiling. A CUDA target needs no GPU.
    Without NVRTC, --dump still writes the sources.

    \b
        piragua compile ocr/inference --threads 1
        piragua compile ocr/inference --target cuda:sm_90 --dump kernels
    """
    named = re.fullmatch(r"cpu|cuda:(sm_[0-9]{2,3})", wanted.strip().lower())
    if named is None:
        raise click.UsageError(f"--target is cpu, or a GPU such as cuda:sm_90, not {wanted!r}")
    architecture = named[1]
    if architecture and (threads or precisions):
        raise click.UsageError("--threads and --precision are only for the target cpu")
    backend = backends.for_target(target.cuda()) if architecture else models.host_backend()
    machine = backend.target
    compiles = not architecture or nvrtc.is_installed()
    if not (compiles or dump):
        raise ValueError("compiling for a GPU needs NVRTC: pip install 'piragua[nvrtc]'")
    path = models.locate(model)
    program = formats.load_program(path, weights)
    schedules = _schedules(program, backend, models.predictor_options(precisions, threads))
    launches = [x for schedule in schedules for x in schedule.launches if isinstance(x, Launch)]
    kernels = {x.description: x for x in launches if x.generator is not products.cublas}
    if dump:
        dump.mkdir(parents=True, exist_ok=True)
        for number, launch in enumerate(kernels.values()):
            file = dump / f"{number:03}_{launch.name}.{'cu' if architecture else 'll'}"
            file.write_text(
                grid.source(launch) if architecture else launch.source(machine), "utf-8"
            )
        subroutines = dict.fromkeys(x for launch in launches for x in launch.subroutines)
        for number, subroutine in enumerate(subroutines):
            (dump / f"shared_{number:03}.ll").write_text(subroutine.source(machine), "utf-8")
    if not architecture:
        feeding.predictor_for(path, weights, threads, precisions)
    elif compiles:
        _compile_for_gpu(list(kernels.values()), architecture)
    report = {
        "target": f"cuda:{architecture}" if architecture else machine.name,
        "launches": len(launches),
        "kernels": len(kernels),
        "compiled": compiles,
        "sources": dump and str(dump),
    }
    facts = {name.title(): value for name, value in report.items()}
    facts["Compiled"] = "yes" if compiles else "no; that needs pip install 'piragua[nvrtc]'"
    output.print_json(report) if as_json else output.print_facts(facts)


def _schedules(program: Program, backend: Backend, options: Options) -> list[Schedule]:
    """Return the launches of each segment, as a predictor makes them."""
    with using(tracer=None, grad_enabled=False, amp=None):
        program = copy_program(program)
        passes.run_passes(program, backend, options)
        schedules = []
        for body in segments.outline(program, backend, options.threads).values():
            with contextlib.suppress(*segments.UNPLANNED):
                schedules.append(body.lower(Variant()).schedule)
        return schedules


def _compile_for_gpu(kernels: list[Launch], architecture: str) -> None:
    try:
        for launch in kernels:
            nvrtc.compiled(grid.source(launch), architecture)
    except RuntimeError as error:  # such as an architecture that it does not know
        raise ValueError(f"{architecture}: {error}") from None
