"""`Primitive`: what is declared about an op. `OpDef` adds the way to call it."""

from __future__ import annotations

import dataclasses
import inspect
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import DTypeError, reworded
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import cache
from piragua._src.dispatch.kernels import Kernel
from piragua._src.dispatch.traits import Amp, AmpRule, Effect, Tag
from piragua._src.ir.definition import Definition
from piragua._src.ir.program import flatten_operands

Function = TypeVar("Function", bound=Callable[..., Any])
Operands: TypeAlias = "tuple[Any, ...]"  # tensors or Metas; a tuple of them for a list; or None
Attrs: TypeAlias = "tuple[Any, ...]"
Packer: TypeAlias = Callable[[Any], Any]  # gives results the op's form: one, a tuple or a list
MAX_AXES = 32

only: Packer = operator.itemgetter(0)


@dataclasses.dataclass(frozen=True)
class GradientRule:
    """Gives the gradients of some operands. The tape keeps only what its parameters name."""

    function: Callable[..., Any]
    operands: tuple[str, ...]
    parameters: tuple[str, ...]


class Workload(NamedTuple):
    """One eager call of an op, as its `Payoff` sees it."""

    args: dict[str, Any]  # the operands' Metas and the attributes, by name and in order
    result: Meta
    device: int | None

    @property
    def operands(self) -> list[Meta]:
        """The Metas of the operands that are present."""
        return [x for x in flatten_operands(self.args.values()) if isinstance(x, Meta)]

    @property
    def counts(self) -> list[int]:
        """The number of elements of each operand, and then of the result."""
        return [int(meta.numel) for meta in (*self.operands, self.result)]


class Payoff(NamedTuple):
    """When generated code pays for an eager call of an op, and how that code is made."""

    pays: Callable[[Workload], bool]
    # The lengths that the code is specialised on. All others are its arguments at run time.
    fixed: Callable[[Workload], Collection[Size]] | None = None
    # A function to compile in place of the op, and its arguments: the operands' Metas, settings,
    # and arrays that are passed at run time. It serves an op whose attributes hold sizes.
    form: Callable[[Workload], tuple[Callable[..., Any], Sequence[Any]]] | None = None
    # The attributes that hold sizes which the code reads at run time, so new ones compile nothing.
    varying: Collection[str] = ()
    # A kernel on the call and its operands' arrays, for an op that needs no Program compiled.
    kernel: Callable[..., Any] | None = None


class Primitive(Definition):
    """An op's signature, meta rule, traits, kernels and gradient rules.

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
        is_interface: bool = False,
        payoff: Payoff | None = None,
    ) -> None:
        self.name = name or f"pd_op.{function.__name__}"
        self.__name__ = self.__qualname__ = function.__name__
        self.__module__, self.__doc__ = function.__module__, function.__doc__
        self.meta_rule = function
        self.accepts = frozenset(accepts)  # the dtypes of the first operand
        self.effects = frozenset(effects)
        self.tags = tags
        self.amp = AmpRule(amp, frozenset([self.label, *amp_names]))
        self.count_flops: Callable[..., Size] | None = None
        self.is_view = is_view  # whether results may share memory with the first operand
        self.is_interface = is_interface
        self.rules: dict[str, GradientRule] = {}
        self.add_gradient: Callable[..., None] | None = None
        self.kernels: list[Kernel] = []
        self.decompose: Callable[..., Any] | None = None
        self.size_kernel: Kernel | None = None
        self.payoff = payoff  # without one, eager calls use only the reference kernel

        code = function.__code__
        self._names = names = code.co_varnames[: code.co_argcount]
        self._kinds = [str(function.__annotations__.get(name)) for name in names]
        count = sum(kind in self.operand_annotations for kind in self._kinds)
        self.operand_names, self.attribute_names = names[:count], names[count:]
        self._operand_kinds = self._kinds[:count]
        self.is_plain = not any("None" in kind or "[" in kind for kind in self._operand_kinds)

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    # Declaring the rest of the op.

    def reference(self, function: Function) -> Function:
        """Declare the kernel that serves every device and dtype. See `Kernel` for its form."""
        self.kernels.insert(0, Kernel(function))
        return function

    def register(self, kernel: Kernel) -> None:
        """Add a kernel, which is preferred to the earlier ones where it applies."""
        self.kernels.append(kernel)
        self.kernels.sort(key=lambda known: known.is_from_user)  # ours may be registered late
        cache.clear()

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
            self.rules |= dict.fromkeys(operands, GradientRule(function, operands, parameters))
            return function

        return declare

    def vjp_in_place(self, function: Function) -> Function:
        """Declare what adds the gradient of the only operand to the total so far, on the host.

        It gets the total's array, the result's gradient and the attributes. It serves an op that
        reads a small part, whose rule would fill a whole tensor each time.
        """
        self.add_gradient = function
        return function

    # What a call's Metas decide.

    def result_metas(
        self, metas: Sequence[Any], attrs: Sequence[object]
    ) -> tuple[Sequence[Meta], Packer]:
        """Return the results' Metas, and the function that packs results as the op returns them."""
        try:
            for first in flatten_operands(metas[:1]):
                self.check_dtype(self._names[0], first.dtype)
            answer = self.meta_rule(*metas, *attrs)
        except (TypeError, ValueError, IndexError) as error:
            raise reworded(error, f"{self.label}: ") from None
        results = [answer] if isinstance(answer, Meta) else answer
        if any(len(meta.shape) > MAX_AXES for meta in results):
            raise ValueError(f"{self.label}: a tensor can have at most {MAX_AXES} axes")
        return results, only if isinstance(answer, Meta) else type(answer)

    def check_dtype(self, operand: str, dtype: DType) -> None:
        """Refuse a dtype that the op does not accept."""
        if dtype not in self.accepts:
            accepted = ", ".join(name for name, d in dtypes.BY_LABEL.items() if d in self.accepts)
            raise DTypeError(f"{operand} is {dtype.label}, but must be one of {accepted}")

    def infer(self, operands: Sequence[Any], attrs: Mapping[str, object]) -> Sequence[Meta] | None:
        """Return the Metas of an operation's results."""
        return self.result_metas(operands, [attrs[name] for name in self.attribute_names])[0]
