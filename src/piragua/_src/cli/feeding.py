"""The inputs that commands give a model, from files or made up, and the predictor they go to."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import click
import numpy as np

from piragua._src.cli import models
from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tensor, wrap
from piragua._src.formats import Model
from piragua._src.formats.files import reading
from piragua._src.inference.config import Config
from piragua._src.inference.predictor import Predictor

FILES = (
    "An INPUT is FILE.npy, NAME=FILE.npy or FILE.npz. Arrays go to the inputs of their names, and "
    "those that have no name to the other inputs, in order."
)
MADE_UP = (
    "Other inputs are made up: random floats between 0 and 1, and ones for integers. Their batch "
    "size is 1 unless --shape says more."
)

files_argument = click.argument("files", nargs=-1, metavar="[INPUT]...")
threads_option = click.option(
    "--threads",
    type=click.IntRange(1),
    help="The most threads to use.  [default: all cores]",
)


def read_inputs(model: Model, files: Sequence[str]) -> dict[str, Tensor]:
    """Return the tensors in the files, by the input that each is for."""
    arrays = models.by_input(model, [pair for file in files for pair in _read(file)])
    return {name: _as_input(name, x, model.inputs[name][1]) for name, x in arrays.items()}


def _read(argument: str) -> Iterator[tuple[str | None, Array]]:
    name, is_named, path = argument.partition("=")
    if not is_named or os.path.exists(argument):
        name, path = "", argument
    with reading(path) as stream:
        if not stream.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise ValueError("it is neither a .npy nor a .npz file")
        stream.seek(0)
        try:
            loaded = np.load(stream, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
            problem = None if all(isinstance(x, np.ndarray) for x in arrays.values()) else "files"
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            problem = str(error)
    if problem:  # out here, since `reading` would tell any .npz to be extracted
        cause = "it holds files that are not arrays" if problem == "files" else problem
        raise ValueError(f"cannot load {path}: {cause:.200}")
    if name and len(arrays) != 1:
        raise ValueError(f"{path} holds {len(arrays)} arrays, but {name!r} takes one")
    for number, (key, array) in enumerate(arrays.items()):
        yield name or (None if key == f"arr_{number}" else key), array  # as `np.savez` names them


def _as_input(name: str, array: Array, declared: Meta) -> Tensor:
    """Floats and signed integers take the declared width. Rows with LoD are one sequence."""
    wanted = declared.dtype
    if array.dtype.kind != wanted.kind:
        raise TypeError(f"input {name!r} must be {wanted.label}, not {array.dtype!s:.40}")
    with np.errstate(over="ignore"):
        cast = array.astype(wanted.numpy, order="C")
    if wanted.kind in "iu" and not np.array_equal(cast, array):
        raise ValueError(f"input {name!r} has numbers that {wanted.label} cannot hold")
    lod = (*[(0, 1)] * len(declared.lod[1:]), (0, *cast.shape[:1])) if declared.lod else ()
    return wrap(cast, Meta(cast.shape, dtypes.as_dtype(cast.dtype), lod=lod))


def all_inputs(model: Model, files: Sequence[str], shapes: Sequence[str]) -> list[Tensor]:
    """Return a tensor for each input. Those that are in no file are made up."""
    given, declared = read_inputs(model, files), model.input_metas()
    random = np.random.default_rng(0)

    def made_up(name: str, meta: Meta) -> Tensor:
        shape = [1 if (axis, n) == (0, -1) else n for axis, n in enumerate(meta.shape)]
        if -1 in shape:
            raise click.UsageError(f"input {name!r} has the shape {list(meta.shape)}: give --shape")
        array = np.ones(shape, meta.dtype.numpy)
        is_float = meta.dtype.kind == "f"
        return _as_input(name, np.asarray(random.random(array.shape)) if is_float else array, meta)

    metas = models.input_metas(model, shapes)
    for name, tensor in given.items():
        if metas[name].shape not in (declared[name].shape, tensor.meta.shape):
            raise click.UsageError(f"--shape and a file give {name!r} different shapes")
    return [given[name] if name in given else made_up(name, meta) for name, meta in metas.items()]


def predictor_for(
    path: Path, weights: str | None, threads: int | None, precisions: Collection[str]
) -> Predictor:
    """Return the predictor that a script would get."""
    config = Config()
    config.set_prog_file(path)
    config.set_params_file(weights or "")
    if threads:
        config.set_cpu_math_library_num_threads(threads)
    for name in precisions:
        getattr(config, f"enable_onednn_{name}")()
    return Predictor(config)


def described(tensors: Mapping[str, Tensor]) -> str:
    """Return names and shapes, in one line."""
    return ", ".join(f"{name} {list(x.meta.shape)}" for name, x in tensors.items())
