"""`OpDef`: everything that is known about an op, stated once, and the way to call it."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

from piragua._src.core import signatures
from piragua._src.core.errors import ArgumentError, reworded
from piragua._src.core.meta import Meta
from piragua._src.dispatch import attributes, dispatcher
from piragua._src.dispatch.calls import cached
from piragua._src.dispatch.keywords import Keywords
from piragua._src.dispatch.primitive import Attrs, Operands, Primitive
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import Tensor
from piragua._src.ir.program import Operation, flatten_operands

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

OPS: dict[str, OpDef[Any]] = {}  # every op, by its name in a Program


class OpDef(Primitive, Generic[Result]):
    """An op. Call it as a function, in any mode. The options are those of `Primitive`."""

    reads_numbers = False  # whether the value of a number as an operand decides which ops run

    def __init__(
        self, function: Callable[..., Any], *, aliases: dict[str, str] | None = None, **options: Any
    ) -> None:
        super().__init__(function, **options)
        defaults = function.__defaults__ or ()
        self._source = function
        self._defaults = dict(zip(self._names[::-1], defaults[::-1], strict=False))
        attribute_kinds = self._kinds[len(self.operand_names) :]
        self._converters = [attributes.converter_for(kind) for kind in attribute_kinds]
        self._keywords = Keywords(function, aliases or {})
        OPS[self.name] = self

    # Calling it.

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Result:
            """Run the op, or add it to the Program that is being built."""

    else:  # this saves each call a frame
        __call__ = property(operator.attrgetter("_entry"))

    @functools.cached_property
    def _entry(self) -> Callable[..., Result]:
        if self.is_plain and self.operand_names:
            return cached(self._call, 0 if self.reads_numbers else len(self.operand_names))
        return self._call

    def _call(self, *args: Any, **kwargs: Any) -> Result:
        if state.amp is not None:
            return state.amp.call(self, self.amp, args, kwargs)
        if kwargs or len(args) != len(self._names):
            return self._keywords.call(self._call_by_name, args, kwargs)
        count = len(self.operand_names)
        operands = self.checked_operands(args[:count])
        if not self._converters:
            return dispatcher.apply(self, operands, ())
        tensors = operands if self.is_plain else flatten_operands(operands)
        attrs = self._converted(args[count:], len(tensors[0].meta.shape) if tensors else 0)
        return dispatcher.apply(self, operands, attrs)

    def _call_by_name(self, *args: Any, **kwargs: Any) -> Result:
        return self(*self._in_order(args, kwargs, self._names))

    def _in_order(
        self, args: Sequence[object], kwargs: Mapping[str, object], names: Sequence[str]
    ) -> list[Any]:
        rest = names[len(args) :]
        if len(args) > len(names):
            raise TypeError(f"{self.label}: takes {len(names)} arguments, not {len(args)}")
        for name in kwargs:
            if name not in rest:
                raise TypeError(f"{self.label}: unexpected or repeated argument {name!r}")
        try:
            return [*args, *[kwargs[n] if n in kwargs else self._defaults[n] for n in rest]]
        except KeyError as missing:
            raise TypeError(f"{self.label}: missing the argument {missing}") from None

    def checked_operands(self, operands: Operands) -> Operands:
        """Return the operands as the dispatcher takes them. Families add promotion here."""
        if self.is_plain and all([isinstance(operand, Tensor) for operand in operands]):
            return operands
        checked = []
        for name, kind, given in zip(self._names, self._operand_kinds, operands, strict=False):
            is_list = "[" in kind
            if is_list and not isinstance(given, (list, tuple)):
                raise ArgumentError(f"{self.label}: {name} must be a list of Tensors")
            for item in given if is_list else [given]:
                if not (isinstance(item, Tensor) or (item is None and "None" in kind)):
                    found = type(item).__name__
                    raise ArgumentError(f"{self.label}: {name} must be a Tensor, not {found}")
            checked.append(tuple(given) if is_list else given)
        return tuple(checked)

    def _converted(self, values: Sequence[object], rank: int) -> tuple[Any, ...]:
        converted: list[object] = []
        try:
            for convert, value in zip(self._converters, values, strict=True):
                converted.append(convert(value, rank))
        except (TypeError, ValueError) as error:
            name = self.attribute_names[len(converted)]
            subject = "" if str(error).startswith("axis") else f"{name} "
            raise reworded(error, f"{self.label}: {subject}") from None
        return tuple(converted)

    # What the IR asks of it.

    def checked_attributes(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        """Return attributes that were read from text: complete, in order and converted."""
        if len(operands) != len(self.operand_names):
            raise TypeError(f"{self.label}: takes {len(self.operand_names)} operands")
        rank = next((meta.rank for meta in flatten_operands(operands)), 0)
        values = self._converted(self._in_order((), attrs, self.attribute_names), rank)
        return dict(zip(self.attribute_names, values, strict=True))

    def replay(
        self, operands: Operands, attrs: Attrs, blocks: Sequence[Callable[..., Any]]
    ) -> Sequence[Tensor]:
        """Return the results of an operation of a Program. Its blocks come as Python functions."""
        answer = dispatcher.apply(self, operands, attrs)
        return [answer] if isinstance(answer, Tensor) else answer

    # Its public form.

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        return signatures.deferred(self._signature)

    def _signature(self) -> inspect.Signature:
        signature = self._keywords.signature()
        plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        return inspect.Signature(plain)

    @functools.cached_property
    def function(self) -> Callable[..., Result]:
        """The plain Python function that users get. Its attribute `op` leads back here."""
        entry = self._entry

        def uncached(*args: Any, **kwargs: Any) -> Result:
            return entry(*args, **kwargs)

        function = entry if inspect.isfunction(entry) else uncached
        functools.update_wrapper(function, self._source, ("__module__", "__doc__"), ())
        function.__name__ = function.__qualname__ = self.__name__
        function.__annotations__ = {}
        vars(function).update(op=self, __signature__=self.__signature__)
        return function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)  # for a user's op

    def __reduce__(self) -> str:
        return self.__qualname__


def publish(namespace: dict[str, Any]) -> None:
    """Put functions in place of the ops that a public module has imported."""
    ops = {name: x for name, x in namespace.items() if isinstance(x, OpDef)}
    for name, definition in ops.items():
        function = namespace[name] = definition.function
        if "._src." in function.__module__:  # pickle looks a function up by these
            function.__module__ = namespace["__name__"]
            is_there = ops.get(definition.__name__) is definition
            function.__qualname__ = definition.__name__ if is_there else name


def opdef_of(operation: Operation) -> OpDef[Any]:
    """Return the op that an operation applies. Only segments and the file writer's have none."""
    assert isinstance(operation.definition, OpDef), operation.definition.name
    return operation.definition


def op_of(function: object) -> OpDef[Any] | None:
    """Return the op that `function` is, or is the public form of."""
    if isinstance(function, OpDef):
        return function
    found = vars(function).get("op") if inspect.isfunction(function) else None
    is_own = isinstance(found, OpDef) and found.function is function  # `wraps` copies attributes
    return found if is_own else None


class _Declare(Protocol):
    @overload
    def __call__(self, rule: Callable[..., Meta], /) -> OpDef[Tensor]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, rule: Callable[..., list[Meta]], /) -> OpDef[list[Tensor]]: ...
    @overload
    def __call__(self, rule: Callable[..., tuple[Any, ...]], /) -> OpDef[tuple[Tensor, ...]]: ...


def op(**options: Any) -> _Declare:
    """Make an op from its meta rule. The options are `OpDef`'s."""
    return functools.partial(OpDef, **options)
