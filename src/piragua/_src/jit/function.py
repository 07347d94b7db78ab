"""`to_static`, and the functions that it returns."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
import threading
import types
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from piragua._src.core.errors import ArgumentError
from piragua._src.dispatch.state import state, using
from piragua._src.jit import logs
from piragua._src.jit.callees import Callees
from piragua._src.jit.modes import Mode, Unproven, current, users_line
from piragua._src.jit.semantics.calls import Converter
from piragua._src.jit.semantics.effects import is_deliberate
from piragua._src.jit.signatures import Call, checked_spec
from piragua._src.jit.source.rewriting import rewritten_tree
from piragua._src.jit.tracing import Trace, explained, settings
from piragua._src.jit.watching import fed
from piragua._src.jit.watching.guards import Guards
from piragua._src.jit.watching.journal import Journal
from piragua._src.jit.watching.objects import Machinery, attributes_of
from piragua._src.jit.watching.slots import Items, Slot
from piragua._src.nn.layer import Layer
from piragua._src.static.program import Program

_MOST_SIGNATURES = 64  # that one function keeps Programs for
_MOST_VARIANTS = 8  # of one signature, for different modes and attributes
# A tracing takes as long as a hundred calls or so. A function can afford this many for changes in
# its Python state, and earns another with every so many calls.
_FREE_TRACINGS = 16
_FREE_TRACINGS_OF_A_CALLEE = 4  # these count for new shapes too, since nobody asked for them
_CALLS_PER_TRACING = 128
_enabled = True


class _Declined(NamedTuple):
    """A call that runs eagerly. As long as the guards hold, another tracing would end the same."""

    reason: str
    guards: Guards | None = None
    constants: Sequence[object] = ()  # the key has their ids, so they must stay alive


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, make every `to_static` function run as plain Python."""
    global _enabled
    if not isinstance(enable_to_static_bool, bool):
        raise ArgumentError(f"enable_to_static: expected a bool, not {enable_to_static_bool!r:.60}")
    _enabled = enable_to_static_bool


class StaticFunction(Machinery):
    """A function that runs as a Program, which is traced once for each kind of call."""

    _free_tracings = _FREE_TRACINGS

    def __init__(
        self, function: Callable[..., Any], input_spec: Any = None, full_graph: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.dygraph_function = function
        self.input_spec, self.full_graph = checked_spec(input_spec), full_graph
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._signature = inspect.signature(function)
        self._is_decorated = hasattr(function, "__wrapped__")
        self._traces: dict[Hashable, list[Trace | _Declined]] = {}
        self._fed: dict[Slot, None] = {}
        self._latest: tuple[Sequence[Any], dict[str, Any]] | None = None
        self._latest_trace: Trace | None = None
        self._callees = Callees(_Callee)
        self._credit: float = self._free_tracings
        self._has_warned = False
        self._lock = threading.RLock()  # a tracing puts its own tensors into shared objects

    def __get__(self, instance: Any, owner: Any = None) -> StaticFunction:
        if instance is None:
            return self
        if attributes_of(instance) is None:  # a class, or an object with `__slots__`
            return types.MethodType(self._with_owner, instance)  # type: ignore[return-value]
        methods = vars(instance).setdefault("_static_methods", _Methods())
        if self not in methods.bound or methods.bound[self].class_instance is not instance:
            method = types.MethodType(self.dygraph_function, instance)
            methods.bound[self] = StaticFunction(method, self.input_spec, self.full_graph)
        return methods.bound[self]

    @functools.cached_property
    def _with_owner(self) -> StaticFunction:
        """The function for owners that cannot keep their own, and come as its first argument."""
        specs = self.input_spec and [None, *self.input_spec]
        return StaticFunction(self.dygraph_function, specs, self.full_graph)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if getattr(sys.modules.get(self.__module__), self._name, None) is self:
            return self._name  # it has taken the place of the function, which has no name now
        return StaticFunction, (self.dygraph_function, self.input_spec, self.full_graph)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Return what the function would."""
        function = self.dygraph_function
        if tracing := current():
            tracing.journal.outermost().know(function)
            return state.convert(function)(*args, **kwargs)
        if state.tracer is not None:
            with Converter(Mode.PROGRAM, Journal()).active():
                return state.convert(function)(*args, **kwargs)
        if not _enabled:
            return function(*args, **kwargs)
        call = Call(self._signature, args, kwargs, self.input_spec, self._is_decorated)
        with self._lock:
            trace = self._trace_for(call)
        if isinstance(trace, _Declined):
            return self._run_eagerly(args, kwargs, trace.reason)
        tensors = [*call.tensors, *fed.tensors_in(trace.fed)]
        if not trace.fits(tensors):
            return self._run_eagerly(args, kwargs)
        rewind = trace.rewinding()
        try:
            outputs = trace.run(tensors)
        except Exception as error:
            if rewind is None:
                raise
            reason = str(error)
        else:
            return trace.finish(tensors, outputs, call.containers)
        # Eager code gets past what only a Program must refuse, or raises with all its effects.
        rewind()
        return self._run_eagerly(args, kwargs, reason)

    def _run_eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str = "") -> Any:
        # If this fails too, the mistake is not ours to report.
        result = self._callees.run(self.dygraph_function, args, kwargs)
        if reason and not self._has_warned:
            self._has_warned = True
            warnings.warn(f"to_static: {self._name} runs eagerly: {reason}", stacklevel=3)
        return result

    def _key(self, call: Call) -> Hashable:
        return call.key, tuple([fed.form_of(slot.get()) for slot in self._fed]), settings()

    def _trace_for(self, call: Call) -> Trace | _Declined:
        """Return the trace whose guards hold, or else make one."""
        key = self._key(call)
        self._credit = min(self._credit + 1 / _CALLS_PER_TRACING, self._free_tracings)
        variants = self._traces.pop(key, [])
        if variants:
            self._traces[key] = variants  # the key that was used last comes last
        replaced: list[Slot] = []
        for trace in reversed(variants):
            obstacles = trace.guards.obstacles() if trace.guards is not None else {}
            if obstacles == {}:
                self._latest_trace = trace if isinstance(trace, Trace) else self._latest_trace
                return trace
            replaced += [
                slot for slot, pair in (obstacles or {}).items() if _are_states(slot, *pair)
            ]
        if set(replaced) - self._fed.keys():
            self._fed |= dict.fromkeys(replaced)
            return self._trace_for(call)
        if self._is_charged(call, bool(variants)):
            if self._credit < 1:
                return _Declined("the Python values that it reads keep changing")
            self._credit -= 1
        trace = self._new_trace(call)
        self._traces[key] = [*variants, trace][-_MOST_VARIANTS:]
        if len(self._traces) > _MOST_SIGNATURES:
            del self._traces[next(iter(self._traces))]
        return trace

    def _is_charged(self, call: Call, is_known_signature: bool) -> bool:
        """Tell whether a new tracing may be due to Python's state, and not to the tensors."""
        return is_known_signature or not all(isinstance(x, Layer) for x in call.constants)

    def _new_trace(self, call: Call) -> Trace | _Declined:
        slots = [slot for slot in self._fed if fed.is_state(slot.get())]
        logs.note_traced(self._name, call.specs())
        self._latest = call.with_specs()
        mode, journal = Mode.FULL_GRAPH if self.full_graph else Mode.CALL, Journal()
        try:
            self._latest_trace = Trace(self.dygraph_function, call, mode, slots, journal)
            return self._latest_trace
        except Unproven as error:
            reason = str(error)
        except Exception as error:
            if self.full_graph and not is_deliberate(error):
                raise explained(error, self._name) from None
            reason = f"{error}{users_line(error)}"
        return _Declined(
            reason, Guards(journal, journal.reads.slots.keys() & journal.old, slots), call.constants
        )

    def call_for(self, input_spec: Any = None) -> Call:
        """Return the call that `input_spec` describes, else the function's own, else the latest."""
        args = checked_spec(input_spec) or self.input_spec
        if args is not None:
            return Call(self._signature, args, {})
        if self._latest is None and self._signature.parameters:
            raise ValueError(f"{self._name} has no input_spec, and has not been called")
        return Call(self._signature, *(self._latest or ((), {})))

    def get_concrete_program(self, *args: Any, **kwargs: Any) -> tuple[Trace, Trace]:
        """Trace a call with tensors or InputSpecs. The second result takes a list of tensors."""
        call = Call(self._signature, args, kwargs, self.input_spec, self._is_decorated)
        trace = self._latest_trace = self._traced(call)
        self._latest = call.with_specs()
        return trace, trace

    def _traced(self, call: Call) -> Trace:
        try:
            with using(grad_enabled=True):
                return Trace(self.dygraph_function, call, Mode.PROGRAM)
        except Exception as error:
            raise explained(error, self._name) from None

    def concrete_program_specify_input_spec(self, input_spec: Any = None) -> Trace:
        """Return the trace for `input_spec`."""
        return self._traced(self.call_for(input_spec))

    @property
    def concrete_program(self) -> Trace:
        """The trace that ran last or, before any call, the one for `input_spec`."""
        self._latest_trace = self._latest_trace or self.concrete_program_specify_input_spec()
        return self._latest_trace

    @property
    def main_program(self) -> Program:
        """The Program of `concrete_program`."""
        return self.concrete_program.main_program

    @property
    def inputs(self) -> list[Any]:
        """The descriptions of the inputs of `concrete_program`."""
        return self.concrete_program.inputs

    @property
    def outputs(self) -> list[Any]:
        """The results of `concrete_program`."""
        return self.concrete_program.outputs

    @property
    def class_instance(self) -> Any:
        """The object that this is a method of, or None."""
        return getattr(self.dygraph_function, "__self__", None)

    @property
    def code(self) -> str:
        """The function's source as it is rewritten."""
        function = inspect.unwrap(getattr(self.dygraph_function, "__func__", self.dygraph_function))
        if (found := rewritten_tree(function)) is None:
            raise OSError(f"the source of {self._name} cannot be found")
        return ast.unparse(found[0])

    def get_traced_count(self) -> int:
        """Return the number of Programs that are kept."""
        return sum(isinstance(x, Trace) for variants in self._traces.values() for x in variants)

    def rollback(self) -> Callable[..., Any]:
        """Return the plain function, and put it back on its Layer and on all the sublayers."""
        owner = self.class_instance
        for layer in owner.sublayers(include_self=True) if isinstance(owner, Layer) else ():
            for name, method in static_methods(layer).items():
                vars(layer)[name] = method.dygraph_function
        return self.dygraph_function


class _Callee(StaticFunction):
    """A function that is compiled because its caller could not be. It says nothing if it fails."""

    _free_tracings = _FREE_TRACINGS_OF_A_CALLEE

    def __init__(self, function: Callable[..., Any], callees: Callees) -> None:
        super().__init__(function)
        self._callees, self._has_warned = callees, True

    def _trace_for(self, call: Call) -> Trace | _Declined:
        if call.arrays or not call.tensors:  # an array would come to it as a tensor
            return _Declined("it does not work on tensors")
        return super()._trace_for(call)

    def _is_charged(self, call: Call, is_known_signature: bool) -> bool:
        return True


class _Methods(Machinery):
    """An object's own StaticFunctions, for those of its class. A copy starts with none."""

    def __init__(self) -> None:
        self.bound: dict[StaticFunction, StaticFunction] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Methods, ()


def _are_states(slot: Slot, old: Any, new: Any) -> bool:
    return type(slot) is not Items and fed.is_state(old) and fed.is_state(new)


def static_methods(layer: Layer) -> dict[str, StaticFunction]:
    """Return the methods of a layer that `to_static` has been applied to."""
    members = {
        name: x for owner in (*type(layer).__mro__[::-1], layer) for name, x in vars(owner).items()
    }
    return {
        name: getattr(layer, name) for name, x in members.items() if isinstance(x, StaticFunction)
    }


def to_static(
    function: Any = None,
    input_spec: Any = None,
    build_strategy: Any = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
) -> Any:
    """Make a function, or a Layer's `forward`, run as a compiled Program.

    What cannot be part of a Program runs eagerly with a warning or, with `full_graph`, is an error.
    `build_strategy` and `backend` choose among Paddle's compilers, and change nothing here.
    """
    if function is None:
        return functools.partial(to_static, input_spec=input_spec, full_graph=full_graph)
    if isinstance(function, Layer):
        vars(function)["forward"] = to_static(function.forward, input_spec, full_graph=full_graph)
        return function
    if not callable(function):
        raise ArgumentError(f"to_static: expected a function or a Layer, not {function!r:.60}")
    if isinstance(function, StaticFunction):
        function = function.dygraph_function
    return StaticFunction(function, input_spec, bool(full_graph))
