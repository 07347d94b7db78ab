"""`piragua predict`: one run of a model, on arrays from files."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np

from piragua._src.cli import feeding, models, output
from piragua._src.dispatch import Array
from piragua._src.formats.files import replacing

_MAX_SHOWN = 6


@click.command(epilog=f"{models.NAMING}\n\n{feeding.FILES}")
@models.model_argument
@feeding.files_argument
@click.option(
    "-o",
    "--output",
    "saved",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the outputs by name in a .npz file, or the only one in a .npy file.",
)
@feeding.threads_option
@models.precision_option
@output.json_option
def predict(
    model: str,
    weights: str | None,
    files: tuple[str, ...],
    saved: Path | None,
    threads: int | None,
    precisions: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run a model on .npy and .npz files.

    It prints the first values of each output. With --json it prints all, unless they are saved.

    \b
        piragua predict ocr/inference line.npy -o scores.npy
        piragua predict bert ids=ids.npy mask=mask.npy --json
    """
    if saved and saved.suffix.lower() not in (".npy", ".npz"):
        raise click.UsageError(f"--output must end in .npy or .npz, not {saved.name!r}")
    predictor = feeding.predictor_for(models.locate(model), weights, threads, precisions)
    given = feeding.read_inputs(predictor._engine.model, files)
    if missing := [name for name in predictor.get_input_names() if name not in given]:
        raise click.UsageError(f"no file gives the inputs {missing}")
    inputs = [given[name] for name in predictor.get_input_names()]
    with models.blaming_inputs(predictor._engine.model, [x.meta for x in inputs]):
        results = predictor.run(inputs) or []
    names = predictor.get_output_names()
    arrays = [_portable(x._array) for x in results]
    if saved:
        _save(saved, dict(zip(names, arrays, strict=True)))
    report = [
        {"name": name, "dtype": x.dtype.label, "shape": list(x.meta.shape)}
        | ({"lod": x.meta.lod} if x.meta.lod else {})
        | ({"values": _values(array)} if as_json and not saved else {})
        for name, x, array in zip(names, results, arrays, strict=True)
    ]
    if as_json:
        return output.print_json({"outputs": report})
    rows = [
        (each["name"], each["dtype"], each["shape"], _first_values(array))
        for each, array in zip(report, arrays, strict=True)
    ]
    output.print_table(["Output", "Type", "Shape", "Values"], rows, is_first=True)


def _portable(array: Array) -> Array:
    """NumPy's files cannot hold bfloat16 or float8, but float32 holds all their values."""
    is_narrow = array.dtype.name.startswith(("bfloat16", "float8"))
    return array.astype(np.float32) if is_narrow else array


def _save(path: Path, arrays: Mapping[str, Array]) -> None:
    with replacing(path) as (stream,):
        if path.suffix.lower() == ".npy":
            if len(arrays) != 1:
                raise click.UsageError(f"the model has {len(arrays)} outputs: save them as .npz")
            return np.save(stream, next(iter(arrays.values())))
        with zipfile.ZipFile(stream, "w") as archive:  # `np.savez` takes some names for options
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _values(array: Array) -> Any:
    """JSON has no complex numbers, so they are pairs; nor `nan` and `inf`, so they are strings."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    values, is_odd = array.astype(object), ~np.isfinite(array)
    values[is_odd] = array[is_odd].astype(str)
    return values.tolist()


def _first_values(array: Array) -> str:
    first = array.flat[:_MAX_SHOWN].tolist()
    shown = [f"{x:.5g}" if array.dtype.kind in "fc" else str(x) for x in first]
    return " ".join(shown + ["..."] * (array.size > _MAX_SHOWN))
