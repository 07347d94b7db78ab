"""The vocabulary of the op tables. `table/__init__.py` says how to add an op with it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from piragua._src.core import gpu
from piragua._src.core.extras import is_extra
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OpDef, Symbolic, Tensor, structure
from piragua._src.formats.kinds import AttributeKind, is_hint, kind_of
from piragua._src.formats.model import Step, UnsupportedOps
from piragua._src.ir.program import Operation
from piragua._src.ops import basic

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclasses.dataclass(eq=False)
class Form:
    """An op as files state it, and the function that gives it meaning."""

    name: str
    function: Callable[..., Any]
    operands: tuple[str, ...]
    attributes: dict[str, AttributeKind | None]
    results: int = 1  # in a file; the function gives the leading ones, and the rest are never made
    by_position: bool = False  # whether the function has its own names for the attributes

    @classmethod
    def of(cls, function: Callable[..., Any], name: str, results: int = 1, **kinds: Any) -> Form:
        """Return the form whose operands and attributes are the parameters of `function`."""
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        kinds |= {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
        operands = tuple(p.name for p in parameters if p.name not in kinds)
        return cls(name, function, operands, {k: kind_of(x) for k, x in kinds.items()}, results)

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """The value of each operand or attribute that a file may leave out."""
        parameters = inspect.signature(self.function).parameters.values()
        names = [*self.operands, *self.attributes] if self.by_position else None
        pairs = zip(names or [p.name for p in parameters], parameters, strict=False)
        return {name: p.default for name, p in pairs if p.default is not p.empty}

    @functools.cached_property
    def hints(self) -> frozenset[str]:
        """The operands and attributes that the function declares it does not read."""
        if self.by_position:
            return frozenset()
        parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        return frozenset(p.name for p in parameters if is_hint(p.annotation))

    def step(self, given: Mapping[str, Any], results: Sequence[Any], location: str) -> Step:
        """Return the call for the operands and attributes that a file gives."""
        values = dict.fromkeys(self.operands) | self.defaults | dict(given)
        if missing := [name for name in self.attributes if name not in values]:
            raise ValueError(f"it is damaged: {self.name} lacks the attribute {missing[0]}")
        # The variable of a hint need not have a value.
        args = [None if name in self.hints else values[name] for name in self.operands]
        keywords = {name: values[name] for name in self.attributes}
        if self.by_position:
            return Step(self.function, [*args, *keywords.values()], {}, results, location)
        return Step(self.function, args, keywords, results, location)


def report_unread(
    op: str, attrs: Mapping[str, Any], read: Collection[str], unsupported: UnsupportedOps
) -> None:
    """Report each attribute that could matter and that nothing has asked for."""
    unread = (name for name in attrs if name not in read and not is_extra(name, attrs[name]))
    unsupported.options.update(f"{op}.{name}" for name in unread)


def _parameters(function: Callable[..., Any]) -> tuple[list[Parameter], list[Parameter]]:
    """Return the operands and the attributes of a meaning."""
    every = inspect.signature(function, eval_str=True).parameters.values()
    attributes = [p for p in every if p.kind is p.KEYWORD_ONLY]
    return [p for p in every if p.kind is not p.KEYWORD_ONLY], attributes


def _taking(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    operands, attributes = _parameters(function)

    def apply(*values: Any, **attrs: Any) -> Any:
        given = dict(zip(names, values, strict=True))
        return function(*[given.get(p.name) for p in operands], **attrs)

    listed = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    apply.__signature__ = inspect.Signature(listed + attributes)  # type: ignore[attr-defined]
    return apply


def chained(first: Callable[..., Any], *stages: Callable[..., Any]) -> Callable[..., Any]:
    """Return the meaning of a fused op: each stage takes the result so far as its first operand.

    The op has the other operands of all the functions, in order, and all their attributes.
    """
    plan = [(first, *_parameters(first))]
    for stage in stages:
        operands, attributes = _parameters(stage)
        plan.append((stage, operands[1:], attributes))

    def apply(*values: Any, **attrs: Any) -> Any:
        waiting = iter(values)
        so_far: list[Any] = []
        for function, operands, attributes in plan:
            own = {p.name: attrs[p.name] for p in attributes if p.name in attrs}
            so_far = [function(*so_far, *itertools.islice(waiting, len(operands)), **own)]
        return so_far[0]

    listed = [p for _, operands, _ in plan for p in operands]
    named = {p.name: p for _, _, attributes in plan for p in attributes}
    apply.__signature__ = inspect.Signature([*listed, *named.values()])  # type: ignore[attr-defined]
    return apply


def _known_elements(operand: Any) -> list[Any] | None:
    if not isinstance(operand, Symbolic):
        return np.ravel(
            gpu.to_host(operand._array) if isinstance(operand, Tensor) else operand
        ).tolist()
    match operand._value.producer:
        case Operation(basic.full, _, {"value": value}) if operand.meta.numel == 1:
            return [value]
        case Operation(structure.constant, _, {"value": literal}):
            return literal.array.ravel().tolist()
    return None


def number_in(operand: Any) -> Any:
    """Return the number that a one-element operand is known to hold, or else the operand.

    A weight stays a tensor, since it may be trained.
    """
    known = _known_elements(operand) if isinstance(operand, Symbolic) else None
    return known[0] if known and len(known) == 1 else operand


def is_computed(operand: Any) -> bool:
    """Tell whether only a run gives the elements of an operand."""
    return isinstance(operand, Symbolic) and _known_elements(operand) is None


def numbers_in(operand: Any) -> list[Any]:
    """Return the elements of an operand that must be a constant or a weight."""
    known = _known_elements(operand)
    if known is None:
        raise NotImplementedError("no support for a computed tensor in place of a constant")
    return known


class Written(NamedTuple):
    """An op for the file. Its leading results are the primitive's, unless `then` is used."""

    form: Form
    operands: tuple[Any, ...]
    attrs: dict[str, Any]
    metas: Sequence[Meta] = ()
    finish: Callable[..., Any] | None = None

    def then(self, finish: Callable[..., Any], *metas: Meta) -> Written:
        """Say that the op's leading results have `metas`, and that `finish` makes ours of them."""
        return self._replace(metas=metas, finish=finish)


class Table:
    """The ops of one file format: what each means, and how each of our primitives is written."""

    def __init__(self) -> None:
        self.forms: dict[str, Form] = {}
        self.writers: dict[OpDef[Any], Callable[..., Any]] = {}

    def _declare(self, form: Form) -> None:
        if self.forms.setdefault(form.name, form) is not form:
            raise TypeError(f"the op {form.name} is declared twice")

    def reads(
        self, *names: str, results: int = 1, operands: Sequence[str] = (), **kinds: Any
    ) -> Callable[[Function], Function]:
        """Declare the meaning of ops: operands come first, and attributes are keyword-only.

        `kinds` makes attributes of the function's last operands, where one op differs so from
        another. `operands` names those that the op has, in its order, where the function has more
        or another.
        """

        def declare(function: Function) -> Function:
            for name in names:
                taking = _taking(function, operands) if operands else function
                self._declare(Form.of(taking, name, results, **kinds))
            return function

        return declare

    def same(
        self, name: str, function: Callable[..., Any], /, *operands: str, **attributes: Any
    ) -> None:
        """Declare an op that is `function`, given the operands and then the attributes in order.

        If the function is a primitive with just those parameters, this also writes it.
        """
        kinds = {attribute: kind_of(annotation) for attribute, annotation in attributes.items()}
        self._declare(Form(name, function, operands, kinds, by_position=True))
        if isinstance(function, OpDef):
            count = len(operands)
            if len(function.operand_names + function.attribute_names) == count + len(kinds):
                self.writers[function] = lambda *args: self.written(
                    name, *args[:count], **dict(zip(kinds, args[count:], strict=True))
                )

    def written(self, name: str, /, *operands: Any, **attrs: Any) -> Written:
        """Return the op `name`. An operand may be a tensor, a list, sizes, a number or None."""
        forms = self.forms
        form = forms.get(name) or dataclasses.replace(forms[name.removesuffix("_")], name=name)
        operands += (None,) * (len(form.operands) - len(operands))
        attrs = form.defaults | attrs
        return Written(form, operands, {key: attrs[key] for key in form.attributes})

    def writes(self, *ops: OpDef[Any]) -> Callable[[Function], Function]:
        """Declare how primitives are saved.

        The rule takes the primitive's parameters. It returns `written(...)`, or else the result of
        other ops, which are saved in their turn.
        """

        def declare(rule: Function) -> Function:
            self.writers.update(dict.fromkeys(ops, rule))
            return rule

        return declare

    def writes_as(self, op: OpDef[Any], name: str, /, **fixed: Any) -> None:
        """Save a primitive as the op `name`. What that op has no attribute for is an operand."""

        @self.writes(op)
        def _(*args: Any) -> Written:
            given = dict(zip(op.operand_names + op.attribute_names, args, strict=True))
            operands = [x for key, x in given.items() if key not in self.forms[name].attributes]
            return self.written(name, *operands, **given, **fixed)


# Paddle's table. Its ops are PIR's, and `rows` maps those of a ProgramDesc onto them.

PADDLE = Table()
FORMS, WRITERS = PADDLE.forms, PADDLE.writers
reads, same = PADDLE.reads, PADDLE.same
writes, writes_as, written = PADDLE.writes, PADDLE.writes_as, PADDLE.written

ONEDNN_PREFIX = "onednn_op."  # such an op is its namesake, unless it is declared with this prefix
OWN_PREFIX = "piragua."


def own(op: OpDef[Any]) -> Callable[..., Any]:
    """Declare a primitive that is saved under its own name, and return the rule for that.

    Its attributes must be integers, sizes or None, which are saved as operands.
    """
    same(OWN_PREFIX + op.label, op, *op.operand_names, *op.attribute_names)
    return WRITERS[op]
