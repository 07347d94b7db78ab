"""Saves and loads the parameters and the optimizer's state of a static Program."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from piragua._src.core.errors import SettingError, require_type
from piragua._src.dispatch import Tensor
from piragua._src.formats import checkpoints
from piragua._src.static.checkpoints import FilePath, file_path, load, records_in, save_together
from piragua._src.static.program import Program


def _as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: checkpoints.stored_array(tensor) for name, tensor in tensors.items()}


def save_program_state(
    program: Program, model_path: FilePath, protocol: int = 4, *, pickle_protocol: int | None = None
) -> None:
    """Write the parameters to `model_path.pdparams`, and the optimizer's state to `.pdopt`."""
    require_type(program, Program, "program must be a Program")
    prefix, state = file_path(model_path), program.state_dict
    files = {f"{prefix}.pdparams": state("param"), f"{prefix}.pdopt": state("opt")}
    save_together(files, pickle_protocol or protocol, named=False)


def load_program_state(
    model_path: FilePath, var_list: Sequence[Tensor] | None = None
) -> dict[str, Any]:
    """Return, as arrays by name, what `static.save` wrote.

    A folder with a file for each variable works too, as does one file of `var_list`'s records.
    """
    prefix = re.sub(r"(?i)\.(pdparams|pdopt|pdmodel|json)$", "", os.fspath(model_path))
    if os.path.isfile(f"{prefix}.pdparams"):
        state: dict[str, Any] = {}
        for file in filter(os.path.isfile, (f"{prefix}.pdparams", f"{prefix}.pdopt")):
            part = load(file, return_numpy=True, keep_name_table=True)
            if not isinstance(part, dict):
                raise ValueError(f"cannot load {file}: it does not hold a state dict")
            names = part.pop(checkpoints.NAME_TABLE, {})  # an eager state dict has other keys
            state |= {names.get(key, key): value for key, value in part.items()}
        return state
    if not os.path.isfile(model_path):
        return load(model_path, return_numpy=True)
    if var_list is None:
        raise ValueError(f"{model_path} holds tensors without names: var_list must give them")
    names = sorted(variable.name for variable in var_list)
    return _as_arrays(dict(zip(names, records_in(Path(model_path), len(names)), strict=True)))


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Give `program` the values that `load_program_state` returned, and warn of unused ones."""
    require_type(program, Program, "program must be a Program")
    program.set_state_dict(state_dict)
    if unused := [name for name in state_dict if name not in program.ir.parameters]:
        warnings.warn(f"the Program has nothing called {', '.join(unused)}", stacklevel=2)


def load_into_program(
    program: Program,
    model_path: FilePath,
    executor: Any = None,
    var_list: Sequence[Tensor] | None = None,
) -> None:
    """Give `program`, or only `var_list`, the saved values. If one is missing, none changes."""
    require_type(program, Program, "program must be a Program")
    state = load_program_state(model_path, var_list)
    if var_list is None:
        held = program.ir.parameters.items()
        # The others are constants, and the learning rate, which the optimizer holds.
        wanted = [name for name, tensor in held if tensor.persistable or not tensor.stop_gradient]
    else:
        wanted = [variable.name for variable in var_list]
    if lacking := [name for name in wanted if name not in state]:
        raise SettingError(f"{model_path} lacks {lacking[0]}, which the Program needs")
    program.set_state_dict({name: state[name] for name in wanted})
