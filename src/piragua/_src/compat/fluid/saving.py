"""`fluid.io`: checkpoints with a file for each variable, and models for inference."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from piragua._src import formats
from piragua._src.compat.fluid.modes import need_program
from piragua._src.core.trees import as_list
from piragua._src.dispatch import Tensor
from piragua._src.formats.files import replacing
from piragua._src.formats.records import write_record
from piragua._src.nn.parameter import Parameter
from piragua._src.static import saving, states
from piragua._src.static.checkpoints import FilePath, MissingFileError, records_in
from piragua._src.static.executor import CompiledProgram
from piragua._src.static.program import Program, default_main_program
from piragua._src.static.scopes import DenseTensor, global_scope

__all__ = [
    *("get_program_parameter", "get_program_persistable_vars", "is_parameter", "is_persistable"),
    *("load", "load_inference_model", "load_params", "load_persistables", "load_program_state"),
    *("load_vars", "save", "save_inference_model", "save_params", "save_persistables", "save_vars"),
    "set_program_state",
]

Predicate = Callable[[Tensor], bool]


def is_parameter(var: Tensor) -> bool:
    """Tell whether a variable is a parameter."""
    return isinstance(var, Parameter)


def is_persistable(var: Tensor) -> bool:
    """Tell whether a variable keeps its value from run to run."""
    return bool(var.persistable)


def _variables(program: Program | CompiledProgram | None) -> list[Tensor]:
    """Return what lives in the scope for a Program, or for those that it is the startup of."""
    program = program._program if isinstance(program, CompiledProgram) else program
    program = program or default_main_program()
    filled = {name: tensor for name, (tensor, _) in program.initial.items()}
    return [x for x in (filled | program.ir.parameters).values() if x.persistable]


def get_program_parameter(program: Program) -> list[Tensor]:
    """Return the parameters of a Program."""
    return [*filter(is_parameter, _variables(program))]


def get_program_persistable_vars(program: Program) -> list[Tensor]:
    """Return the variables of a Program that keep their values from run to run."""
    return _variables(program)


def _held(variable: Tensor) -> Tensor:
    scope = global_scope()
    if variable.name not in scope.tensors:
        scope.enter(variable.name, variable)
    return scope.tensors[variable.name]


def _files(folder: FilePath, names: Iterable[str], filename: str | None) -> dict[Path, list[str]]:
    """Return the names whose values each file holds, in order."""
    if filename is not None:
        return {Path(folder, filename): sorted(names)}
    for name in (names := list(names)):
        if Path(name).anchor or ".." in Path(name).parts:
            raise ValueError(f"the variable {name!r} names a file outside {folder}")
    return {Path(folder, name): [name] for name in names}


def _write(folder: FilePath, tensors: Mapping[str, Tensor], filename: str | None) -> None:
    for file, names in _files(folder, tensors, filename).items():
        with replacing(file) as (stream,):
            for name in names:
                write_record(stream, tensors[name])


def _fill(variables: Iterable[Tensor], values: Mapping[str, Any]) -> None:
    """Put values in the scope. All are checked before any is changed."""
    pairs = [(x, np.asarray(values[x.name])) for x in variables]
    for variable, array in pairs:
        if (array.shape, array.dtype) != (variable.meta.shape, variable.dtype.numpy):
            wanted = f"{variable.dtype.label} {list(variable.meta.shape)}"
            raise ValueError(
                f"{variable.name} must be {wanted}, not {array.dtype} {list(array.shape)}"
            )
    for variable, array in pairs:
        DenseTensor(_held(variable)).set(array)


def _chosen(
    program: Any, given: Iterable[Tensor] | None, predicate: Predicate | None
) -> list[Tensor]:
    return (
        [*filter(predicate or is_persistable, _variables(program))] if given is None else [*given]
    )


def save_vars(
    executor: Any,
    dirname: FilePath,
    main_program: Program | None = None,
    vars: Iterable[Tensor] | None = None,
    predicate: Predicate | None = None,
    filename: str | None = None,
) -> None:
    """Write `vars`, or those that `predicate` chooses, to a file each or all to `filename`."""
    _write(dirname, {x.name: _held(x) for x in _chosen(main_program, vars, predicate)}, filename)


def load_vars(
    executor: Any,
    dirname: FilePath,
    main_program: Program | None = None,
    vars: Iterable[Tensor] | None = None,
    predicate: Predicate | None = None,
    filename: str | None = None,
) -> None:
    """Read what `save_vars` wrote. If a value is missing or does not fit, none changes."""
    variables, values = _chosen(main_program, vars, predicate), dict[str, Any]()
    for file, names in _files(dirname, {x.name for x in variables}, filename).items():
        values.update(zip(names, map(DenseTensor, records_in(file, len(names))), strict=True))
    _fill(variables, values)


def _for_all(function: Callable[..., None], predicate: Predicate) -> Callable[..., None]:
    def call(
        executor: Any,
        dirname: FilePath,
        main_program: Program | None = None,
        filename: str | None = None,
    ) -> None:
        function(executor, dirname, main_program, None, predicate, filename)

    call.__doc__ = f"Do `{function.__name__}` for what `{predicate.__name__}` chooses."
    return call


save_params, load_params = _for_all(save_vars, is_parameter), _for_all(load_vars, is_parameter)
save_persistables = _for_all(save_vars, is_persistable)
load_persistables = _for_all(load_vars, is_persistable)


def save(program: Program, model_path: FilePath) -> None:
    """Write the parameters to `model_path.pdparams`, and the other state to `.pdopt`."""
    states.save_program_state(program, model_path, 2)


load_program_state = states.load_program_state


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Give values to the variables of a Program that `state_dict` names."""
    _fill([x for x in _variables(program) if x.name in state_dict], state_dict)


def load(
    program: Program,
    model_path: FilePath,
    executor: Any = None,
    var_list: Sequence[Tensor] | None = None,
) -> None:
    """Read what `save` wrote, or whatever a folder of `save_vars` has for the Program."""
    prefix = re.sub(r"\.(pdparams|pdopt|pdmodel)$", "", os.fspath(model_path))
    variables = _chosen(program, var_list, None)
    if os.path.isfile(f"{prefix}.pdparams"):
        values = load_program_state(prefix)
        if lacking := [x.name for x in variables if is_parameter(x) and x.name not in values]:
            raise ValueError(f"{prefix}.pdparams lacks {lacking[0]}, which the Program needs")
        _fill([x for x in variables if x.name in values], values)
    elif os.path.isdir(model_path):
        load_vars(
            executor, model_path, vars=[x for x in variables if Path(model_path, x.name).is_file()]
        )
    elif os.path.isfile(model_path):
        _fill(variables, load_program_state(model_path, var_list))
    else:
        raise MissingFileError(f"there is no checkpoint at {model_path}")


def save_inference_model(
    dirname: FilePath,
    feeded_var_names: str | Sequence[str],
    target_vars: Tensor | Sequence[Tensor],
    executor: Any,
    main_program: Program | None = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
) -> list[str]:
    """Write the part of a Program that gives `target_vars`, and return their names.

    The files have Paddle 1's names, but the program is in Paddle 3's format.
    """
    program, targets = main_program or default_main_program(), as_list(target_vars)
    feeds = [*map(program.find, as_list(feeded_var_names))]
    text, weights = formats.serialize_program(saving._for_inference(program, feeds, targets))
    if weights and not program_only:
        _write(dirname, weights, params_filename and os.path.basename(params_filename))
    saving.save_to_file(Path(dirname, os.path.basename(model_filename or "__model__")), text)
    return [x.name for x in targets]


def load_inference_model(
    dirname: FilePath,
    executor: Any,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> list[Any]:
    """Return a saved model's Program, the names of its inputs, and its outputs."""
    need_program()
    model = Path(dirname, os.path.basename(model_filename or "__model__"))
    source = formats.load_program(model, Path(dirname, os.path.basename(params_filename or "")))
    program, outputs = Program.from_ir(source)
    return [program, list(source.inputs()), outputs]
