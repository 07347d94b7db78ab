"""`piragua convert`: a saved model of any Paddle, rewritten in the format of Paddle 3."""

from pathlib import Path

import click

from piragua._src import formats
from piragua._src.cli import models, output
from piragua._src.formats.loading import find_program

_BITS = {"int8": 8, "int4": 4}


@click.command(epilog=models.NAMING)
@click.argument("model")
@click.argument("new", type=click.Path())
@click.option(
    "--weights",
    multiple=True,
    metavar="int8|int4|PATH",
    help="Quantize the matmuls' weights; or their file, if it is not beside the program.",
)
@output.json_option
def convert(model: str, new: str, weights: tuple[str, ...], as_json: bool) -> None:
    """Rewrite a saved model as NEW.json and NEW.pdiparams.

    \b
        piragua convert old/inference.pdmodel new/inference
        piragua convert llm/inference small/inference --weights int4
    """
    bits = [_BITS[name] for name in weights if name in _BITS]
    paths = [name for name in weights if name not in _BITS]
    if len(bits) > 1 or len(paths) > 1:
        raise click.UsageError("--weights takes at most one of int8 and int4, and one file")
    if paths and not Path(paths[0]).exists():
        raise click.UsageError(f"--weights is {paths[0]!r}, which is not int8, int4 or a file")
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


def _save_quantized(model: formats.Model, bits: int, prefix: Path) -> list[str]:
    """Return the names of the weights that were quantized."""
    from piragua._src.quantization.weights import WeightQuantizer  # it loads the compiler

    quantizer = WeightQuantizer(bits)
    exact = model.weights.read() if model.weights else {}
    quantizer(model.program(weights=exact))
    if not quantizer.weights:
        raise click.ClickException("the model has no matmul with a large weight of floats")
    formats.save_program(lambda: quantizer(model.program(weights=exact)), prefix)
    return list(quantizer.weights)
