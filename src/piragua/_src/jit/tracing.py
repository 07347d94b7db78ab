"""Traces one call of a Python function, and repeats what it did for later calls that are alike."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from piragua._src.compiler.runner import Runner, kept_from_writes
from piragua._src.core.errors import reworded
from piragua._src.core.nests import flatten
from piragua._src.dispatch import Symbolic, Tensor, structure
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.tracer import declare_input
from piragua._src.jit import effects
from piragua._src.jit.calls import Converter
from piragua._src.jit.libraries import is_library
from piragua._src.jit.sequences import grown, is_grown
from piragua._src.jit.signatures import Call
from piragua._src.jit.snapshots import Slot, Snapshot
from piragua._src.jit.templates import Undecided, filled, found_in, hollowed, replaced
from piragua._src.jit.views import ViewTracer
from piragua._src.ops.basic import assign
from piragua._src.static.program import Program
from piragua._src.static.spec import InputSpec

_MOST_READ = 32  # elements of a tensor that an op may have read as a number or a shape


def users_line(error: BaseException) -> str:
    """Return where the user's code was when `error` was raised, and the text of that line."""
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_library(frame.f_globals.get("__name__"))
    ]
    for place in traceback.StackSummary.extract(iter(frames[-1:])):
        return f"\n  at {place.filename}, line {place.lineno}: {place.line}".rstrip(": ")
    return ""


def explained(error: Exception, name: str) -> Exception:
    """Return the error to raise for a function that must be traced and cannot be."""
    kinds = (TypeError, ValueError, IndexError, NotImplementedError)
    if effects.is_deliberate(error) or not isinstance(error, kinds):
        return error
    new = reworded(error, f"cannot make a Program of {name}: ", users_line(error))
    new.__suppress_context__ = True
    return new.with_traceback(error.__traceback__)


def _condition_of(tensor: Tensor, was_read: bool) -> tuple[Any, ...]:
    data = (id(tensor._array), tensor._counter()[0]) if was_read else None
    return tensor.meta, tensor.stop_gradient, data


class Trace:
    """The Program of a call, and what else the call did.

    The slots `fed` hold another tensor from call to call, so they are inputs after the arguments.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        call: Call,
        fed: Sequence[Slot] = (),
        is_strict: bool = True,
        is_export: bool = False,
    ) -> None:
        self.function, self.fed = function, fed
        self.inputs = [*call.specs(), *(_spec_of(slot) for slot in fed)]
        self.before = Snapshot(function, *call.constants())
        converter = Converter(is_strict, is_export, self.before)
        tracer = ViewTracer(is_lenient=is_strict)
        self.ir = tracer.program
        with tracer.active(), converter.active():
            handles = [*map(_declared, self.inputs, _distinct_names(self.inputs))]
            first_values = [handle._value for handle in handles]
            try:
                result, changes = self._call(converter, call, handles)
            finally:
                self.before.restore()
            tracer.check_current([*self.ir.parameters.values(), *(() if is_strict else handles)])
            self.written = [n for n, x in enumerate(handles) if x._value is not first_values[n]]
            assigned = self._assignments({} if is_export else changes, is_strict)
            self._give((result, assigned, [handles[n] for n in self.written]), handles, is_export)
            tracer.check_current(self.outputs)
        tracer.program.block.sweep()
        parameters = tracer.program.parameters
        self._conditions = self._conditions_on([*parameters.values()], converter.read)
        used = {op.attrs.get("parameter_name") for op in tracer.program.block.ops}
        tracer.program.parameters = {name: x for name, x in parameters.items() if name in used}
        self._runner = Runner(tracer.program)

    def _call(self, converter: Converter, call: Call, handles: Sequence[Symbolic]) -> Any:
        count = len(handles) - len(self.fed)
        args, kwargs = call.with_tensors(handles[:count])
        for slot, handle in zip(self.fed, handles[count:], strict=True):
            slot.set(handle)
        passed = Snapshot(args, kwargs)
        result = converter(self.function)(*args, **kwargs)
        changes = {slot: new for slot, (_, new) in self.before.changes().items()}
        if not converter.is_strict and passed.changes().keys() - changes.keys():
            raise TypeError("it changes a list or a dict that it is given")
        for slot, handle in zip(self.fed, handles[count:], strict=True):
            if changes.get(slot) is handle:
                del changes[slot]
        return result, changes

    def _assignments(self, changes: Mapping[Slot, Any], is_strict: bool) -> list[Any]:
        """Sort what the call assigned into what each run assigns, and what happens only now."""
        self.assigned: list[Slot] = []
        self.ignored: set[Slot] = set()
        for slot, value in changes.items():
            if is_strict and not found_in(value, (Symbolic, Undecided), self.before.objects):
                slot.set(value)
                self.ignored.add(slot)
            else:
                self.assigned.append(slot)
        return [changes[slot] for slot in self.assigned]

    def _give(self, outcome: Any, handles: Sequence[Symbolic], is_export: bool) -> None:
        """Fetch the tensors of `outcome`, each once, and keep the rest of it as a template."""
        known = () if is_export else self.before.objects
        for undecided in found_in(outcome, Undecided, known):
            undecided.refuse()
        outcome = _with_arrays(outcome)
        kind = Tensor if is_export else Symbolic
        self._template = hollowed(outcome, kind, known)
        self.outputs = found_in(outcome, kind, known)
        places = {x: n for n, x in enumerate(handles) if n not in self.written}
        fetched = list(dict.fromkeys(x for x in self.outputs if x not in places))
        places |= {x: len(handles) + n for n, x in enumerate(fetched)}
        self._places = [places[output] for output in self.outputs]  # among inputs, then outputs
        if is_export:  # Paddle's files list the items of a dict by sorted key
            fetched = found_in(flatten(outcome[0]), Tensor)
        for number, tensor in enumerate(kept_from_writes(fetched)):
            structure.fetch(tensor, f"fetch_name_{number}")

    def _conditions_on(
        self, parameters: Sequence[Tensor], read: Collection[Tensor]
    ) -> list[tuple[Tensor, bool, Any]]:
        small = (x for x in self.before.tensors() if not isinstance(x, Symbolic))
        was_read = {x: True for x in small if x._array.size <= _MOST_READ and x.stop_gradient}
        was_read |= dict.fromkeys(parameters, False) | dict.fromkeys(read, True)
        for slot in self.fed:
            was_read.pop(slot.get(), None)
        return [(x, flag, _condition_of(x, flag)) for x, flag in was_read.items()]

    def obstacles(self) -> dict[Slot, tuple[Any, Any]] | None:
        """Return the slots that no longer hold what was traced, or None if a tensor has changed."""
        changes = self.before.changes()
        for slot in (*self.fed, *self.ignored):
            changes.pop(slot, None)
        holds = all(_condition_of(x, flag) == then for x, flag, then in self._conditions)
        return changes if holds or changes else None

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        """Run the Program, repeat the call's assignments, and return its result."""
        # The gradient may need the old value of an input that is written to.
        inputs = [assign(x) if n in self.written else x for n, x in enumerate(tensors)]
        pool = [*tensors, *self._runner(*inputs)]
        values = (pool[place] for place in self._places)
        result, assigned, written = filled(self._template, values, self.before.objects)
        for slot, value in zip(self.assigned, assigned, strict=True):
            slot.set(value)
        for number, value in zip(self.written, written, strict=True):
            overwrite(tensors[number], value)
        return result

    @functools.cached_property
    def main_program(self) -> Program:
        """The Program, in the form that static mode has."""
        return Program.from_ir(self.ir)[0]

    @property
    def parameters(self) -> list[Tensor]:
        """The parameters and buffers that the Program uses."""
        return list(self.ir.parameters.values())


def _with_arrays(value: Any) -> Any:
    """Return `value` with the tensor array in place of each list that stands for one."""
    if not found_in(value, Tensor) or not isinstance(value, (list, tuple, dict)):
        return value
    if is_grown(value):
        return (grown(value) or value[0]).array
    items = list(value.values() if isinstance(value, dict) else value)
    new = {id(item): _with_arrays(item) for item in items}
    return replaced(value, lambda item: new.get(id(item), item), new)


def _spec_of(slot: Slot) -> InputSpec:
    tensor = slot.get()
    return InputSpec(tensor.meta.shape, tensor.dtype, str(slot.key), tensor.stop_gradient)


def _distinct_names(specs: Sequence[InputSpec]) -> list[str]:
    names: dict[str, None] = {}
    for spec in specs:
        name = str(spec.name)
        while name in names:
            name = f"{name}_{len(names)}"
        names[name] = None
    return list(names)


def _declared(spec: InputSpec, name: str) -> Any:
    handle = declare_input(name, spec.meta)
    handle.stop_gradient = spec.stop_gradient or spec.dtype.kind not in "fc"
    return handle
