"""`jit.save` and `jit.load`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from piragua._src.core.errors import ArgumentError
from piragua._src.dispatch import Tensor, devices, structure
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from piragua._src.formats import load_methods, save_methods
from piragua._src.formats.exporting import Build
from piragua._src.ir.program import Program, Value, flatten_operands
from piragua._src.jit.function import StaticFunction, static_methods
from piragua._src.jit.tracing import explained, exported
from piragua._src.jit.translated import Method, TranslatedLayer
from piragua._src.nn.layer import Layer
from piragua._src.nn.parameter import Parameter
from piragua._src.ops.nn.normalization import batch_norm_training
from piragua._src.runtime.interpreter import Interpreter


def load(
    path: str | os.PathLike[str],
    *,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> TranslatedLayer:
    """Return the model whose files start with `path`, or are in that folder, as a Layer."""
    with using(tracer=None, grad_enabled=True), devices.using(None):
        found = load_methods(Path(path), model_filename, params_filename)
    programs = {name: Method(*loaded) for name, loaded in found.items()}
    tensors = {name: x for each in found.values() for name, x in each.program.parameters.items()}
    parameters = {
        name: Parameter(x, not x.stop_gradient, name=name) for name, x in sorted(tensors.items())
    }
    for parameter in parameters.values():
        devices.move(parameter, devices.current())
    return TranslatedLayer(programs, parameters)


@contextlib.contextmanager
def _evaluating(layer: Any) -> Iterator[None]:
    layers = layer.sublayers(include_self=True) if isinstance(layer, Layer) else []
    modes = [sublayer.training for sublayer in layers]
    for sublayer in layers:
        sublayer.training = False
    try:
        yield
    finally:
        for sublayer, mode in zip(layers, modes, strict=True):
            sublayer.training = mode


def _exported(
    function: StaticFunction, input_spec: Any, layer: Layer | None, is_taped: bool = True
) -> Program:
    """Return the Program of a function or, with the hooks around it, of a layer's `forward`."""
    call = function.call_for(input_spec)
    target = function.dygraph_function if layer is None else layer
    try:
        with using(grad_enabled=is_taped), _evaluating(getattr(target, "__self__", target)):
            program = exported(target, call).ir
    except Exception as error:
        raise explained(error, function._name) from None
    if not program.outputs():
        raise ValueError(f"jit.save: {function._name} returns no tensor")
    _drop_unread_statistics(program)
    return program


def _drop_unread_statistics(program: Program) -> None:
    """Leave out the updates of running statistics on which no result depends.

    A batch norm with `use_global_stats=False` makes them even in evaluation mode.
    """
    needed: set[Value] = set()
    passed_over: set[Value] = set()
    for operation in reversed(program.block.ops):
        is_needed = operation.has_effects() or not needed.isdisjoint(operation.results)
        if operation.definition is structure.set_parameter:
            continue
        if operation.definition is batch_norm_training and needed.isdisjoint(operation.results[1:]):
            x, mean, variance, *affine = operation.operands
            passed_over.update(flatten_operands((mean, variance)))
            needed.update(flatten_operands((x, *affine)))
        elif is_needed or operation.definition is structure.fetch:
            inner = [step for block in operation.blocks for step in block.walk()]
            for step in (operation, *inner):
                needed.update(flatten_operands(step.operands))
    makers = [value.producer for value in passed_over - needed if value.producer]
    names = {maker.attrs.get("parameter_name") for maker in makers}
    for operation in list(program.block.ops):
        is_write = operation.definition is structure.set_parameter
        if is_write and operation.attrs["parameter_name"] in names:
            operation.erase()
    program.block.sweep()


def _pruned(program: Program, output_spec: Any, input_names: Sequence[str] | None) -> Program:
    count, inputs = len(program.outputs()), program.inputs()
    chosen = range(count)
    if output_spec is not None and not (len(output_spec) == count and _are_tensors(output_spec)):
        if not all(isinstance(number, int) and -count <= number < count for number in output_spec):
            raise ValueError(f"jit.save: output_spec must list positions among {count} outputs")
        chosen = output_spec

    def run(*tensors: Tensor) -> list[Tensor]:
        outputs = Interpreter(program)(*tensors)
        return [outputs[number] for number in chosen]

    with using(grad_enabled=True):
        pruned = trace(run, {name: value.meta for name, value in inputs.items()})
    if strangers := set(input_names or ()) - set(inputs):
        raise ValueError(f"jit.save: the inputs are {list(inputs)}, not {sorted(strangers)}")
    for name, value in pruned.inputs().items():
        if input_names is not None and name not in input_names:
            if value.users:
                raise ValueError(f"jit.save: the outputs need the input {name!r}")
            pruned.block.ops.remove(value.producer)  # type: ignore[arg-type]
    return pruned


def _are_tensors(items: Sequence[Any]) -> bool:
    return all(isinstance(item, Tensor) for item in items)


def forward_build(
    layer: Any,
    input_spec: Any,
    output_spec: Any,
    input_names: Sequence[str] | None,
    is_taped: bool = True,
) -> Build:
    """Return what traces a function, or the `forward` of a Layer, as it is to be saved."""
    if not (isinstance(layer, (Layer, StaticFunction)) or inspect.isroutine(layer)):
        raise ArgumentError(f"jit.save: expected a Layer or a function, not {type(layer).__name__}")
    owner = layer if isinstance(layer, Layer) else None
    whole: Build
    if isinstance(layer, TranslatedLayer) and input_spec is None and "forward" in layer._methods:
        whole = layer._methods["forward"].traced
    else:
        main = layer if owner is None else owner.forward
        main = main if isinstance(main, StaticFunction) else StaticFunction(main)
        whole = functools.partial(_exported, main, input_spec, owner, is_taped)
    if output_spec is None and input_names is None:
        return whole
    return lambda: _pruned(whole(), output_spec, input_names)


def save(
    layer: Any,
    path: str | os.PathLike[str],
    input_spec: Any = None,
    *,
    output_spec: Any = None,
    input_names_after_prune: Sequence[str] | None = None,
    skip_forward: bool = False,
    with_hook: bool = False,
    clip_extra: bool = True,
    skip_prune_program: bool = False,
    combine_params: bool = False,
    separate_parameters: bool = False,
) -> None:
    """Write a Layer or a function, in evaluation mode, to `path.json` and `path.pdiparams`.

    Each other `to_static` method of a Layer goes to `path.NAME.json`. Hooks are always included.
    """
    if combine_params or separate_parameters:
        option = "combine_params" if combine_params else "separate_parameters"
        raise NotImplementedError(f"jit.save: {option} is not supported")
    main = forward_build(layer, input_spec, output_spec, input_names_after_prune)
    prefix = os.fspath(path)
    if not os.path.basename(prefix):
        raise ValueError(f"jit.save: the path must end in a name for the files, not {prefix!r}")
    is_as_loaded = isinstance(layer, TranslatedLayer) and input_spec is None
    has_forward = "forward" in layer._methods if is_as_loaded else not skip_forward
    builds: dict[str, Build] = {"forward": main} if has_forward else {}
    if isinstance(layer, Layer) and not is_as_loaded:
        for name, method in static_methods(layer).items():
            if name != "forward":
                builds[name] = functools.partial(_exported, method, None, None)
    if isinstance(layer, TranslatedLayer):
        builds |= {name: x.traced for name, x in layer._methods.items() if name != "forward"}
    save_methods(builds, prefix)
