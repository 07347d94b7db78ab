"""Saving part of a static Program as a model for inference, and loading such a model."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from piragua._src import formats
from piragua._src.core.errors import ArgumentError, require_type
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.formats.files import replacing
from piragua._src.formats.loading import read_program
from piragua._src.formats.weights import Wanted, Weights, write_weights
from piragua._src.ir import program as ir
from piragua._src.static.builder import owner_of
from piragua._src.static.executor import extract
from piragua._src.static.program import Program, default_main_program
from piragua._src.static.scopes import global_scope

Tensors = Tensor | Sequence[Tensor]


def _listed(tensors: Tensors, what: str) -> list[Tensor]:
    found = list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]
    if not all(isinstance(tensor, Tensor) for tensor in found):
        raise ArgumentError(f"{what} must be a tensor of a Program, or a list of them")
    return found  # type: ignore[return-value]


def _for_inference(program: Program | None, feed_vars: Tensors, fetch_vars: Tensors) -> ir.Program:
    feeds, fetches = _listed(feed_vars, "feed_vars"), _listed(fetch_vars, "fetch_vars")
    if not fetches:
        raise ValueError("fetch_vars must hold at least one tensor")
    if program is None:
        owners = [owner_of(x._value.block) for x in fetches if isinstance(x, Symbolic)]
        program = next(filter(None, owners), default_main_program())
    part = extract(program.clone(for_test=True), fetches, feeds)
    if lacking := list(part.inputs())[len(set(feeds)) :]:
        raise ValueError(f"fetch_vars also depend on {lacking}, which feed_vars must include")
    return part


def _refuse(user: str, **options: bool) -> None:
    for name, is_set in options.items():
        if is_set:
            raise NotImplementedError(f"{user}: {name}=True is not supported")


def normalize_program(
    program: Program, feed_vars: Tensors, fetch_vars: Tensors, *, skip_prune_program: bool = False
) -> Program:
    """Return the part of `program` that leads from `feed_vars` to `fetch_vars`, for inference."""
    require_type(program, Program, "program must be a Program")
    _refuse("normalize_program", skip_prune_program=skip_prune_program)
    return Program.from_ir(_for_inference(program, feed_vars, fetch_vars))[0]


def save_inference_model(
    path_prefix: str | os.PathLike[str],
    feed_vars: Tensors,
    fetch_vars: Tensors,
    executor: Any,
    *,
    program: Program | None = None,
    clip_extra: bool = True,
    legacy_format: bool = False,
    skip_prune_program: bool = False,
) -> None:
    """Write `path_prefix.json` and `path_prefix.pdiparams`, with what `fetch_vars` depend on.

    Dropout and batch norm are saved as they behave in testing. No op has attributes that
    `clip_extra` would remove.
    """
    _refuse(
        "save_inference_model", legacy_format=legacy_format, skip_prune_program=skip_prune_program
    )
    if not isinstance(path_prefix, (str, os.PathLike)) or not os.path.basename(path_prefix):
        raise ValueError(f"path_prefix must end in a file name, which {path_prefix!r} does not")
    formats.save_program(_for_inference(program, feed_vars, fetch_vars), path_prefix)


def load_inference_model(
    path_prefix: str | os.PathLike[str] | None,
    executor: Any,
    *,
    model_filename: Any = None,
    params_filename: Any = None,
) -> list[Any]:
    """Return a saved model's Program, the names of its inputs, and its outputs.

    `path_prefix` may also be a folder, in which the two other arguments name files. If it is None,
    they are the files' content.
    """
    if path_prefix is None:
        if not isinstance(model_filename, bytes):
            raise ValueError("without a path_prefix, model_filename must be the program's bytes")
        source = formats.load_program(model_filename, params_filename)
    else:
        source = formats.load_program(
            Path(path_prefix, model_filename or ""),
            Path(path_prefix, params_filename) if params_filename else None,
        )
    program, outputs = Program.from_ir(source)
    return [program, list(source.inputs()), outputs]


def serialize_program(
    feed_vars: Tensors,
    fetch_vars: Tensors,
    *,
    program: Program | None = None,
    legacy_format: bool = False,
) -> bytes:
    """Return what `save_inference_model` would write to the program file."""
    _refuse("serialize_program", legacy_format=legacy_format)
    return formats.serialize_program(_for_inference(program, feed_vars, fetch_vars))[0]


def serialize_persistables(
    feed_vars: Tensors, fetch_vars: Tensors, executor: Any, *, program: Program | None = None
) -> bytes:
    """Return what `save_inference_model` would write to the weights file."""
    stream = io.BytesIO()
    write_weights(
        stream, formats.serialize_program(_for_inference(program, feed_vars, fetch_vars))[1]
    )
    return stream.getvalue()


def deserialize_program(data: bytes) -> Program:
    """Return the Program in a program file's content. `deserialize_persistables` completes it."""
    require_type(data, bytes, "data must be bytes")
    source = read_program(data, "the buffer").program()
    program = Program.from_ir(source)[0]
    program.ir.parameters.update(source.parameters)  # the weights hold even the unused ones
    program.scoped, program._unset = set(source.parameters), set(source.parameters)
    return program


def deserialize_persistables(program: Program, data: bytes, executor: Any) -> None:
    """Put the weights of `program`, from a weights file's content, into the global scope."""
    if not (isinstance(program, Program) and isinstance(data, bytes)):
        raise ArgumentError("deserialize_persistables takes a Program and bytes")
    wanted = {
        name: Wanted(x.meta, not x.stop_gradient) for name, x in program.ir.parameters.items()
    }
    global_scope().tensors.update(Weights(data, wanted).read())


def save_to_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Write bytes to a file. If that fails, an earlier file stays whole."""
    if not isinstance(content, bytes):
        raise ValueError(f"content must be bytes, not {type(content).__name__}")
    with replacing(Path(path)) as (stream,):
        stream.write(content)


def load_from_file(path: str | os.PathLike[str]) -> bytes:
    """Return the content of a file."""
    return Path(path).read_bytes()
