"""`OpDef`: everything that is known about an op, stated once."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import ArgumentError, DTypeError, reworded
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import attributes, dispatcher, kernels, shortcuts
from piragua._src.dispatch.kernels import Kernel
from piragua._src.dispatch.keywords import Keywords
from piragua._src.dispatch.state import OPS, state
from piragua._src.dispatch.tape import Rule
from piragua._src.dispatch.tensor import Tensor
from piragua._src.dispatch.traits import Amp, AmpRule, Effect, Tag
from piragua._src.ir.program import flatten_operands

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
_MOST_AXES = 32


class OpDef(Generic[Result]):
    """An op. Call it as a function, in any mode.

    It is made from its meta rule, whose parameters are the op's: first the operands, annotated
    `Meta`, `Meta | None` or `Sequence[Meta]`, then the attributes (see `attributes`). Its traits
    are described in `traits`. `amp_names` are Paddle's other names for it in custom lists.
    """

    operand_annotations: tuple[str, ...] = ("Meta", "Meta | None", "Sequence[Meta]")

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        accepts: Collection[DType] = dtypes.ALL,
        effects: Collection[Effect] = (),
        tags: Tag = Tag.NONE,
        amp: Amp = Amp.DEFAULT,
        amp_names: Collection[str] = (),
        is_view: bool = False,
        aliases: dict[str, str] | None = None,
    ) -> None:
        self.name = name or f"pd_op.{function.__name__}"
        self.label = self.name.rpartition(".")[2]
        self.__name__ = self.__qualname__ = function.__name__
        self.__module__, self.__doc__ = function.__module__, function.__doc__
        self.meta_rule = function
        self.accepts = frozenset(accepts)  # the dtypes of the first operand
        self.effects = frozenset(effects)
        self.tags = tags
        self.amp = AmpRule(amp, frozenset([self.label, *amp_names]))
        self.count_flops: Callable[..., Size] | None = None
        self.is_view = is_view  # whether results may share memory with the first operand
        self.rules: dict[str, Rule] = {}
        self.kernels: list[Kernel] = []
        self.decompose: Callable[..., Any] | None = None
        self.size_kernel: Kernel | None = None
        self.memo: dict[Any, dispatcher.Prepared] = {}

        code = function.__code__
        names = code.co_varnames[: code.co_argcount]
        kinds = [str(function.__annotations__.get(name)) for name in names]
        count = sum(kind in self.operand_annotations for kind in kinds)
        self.operand_names, self.attribute_names = names[:count], names[count:]
        self._names = names
        self._defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
        self._operand_kinds = kinds[:count]
        self._converters = [attributes.converter_for(kind) for kind in kinds[count:]]
        self._keywords = Keywords(function, aliases or {})
        self.is_plain = not any("None" in kind or "[" in kind for kind in self._operand_kinds)
        OPS[self.name] = self

    # Declaring the rest of the op.

    def reference(self, function: Function) -> Function:
        """Declare the kernel that serves every device and dtype. See `Kernel` for its form."""
        self.kernels.insert(0, Kernel(function))
        return function

    def register(self, kernel: Kernel) -> None:
        """Add a kernel, which is preferred to the earlier ones where it applies."""
        self.kernels.append(kernel)
        self.kernels.sort(key=lambda known: known.is_from_user)  # ours may be registered late
        self.memo.clear()
        shortcuts.forget()
        kernels.compiler.made.clear()

    def on_sizes(self, function: Function) -> Function:
        """Declare a kernel that works on arrays of Dims, so shape arithmetic stays symbolic."""
        self.size_kernel = Kernel(function)
        return function

    def decomposition(self, function: Function) -> Function:
        """Declare the op in terms of others. It stands in for a missing kernel or gradient."""
        self.decompose = function
        return function

    def flops(self, function: Function) -> Function:
        """Declare the op's arithmetic, as a function of the result's Meta and the meta rule's args.

        Only matmuls and convolutions count theirs: two for each multiplication.
        """
        self.count_flops = function
        return function

    def vjp(self, *operands: str) -> Callable[[Function], Function]:
        """Declare the gradient of `operands`, written in ops.

        The rule names what it needs: `grad`, `out`, operands, attributes, `out_meta` and `x_meta`.
        As `*options` it gets the attributes that it does not name, in order.
        What it returns is summed to the operand's shape and cast to its dtype. None means zero.
        """

        def declare(function: Function) -> Function:
            code = inspect.unwrap(function).__code__
            parameters = code.co_varnames[: code.co_argcount]
            if code.co_flags & inspect.CO_VARARGS:
                parameters += tuple(name for name in self.attribute_names if name not in parameters)
            self.rules |= dict.fromkeys(operands, Rule(function, operands, parameters))
            return function

        return declare

    # Calling it.

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> Result:
            """Run the op, or add it to the Program that is being built."""

    else:  # this saves each call a frame
        __call__ = property(operator.attrgetter("_entry"))

    @functools.cached_property
    def _entry(self) -> Callable[..., Result]:
        return shortcuts.quick(self._call) if self.is_plain and self.operand_names else self._call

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
        self, args: Sequence[Any], kwargs: Mapping[str, Any], names: Sequence[str]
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

    def checked_operands(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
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

    def _converted(self, values: Sequence[Any], rank: int) -> tuple[Any, ...]:
        converted: list[Any] = []
        try:
            for convert, value in zip(self._converters, values, strict=True):
                converted.append(convert(value, rank))
        except (TypeError, ValueError) as error:
            name = self.attribute_names[len(converted)]
            subject = "" if str(error).startswith("axis") else f"{name} "
            raise reworded(error, f"{self.label}: {subject}") from None
        return tuple(converted)

    def result_metas(
        self, metas: Sequence[Any], attrs: Sequence[Any]
    ) -> tuple[Sequence[Meta], Callable[[Any], Any]]:
        """Return the results' Metas, and the function that packs results as the op returns them."""
        try:
            for first in flatten_operands(metas[:1]):
                self.check_dtype(self._names[0], first.dtype)
            answer = self.meta_rule(*metas, *attrs)
        except (TypeError, ValueError, IndexError) as error:
            raise reworded(error, f"{self.label}: ") from None
        results = [answer] if isinstance(answer, Meta) else answer
        if any(len(meta.shape) > _MOST_AXES for meta in results):
            raise ValueError(f"{self.label}: a tensor can have at most {_MOST_AXES} axes")
        return results, dispatcher.only if isinstance(answer, Meta) else type(answer)

    def check_dtype(self, operand: str, dtype: DType) -> None:
        """Refuse a dtype that the op does not accept."""
        if dtype not in self.accepts:
            accepted = ", ".join(name for name, d in dtypes.BY_LABEL.items() if d in self.accepts)
            raise DTypeError(f"{operand} is {dtype.label}, but must be one of {accepted}")

    # What the IR asks of it.

    def infer(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Sequence[Meta] | None:
        """Return the Metas of an operation's results."""
        return self.result_metas(operands, [attrs[name] for name in self.attribute_names])[0]

    def checked_attributes(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        """Return attributes that were read from text: complete, in order and converted."""
        if len(operands) != len(self.operand_names):
            raise TypeError(f"{self.label}: takes {len(self.operand_names)} operands")
        rank = next((meta.rank for meta in flatten_operands(operands)), 0)
        values = self._converted(self._in_order((), attrs, self.attribute_names), rank)
        return dict(zip(self.attribute_names, values, strict=True))

    def replay(
        self, operands: tuple[Any, ...], attrs: tuple[Any, ...], blocks: Sequence[Any]
    ) -> Sequence[Tensor]:
        """Return the results of an operation of a Program. Its blocks come as Python functions."""
        answer = dispatcher.apply(self, operands, attrs)
        return [answer] if isinstance(answer, Tensor) else answer

    # Passing for a function.

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        signature = self._keywords.signature()
        plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        return inspect.Signature(plain)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<op {self.name}>"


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
