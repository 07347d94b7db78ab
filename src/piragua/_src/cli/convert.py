"""`piragua convert`: a saved model, rewritten for Paddle 3 or as ONNX."""

from collections.abc import Callable
from pathlib import Path

import click

from piragua._src import formats
from piragua._src.cli import models, output
from piragua._src.formats.loading import find_program
from piragua._src.formats.onnx import require_onnx
from piragua._src.ir.program import Program

_BITS = {"int8": 8, "int4": 4}
_NO_WEIGHT = "the model has no matmul with a large weight of floats"


@click.command(epilog=models.NAMING)
@click.argument("model")
@click.argument("new", type=click.Path())
@click.option(
    "--weights",
    multiple=True,
    metavar="int8|int4|PATH",
    help="Quantize the matmuls' weights; or their file, if it is not beside the program.",
)
@click.option("--opset", type=int, help="ONNX's operator set.  [default: 20]")
@click.option(
    "--input",
    "files",
    multiple=True,
    metavar="[NAME=]FILE",
    help="An .npy or .npz file to check an ONNX file on. Other inputs are made up.",
)
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="[NAME=]1,3,48,320",
    help="The shape of a made-up input. Unknown sizes stay unknown in the file.",
)
@click.option("--no-check", is_flag=True, help="Do not check an ONNX file.")
@output.json_option
def convert(
    model: str,
    new: str,
    weights: tuple[str, ...],
    opset: int | None,
    files: tuple[str, ...],
    shapes: tuple[str, ...],
    no_check: bool,
    as_json: bool,
) -> None:
    """Rewrite a saved model as NEW.json and NEW.pdiparams, or as ONNX if NEW ends in .onnx.

    \b
        piragua convert old/inference.pdmodel new/inference
        piragua convert llm/inference small/inference --weights int4
        piragua convert det/inference det.onnx --shape 1,3,640,640
    """
    bits = [_BITS[name] for name in weights if name in _BITS]
    paths = [name for name in weights if name not in _BITS]
    if len(bits) > 1 or len(paths) > 1:
        raise click.UsageError("--weights takes at most one of int8 and int4, and one file")
    if paths and not Path(paths[0]).exists():
        raise click.UsageError(f"--weights is {paths[0]!r}, which is not int8, int4 or a file")
    if new.lower().endswith(".onnx"):
        require_onnx("writing ONNX")
        from piragua._src.cli.to_onnx import convert_to_onnx

        if Path(new).resolve() == find_program(models.locate(model)).resolve():
            raise click.ClickException("that would replace the model")
        loaded, examples = models.load(model, *paths), (files, shapes)
        rewritten = _quantizing(bits[0]) if bits else lambda program: program
        opset, check = convert_to_onnx(loaded, Path(new), opset, *examples, not no_check, rewritten)
        facts = {"file": new, "opset": opset, "check": check}
        output.print_json(facts) if as_json else click.echo(f"Wrote {new}, opset {opset}: {check}")
        return
    if opset is not None or files or shapes or no_check:
        raise click.UsageError("--opset, --input, --shape and --no-check are for a NEW.onnx")
    prefix = Path(new, "model") if new.endswith("/") or Path(new).is_dir() else Path(new)
    prefix = prefix.with_suffix("") if prefix.suffix == ".json" else prefix
    if Path(f"{prefix}.pdmodel").exists():
        raise click.ClickException(f"that would replace the weights of {prefix}.pdmodel")
    loaded = models.load(model, *paths)
    report: dict[str, object] = {"file": f"{prefix}.json"}
    text = f"Wrote {prefix}.json"
    if bits:
        sources = [find_program(models.locate(model)).with_suffix(".pdiparams"), *map(Path, paths)]
        if Path(f"{prefix}.pdiparams").resolve() in map(Path.resolve, sources):
            raise click.ClickException("that would replace the model's exact weights")
        report["quantized"] = names = _save_quantized(loaded, bits[0], prefix)
        text += f", with {len(names)} of {len(loaded.wanted)} weights quantized"
    else:
        formats.save_program(loaded.program, prefix)
    output.print_json(report) if as_json else click.echo(text)


def _quantizing(bits: int) -> Callable[[Program], Program]:
    """Return what quantizes the weights of a Program."""
    from piragua._src.quantization.weights import WeightQuantizer  # it loads the compiler

    quantizer = WeightQuantizer(bits)

    def quantized(program: Program) -> Program:
        quantizer(program)
        if not quantizer.weights:
            raise click.ClickException(_NO_WEIGHT)
        return program

    return quantized


def _save_quantized(model: formats.Model, bits: int, prefix: Path) -> list[str]:
    """Return the names of the weights that were quantized."""
    from piragua._src.quantization.weights import WeightQuantizer  # it loads the compiler

    quantizer = WeightQuantizer(bits)
    exact = model.weights.read() if model.weights else {}
    quantizer(model.program(weights=exact))
    if not quantizer.weights:
        raise click.ClickException(_NO_WEIGHT)
    formats.save_program(lambda: quantizer(model.program(weights=exact)), prefix)
    return list(quantizer.weights)
