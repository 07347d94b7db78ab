"""The vocabulary of the op table. `table/__init__.py` says how to add an op with it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from piragua._src.core import gpu
from piragua._src.core.dtypes import DType
from piragua._src.core.extras import is_extra
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OpDef, Symbolic, Tensor, structure
from piragua._src.formats.model import Gaps, Step
from piragua._src.ir.program import Operation
from piragua._src.ops import basic

Function = TypeVar("Function", bound=Callable[..., Any])


class Kind(NamedTuple):
    """How PIR JSON stores an attribute. Paddle refuses a file that has another kind."""

    tag: str
    is_list: bool = False


Bool: TypeAlias = Annotated[bool, Kind("0.a_bool")]
Text: TypeAlias = Annotated[str, Kind("0.a_str")]
I32: TypeAlias = Annotated[int, Kind("0.a_i32")]
I64: TypeAlias = Annotated[int, Kind("0.a_i64")]
F32: TypeAlias = Annotated[float, Kind("0.a_f32")]
F64: TypeAlias = Annotated[float, Kind("0.a_f64")]
I32s: TypeAlias = Annotated[Sequence[int], Kind("0.a_i32", is_list=True)]
I64s: TypeAlias = Annotated[Sequence[int], Kind("0.a_i64", is_list=True)]
F32s: TypeAlias = Annotated[Sequence[float], Kind("0.a_f32", is_list=True)]
F64s: TypeAlias = Annotated[Sequence[float], Kind("0.a_f64", is_list=True)]
IntArray: TypeAlias = Annotated[Sequence[int], Kind("1.a_intarray")]
Type: TypeAlias = Annotated[DType, Kind("1.a_dtype")]
MaybeType: TypeAlias = Annotated[DType | None, Kind("1.a_dtype")]
Place: TypeAlias = Annotated[None, Kind("1.a_place")]


@dataclasses.dataclass(eq=False)
class Form:
    """One of Paddle's ops as files state it, and the function that gives it meaning."""

    name: str
    function: Callable[..., Any]
    operands: tuple[str, ...]
    attributes: dict[str, Kind | None]
    results: int = 1  # in a file; the function gives the leading ones, and the rest are never made
    by_position: bool = False  # whether the function has its own names for the attributes

    @classmethod
    def of(cls, function: Callable[..., Any], name: str, results: int = 1) -> Form:
        """Return the form whose operands and attributes are the parameters of `function`."""
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        operands = tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)
        kinds = {p.name: _kind(p.annotation) for p in parameters if p.kind is p.KEYWORD_ONLY}
        return cls(name, function, operands, kinds, results)

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """The value of each operand or attribute that a file may leave out."""
        parameters = inspect.signature(self.function).parameters.values()
        pairs = zip([*self.operands, *self.attributes], parameters, strict=False)
        return {name: p.default for name, p in pairs if p.default is not p.empty}

    def step(self, given: Mapping[str, Any], results: Sequence[Any], location: str) -> Step:
        """Return the call for the operands and attributes that a file gives."""
        values = dict.fromkeys(self.operands) | self.defaults | dict(given)
        if missing := [name for name in self.attributes if name not in values]:
            raise ValueError(f"it is damaged: {self.name} lacks the attribute {missing[0]}")
        args = [values[name] for name in self.operands]
        keywords = {name: values[name] for name in self.attributes}
        if self.by_position:
            return Step(self.function, [*args, *keywords.values()], {}, results, location)
        return Step(self.function, args, keywords, results, location)


def _kind(annotation: Any) -> Kind | None:
    return getattr(annotation, "__metadata__", [None])[0]


def report_unread(op: str, attrs: Mapping[str, Any], read: Collection[str], gaps: Gaps) -> None:
    """Report each attribute that could matter and that nothing has asked for."""
    unread = (name for name in attrs if name not in read and not is_extra(name, attrs[name]))
    gaps.options.update(f"{op}.{name}" for name in unread)


# Reading PIR.

FORMS: dict[str, Form] = {}


def reads(*names: str, results: int = 1) -> Callable[[Function], Function]:
    """Declare the meaning of PIR ops: operands come first, and attributes are keyword-only."""

    def declare(function: Function) -> Function:
        FORMS.update({name: Form.of(function, name, results) for name in names})
        return function

    return declare


def same(name: str, function: Callable[..., Any], /, *operands: str, **attributes: Any) -> None:
    """Declare a PIR op that is `function`, given the operands and then the attributes in order.

    If the function is a primitive with just those parameters, this also writes it.
    """
    kinds = {attribute: _kind(annotation) for attribute, annotation in attributes.items()}
    FORMS[name] = Form(name, function, operands, kinds, by_position=True)
    if isinstance(function, OpDef):
        count = len(operands)
        if len(function.operand_names + function.attribute_names) == count + len(kinds):
            WRITERS[function] = lambda *args: written(
                name, *args[:count], **dict(zip(kinds, args[count:], strict=True))
            )


OWN_PREFIX = "piragua."


def own(op: OpDef[Any]) -> Callable[..., Any]:
    """Declare a primitive that is saved under its own name, and return the rule for that.

    Its attributes must be integers, sizes or None, which are saved as operands.
    """
    same(OWN_PREFIX + op.label, op, *op.operand_names, *op.attribute_names)
    return WRITERS[op]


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


def numbers_in(operand: Any) -> list[Any]:
    """Return the elements of an operand that must be a constant or a weight."""
    known = _known_elements(operand)
    if known is None:
        raise NotImplementedError("no support for a computed tensor in place of a constant")
    return known


# Writing PIR.

WRITERS: dict[OpDef[Any], Callable[..., Any]] = {}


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


def written(name: str, /, *operands: Any, **attrs: Any) -> Written:
    """Return the PIR op `name`. An operand may be a tensor, a list, sizes, a number or None."""
    form = FORMS.get(name) or dataclasses.replace(FORMS[name.removesuffix("_")], name=name)
    operands += (None,) * (len(form.operands) - len(operands))
    return Written(form, operands, {key: (form.defaults | attrs)[key] for key in form.attributes})


def writes(*ops: OpDef[Any]) -> Callable[[Function], Function]:
    """Declare how primitives are saved.

    The rule takes the primitive's parameters. It returns `written(...)`, or else the result of
    other ops, which are saved in their turn.
    """

    def declare(rule: Function) -> Function:
        WRITERS.update(dict.fromkeys(ops, rule))
        return rule

    return declare


# Reading ProgramDesc.


@dataclasses.dataclass
class LegacyOp:
    """An op of a ProgramDesc. Slots that hold no variable are left out."""

    inputs: dict[str, list[Any]]
    outputs: dict[str, list[Any]]
    attrs: dict[str, Any]
    version: int  # of the Paddle that wrote it: 2006002 for 2.6.2, and 0 if the file does not say


class Origin(NamedTuple):
    """Where a legacy op keeps an argument. `find` gives None if the op does not have it."""

    find: Callable[[LegacyOp], Any]
    names: tuple[str, ...] = ()  # the slots and attributes that this accounts for


def slot(name: str) -> Origin:
    """The tensor in an input slot."""
    return Origin(lambda op: op.inputs.get(name, [None])[0], (name,))


def slots(name: str) -> Origin:
    """The list of tensors in an input slot."""
    return Origin(lambda op: op.inputs.get(name), (name,))


def output(name: str) -> Origin:
    """What an output slot holds before the op, which changes it in place."""
    return Origin(lambda op: op.outputs.get(name, [None])[0])


def attr(name: str) -> Origin:
    """An attribute."""
    return Origin(lambda op: op.attrs.get(name), (name,))


def fixed(value: Any) -> Origin:
    """A value that the op's name implies."""
    return Origin(lambda op: value)


def written_before(major: int, minor: int) -> Origin:
    """Whether the file is from an earlier Paddle than this, in which the op may have differed."""
    return Origin(lambda op: op.version < major * 1_000_000 + minor * 1_000)


def known_to_be_before(major: int, minor: int) -> Origin:
    """As `written_before`, but false if the file does not say: a nightly build writes 0."""
    return Origin(lambda op: op.version > 0 and written_before(major, minor).find(op))


def first_present(*origins: Origin) -> Origin:
    """The first of `origins` that the op has."""

    def find(op: LegacyOp) -> Any:
        return next((x for origin in origins if (x := origin.find(op)) is not None), None)

    return Origin(find, tuple(name for origin in origins for name in origin.names))


def together(*origins: Origin) -> Origin:
    """A list of what each of `origins` gives."""
    return Origin(lambda op: [origin.find(op) for origin in origins], first_present(*origins).names)


def first_filled(*origins: Origin) -> Origin:
    """The first of `origins` that the op has, passing over an empty list or text."""

    def find(op: LegacyOp) -> Any:
        found = (origin.find(op) for origin in origins)
        return next((x for x in found if x not in (None, "", [])), None)

    return Origin(find, first_present(*origins).names)


class Row(NamedTuple):
    """How a legacy op maps onto a Form."""

    form: Form
    origins: dict[str, Origin]  # for each operand and attribute of the form
    outputs: Sequence[str]  # the slot of each result; one that holds a list ends in "[]"
    known: frozenset[str]  # the slots and attributes that are accounted for


ROWS: dict[str, Row] = {}


def legacy(
    name: str,
    meaning: str | Callable[..., Any] | None = None,
    /,
    *,
    outputs: Sequence[str] = ("Out",),
    ignore: Collection[str] = (),
    **origins: Origin,
) -> None:
    """Declare a legacy op. It means the PIR op of its own name, another one, or a function.

    Unless `origins` says otherwise, a parameter `out_size` comes from the slot `OutSize`, or else
    from the attribute `out_size`. `ignore` lists slots and attributes without effect on this op.
    """
    form = Form.of(meaning, name) if callable(meaning) else FORMS[meaning or name]
    usual = {
        parameter: first_present(slot(parameter.title().replace("_", "")), attr(parameter))
        for parameter in (*form.operands, *form.attributes)
    }
    if strangers := origins.keys() - usual.keys():
        raise TypeError(f"{form.name} has no parameter {min(strangers)}")
    origins = usual | origins
    known = frozenset(ignore).union(*(origin.names for origin in origins.values()))
    ROWS[name] = Row(form, origins, outputs, known)
