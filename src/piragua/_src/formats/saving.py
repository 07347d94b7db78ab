"""Replaces a program and its weights as one, though a file system renames one file at a time.

Both are written in full under their pending names. Then the weights are moved into place, and then
the program. If the process dies between those two moves, the pending program is the true one.
"""

from __future__ import annotations

import os
from pathlib import Path

from piragua._src.formats.files import replacing
from piragua._src.formats.pir_writer import serialize_program
from piragua._src.formats.weights import write_weights
from piragua._src.ir.program import Program


def save_program(program: Program, prefix: str | os.PathLike[str]) -> None:
    """Write `prefix.json` and `prefix.pdiparams`. If that fails, the earlier model still loads."""
    text, weights = serialize_program(program)
    path = Path(f"{os.fspath(prefix)}.json")
    files = [path.with_suffix(".pdiparams").resolve(), path.resolve()]
    if (current := current_program(path)) != path:
        current.replace(files[1])
    for file in reversed(files):
        _pending(file).unlink(missing_ok=True)
    if not weights:  # Paddle writes no such file, and an older one would belong to another model
        with replacing(path) as (stream,):
            stream.write(text)
        files[0].unlink(missing_ok=True)
        return
    with replacing(*files, through=_pending) as (weights_stream, program_stream):
        write_weights(weights_stream, weights)
        weights_stream.flush()
        program_stream.write(text)


def current_program(path: Path) -> Path:
    """Return the file that holds the program at `path`, which an interrupted save may change."""
    pending, weights = _pending(path), path.with_suffix(".pdiparams")
    if not (pending.exists() and weights.exists()) or _pending(weights).exists():
        return path
    # Weights that are newer than it come from a later save by other software.
    return pending if pending.stat().st_mtime_ns >= weights.stat().st_mtime_ns else path


def _pending(path: Path) -> Path:
    path = path.resolve()
    return path.with_name(f".{path.name}.pending")
