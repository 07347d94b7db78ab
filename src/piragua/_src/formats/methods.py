"""Saves and finds the methods of a model, and tells them from other models beside it.

A method goes to `PREFIX.NAME.json`, but so does a model that is saved as `PREFIX.NAME`. Our files
say which they are. For others, and for a method that is left from an earlier save, the weights
tell: methods of one model have the same values under the same names.
"""

from __future__ import annotations

import functools
import glob
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from piragua._src.core.assumptions import Conditions
from piragua._src.dispatch import Tensor
from piragua._src.formats.exporting import Build, serialize_program
from piragua._src.formats.loading import find_program, load_model
from piragua._src.formats.model import Model
from piragua._src.formats.saving import FORWARD, METHOD_KEY, write_model
from piragua._src.formats.weights import checksum_of
from piragua._src.ir.program import Program

_HEADER_BYTES = 512


class Loaded(NamedTuple):
    """A method's Program for its declared inputs, and what makes one for other inputs."""

    program: Program
    model: Model
    conditions: Conditions
    weights: dict[str, Tensor]


def save_methods(builds: Mapping[str, Build], prefix: str) -> None:
    """Write the Programs of one model. Weights that share a name, as copies do, are renamed."""
    names: dict[Tensor, str] = {}

    def renamed(build: Build) -> Program:
        program = build()
        given = set(names.values())
        taken = given | set(program.parameters)
        for name, tensor in program.parameters.items():
            if tensor not in names:
                spare = (f"{name}_{number}" for number in itertools.count())
                names[tensor] = next(x for x in spare if x not in taken) if name in given else name
                taken.add(names[tensor])
        _rename(program, names)
        return program

    # If one method cannot be traced, the earlier model must stay whole.
    files = {
        method: serialize_program(functools.partial(renamed, build), True, **{METHOD_KEY: method})
        for method, build in builds.items()
    }
    for method, (text, weights) in files.items():
        write_model(text, weights, prefix, method)


def _rename(program: Program, names: Mapping[Tensor, str]) -> None:
    for op in program.block.walk():
        if (tensor := program.parameters.get(op.attrs.get("parameter_name", ""))) is not None:
            op.attrs = {**op.attrs, "parameter_name": names[tensor]}
    program.parameters = {names[tensor]: tensor for tensor in program.parameters.values()}


def load_methods(
    path: Path, model_filename: str | None = None, params_filename: str | None = None
) -> dict[str, Loaded]:
    """Return, by method, the Programs of the model at a prefix or in a folder."""
    files = _method_files(path)
    folder = path if path.is_dir() else path.parent
    try:
        main = find_program(folder / model_filename if model_filename else path)
    except FileNotFoundError:
        if model_filename or not files:
            raise
        programs = {}
    else:
        programs = {FORWARD: _loaded(main, folder / params_filename if params_filename else None)}
    for name, file in files.items():
        program = _loaded(file)
        rival = next((key for key, other in programs.items() if _differ(program, other)), None)
        if rival is None:
            programs[name] = program
        elif rival != FORWARD:
            raise ValueError(f"{files[rival]} and {file} are of different models: remove one")
    return programs


def _loaded(file: Path, weights_file: Path | None = None) -> Loaded:
    model = load_model(file, weights_file)
    weights = model.weights.read() if model.weights else {}
    model.weights = None  # this lets go of the file
    conditions, program = model.version(tuple(model.input_metas().values()), None, weights)
    return Loaded(program, model, conditions, weights)


def _method_files(path: Path) -> dict[str, Path]:
    pattern = f"{glob.escape(path.name)}.*"
    files = [file for end in ("pdmodel", "json") for file in path.parent.glob(f"{pattern}.{end}")]
    named = {file.stem.removeprefix(f"{path.name}."): file for file in files if file.is_file()}
    return {name: file for name, file in sorted(named.items()) if _may_be_method(file, name)}


def _may_be_method(file: Path, name: str) -> bool:
    if name == FORWARD or not name.isidentifier():
        return False
    if file.suffix == ".pdmodel":
        return True
    with file.open("rb") as stream:
        head = stream.read(_HEADER_BYTES).decode(errors="replace")
    return '"base_code"' in head and not re.search(rf'"{METHOD_KEY}":\s*"{FORWARD}"', head)


def _differ(first: Loaded, second: Loaded) -> bool:
    """Tell whether two Programs have different weights of one name."""
    ours, theirs = first.program.parameters, second.program.parameters
    return any(
        ours[name].meta[:2] != theirs[name].meta[:2]
        or checksum_of({name: ours[name]}) != checksum_of({name: theirs[name]})
        for name in ours.keys() & theirs.keys()
    )
