"""`to_static`, and the functions that it returns."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from piragua._src.core import gpu
from piragua._src.core.debugging import CompilerError
from piragua._src.core.errors import ArgumentError
from piragua._src.core.locks import new_lock
from piragua._src.core.process_state import side_effect
from piragua._src.core.trees import leaves
from piragua._src.dispatch import devices
from piragua._src.dispatch.state import state, using
from piragua._src.jit.cache import MAX_SIGNATURES, Budget, Declined, Match, TraceCache
from piragua._src.jit.callees import Callees
from piragua._src.jit.modes import Mode, current
from piragua._src.jit.records import Closing
from piragua._src.jit.semantics.calls import Converter
from piragua._src.jit.semantics.effects import is_deliberate
from piragua._src.jit.signatures import Arguments, checked_spec
from piragua._src.jit.source.rewriting import rewritten_tree
from piragua._src.jit.tracing import Trace, explained
from piragua._src.jit.watching.journal import Journal
from piragua._src.jit.watching.objects import Machinery, attributes_of
from piragua._src.nn.layer import Layer
from piragua._src.static.program import Program

_MAX_TRACINGS_FOR_STATE = 16  # at first; see `Budget`
_MAX_TRACINGS_OF_A_CALLEE = 4  # for any reason, since nobody asked for them
_enabled = True


@side_effect
def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, make every `to_static` function run as plain Python."""
    global _enabled
    if not isinstance(enable_to_static_bool, bool):
        raise ArgumentError(f"enable_to_static: expected a bool, not {enable_to_static_bool!r:.60}")
    _enabled = enable_to_static_bool


class StaticFunction(Machinery):
    """A function that runs as a Program, which is traced once for each kind of call."""

    def __init__(
        self, function: Callable[..., Any], input_spec: Any = None, full_graph: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.dygraph_function = function
        self.input_spec, self.full_graph = checked_spec(input_spec), full_graph
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._signature = inspect.signature(function)
        self._is_decorated = hasattr(function, "__wrapped__")
        mode = Mode.FULL_GRAPH if full_graph else Mode.CALL
        self._traces = TraceCache(function, self._name, mode, *self._budgets())
        self._latest_trace: Trace | None = None
        self._has_warned = False
        self._lock = new_lock()  # a tracing puts its own tensors into shared objects

    def _budgets(self) -> tuple[Budget, Budget]:
        """Return what pays for changes in the Python state, and for changes in the arguments."""
        return Budget(_MAX_TRACINGS_FOR_STATE), Budget(MAX_SIGNATURES)

    @functools.cached_property
    def _own_callees(self) -> Callees:
        return Callees(_Callee)

    def _callees(self) -> Callees:
        return self._own_callees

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
        if (tracing := current()) and state.convert is not None:
            tracing.journal.outermost().know(function)
            return state.convert(function)(*args, **kwargs)
        if state.tracer is not None:
            converter = Converter(Mode.PROGRAM, Journal())
            with converter.active():
                return converter(function)(*args, **kwargs)
        if not _enabled:
            return function(*args, **kwargs)
        if gpu.loaded and devices.involve_gpu(leaves((args, kwargs))) != state.traces_for_gpu:
            with using(traces_for_gpu=not state.traces_for_gpu):
                return self(*args, **kwargs)
        arguments, is_exact = self._arguments(args, kwargs), False
        while True:
            try:
                with self._lock:
                    found = self._find(arguments, is_exact)
                if arguments.records and isinstance(found, Match):
                    found.trace.check_records(arguments)
            except Closing as closing:
                self._traces.classes.close(closing.records)
                arguments = self._arguments(args, kwargs)
                continue
            if isinstance(found, Declined):
                return self._run_eagerly(args, kwargs, found.reason)
            trace, tensors, values = found
            self._latest_trace = trace
            if not trace.fits(tensors):
                return self._run_eagerly(args, kwargs)
            rewind = trace.rewinding()
            try:
                outputs = trace.run(tensors, values)
            except Exception as error:
                if rewind is None or isinstance(error, CompilerError):
                    raise
                reason = str(error)
                is_exact = trace.preamble is not None and not is_deliberate(error)
            else:
                return trace.finish(tensors, outputs, values, arguments.containers)
            rewind()
            if not is_exact:  # else the Program may have failed only for its unknowns
                # Eager code gets past what only a Program must refuse, or raises with its effects.
                return self._run_eagerly(args, kwargs, reason)

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        spec, classes = self.input_spec, self._traces.classes
        return Arguments(self._signature, args, kwargs, spec, self._is_decorated, classes)

    def _find(self, arguments: Arguments, is_exact: bool) -> Match | Declined:
        return self._traces.find(arguments, is_exact)

    def _run_eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str = "") -> Any:
        # If this fails too, the mistake is not ours to report.
        result = self._callees().run(self.dygraph_function, args, kwargs)
        if reason and not self._has_warned:
            self._has_warned = True
            warnings.warn(f"to_static: {self._name} runs eagerly: {reason}", stacklevel=3)
        return result

    def call_for(self, input_spec: Any = None) -> Arguments:
        """Return the call that `input_spec` describes, else the function's own, else the latest."""
        args = checked_spec(input_spec) or self.input_spec
        if args is not None:
            return Arguments(self._signature, args, {})
        latest = self._traces.latest
        if latest is None and self._signature.parameters:
            raise ValueError(f"{self._name} has no input_spec, and has not been called")
        return Arguments(self._signature, *(latest.with_specs() if latest else ((), {})))

    def get_concrete_program(self, *args: Any, **kwargs: Any) -> tuple[Trace, Trace]:
        """Trace a call with tensors or InputSpecs. The second result takes a list of tensors."""
        call = Arguments(self._signature, args, kwargs, self.input_spec, self._is_decorated)
        trace = self._latest_trace = self._traced(call)
        self._traces.latest = call.description()
        return trace, trace

    def _traced(self, call: Arguments) -> Trace:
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
        """The results of `main_program`."""
        return self.concrete_program.main_outputs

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
        return len(self._traces)

    def rollback(self) -> Callable[..., Any]:
        """Return the plain function, and put it back on its Layer and on all the sublayers."""
        owner = self.class_instance
        for layer in owner.sublayers(include_self=True) if isinstance(owner, Layer) else ():
            for name, method in static_methods(layer).items():
                vars(layer)[name] = method.dygraph_function
        return self.dygraph_function


class _Callee(StaticFunction):
    """A function that is compiled because its caller could not be. It says nothing if it fails."""

    def __init__(self, function: Callable[..., Any], callees: Callees) -> None:
        super().__init__(function)
        self._shared_callees = weakref.ref(callees)  # they hold this, and must not form a cycle
        self._has_warned = True

    def _budgets(self) -> tuple[Budget, Budget]:
        budget = Budget(_MAX_TRACINGS_OF_A_CALLEE)
        return budget, budget

    def _callees(self) -> Callees:
        return self._shared_callees() or self._own_callees

    def _find(self, arguments: Arguments, is_exact: bool) -> Match | Declined:
        if arguments.arrays or not arguments.tensors:  # an array would come to it as a tensor
            return Declined("it does not work on tensors")
        return super()._find(arguments, is_exact)


class _Methods(Machinery):
    """An object's own StaticFunctions, for those of its class. A copy starts with none."""

    def __init__(self) -> None:
        self.bound: dict[StaticFunction, StaticFunction] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Methods, ()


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
    property: bool = False,
) -> Any:
    """Make a function, or a Layer's `forward`, run as a compiled Program.

    What cannot be part of a Program runs eagerly with a warning or, with `full_graph`, is an error.
    `build_strategy` and `backend` choose among Paddle's compilers, and change nothing here.
    A `property` gives a constant and has no Program, so it stays as it is and is not saved.
    """
    if property:
        return (lambda function: function) if function is None else function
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
