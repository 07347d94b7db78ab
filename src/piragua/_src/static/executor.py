"""Runs Programs: picks the operations that a run needs, compiles them, feeds and fetches."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from piragua._src import compiler
from piragua._src.core import gpu
from piragua._src.core.errors import ArgumentError, require_type
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Symbolic, Tensor, devices, structure, wrap
from piragua._src.dispatch.state import is_checking, using
from piragua._src.dispatch.tracer import Tracer, declare_input
from piragua._src.ir import program as ir
from piragua._src.ops.basic import from_data, reshape
from piragua._src.ops.checks import ensure
from piragua._src.ops.generator import Generator, GeneratorState, drawing_from
from piragua._src.ops.lod import check_lod
from piragua._src.static.builder import ProgramCopy, effects_of, needed_for
from piragua._src.static.inspection import Operation
from piragua._src.static.program import Compiled, Program, default_main_program
from piragua._src.static.scopes import DenseTensor, Scope, global_scope
from piragua._src.tensor.conversion import to_numpy

_FIRST_WEIGHT_KEY = 2**63  # far from the keys of a main program with the same seed


class BuildStrategy:
    """Hints for Paddle's compiler. Any attribute can be set, and none changes a result."""

    ReduceStrategy = enum.Enum("ReduceStrategy", ["Reduce", "AllReduce"])


class CompiledProgram:
    """A Program to give to an Executor, which compiles every Program anyway."""

    def __init__(self, program_or_graph: Program, build_strategy: Any = None) -> None:
        require_type(program_or_graph, Program, "CompiledProgram: expected a Program")
        self._program = program_or_graph


def extract(
    program: Program,
    fetches: Sequence[Tensor | str],
    feeds: Sequence[Tensor | str] = (),
    *,
    scope: Scope | None = None,
    effects: bool = False,
    lod_levels: Mapping[str, int] | None = None,
) -> ir.Program:
    """Return the part of `program` that gives `fetches`, on the parameters in `scope`.

    Its inputs are `feeds`, which may be any tensors of the Program, and then the other inputs that
    it needs. With `effects` it also updates parameters and prints, as the whole Program does.
    """
    block, tracer = program.builder.checked_block(), Tracer()
    outputs = [*map(program.value_of, fetches)]
    # An input that has been written to is still fed as the Program's input.
    declared, fed = program.ir.inputs(), {x if isinstance(x, str) else x.name: x for x in feeds}
    given = {declared.get(name) or program.value_of(x): name for name, x in fed.items()}
    roots = [value.producer for value in outputs if value not in given]
    roots += [op for op in block.ops if effects and effects_of(op)]
    kept = needed_for(block, roots, given)
    if not effects:  # a check stays if it needs no more inputs, and has no other effect
        for check in (op for op in block.ops if _only_checks(op)):
            more = needed_for(block, [check], given)
            if all(op in kept or op.definition is not structure.data for op in more):
                kept = needed_for(block, roots := [*roots, check], given)
    for op in block.ops:
        if op.definition is structure.data and op in kept:
            given[op.result] = op.attrs["name"]
    copy, inputs = ProgramCopy(program.bound(scope), {}), dict[str, Tensor]()
    for name, tensor in copy.parameters.items():
        tensor._name = tensor._name or name
    with tracer.active(), using(grad_enabled=False):
        for value, name in given.items():
            if name not in inputs:
                levels = (lod_levels or {}).get(name, len(value.meta.lod))
                inputs[name] = declare_input(name, value.meta._replace(lod=(None,) * levels))
            copy.tensors[value] = inputs[name]
        copy.run(block, kept, tracer)
        for number, value in enumerate(outputs):
            structure.fetch(copy.tensors[value], f"fetch_name_{number}")
    tracer.program.block.sweep()
    return tracer.program


def _only_checks(op: ir.Operation) -> bool:
    nested = [op, *(inner for block in op.blocks for inner in block.walk())]
    return {inner.definition for inner in nested if inner.definition.effects} == {ensure}


class Executor:
    """Runs Programs on a device."""

    def __init__(self, place: Any = None) -> None:
        self._device = devices.chosen(place)
        self.place = place

    def close(self) -> None:
        """Do nothing: an Executor holds no resources."""

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run `program` on `feed`, and return the values of the tensors or names in `fetch_list`.

        With `use_prune`, parameters are updated only if `fetch_list` also holds an operation.
        """
        program = program._program if isinstance(program, CompiledProgram) else program
        program = default_main_program() if program is None else program
        require_type(program, Program, "run: program must be a Program")
        feed = feed[0] if isinstance(feed, (list, tuple)) and len(feed) == 1 else feed
        require_type(feed, Mapping | None, "run: feed must be a dict")
        wanted = [] if fetch_list is None else leaves(fetch_list)
        fetches = [item for item in wanted if not isinstance(item, Operation | ir.Operation)]
        effects = not use_prune or len(fetches) < len(wanted)
        scope, feed = scope or global_scope(), feed or {}
        with using(tracer=None, grad_enabled=False), devices.using(self._device):
            _start(program, scope)
            compiled = _compiled(program, fetches, feed, scope, effects)
            if missing := [name for name in compiled.inputs if name not in feed]:
                raise ValueError(f"run: feed lacks the inputs {missing}")
            inputs = [_fed(name, feed[name], meta) for name, meta in compiled.inputs.items()]
            if gpu.loaded:
                inputs = [devices.fixed(devices.moved(x, self._device)) for x in inputs]
                for parameter in compiled.parameters.values():
                    if parameter.ndim or parameter.is_cuda:  # a number on the host can stay
                        devices.move(parameter, self._device)
            if feed.keys() & compiled.parameters.keys():
                program.set_state_dict(feed, scope)
            with drawing_from(program.generator):
                outputs = compiled.function(*inputs)
            return [_fetched(output, return_numpy) for output in outputs]


def _start(program: Program, scope: Scope) -> None:
    if not program.initial:
        return
    generator = None
    if program.random_seed:
        generator = Generator()
        generator.set_state(GeneratorState(program.random_seed, _FIRST_WEIGHT_KEY))
    for name, (tensor, first_value) in program.initial.items():
        value = wrap(first_value.copy())
        if initializer := getattr(tensor, "_initializer", None):
            with drawing_from(generator):
                initializer(value, None)
        DenseTensor(scope.enter(name, tensor)).set(gpu.to_host(value._array))


def _compiled(
    program: Program, fetches: list[Any], feed: Mapping[str, Any], scope: Scope, effects: bool
) -> Compiled:
    tensors = {name: x.tensor if isinstance(x, DenseTensor) else x for name, x in feed.items()}
    levels = {name: len(x.meta.lod) if isinstance(x, Tensor) else 0 for name, x in tensors.items()}
    values = (*map(program.value_of, fetches),)
    parameters, ops = program.bound(scope), program.ir.block.ops
    key = (
        (len(ops), *ops[-1:], program.builder.edits, effects),
        values,
        frozenset(levels.items()),
        is_checking(),
        (*map(id, parameters.values()),),
    )
    compiled = program.compiled.get(key)
    if compiled is None:
        if unknown := sorted(feed.keys() - program.ir.inputs().keys() - parameters.keys()):
            warnings.warn(f"the Program has no inputs called {unknown}", stacklevel=3)
        part = extract(program, fetches, scope=scope, effects=effects, lod_levels=levels)
        inputs = {name: value.meta for name, value in part.inputs().items()}
        function = compiler.uncompiled(part) if is_checking() else compiler.compile(part)
        compiled = program.compiled[key] = Compiled(inputs, function, parameters)
    return compiled


def _fed(name: str, given: Any, declared: Meta) -> Tensor:
    given = given.tensor if isinstance(given, DenseTensor) else given
    try:
        if isinstance(given, Symbolic):
            raise ArgumentError("a tensor of a Program has no value")
        if isinstance(given, Tensor):
            check_lod(given.meta)
            return _with_rank(given, declared.rank)
        # As in Paddle, Python numbers take the input's dtype, and an array must already have it.
        tensor = from_data(given, None if isinstance(given, np.ndarray) else declared.dtype)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"input {name!r}: {error}") from None
    return _with_rank(tensor, declared.rank)


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    """Add or drop trailing axes of length 1. Scripts often feed `[n]` labels for `[n, 1]`."""
    shape = tensor.meta.shape
    if len(shape) == rank or any(length != 1 for length in shape[rank:]):
        return tensor
    return reshape(tensor, (*shape, *[1] * rank)[:rank])


def _fetched(output: Tensor, return_numpy: bool) -> Any:
    if output.meta.layout is Layout.ARRAY:
        elements: Any = output._array
        parts = [
            (wrap(np.asarray(gpu.to_host(x))), getattr(x, "lod", ())) for x in elements.to_list()
        ]
        return [
            _fetched(wrap(x._array, x.meta._replace(lod=lod)), return_numpy) for x, lod in parts
        ]
    if return_numpy:
        return to_numpy(output)
    return DenseTensor(wrap(gpu.copied(output._array), output.meta))
