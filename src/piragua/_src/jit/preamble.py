"""The Python arithmetic that comes before a Program, on the lengths and numbers that may change.

Traced code gets a `Reading` for each of those. What it computes from them is recorded, and each
call computes it again in Python, and so gets just what eager code would. The results are inputs of
the Program, conditions that the call must meet, or numbers that it returns.
"""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from piragua._src.core import assumptions, dtypes, sizes
from piragua._src.core.assumptions import Assumptions, StepNumber
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.core.readings import Reading, example_of
from piragua._src.core.sizes import Dim, Shape, Size, Symbol
from piragua._src.dispatch import Symbolic, Tensor, devices, structure
from piragua._src.dispatch.tensor import symbolic
from piragua._src.ir.program import Program, Value
from piragua._src.jit.watching.slots import Slot
from piragua._src.ops.basic import number_as

# Where a value comes from: a position among a call's lengths and numbers, or a place in its state.
Source: TypeAlias = "int | Slot"
NUMBER_TYPES = frozenset({int, float, np.float32, np.float64})  # those that can have a Reading
_RESULT_TYPES = NUMBER_TYPES | {np.int64}  # which `np.prod` of a shape gives
_TRUTH_TYPES = (bool, np.bool_)
_MAX_INT32 = 2**31 - 1
_MAX_REMEMBERED_SHAPES = 256


class ValueNeeded(BaseException):
    """Ends a tracing that cannot do without the values of `sources`.

    It is no `Exception`, so that the handlers of the traced code let it pass.
    """

    def __init__(self, sources: Iterable[Source]) -> None:
        self.sources = frozenset(sources)


class _Instruction(NamedTuple):
    """One call. It must give a value of the type that it was traced with, and the same truth."""

    function: Callable[..., Any]
    operands: tuple[StepNumber, ...]
    result: StepNumber


class Preamble(Assumptions):
    """Records the arithmetic of one tracing of `program`, and repeats it for later calls."""

    integer_types = (int,)  # arithmetic with one of NumPy's gives one of NumPy's

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.needed: frozenset[Source] = frozenset()  # set if C code has swallowed `ValueNeeded`
        self._block = program.block
        self._thread = threading.get_ident()
        self._is_finished = False
        self._examples_by_step: list[Any] = []
        self._sources: list[frozenset[Source]] = []  # of each step
        self._leaves: dict[StepNumber, Source] = {}
        self._instructions: list[_Instruction] = []
        self._steps: dict[Symbol | Dim, StepNumber] = {}
        self._inputs: dict[tuple[StepNumber, DType], Value] = {}
        self._integers: dict[StepNumber, Reading] = {}  # the ints that NumPy's integers equal
        self._checked = 0  # how many of the requirements have become instructions

    # What is free to change.

    def free_length(self, source: Source, length: Size, example: int) -> None:
        """Learn that an unknown length of an input comes from `source`."""
        (symbol,) = sizes.symbols_in(length)
        self._name(symbol, self._leaf(source, example))
        self.require(length - 1)

    def free_number(self, source: Source, example: Any) -> Reading:
        """Return what stands for the number from `source`."""
        return self._reading(self._leaf(source, example))

    def _leaf(self, source: Source, example: Any) -> StepNumber:
        step = self._new_step(example, frozenset([source]))
        self._leaves[step] = source
        return step

    def _new_step(self, example: Any, sources: frozenset[Source]) -> StepNumber:
        self._examples_by_step.append(example)
        self._sources.append(sources)
        return StepNumber(len(self._sources) - 1)

    def _name(self, symbol: Symbol, step: StepNumber) -> None:
        self._steps[symbol] = step
        self._values[symbol] = self._examples_by_step[step]
        self.freed.add(symbol)

    def _reading(self, step: StepNumber) -> Reading:
        example = self._examples_by_step[step]
        if type(example) is not int:
            return Reading(step, self, example)
        (size,) = self._input(step, dtypes.int64).elements()
        assert isinstance(size, Dim)
        (symbol,) = sizes.symbols_in(size)
        self._name(symbol, step)
        return Reading(size, self)

    # What `Assumptions` are asked.

    @property
    def is_active(self) -> bool:
        """Whether this thread is tracing with these, so that a Reading is more than its value."""
        return not self._is_finished and assumptions.current() is self

    def traced_shape(self, owner: object, name: str, shape: Sequence[int]) -> Sequence[int]:
        """Return `shape`, in which the caller has already put -1 for what is free."""
        return shape

    def learn(self, owner: object, name: str, shape: Shape) -> None:
        """Do nothing: a length that `input_spec` leaves open has no conditions."""

    def covers(self, size: Size) -> bool:
        """Tell whether `size` is known before a run."""
        return self.is_freed(size)

    def value_of(self, size: Size) -> int | None:
        """Have the function traced again, with `size` known."""
        if isinstance(size, Dim) and self.is_freed(size):
            self.fix(size)
        return self.example(size)

    def fix(self, term: Dim | StepNumber) -> None:
        """Have the function traced again, with `term` known."""
        is_traced = self._thread == threading.get_ident() and assumptions.current() is not None
        if is_traced and not self._is_finished:
            self._need(self._sources_of(term))

    def give_up(self) -> NoReturn:
        """Have the function traced again, with everything known."""
        self._need(self._leaves.values())

    def _need(self, sources: Iterable[Source]) -> NoReturn:
        self.needed |= frozenset(sources)
        raise ValueNeeded(self.needed)

    def _sources_of(self, term: Dim | StepNumber) -> frozenset[Source]:
        if not isinstance(term, Dim):
            return self._sources[term]
        steps = (self._steps[symbol] for symbol in sizes.symbols_in(term))
        return frozenset().union(*(self._sources[step] for step in steps))

    def as_size(self, size: Dim) -> Size:
        """Return `size`, which must keep its sign. Many ops give 0 and -1 special meanings."""
        if not (_is_of_lengths(size) or self.holds(size - 1) or self.holds(-size - 2)):
            self.fix(size)
        signed: Size = sizes.Evaluator(self._with_sign)(size)
        return signed

    def _with_sign(self, symbol: Symbol) -> Size:
        """Return a number in a form that shows its sign to meta rules, and assume that sign."""
        size = sizes.of_symbol(symbol)
        if symbol.is_length:
            return size
        if self.holds(size - 1):
            return 1 + sizes.maximum(size - 1, 0)
        return -1 - sizes.maximum(-size - 1, 0) if self.holds(-size - 1) else size

    def as_number(self, size: Dim) -> Size:
        """Return `size`, which ops may then take to fit in 32 bits, as a length does."""
        if not (_is_of_lengths(size) or self.holds(_MAX_INT32 - sizes.maximum(size, -size))):
            self.fix(size)
        return size

    def compute(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Return a Reading of a call, or its truth, or NotImplemented for any other result."""
        examples = list(map(example_of, operands))
        if not all(isinstance(x, (int, float, np.generic)) for x in examples):
            return NotImplemented
        if function is type(examples[0]) and len(operands) == 1:
            return operands[0]
        if function is int and len(operands) == 1 and operands[0].term in self._integers:
            return self._integers[operands[0].term]
        result = function(*examples)
        if type(result) not in _RESULT_TYPES and not isinstance(result, _TRUTH_TYPES):
            return NotImplemented
        step = self._record(function, list(map(self.step_of, operands)), result)
        return result if isinstance(result, _TRUTH_TYPES) else self._reading(step)

    def note_equal(self, number: Reading, size: Reading) -> None:
        """Have `size` stand for one of NumPy's integers, so that ops know what it is made of."""
        if self.compute(operator.eq, [number, size]):
            self._integers[self.step_of(number)] = size

    # Recording.

    def step_of(self, number: Any) -> StepNumber:
        """Return where `run` gives the value of a Reading or of a constant."""
        if type(number) is not Reading or number.assumptions is not self:
            return self._new_step(example_of(number), frozenset())
        size = number.term
        if not isinstance(size, Dim):
            return size
        if (symbol := sizes.as_symbol(size)) is not None:
            return self._steps[symbol]
        if size not in self._steps:
            symbols = list(sizes.symbols_in(size))
            function = functools.partial(_evaluated, size, symbols)
            operands = [self._steps[symbol] for symbol in symbols]
            self._steps[size] = self._record(function, operands, number.example)
        return self._steps[size]

    def _record(
        self, function: Callable[..., Any], operands: list[StepNumber], example: Any
    ) -> StepNumber:
        self._record_conditions()  # they may be what keeps a power, say, from being huge
        sources = frozenset().union(*(self._sources[step] for step in operands))
        result = self._new_step(example, sources)
        self._instructions.append(_Instruction(function, tuple(operands), result))
        return result

    def _record_conditions(self) -> None:
        if self._checked == len(self._required):
            return
        slacks = tuple(self._required)[self._checked :]
        self._checked = len(self._required)
        symbols = list(sizes.symbols_in(slacks))
        check = functools.partial(_all_hold, slacks, symbols)
        remembering = functools.lru_cache(_MAX_REMEMBERED_SHAPES)(check)
        self._record(remembering, [self._steps[symbol] for symbol in symbols], True)

    def tensor_of(self, number: Reading, dtype: DType) -> Symbolic:
        """Return an input of the Program that holds `number`."""
        return symbolic(self._input(self.step_of(number), dtype))

    def _input(self, step: StepNumber, dtype: DType) -> Value:
        if (step, dtype) not in self._inputs:
            name = f"_to_static_number_{len(self._inputs)}"
            attrs = {"name": name, "shape": (), "dtype": dtype, "lod_level": 0}
            declared = self._block.append(structure.data, (), attrs, [Meta((), dtype)])
            self._block.ops.pop()  # until `finish`, since a region's tracing may be rolled back
            self._inputs[step, dtype] = declared.result
        return self._inputs[step, dtype]

    def finish(self, place: int) -> None:
        """Give the Program the inputs that it uses, after the first `place`."""
        self._inputs = {key: value for key, value in self._inputs.items() if value.users}
        self._block.ops[place:place] = [x.producer for x in self._inputs.values() if x.producer]
        for step, _ in self._inputs:
            if type(self._examples_by_step[step]) is int:
                self._record(_fits_in_int64, [step], True)
        self._record_conditions()
        self.close()

    def close(self) -> None:
        """Make every Reading that has outlived the tracing its plain value."""
        self._is_finished = True

    # Running.

    @property
    def sources(self) -> Collection[Source]:
        """Where the values that are free to change come from."""
        return self._leaves.values()

    @property
    def examples(self) -> Sequence[Any]:
        """What `run` gives for the call that was traced."""
        return self._examples_by_step

    def run(self, arguments: Sequence[Any]) -> list[Any] | None:
        """Return the value of each step, or None if the trace does not serve this call."""
        values = self._examples_by_step.copy()
        for step, source in self._leaves.items():
            value = arguments[source] if isinstance(source, int) else source.get()
            if type(value) is not type(values[step]):
                return None
            values[step] = value
        for function, operands, step in self._instructions:
            try:
                value = function(*[values[operand] for operand in operands])
            except Exception:  # another tracing meets it where the function's handlers are
                return None
            if type(value) is not type(values[step]):
                return None
            if isinstance(value, _TRUTH_TYPES) and value != values[step]:
                return None
            values[step] = value
        return values

    def tensors(self, values: Sequence[Any]) -> list[Tensor]:
        """Return the inputs that `finish` has added, given the result of `run`."""
        if not self._inputs:
            return []
        with np.errstate(all="ignore"):
            return [devices.free(number_as(values[step], dtype)) for step, dtype in self._inputs]


def current() -> Preamble | None:
    """Return the preamble that this thread is recording."""
    found = assumptions.current()
    return found if isinstance(found, Preamble) else None


def require_known() -> None:
    """Say that the code which is being traced is right only with all lengths and numbers known."""
    if (preamble := current()) is not None:
        preamble.give_up()


def _is_of_lengths(size: Dim) -> bool:
    return all(symbol.is_length for symbol in sizes.symbols_in(size))


def _evaluated(size: Any, symbols: Sequence[Symbol], *values: int) -> Any:
    by_symbol = dict(zip(symbols, values, strict=True))
    return sizes.Evaluator(by_symbol.__getitem__)(size)


def _all_hold(slacks: tuple[Size, ...], symbols: Sequence[Symbol], *values: int) -> bool:
    return all(slack >= 0 for slack in _evaluated(slacks, symbols, *values))


def _fits_in_int64(value: int) -> bool:
    return value.bit_length() < 64
