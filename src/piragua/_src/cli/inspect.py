"""`piragua inspect`: what is in a model or a checkpoint."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import click

from piragua._src.cli import checkpoints, costs, graph, models, output
from piragua._src.compiler import backends, offsets, passes, segments
from piragua._src.core import sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OpDef
from piragua._src.formats import Model, loading
from piragua._src.formats.files import replacing
from piragua._src.formats.model import UnsupportedOps
from piragua._src.ir.printer import print_program
from piragua._src.ir.program import Operation, Program
from piragua._src.runtime.interpreter import copy_program
from piragua._src.runtime.segment import Variant

_MAX_LITERAL = 8
_NOT_OPS = ("data", "feed", "fetch")


@click.command(epilog=models.NAMING)
@models.model_argument
@models.shape_option
@click.option("--ir", is_flag=True, help="Print the program in place of the summary.")
@click.option("--before", metavar="PASS", help="Print the program as this pass gets it.")
@click.option(
    "--after",
    metavar="PASS",
    help="Print the program as this pass leaves it: "
    f"{', '.join(each.name for each in passes.PASSES)}, all (of those) or {passes.FUSE.name}.",
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also draw the graph, in one page that works offline.",
)
@models.precision_option
@output.json_option
def inspect(
    model: str,
    weights: str | None,
    shapes: tuple[str, ...],
    ir: bool,
    before: str | None,
    after: str | None,
    html: Path | None,
    precisions: tuple[str, ...],
    as_json: bool,
) -> None:
    """Describe a model, or list a checkpoint.

    The status is 1 if the model needs something that piragua lacks.

    \b
        piragua inspect ocr/inference --shape 1,3,48,320
        piragua inspect ocr/inference --ir --after fold
        piragua inspect hf://PaddlePaddle/PP-OCRv5_mobile_det --html graph.html
        piragua inspect best.pdparams
    """
    if before and after:
        raise click.UsageError("give --before or --after, not both")
    path, ir = models.locate(model), bool(ir or before or after)
    if checkpoints.is_checkpoint(path):
        if ir or html or shapes or weights or precisions:
            raise click.UsageError(f"{model} is a checkpoint, which takes no option but --json")
        return checkpoints.list_checkpoint(path, as_json)
    file, unsupported = loading.find_program(path), UnsupportedOps()
    show = output.print_json if as_json else _print_summary
    loaded = loading.read_program(file, file.name, unsupported)
    report = _declared(file, loaded, unsupported)
    if report["unsupported"]:
        show(report)
        unsupported.report(f"cannot load {file}")
    loaded = loading.load_model(file, weights)
    metas = models.input_metas(loaded, shapes)
    with models.blaming_inputs(loaded, metas.values()):
        program = loaded.program(metas)
    if html or not ir:
        report |= _traced(program, precisions)
    if html:
        page = graph.page(_title(model), _facts(report) | {"File": file.name}, program, precisions)
        with replacing(html) as (stream,):
            stream.write(page.encode())
    if not ir:
        show(report)
    elif as_json:
        output.print_json({"ir": _text(program, precisions, before, after)})
    else:
        lines = _text(program, precisions, before, after).rstrip().split("\n")
        click.echo("\n".join(map(output.printable, lines)))


def _title(name: str) -> str:
    return name if name.startswith("hf://") else "/".join(Path(name).absolute().parts[-2:])


def _tensor(name: str, meta: Meta) -> dict[str, Any]:
    shape = [n if isinstance(n, int) else -1 for n in meta.shape]
    return {"name": name, "dtype": meta.dtype.label, "shape": shape, "lod_level": len(meta.lod)}


def _declared(file: Path, model: Model, unsupported: UnsupportedOps) -> dict[str, Any]:
    """Return what can be told without tracing, which unsupported ops do not allow."""
    metas = [wanted.meta for wanted in model.wanted.values()]
    counts = [abs(math.prod(meta.shape)) for meta in metas]  # type: ignore[arg-type]
    return {
        "file": str(file),
        "format": model.format,
        "inputs": [_tensor(*pair) for pair in model.input_metas().items()],
        "outputs": [{"name": name} for name, _ in model.outputs],
        "parameters": {
            "tensors": len(metas),
            "elements": sum(counts),
            "bytes": sum(n * x.dtype.itemsize for n, x in zip(counts, metas, strict=True)),
        },
        "ops": dict(Counter(x for x in model.op_names if x not in _NOT_OPS).most_common()),
        "unsupported": sorted(unsupported.ops) + sorted(unsupported.options),
    }


def _traced(program: Program, precisions: Collection[str]) -> dict[str, Any]:
    flops = sum(map(costs.flops, program.block.walk()))
    left = copy_program(program)
    backend = backends.for_device(None)
    rest: list[Operation] = []
    if backend:
        passes.run_passes(left, backend, models.predictor_options(precisions))
        offsets.expose_offsets(left)
        for body in segments.outline(left, backend, None).values():
            try:
                body.lower(Variant())
            except segments.UNPLANNED:
                rest += body.block.walk()
    rest += [op for op in left.block.walk() if isinstance(op.definition, OpDef)]
    return {
        "inputs": [_tensor(name, value.meta) for name, value in program.inputs().items()],
        "outputs": [_tensor(name, value.meta) for name, value in program.outputs()],
        "flops": flops if sizes.is_known([flops]) else None,
        "has_blocks": any(op.blocks for op in program.block.ops),
        "interpreted": dict(Counter(op.definition.label for op in filter(graph.computes, rest))),
    }


def _facts(report: Mapping[str, Any]) -> dict[str, Any]:
    weights = report["parameters"]
    size = output.amount(weights["bytes"], "B")
    facts = {
        "File": report["file"],
        "Format": report["format"],
        "Parameters": f"{weights['elements']:,} in {weights['tensors']:,} tensors ({size})",
        "Ops": sum(report["ops"].values()),
    }
    if report["unsupported"]:
        return facts | {"Unsupported": ", ".join(report["unsupported"])}
    flops = "depends on the inputs' values, or on shapes that --shape can give"
    if report["flops"] is not None:
        flops = output.amount(report["flops"], "FLOP")
        flops += ", with each block counted once" if report["has_blocks"] else ""
    interpreted = ", ".join(f"{name} ({n})" for name, n in report["interpreted"].items())
    return facts | {"Arithmetic": flops, "Not compiled": interpreted or "none"}


def _print_summary(report: Mapping[str, Any]) -> None:
    output.print_facts(_facts(report))
    ends = [
        (kind, x["name"], x.get("dtype"), x.get("shape"), "sequences" if x.get("lod_level") else "")
        for kind in ("input", "output")
        for x in report[f"{kind}s"]
    ]
    output.print_table(["", "Name", "Type", "Shape", ""], ends)
    output.print_table(["Op", ">Count"], report["ops"].items())


def _text(
    program: Program, precisions: Collection[str], before: str | None, after: str | None
) -> str:
    texts = {"": print_program(program, _MAX_LITERAL)}
    if (name := before or after) is None:
        return texts[""]

    def note(name: str) -> None:
        texts[name] = print_program(program, _MAX_LITERAL)

    backend, options = models.host_backend(), models.predictor_options(precisions)
    passes.run_passes(program, backend, options, note)
    note("all")
    if name not in texts:
        passes.run_pass(passes.FUSE, program, backend, options)
        note(passes.FUSE.name)
    order = list(texts)
    if name not in texts:
        raise click.UsageError(f"no pass {name!r} runs here, only: {', '.join(order[1:])}")
    return texts[name if after else "" if name == "all" else order[order.index(name) - 1]]
