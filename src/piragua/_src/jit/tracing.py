"""Traces one call of a Python function, and repeats what it did for later calls that are alike."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.autograd.leaves import is_leaf
from piragua._src.autograd.py_layer import pylayer
from piragua._src.compiler.runner import Runner, kept_from_writes
from piragua._src.core import dtypes
from piragua._src.core.assumptions import StepNumber
from piragua._src.core.collector import uncollected
from piragua._src.core.errors import reworded
from piragua._src.core.nests import flatten
from piragua._src.core.readings import Reading
from piragua._src.core.trees import with_leaves
from piragua._src.dispatch import Effect, Symbolic, Tensor, devices, structure
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import declare_input
from piragua._src.ir import program as ir
from piragua._src.jit import generality
from piragua._src.jit.modes import Mode, Unproven, users_line
from piragua._src.jit.preamble import Preamble, Source, ValueNeeded
from piragua._src.jit.records import Closing
from piragua._src.jit.semantics import effects, numbers
from piragua._src.jit.semantics.calls import Converter
from piragua._src.jit.semantics.regions import has_changed_merged
from piragua._src.jit.semantics.templates import HOLE, ObjectMap, Undecided, found_in, structure_of
from piragua._src.jit.semantics.views import ViewTracer
from piragua._src.jit.signatures import Arguments
from piragua._src.jit.watching import fed as states
from piragua._src.jit.watching import outcomes
from piragua._src.jit.watching.guards import Guards
from piragua._src.jit.watching.journal import Changes, Journal
from piragua._src.jit.watching.observer import Observer
from piragua._src.jit.watching.slots import ListItem, Slot
from piragua._src.ops.basic import assign, detach
from piragua._src.ops.generator import get_rng_state, set_rng_state
from piragua._src.static.program import Program
from piragua._src.static.spec import InputSpec
from piragua._src.tensor.in_place import write


def explained(error: Exception, name: str) -> Exception:
    """Return the error to raise for a function that must be traced and cannot be."""
    kinds = (TypeError, ValueError, IndexError, NotImplementedError)
    if effects.is_deliberate(error) or not isinstance(error, kinds):
        return error
    new = reworded(error, f"cannot make a Program of {name}: ", users_line(error))
    new.__suppress_context__ = True
    return new.with_traceback(error.__traceback__)


def settings() -> tuple[Any, ...]:
    """Return the settings of piragua's own that decide what a function does."""
    placement = devices.current(), state.traces_for_gpu
    return state.grad_enabled, state.amp, dtypes.default_float(), *placement


class Trace:
    """The Program of a call, what else the call did, and what it depended on.

    The slots `fed` hold another tensor from call to call, so they are inputs after the arguments.
    The lengths and numbers `free` are left unknown: positions count the lengths of those inputs,
    and then the numbers among the arguments. `journal` is filled even if the tracing fails.
    """

    @uncollected()
    def __init__(
        self,
        function: Callable[..., Any],
        call: Arguments,
        mode: Mode,
        fed: Sequence[Slot] = (),
        free: Collection[Source] = (),
        journal: Journal | None = None,
    ) -> None:
        self.function, self.fed = function, fed
        self._arguments = call.numbers
        self.inputs = [*call.specs(), *states.specs_of(fed)]
        self._known = journal = Journal() if journal is None else journal
        self._converter = converter = Converter(mode, journal)
        tracer = ViewTracer(is_exact=mode.may_run_eagerly)
        self.ir = tracer.program
        self.preamble = tracer.preamble = Preamble(self.ir) if free else None
        self._numbers: dict[int, StepNumber] = {}  # by the id of each Reading in the template
        number_slots = [source for source in free if isinstance(source, Slot)]
        with tracer.active(), converter.active(), _recording(self.preamble):
            handles, arguments = self._declare(call, free)
            first_values = [handle._value for handle in handles]
            given = [*call.tensors, *states.tensors_in(fed)]
            converter.classes = {
                x: type(y) if isinstance(y, Tensor) else Tensor
                for x, y in zip(handles, given, strict=True)
            }
            result, changes = self._call(call, handles, arguments, number_slots)
            copied = set(map(id, self._copies))
            of_copies = [slot for slot in changes if id(slot.holder) in copied and call.records]
            to_records = {slot: changes.pop(slot)[1] for slot in of_copies}
            assigned, guarded = outcomes.effects_and_guards(journal, changes)
            assigned |= to_records
            if mode is Mode.PROGRAM:  # asking for a Program counts as one call
                for slot, value in assigned.items():
                    if not found_in(value, (Symbolic, Undecided), journal):
                        slot.set(value)
            self._slots = [] if mode is Mode.EXPORT else list(assigned)
            self._note_arguments(tracer, handles, first_values)
            if set(self._written) & set(call.arrays):
                converter.decline("it writes to an array that it is given")
            written = [handles[number] for number in self._written]
            outcome = result, [assigned[slot] for slot in self._slots], written
            self._give(tracer, outcome, handles)
            if self.preamble is not None:
                self._finish_preamble(self.preamble, len(handles))
        self.doubts = converter.doubts
        self.guards = Guards(journal, guarded, frozenset([*fed, *number_slots]))
        self._prepare_runs(tracer)
        journal.old.clear()  # what no guard needs may be large, or hold a graph
        converter.merged.clear()

    # Tracing

    def _declare(
        self, call: Arguments, free: Collection[Source]
    ) -> tuple[list[Symbolic], list[Any]]:
        """Return what stands for each tensor, and for each number among the arguments."""
        names = _distinct_names(self.inputs)
        preamble = self.preamble
        if preamble is None:
            return list(map(_declared, self.inputs, names)), call.numbers
        handles, first = [], 0
        for spec, name in zip(self.inputs, names, strict=True):
            examples = dict(enumerate(spec.shape, first))
            spec.shape = tuple(-1 if n in free else length for n, length in examples.items())
            handles.append(_declared(spec, name))
            for position, length in enumerate(handles[-1].meta.shape, first):
                if position in free:
                    preamble.free_length(position, length, examples[position])
            first += len(examples)
        arguments = [
            preamble.free_number(position, number) if position in free else number
            for position, number in enumerate(call.numbers, first)
        ]
        return handles, arguments

    def _call(
        self,
        call: Arguments,
        handles: Sequence[Symbolic],
        arguments: Sequence[Any],
        number_slots: Sequence[Slot],
    ) -> tuple[Any, Changes]:
        """Run the function on the handles, undo what it changed, and return both."""
        converter, journal = self._converter, self._known
        count = len(call.tensors)
        copy = call.with_inputs(handles[:count], arguments)
        copies = copy.containers
        converter.records = set(map(id, copy.records))
        for value in (self.function, *call.constants, *_mutable(copies)):
            journal.know(value)
        fed = with_leaves([slot.get() for slot in self.fed], handles[count:])
        stand_ins = dict(zip(self.fed, fed, strict=True))
        if self.preamble is not None:
            for slot in number_slots:
                # A list keeps its number, or it would count as changed and be guarded as a whole.
                table = converter.free_items if type(slot) is ListItem else stand_ins
                table[slot] = self.preamble.free_number(slot, slot.get())
        for slot, stand_in in stand_ins.items():
            journal.know(slot.holder)
            journal.watch(slot)
            journal.assign(slot)
            slot.set(stand_in)
        try:
            with _settings_kept(converter), Observer(converter).active():
                result = converter(self.function)(*copy.args, **copy.kwargs)
            if has_changed_merged(converter):
                converter.decline("it changes an object that a tensor has chosen")
        finally:
            finals = {slot: slot.get() for slot in stand_ins}
            changes, is_all = journal.restore()
        for slot, final in finals.items():
            changes[slot] = journal.old[slot], final  # even if that is what it held at first
            if final is stand_ins[slot]:
                del changes[slot]
        self._check_provable(call, copies, changes, is_all)
        journal.forget(copies)
        if not converter.mode.may_run_eagerly:  # then there may be no caller to own them
            journal.disown(copies)
        self._copies = copies
        return result, changes

    def _check_provable(
        self, call: Arguments, copies: list[Any], changes: Changes, is_all: bool
    ) -> None:
        converter = self._converter
        if converter.doubts and converter.mode.may_run_eagerly:
            raise Unproven(converter.doubts[0])  # a bare `except` has caught it
        if converter.failure is not None:
            raise converter.failure
        if converter.formats and converter.mode.may_run_eagerly:
            raise Unproven(f"it makes text of a tensor{converter.formats[0]}")
        if not is_all:
            converter.decline("it changes an array, or the order of a dict")
        if call.records and list(map(type, copies)) != list(map(type, call.containers)):
            converter.decline("it changes the class of an argument")
        self.check_records(call)
        repeated = {id(copies[place]) for place in call.in_records}
        passed = set(map(id, (*copies, *call.containers))) - repeated
        if any(id(slot.holder) in passed for slot in changes):
            converter.decline("it changes a list or a dict that it is given")

    def _note_arguments(
        self, tracer: ViewTracer, handles: Sequence[Symbolic], first_values: Sequence[Any]
    ) -> None:
        """Find what the call has done to the tensors that it was given."""
        converter = self._converter
        self._written = [n for n, x in enumerate(handles) if x in tracer.written]
        self._taped = {n for n in self._written if handles[n] in tracer.taped_writes}
        self._watched = [
            number
            for number, (spec, x) in enumerate(zip(self.inputs, handles, strict=True))
            if spec.stop_gradient and not first_values[number].stop_gradient
        ]
        for number, (handle, first) in enumerate(zip(handles, first_values, strict=True)):
            if handle.meta != first.meta:
                converter.decline("it changes the shape of an argument in place")
            is_cut = number not in self._written and handle._value is not first
            if is_cut or first.stop_gradient > _declared_stop(self.inputs[number]):
                converter.decline("it stops the gradient of an argument")
        outlasting = [*self.ir.parameters.values()]
        for handle in map(tracer.handle_of, outlasting):
            if handle in tracer.taped_writes and not handle.stop_gradient:
                converter.decline("it writes a value with a gradient to a tensor that it keeps")
        if converter.mode is not Mode.EXPORT:
            outlasting += handles
        if any(map(tracer.is_stale, outlasting)):
            tracer.refuse()

    def _give(self, tracer: ViewTracer, outcome: Any, handles: Sequence[Symbolic]) -> None:
        """Fetch the tensors of `outcome`, each once, and keep the rest of it as a template."""
        converter, mode = self._converter, self._converter.mode
        known: Any = () if mode is Mode.EXPORT else self._known
        for undecided in found_in(outcome, Undecided, known):
            undecided.reason += undecided.line
            undecided.refuse()
        outcome = outcomes.with_arrays(outcome, known)
        keeps_layers = mode.is_strict and self.preamble is None  # one may hold a Reading
        if kind := outcomes.unrepeatable(outcome, known, keeps_layers):
            converter.decline(f"it keeps a {kind.__name__} that it has made")
        if converter.records and outcomes.mentions(outcome, self._slots, converter.records, known):
            converter.decline("it depends on the identity of an argument")
        kind = Tensor if mode is Mode.EXPORT else Symbolic
        self._template = structure_of(outcome, kind, known)
        self.outputs = found_in(outcome, kind, known)
        self._check_outputs(tracer, handles)
        self._roles = [numbers.role_of(x) if mode is Mode.CALL else None for x in self.outputs]
        # An argument that is written to comes back as itself, and its new value among `written`.
        returned = self.outputs[: len(self.outputs) - len(self._written)]
        places = {x: n for n, x in enumerate(handles)}
        fetched = list(dict.fromkeys(x for x in returned if x not in places))
        places |= {x: len(handles) + n for n, x in enumerate(fetched)}
        self._new_leaves = [places[x] for x in fetched if is_leaf(x) and not x.stop_gradient]
        self._places = [places[x] for x in returned]  # among the inputs, and then the outputs
        first = len(handles) + len(fetched)
        self._places += range(first, first + len(self._written))
        fetched += [handles[number] for number in self._written]
        if mode is Mode.EXPORT:  # Paddle's files list the items of a dict by sorted key
            fetched = found_in(flatten(outcome[0]), Tensor)
        if mode is not Mode.CALL:
            fetched = list(map(numbers.plain, fetched))
        for number, tensor in enumerate(kept_from_writes(fetched)):
            structure.fetch(tensor, f"fetch_name_{number}")

    def _check_outputs(self, tracer: ViewTracer, handles: Sequence[Symbolic]) -> None:
        outlasting = {*handles, *map(tracer.handle_of, self.ir.parameters.values())}
        written = outlasting & tracer.written
        for output in (*self.outputs, *handles):
            if output not in written and tracer.roots_of(output) & written:
                self._converter.decline("it returns a view of a tensor that it writes to")
            if tracer.is_copied_view(output):
                self._converter.decline("it returns a view that a PyLayer has made")
            if self._converter.mode is Mode.CALL and output._value in self._converter.of_two_types:
                self._converter.decline("a tensor decides whether a result is a tensor or a number")
            if output in self._converter.labelled:
                self._converter.decline("it sets an attribute of its own on a tensor")

    def _finish_preamble(self, preamble: Preamble, count: int) -> None:
        for number in found_in(self._template, Reading, self._known):
            self._numbers[id(number)] = preamble.step_of(number)
        generality.check(self.ir, preamble)
        gives_numbers = any(map(numbers.role_of, self.outputs))
        if self._converter.is_strict and gives_numbers and generality.has_open_lengths(self.ir):
            preamble.give_up()  # a length that would be an int might come back as a tensor
        self.ir.block.sweep()
        preamble.finish(count)
        added = list(self.ir.inputs().items())[count:]
        self.inputs += [InputSpec((), value.meta.dtype, name, True) for name, value in added]

    def _prepare_runs(self, tracer: ViewTracer) -> None:
        program = self.ir
        program.block.sweep()
        used = {op.attrs.get("parameter_name") for op in program.block.ops}
        program.parameters = {name: x for name, x in program.parameters.items() if name in used}
        self._runner = Runner(program)
        operations = list(program.block.walk())
        # The user's `backward` may read anything, so it must run when the gradient is due.
        self._has_py_layer = any(op.definition is pylayer for op in operations)
        self._may_raise = any(map(effects.only_raises, operations))
        lasting = {
            kind
            for op in operations
            if not effects.only_raises(op)
            for kind in op.definition.effects
        }
        # Only a Program that is expected to raise is worth saving its buffers for. One that fails
        # for its unknowns does so before its writes, which come last.
        undoable = {Effect.RANDOM}
        if self._may_raise or self.preamble is not None:
            undoable.add(Effect.WRITE)
        self._can_be_redone = lasting <= undoable
        self._written_parameters = [
            x for x in program.parameters.values() if tracer.handle_of(x) in tracer.written
        ]

    # Running

    def fits(self, tensors: Sequence[Tensor]) -> bool:
        """Tell whether these inputs are as separate, and as plain, as the tracing took them for."""
        converter = self._converter
        if any(not converter.absent_names.isdisjoint(vars(x)) for x in tensors):
            return False
        if converter.compares_tensors:
            identities = set(map(id, tensors))
            if len(identities) < len(tensors) or any(x in self._known for x in identities):
                return False
        if not (self._written or self._written_parameters):
            return True
        sources = [*tensors, *self.ir.parameters.values()]
        for number in self._written:
            array = tensors[number]._array
            others = (x._array for place, x in enumerate(sources) if place != number)
            if any(type(x) is type(array) and np.may_share_memory(x, array) for x in others):
                return False
        # Views share their counter of writes, which is quicker to compare than their memory.
        counters = [id(x._counter()) for x in sources]
        if len(set(counters)) == len(counters):
            return True
        return all(counters.count(id(x._counter())) == 1 for x in self._written_parameters)

    def check_records(self, call: Arguments) -> None:
        """Raise if the function also gets at a record in some other way than as an argument."""
        parts = (call.containers[place] for place in call.in_records)
        if any(id(part) in self._known for part in _mutable(parts)):
            raise Closing([x for x in call.records if id(x) in self._known] or call.records)

    def new_objects(self) -> list[object]:
        """Return examples of the containers and other objects that each call makes and returns."""
        copier = ObjectMap(lambda leaf: leaf, lambda item: id(item) in self._known)
        copier(self._template[0])
        return copier.made

    def rewinding(self) -> Callable[[], None] | None:
        """Return what takes back the effects of the next run, if that can be done."""
        if not self._can_be_redone:
            return None
        rng_state = get_rng_state() if self._runner.draws else None
        written = self._written_parameters if self._may_raise else ()
        saved = [(x, assign(detach(x))) for x in written]

        def rewind() -> None:
            if rng_state is not None:
                set_rng_state(rng_state)
            for tensor, value in saved:
                tensor.set_value(value)

        return rewind

    def prepare(self, tensors: Sequence[Tensor]) -> None:
        """Compile for a call now, and raise if the Program's unknowns stand in the way."""
        assert self.preamble is not None
        split = self._runner.prepare([*tensors, *self.preamble.tensors(self.preamble.examples)])
        if split is not None and generality.guesses(split.program):
            raise Unproven("its gradient depends on an unknown length")

    def run(self, tensors: Sequence[Tensor], values: Sequence[Any] = ()) -> list[Any]:
        """Run the Program, and return its outputs. `values` are the preamble's."""
        for number in self._watched:
            tensors[number].stop_gradient = False
        # The gradient may need the old value of an input that is written to.
        inputs = [assign(x) if n in self._written else x for n, x in enumerate(tensors)]
        if self.preamble is not None:
            inputs += self.preamble.tensors(values)
        if self._has_py_layer and state.grad_enabled:
            return self._runner.interpret(inputs)
        return self._runner(*inputs)

    def finish(
        self,
        tensors: Sequence[Tensor],
        outputs: Sequence[Any],
        values: Sequence[Any] = (),
        containers: Sequence[Any] = (),
    ) -> Any:
        """Repeat the call's assignments, and return its result, which may hold `containers`."""
        pool = [*tensors, *outputs]
        for place in self._new_leaves:
            if isinstance(pool[place], Tensor):
                pool[place].stop_gradient = False
        leaves = map(numbers.as_python, map(pool.__getitem__, self._places), self._roles)
        if self._template[0] is HOLE and not (self._slots or self._written):  # as in most calls
            return next(leaves)
        given = dict(zip(map(id, self._copies), containers, strict=False))
        for identity, step in self._numbers.items():
            given[identity] = values[step]
        result, assigned, written = outcomes.instance_of(self._template, leaves, self._known, given)
        for slot, value in zip(self._slots, assigned, strict=True):
            holder = given.get(id(slot.holder), slot.holder)
            (slot if holder is slot.holder else slot.in_another(holder)).set(value)
        for number, value in zip(self._written, written, strict=True):
            with using(grad_enabled=state.grad_enabled and number in self._taped):
                write(tensors[number], value)
        return result

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        """Return what the function would for these tensors."""
        values: Sequence[Any] | None = ()
        if self.preamble is not None:
            values = self.preamble.run([n for x in tensors for n in x.meta.shape] + self._arguments)
        if values is None:
            raise ValueError("the Program was traced for tensors of other shapes")
        return self.finish(tensors, self.run(tensors, values), values)

    @functools.cached_property
    def _static_form(self) -> tuple[Program, list[Tensor]]:
        return Program.from_ir(self.ir)

    @property
    def main_program(self) -> Program:
        """The Program, in the form that static mode has."""
        return self._static_form[0]

    @property
    def main_outputs(self) -> list[Tensor]:
        """The tensors of `main_program` that are its results."""
        return self._static_form[1]

    @property
    def parameters(self) -> list[Tensor]:
        """The parameters and buffers that the Program uses."""
        return list(self.ir.parameters.values())


def exported(function: Callable[..., Any], call: Arguments) -> Trace:
    """Trace for a file. What no guard covers must at least not show in the Program."""
    trace = Trace(function, call, Mode.EXPORT)
    if trace.doubts and _facts(trace.ir) != _facts(Trace(function, call, Mode.EXPORT).ir):
        raise ValueError(f"each tracing gives another Program: {trace.doubts[0]}")
    return trace


def _facts(program: ir.Program) -> list[Any]:
    """Return what tells two tracings apart. Names and unknown sizes differ in any case."""
    return [
        (op.definition.name, [_fact(x) for name, x in op.attrs.items() if "name" not in name])
        for op in program.block.walk()
    ]


def _fact(attribute: Any) -> Any:
    if isinstance(attribute, tuple):
        return tuple(map(_fact, attribute))
    if isinstance(attribute, ir.Literal):
        return attribute.array.tobytes()
    return repr(attribute) if isinstance(attribute, (int, float, complex, str)) else None


@contextlib.contextmanager
def _recording(preamble: Preamble | None) -> Iterator[None]:
    if preamble is None:
        yield
        return
    try:
        with preamble.active():
            yield
    finally:
        preamble.close()
        if preamble.needed:  # whatever a handler, or C code, has made of the first one
            raise ValueNeeded(preamble.needed)


@contextlib.contextmanager
def _settings_kept(converter: Converter) -> Iterator[None]:
    before = settings()
    try:
        with using(grad_enabled=state.grad_enabled, amp=state.amp):
            yield
            is_changed = settings() != before
    finally:
        dtypes.set_default_float(before[2])
        if devices.current() != before[3]:
            devices.set_current(before[3])
    if is_changed:
        converter.decline("it changes a setting for the code that runs after it")


def _mutable(containers: Iterable[object]) -> list[object]:
    return [container for container in containers if not isinstance(container, tuple)]


def _distinct_names(specs: Sequence[InputSpec]) -> list[str]:
    names: dict[str, None] = {}
    for spec in specs:
        name = str(spec.name)
        while name in names:
            name = f"{name}_{len(names)}"
        names[name] = None
    return list(names)


def _declared_stop(spec: InputSpec) -> bool:
    return spec.stop_gradient or spec.dtype.kind not in "fc"


def _declared(spec: InputSpec, name: str) -> Any:
    handle = declare_input(name, spec.meta)
    handle.stop_gradient = _declared_stop(spec)
    return handle
