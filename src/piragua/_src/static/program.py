"""`Program` as users see it, and the default ones that static mode adds to."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import dtypes, gpu
from piragua._src.core.errors import require_type
from piragua._src.core.lru import LruCache
from piragua._src.core.meta import Meta
from piragua._src.core.process_state import side_effect
from piragua._src.core.trees import as_list
from piragua._src.dispatch import OPS, Array, Symbolic, Tensor, structure, wrap
from piragua._src.dispatch.state import ON_NEW_THREAD, state, using
from piragua._src.ir import parser
from piragua._src.ir import program as ir
from piragua._src.ir.printer import print_program
from piragua._src.ops.generator import Generator
from piragua._src.static.builder import (
    ProgramCopy,
    StaticTracer,
    is_removed,
    needed_for,
    owner_of,
    without_training,
)
from piragua._src.static.inspection import Block, IrMapping, inserting_before
from piragua._src.static.modes import Defaults, Modes
from piragua._src.static.scopes import DenseTensor, Scope, global_scope
from piragua._src.static.spec import declared_shape

MAX_COMPILED = 16  # for one Program: the sets of feeds, fetches and scopes that it has run with


class Compiled(NamedTuple):
    """The part of a Program that an Executor runs for some feeds and fetches."""

    inputs: dict[str, Meta]
    function: Callable[..., list[Tensor]]
    parameters: dict[str, Tensor]  # kept alive, since its key holds their ids


class Program:
    """Operations that are recorded in static mode, for an `Executor` to run."""

    def __init__(self) -> None:
        self.builder = StaticTracer(self, self._declare)
        self.named: dict[str, Symbolic] = {}
        self.scoped: set[str] = set()  # the parameters whose values a scope holds
        self.initial: dict[str, tuple[Tensor, Array]] = {}  # what it sets, as a startup program
        self.compiled = LruCache[Hashable, Compiled](MAX_COMPILED)  # by Executors
        self.generator: Generator | None = None  # its own, once it has a seed
        self._random_seed = 0
        self._copies: dict[ir.Value, Symbolic] = {}  # by the values that it was cloned from
        self._unset: set[str] = set()  # the parameters for which it has no value of its own
        self._is_copying = False

    @property
    def desc(self) -> Program:
        """The Program itself. Paddle's older IR kept its description apart."""
        return self

    @property
    def random_seed(self) -> int:
        """The seed of all that it draws, or 0 if it draws from the global generator."""
        return self._random_seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        if not isinstance(seed, (int, np.integer)):
            raise ValueError(f"random_seed must be an integer, not {type(seed).__name__}")
        self._random_seed = int(seed)
        self.generator = Generator().manual_seed(seed) if seed else None

    _seed = random_seed

    def global_seed(self, seed: int = 0) -> None:
        """Set `random_seed`."""
        self.random_seed = seed

    def _declare(self, name: str, tensor: Tensor, is_written: bool) -> None:
        is_state = is_written or not tensor.stop_gradient or getattr(tensor, "persistable", False)
        if is_state and not self._is_copying:
            self.scoped.add(name)
            initial = default_startup_program().initial
            if name not in initial or initial[name][0] is not tensor:
                initial[name] = (tensor, gpu.to_host(tensor._array).copy())

    @classmethod
    def from_ir(cls, source: ir.Program) -> tuple[Program, list[Tensor]]:
        """Return a Program that does what `source` does, on its parameters, and the outputs."""
        program, copy = cls(), ProgramCopy(source.parameters, {})
        program._fill(copy, source.block, set(source.block.ops))
        outputs: list[Any] = copy.outputs
        program.named.update(zip([name for name, _ in source.outputs()], outputs, strict=True))
        return program, outputs

    def _fill(self, copy: ProgramCopy, block: ir.Block, kept: set[ir.Operation]) -> None:
        self._is_copying = True
        with using(grad_enabled=True):
            copy.run(block, kept, self.builder)
        self._is_copying = False

    def _enter(self, parameters: Iterable[Tensor]) -> None:
        self._is_copying = True
        for tensor in parameters:
            self.builder.parameter_name(tensor)
        self._is_copying = False

    def clone(self, for_test: bool | IrMapping = False) -> Program:
        """Return a copy that shares the parameters. Tensors of this one can be fetched from it.

        With `for_test` it updates no parameter, drops nothing out, and uses running statistics.
        An `IrMapping` in its place is given the copy of each value.
        """
        block, last_pass = self.builder.checked_block(), self.builder.compiled_by
        if isinstance(for_test, IrMapping):
            clone = self.clone()
            for value, copied in clone._copies.items():
                for_test.add(owner_of(value.block).builder.handle(value), copied)
            return clone
        if for_test and last_pass:
            raise ValueError(f"a Program cannot be cloned for testing after the pass {last_pass}")
        if for_test:
            return self._part(without_training(block, self.builder.test_forms), for_test=True)
        clone = self._part(set(block.ops))
        clone._enter(self.ir.parameters.values())  # unused ones can still be fetched and saved
        return clone

    def _prune(self, targets: Any) -> Program:
        """Return a copy with only the operations that some tensors need."""
        makers = [self.value_of(target).producer for target in as_list(targets)]
        return self._part(needed_for(self.builder.checked_block(), makers))

    def _part(self, kept: set[ir.Operation], for_test: bool = False) -> Program:
        clone, copy = Program(), ProgramCopy(self.ir.parameters, self.builder.test_forms, for_test)
        clone._fill(copy, self.ir.block, kept)
        clone.builder.compiled_by = self.builder.compiled_by
        made: dict[ir.Value, Any] = copy.tensors
        earlier = {old: made[x._value] for old, x in self._copies.items() if x._value in made}
        clone._copies = earlier | made
        clone.named = {name: made[x._value] for name, x in self.named.items() if x._value in made}
        clone.builder.test_forms = copy.new_test_forms
        clone.scoped, clone.initial = set(self.scoped), dict(self.initial)
        clone._unset, clone.random_seed = self._unset, self.random_seed
        return clone

    def find(self, name: str) -> Tensor:
        """Return the input, parameter or result called `name`."""
        if name in self.named:
            return self.named[name]
        if name in self.ir.parameters:
            return self.ir.parameters[name]
        if name in (inputs := self.ir.inputs()):
            return self.builder.handle(inputs[name])
        # A tensor may have been asked for its name only after this clone was made.
        for source in {owner_of(value.block) for value in self._copies}:
            if name in source.named:
                return source.named[name]
        raise ValueError(f"the Program has nothing called {name!r}")

    def value_of(self, tensor: Tensor | str) -> ir.Value:
        """Return the value that a tensor, or its name, stands for when this Program ends."""
        tensor = self.find(tensor) if isinstance(tensor, str) else tensor
        require_type(tensor, Tensor, "expected a tensor or its name")
        if isinstance(tensor, Symbolic):
            value: ir.Value | None = self._copies.get(tensor._value, tensor)._value
        else:
            value = self.builder.latest(tensor)
        if value is None or value.block is not self.ir.block:
            raise ValueError("the tensor is not in this Program, or is inside a loop or a branch")
        if is_removed(value):
            raise ValueError("an edit or a pass has removed the tensor from this Program")
        return value

    def bound(self, scope: Scope | None = None) -> dict[str, Tensor]:
        """Return, by name, the tensors that hold its parameters' values in `scope`."""
        scope, found = scope or global_scope(), dict(self.ir.parameters)
        for name, tensor in self.ir.parameters.items():
            if name not in scope.tensors:
                if name in self._unset:
                    raise ValueError(f"the scope has no value for the parameter {name!r}")
                scope.enter(name, tensor)
            if name in self.scoped:
                held = found[name] = scope.tensors[name]
                if held.meta[:2] != tensor.meta[:2]:
                    forms = [f"{x.dtype.label} {list(x.meta.shape)}" for x in (held, tensor)]
                    raise ValueError(
                        f"the scope holds {name!r} as {forms[0]}, but the Program needs "
                        f"{forms[1]}; run its startup program first"
                    )
        return found

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, Tensor]:
        """Return the values of its parameters ("param"), of its other state ("opt"), or both."""
        if mode not in ("all", "param", "opt"):
            raise ValueError(f"state_dict: mode must be all, param or opt, not {mode!r}")
        return {
            name: tensor
            for name, tensor in self.bound(scope).items()
            if mode == "all" or _is_parameter(self.ir.parameters[name]) == (mode == "param")
        }

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Give new values to the parameters that `state_dict` names. It may hold others too."""
        pairs = [
            (name, tensor, np.asarray(state_dict[name]))
            for name, tensor in self.bound(scope).items()
            if name in state_dict
        ]
        for name, tensor, array in pairs:  # all are checked before any is changed
            if (array.shape, dtypes.as_dtype(array.dtype)) != tensor.meta[:2]:
                raise ValueError(
                    f"{name!r} must be {tensor.dtype.label} {list(tensor.meta.shape)}, "
                    f"not {dtypes.label_of(array.dtype)} {list(array.shape)}"
                )
        for _, tensor, array in pairs:
            DenseTensor(tensor).set(array)

    def _optimized_guard(self, param_and_grads: object) -> contextlib.AbstractContextManager[None]:
        """Mark an optimizer's ops, which a Program here tells by their `no_grad`."""
        return contextlib.nullcontext()

    def global_block(self) -> Block:
        """Return the outermost block."""
        return Block(self.ir.block)

    def current_block(self) -> Block:
        """Return the block that operations are being added to."""
        return Block(self.builder.block)

    @property
    def blocks(self) -> list[Block]:
        """Every block, each before those inside it."""
        nested = (block for op in self.ir.block.walk() for block in op.blocks)
        return [*map(Block, (self.ir.block, *nested))]

    def block(self, index: int) -> Block:
        """Return one of `blocks`."""
        return self.blocks[index]

    @property
    def num_blocks(self) -> int:
        """The number of blocks."""
        return len(self.blocks)

    def num_ops(self) -> int:
        """Return the number of operations in the outermost block."""
        return len(self.ir.block.ops)

    def all_parameters(self) -> list[Tensor]:
        """Return the parameters that it uses, without an optimizer's state."""
        return [*filter(_is_parameter, self.ir.parameters.values())]

    def get_parameter_value_by_name(self, name: str) -> Tensor:
        """Return the parameter called `name`."""
        return self.find(name)

    def get_all_parameter_values(self) -> dict[str, Tensor]:
        """Return `all_parameters` by name."""
        return {name: x for name, x in self.ir.parameters.items() if _is_parameter(x)}

    def parameters_num(self) -> int:
        """Return the number of its parameters."""
        return len(self.all_parameters())

    def get_value_by_op_id(self, ids: int | Sequence[int]) -> list[Symbolic]:
        """Return the results of the operations whose `id()` is given."""
        ops = (op for block in self.blocks for op in block.ops if op.id() in as_list(ids))
        return [result for op in ops for result in op.results()]

    def list_vars(self) -> list[Tensor]:
        """Return the result of every operation in the outermost block."""
        ops = (op for op in self.ir.block.ops if op.definition is not structure.parameter)
        results = (self.builder.handle(value) for op in ops for value in op.results)
        return [*self.ir.parameters.values(), *results]

    @property  # it comes last, since annotations above mean the module of this name
    def ir(self) -> ir.Program:
        """Its operations and parameters, as the compiler sees them."""
        self.builder.settle()
        return self.builder.program

    def __str__(self) -> str:
        return print_program(self.ir)

    __repr__ = __str__

    def __deepcopy__(self, memo: Any) -> Program:
        return self.clone()


def _is_parameter(tensor: Tensor) -> bool:
    return hasattr(tensor, "trainable") or not tensor.stop_gradient


def translate_to_pir(program: Program) -> Program:
    """Return a copy of a Program, or of its `desc`. Every Program is PIR's already."""
    require_type(program, Program, "translate_to_pir: expected a Program")
    return program.clone()


def parse_program(text: str) -> Program:
    """Return the Program that `text` shows. It takes its parameters' values from the scope."""
    source = parser.parse_program(text, OPS)
    for op in source.block.ops:
        if op.definition is structure.parameter:
            name, meta = op.attrs["parameter_name"], op.result.meta
            nothing = np.broadcast_to(np.zeros((), meta.dtype.numpy), op.attrs["shape"])
            tensor = source.parameters[name] = wrap(nothing, meta)
            tensor._name, tensor.stop_gradient = name, op.result.stop_gradient
    program = Program.from_ir(source)[0]
    program.scoped, program._unset = set(source.parameters), set(source.parameters)
    return program


modes = Modes(Defaults(Program(), Program()))
ON_NEW_THREAD.append(modes.start_thread)


@side_effect
def default_main_program() -> Program:
    """Return the Program that static mode is adding to."""
    return modes.defaults().main


@side_effect
def default_startup_program() -> Program:
    """Return the Program that gives new parameters their first values."""
    return modes.defaults().startup


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Change the default main program, and the startup program if one is given, for a block."""
    programs = main_program, startup_program or default_startup_program()
    for program in programs:
        require_type(program, Program, "program_guard: expected a Program")
    builder = main_program.builder
    with modes.guard(Defaults(*programs)):
        if builder.scope is not None:  # a loop or a branch is being built, and goes on
            yield
        else:
            with inserting_before(builder, None):
                yield


def data(name: str, shape: Sequence[Any], dtype: Any = None, lod_level: int = 0) -> Tensor:
    """Return an input of the Program. A length of None or -1 may differ from run to run."""
    tracer = state.tracer
    if tracer is None:
        raise RuntimeError("static.data needs static mode: call enable_static() first")
    if tracer.block is not tracer.program.block:
        raise ValueError("static.data cannot be called inside a loop or a branch")
    dtype = dtypes.default_float() if dtype is None else dtype
    return structure.data(name, declared_shape(shape), dtype, lod_level)
