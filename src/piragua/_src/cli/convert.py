"""`piragua convert`: a saved model of any Paddle, rewritten in the format of Paddle 3."""

from pathlib import Path

import click


@click.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path())
@click.option("--weights", type=click.Path(exists=True), help="If they are not beside OLD.")
def convert(old: Path, new: str, weights: str | None) -> None:
    """Rewrite a saved model as NEW.json and NEW.pdiparams.

    OLD is a program file, a model's folder, or the path that its files' names start with.

    \b
        piragua convert old/inference.pdmodel new/inference
    """
    from piragua._src import formats  # the other commands need none of this

    prefix = Path(new, "model") if new.endswith("/") or Path(new).is_dir() else Path(new)
    prefix = prefix.with_suffix("") if prefix.suffix == ".json" else prefix
    if Path(f"{prefix}.pdmodel").exists():
        raise click.ClickException(f"that would replace the weights of {prefix}.pdmodel")
    try:
        formats.save_program(formats.load_program(old, weights), prefix)
    except (OSError, ValueError, TypeError, NotImplementedError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Wrote {prefix}.json")
