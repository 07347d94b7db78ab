"""Replaces a program and its weights as one, though a file system renames one file at a time.

Both are written in full under their pending names. Then the weights are moved into place, and then
the program. If the process dies between those two moves, the pending program is the true one.
The moves are made under a lock, so saves and loads of several processes never interleave.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from piragua._src.dispatch import Tensor
from piragua._src.formats.exporting import Build, serialize_program
from piragua._src.formats.files import (
    current_program,
    folder_locked,
    pending_name,
    replacing,
    set_aside,
)
from piragua._src.formats.weights import write_weights
from piragua._src.ir.program import Program

FORWARD = "forward"
METHOD_KEY = "piragua_method"


def save_program(
    program: Program | Build, prefix: str | os.PathLike[str], method: str = FORWARD
) -> None:
    """Write `prefix.json` and `prefix.pdiparams`. If that fails, the earlier model still loads.

    Another `method` of the model at `prefix` goes to `prefix.METHOD.json`.
    """
    write_model(*serialize_program(program, True, **{METHOD_KEY: method}), prefix, method)


def write_model(
    text: bytes, weights: Mapping[str, Tensor], prefix: str | os.PathLike[str], method: str
) -> None:
    """Do as `save_program` does, with what `serialize_program` gave."""
    path = Path(os.fspath(prefix) + (".json" if method == FORWARD else f".{method}.json"))
    weights_path, older = path.with_suffix(".pdiparams"), path.with_suffix(".pdmodel")
    is_orphaned = older.exists() and weights_path.exists()
    if is_orphaned:
        warnings.warn(f"{older} no longer has its weights, and becomes {older}.old", stacklevel=3)

    def move(drafts: Sequence[Path], targets: Sequence[Path]) -> None:
        with folder_locked(path, exclusive=True):
            _settle(path)
            pending = list(map(Path.replace, drafts, map(pending_name, targets)))
            for file, target in zip(pending, targets, strict=True):
                file.replace(target)
            if not weights:  # Paddle writes no such file, and an older one is another model's
                weights_path.unlink(missing_ok=True)
            if is_orphaned:  # it has no checksum, so it would take any weights that fit
                set_aside(older)

    with replacing(*[weights_path] * bool(weights), path, move=move) as streams:
        write_weights(streams[0], weights)
        streams[0].flush()
        streams[-1].write(text)


def _settle(path: Path) -> None:
    """Finish or undo a save that was interrupted."""
    if (current := current_program(path)) != path:
        current.replace(path.resolve())
    for file in (path, path.with_suffix(".pdiparams")):
        pending_name(file).unlink(missing_ok=True)
