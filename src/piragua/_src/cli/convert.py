"""`piragua convert`: a saved model of any Paddle, rewritten in the format of Paddle 3."""

from pathlib import Path

import click

from piragua._src import formats
from piragua._src.cli import models, output


@click.command(epilog=models.NAMING)
@models.model_argument
@click.argument("new", type=click.Path())
@output.json_option
def convert(model: str, new: str, weights: str | None, as_json: bool) -> None:
    """Rewrite a saved model as NEW.json and NEW.pdiparams.

    \b
        piragua convert old/inference.pdmodel new/inference
    """
    prefix = Path(new, "model") if new.endswith("/") or Path(new).is_dir() else Path(new)
    prefix = prefix.with_suffix("") if prefix.suffix == ".json" else prefix
    if Path(f"{prefix}.pdmodel").exists():
        raise click.ClickException(f"that would replace the weights of {prefix}.pdmodel")
    formats.save_program(models.load(model, weights).program, prefix)
    file = f"{prefix}.json"
    output.print_json({"file": file}) if as_json else click.echo(f"Wrote {file}")
