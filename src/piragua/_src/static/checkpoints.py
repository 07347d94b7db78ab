"""`save` and `load` of any object."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from piragua._src import formats
from piragua._src.core.errors import require_type
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.formats import checkpoints
from piragua._src.formats.files import reading, replacing
from piragua._src.formats.records import read_records, write_record
from piragua._src.nn.layer import Layer
from piragua._src.static.executor import extract
from piragua._src.static.program import Program
from piragua._src.static.saving import deserialize_program
from piragua._src.static.scopes import DenseTensor, Scope

FilePath: TypeAlias = "str | os.PathLike[str]"


def file_path(path: Any) -> Path:
    """Return a path that a user gave, which must name a file."""
    require_type(path, (str, os.PathLike), "path must be a path or a binary stream")
    if not os.path.basename(path):
        raise ValueError(f"path must end in a file name, which {path!r} does not")
    return Path(path)


@contextlib.contextmanager
def _writing(path: Any) -> Iterator[BinaryIO]:
    if hasattr(path, "write"):
        yield path
    else:
        with replacing(file_path(path)) as (stream,):
            yield stream


def _serialized(program: Program) -> bytes:
    """Return `program` as it is used for inference. The results that no op reads are outputs."""
    program = program.clone(for_test=True)
    read = {value for op in program.ir.block.walk() for value in op.inputs()}
    results = [x for x in program.list_vars() if isinstance(x, Symbolic) and x._value not in read]
    scope = Scope()  # the values are not written, so it need not have any that are real
    scope.tensors.update(program.ir.parameters)
    return formats.serialize_program(extract(program, results, scope=scope))[0]


def save(
    obj: Any,
    path: FilePath | BinaryIO,
    protocol: int = 4,
    *,
    use_binary_format: bool = False,
    safetensors: bool = False,
    pickle_protocol: int | None = None,
) -> None:
    """Write a state dict, a tensor, or containers of them. If that fails, an earlier file stays.

    `use_binary_format` writes one tensor as a record. `pickle_protocol` is `protocol`'s old name.
    """
    obj = obj.tensor if isinstance(obj, DenseTensor) else obj
    with _writing(path) as stream:
        if use_binary_format:
            if not isinstance(obj, Tensor):
                raise NotImplementedError("use_binary_format can hold only one tensor")
            write_record(stream, obj)
        elif safetensors:
            checkpoints.write_safetensors(stream, obj)
        elif isinstance(obj, Program):
            stream.write(_serialized(obj))
        else:
            checkpoints.write_pickle(stream, obj, pickle_protocol or protocol, (Layer, Program))


def save_together(files: Mapping[str, Any], protocol: int = 4, named: bool = True) -> None:
    """Write an object to each path. No file changes until all have been written in full."""
    with replacing(*map(Path, files)) as streams:
        for stream, obj in zip(streams, files.values(), strict=True):
            checkpoints.write_pickle(stream, obj, protocol, named=named)


def load(
    path: FilePath | BinaryIO,
    *,
    return_numpy: bool = False,
    keep_name_table: bool = False,
    safetensors: bool = False,  # a hint: the content tells the format
    model_filename: str | None = None,
    params_filename: str | None = None,
    allow: Iterable[Any] = (),
) -> Any:
    """Return what `save` wrote, or the weights of an exported model. No code in the file runs.

    Objects other than plain data are refused, unless `allow` holds their classes or dotted names.
    """
    options = return_numpy, keep_name_table, [allow] if isinstance(allow, (str, type)) else allow
    if hasattr(path, "read"):
        return checkpoints.read_checkpoint(path, *options)  # type: ignore[arg-type]
    require_type(path, (str, os.PathLike), "path must be a path or a binary stream")
    if os.path.isdir(path) or not os.path.exists(path):
        weights = _weights_of_model(Path(path), model_filename, params_filename)
        give = checkpoints.stored_array if return_numpy else checkpoints.on_current_device
        return {name: give(tensor) for name, tensor in weights.items()}
    with reading(path) as stream:
        head = stream.read(16)
        stream.seek(0)
        if not re.match(rb'\{\s*"base_code|\x0a[^<]', head) or head[4:9] == bytes(4) + b"{":
            loaded = checkpoints.read_checkpoint(stream, *options)
            if head.startswith(bytes(4)) and stream.read(1):
                raise ValueError("it holds tensors without names; load the model without a suffix")
            return loaded
        content = stream.read()
    return deserialize_program(content)


def _weights_of_model(path: Path, model: str | None, params: str | None) -> dict[str, Tensor]:
    try:
        program = formats.load_program(path / (model or ""), path / params if params else None)
    except FileNotFoundError as error:
        if not path.is_dir():
            raise MissingFileError(f"cannot load {path}: {error}") from None
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return {file.relative_to(path).as_posix(): records_in(file, 1)[0] for file in files}
    info = Path(f"{path}.pdiparams.info")
    notes = load(info) if info.is_file() else {}
    return {
        notes.get(name, {}).get("structured_name") or name: tensor
        for name, tensor in program.parameters.items()
    }


class MissingFileError(FileNotFoundError, ValueError):
    """There is no such file. Paddle raises a ValueError for that."""


def records_in(file: Path, count: int) -> list[Tensor]:
    """Return the tensors in a file of records, which must have `count`."""
    with reading(file) as stream:
        tensors = list(read_records(stream))
        if len(tensors) != count:
            raise ValueError(f"it holds {len(tensors)} tensors, not {count}")
    return tensors
