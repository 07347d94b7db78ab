"""Finds a model's files, tells their format from their content, and joins program and weights."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from piragua._src.core.meta import Meta
from piragua._src.formats.files import Source, current_program, folder_locked, label_of, reading
from piragua._src.formats.model import Model, UnsupportedOps
from piragua._src.formats.onnx import is_onnx, require_onnx
from piragua._src.formats.onnx.initializers import Initializers
from piragua._src.formats.weights import Weights
from piragua._src.ir.program import Program


def load_program(
    program: Source, weights: Source | None = None, inputs: Mapping[str, Meta] | None = None
) -> Program:
    """Return the Program of a saved model. `inputs` replaces what it declares for some inputs.

    `program` is a file, its content, a folder, or the path that the files' names start with.
    `weights` is a file, its content, or a folder with a file for each; None looks beside the
    program. Weights are in `Program.parameters`, by name, and trainable if the file says so.
    """
    return load_model(program, weights).program(inputs)


def load_model(
    program: Source,
    weights: Source | None = None,
    read: Callable[[Source, str], Model] | None = None,
) -> Model:
    """Return the Model of what `load_program` takes. `read` may stand in for `read_program`."""
    read = read or read_program
    if isinstance(program, bytes):
        model = read(program, label_of(program))
        return _with_own(model, program, weights) or _with_weights(model, weights)
    path = find_program(Path(program))
    with folder_locked(path, exclusive=False):
        file = current_program(path)
        before = file.stat()
        model = read(file, path.name)
        if model.wanted and not _with_own(model, file, weights):
            _with_weights(model, _with_suffix(weights) or _find_weights(path, min(model.wanted)))
        if not os.path.samestat(before, current_program(path).stat()):  # Paddle takes no lock
            raise ValueError(f"cannot load {path}: it was replaced while it was being read")
    return model


def read_program(source: Source, name: str, noted: UnsupportedOps | None = None) -> Model:
    """Return the Model of a program, without weights. `name` is what its errors call the file.

    What it needs and we lack is an error, unless it can be `noted`.
    """
    unsupported = noted or UnsupportedOps()
    with reading(source) as stream:
        head = stream.read(4096)
        if not (_is_json(head) or head.startswith(b"\x0a") or is_onnx(head)):
            found = "weights" if head.startswith((bytes(4), b"\x80")) else "something else"
            kinds = ".json, .pdmodel, __model__ or .onnx"
            raise ValueError(f"it holds {found}, not a program ({kinds})")
        if is_onnx(head):
            require_onnx(f"{label_of(source)} is an ONNX model, and reading it")
        stream.seek(0)
        model = _reader(head)(stream.read(), name, unsupported)
    if noted is None:
        unsupported.report(f"cannot load {label_of(source)}")
    return model


def _reader(head: bytes) -> Callable[[bytes, str, UnsupportedOps], Model]:
    """The readers bring the table of all ops, which a cached model does without."""
    if _is_json(head):
        from piragua._src.formats.pir_reader import read_pir

        return read_pir
    if is_onnx(head):
        from piragua._src.formats.onnx.reader import read_onnx

        return read_onnx
    from piragua._src.formats.legacy_reader import read_program_desc

    return read_program_desc


def _with_own(model: Model, program: Source, weights: Source | None) -> Model | None:
    """Return the Model with its weights, if its program says where they are."""
    if not any(wanted.extent for wanted in model.wanted.values()):
        return None
    if weights:
        own = "an ONNX model has its own weights"
        raise ValueError(f"cannot load {label_of(program)} with {label_of(weights)}: {own}")
    model.weights = Initializers(program, model.wanted)
    return model


def _with_weights(model: Model, weights: Source | None) -> Model:
    if model.wanted:
        if weights is None:
            raise ValueError(f"the program needs {len(model.wanted)} weights, and none were given")
        model.weights = Weights(weights, model.wanted, model.checksum)
    return model


def _is_json(data: bytes) -> bool:
    # A ProgramDesc starts with a newline, and its next byte may well be a brace, but not its third.
    head = data.decode(json.detect_encoding(data), "replace")
    return re.match(r'\s*\{\s*["}]', head) is not None


def _beside(folder: Path, *names: str) -> Path | None:
    """Return the first of these files that the folder has, in whatever letter case."""
    if exact := next((folder / name for name in names if (folder / name).is_file()), None):
        return exact
    files = {file.name.lower(): file for file in folder.glob("*")}
    found = (files.get(name.lower()) for name in names)
    return next((file for file in found if file and file.is_file()), None)


def find_program(path: Path) -> Path:
    """Return the program file that a file, a folder or a prefix names."""
    if path.is_file():
        return path
    # A script from before Paddle 3 saves a model, and then names it with the older suffix.
    prefix = path.name.removesuffix(".pdmodel")
    if named := _beside(path.parent, f"{prefix}.json", f"{prefix}.pdmodel"):
        return named
    if not path.is_dir():
        if named := _beside(path.parent, f"{path.name}.onnx"):
            return named
        raise FileNotFoundError(f"there is no model at {path}")
    if named := _beside(path, "__model__"):
        return named
    files = sorted(path.iterdir())
    stems = {file.stem for file in files if file.suffix.lower() in (".pdmodel", ".pdiparams")}
    found = [file for file in files if file.suffix.lower() in (".json", ".pdmodel", "")]
    found = [x for x in found if x.stem in (stems or ("model", "inference")) and x.is_file()]
    found = found or [file for file in files if file.suffix.lower() == ".onnx" and file.is_file()]
    if not found:
        raise FileNotFoundError(f"there is no __model__, .pdmodel, .json or .onnx model in {path}")
    if len({file.stem for file in found}) > 1:
        raise ValueError(f"{path} holds several models; name one of {[f.name for f in found]}")
    return max(found, key=lambda file: file.suffix.lower() == ".json")


def _find_weights(program: Path, first_name: str) -> Path:
    """Return the weights of `program`, and never those of another program in its folder."""
    folder, own = program.parent, _prefix_of(program.name)
    if (expected := folder / f"{own}.pdiparams").is_file():
        return expected
    others = {_prefix_of(x.name) for x in folder.glob("*") if _may_be_program(x)} - {own}
    for prefix in (own, program.stem):
        named = _beside(folder, f"{prefix}.pdiparams")
        if named and named.stem not in others:
            return named
    if own == "__model__" or others.isdisjoint(("__model__", "model")):
        if named := _beside(folder, "__params__", "params", "__variables__"):
            return named
        if os.path.exists(folder / first_name.partition("/")[0]):
            return folder
    return expected


def _prefix_of(name: str) -> str:
    return re.sub(r"(?i)\.(json|pdmodel)$", "", name)


def _may_be_program(file: Path) -> bool:
    is_named = file.name in ("__model__", "model") or file.name != _prefix_of(file.name)
    return is_named and file.is_file()


def _with_suffix(weights: Source | None) -> Source | None:
    """Paddle takes the name of the weights without its suffix too."""
    if not weights or isinstance(weights, bytes) or os.path.exists(weights):
        return weights
    longer = f"{os.fspath(weights)}.pdiparams"
    return longer if os.path.exists(longer) else weights
