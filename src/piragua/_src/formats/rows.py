"""The op table's vocabulary for ProgramDesc: which slot or attribute gives each parameter."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from piragua._src.formats.forms import FORMS, Form


@dataclasses.dataclass
class LegacyOp:
    """An op of a ProgramDesc. Slots that hold no variable are left out."""

    inputs: dict[str, list[Any]]
    outputs: dict[str, list[Any]]
    attrs: dict[str, Any]
    version: int  # of the Paddle that wrote it: 2006002 for 2.6.2, and 0 if the file does not say


class ArgumentSource(NamedTuple):
    """Where a legacy op keeps an argument. `find` gives None if the op does not have it."""

    find: Callable[[LegacyOp], Any]
    slots: tuple[str, ...] = ()  # the input slots that this accounts for
    attrs: tuple[str, ...] = ()


def slot(name: str) -> ArgumentSource:
    """The tensor in an input slot."""
    return ArgumentSource(lambda op: op.inputs.get(name, [None])[0], (name,))


def slots(name: str) -> ArgumentSource:
    """The list of tensors in an input slot."""
    return ArgumentSource(lambda op: op.inputs.get(name), (name,))


def output(name: str) -> ArgumentSource:
    """What an output slot holds before the op, which changes it in place."""
    return ArgumentSource(lambda op: op.outputs.get(name, [None])[0])


def attr(name: str, default: Any = None) -> ArgumentSource:
    """An attribute. `default` is the legacy op's, where that is not the function's."""
    return ArgumentSource(lambda op: op.attrs.get(name, default), attrs=(name,))


def fixed(value: Any) -> ArgumentSource:
    """A value that the op's name implies."""
    return ArgumentSource(lambda op: value)


def written_before(major: int, minor: int) -> ArgumentSource:
    """Whether the file is from an earlier Paddle than this, in which the op may have differed."""
    return ArgumentSource(lambda op: op.version < major * 1_000_000 + minor * 1_000)


def known_to_be_before(major: int, minor: int) -> ArgumentSource:
    """As `written_before`, but false if the file does not say: a nightly build writes 0."""
    return ArgumentSource(lambda op: op.version > 0 and written_before(major, minor).find(op))


def _joined(find: Callable[[LegacyOp], Any], origins: Collection[ArgumentSource]) -> ArgumentSource:
    slots = tuple(name for origin in origins for name in origin.slots)
    return ArgumentSource(find, slots, tuple(name for origin in origins for name in origin.attrs))


def first_present(*origins: ArgumentSource) -> ArgumentSource:
    """The first of `origins` that the op has."""

    def find(op: LegacyOp) -> Any:
        return next((x for origin in origins if (x := origin.find(op)) is not None), None)

    return _joined(find, origins)


def first_filled(*origins: ArgumentSource) -> ArgumentSource:
    """The first of `origins` that the op has, passing over an empty list or text."""

    def find(op: LegacyOp) -> Any:
        found = (origin.find(op) for origin in origins)
        return next((x for x in found if x not in (None, "", [])), None)

    return _joined(find, origins)


class Row(NamedTuple):
    """How a legacy op maps onto a Form."""

    form: Form
    origins: dict[str, ArgumentSource]  # for each operand and attribute of the form
    outputs: Sequence[str]  # the slot of each result; one that holds a list ends in "[]"
    slots: frozenset[str]  # the input slots that are accounted for
    attrs: frozenset[str]  # and the attributes
    only: Mapping[str, Any]  # the attributes that are served at one value, and that value


ROWS: dict[str, Row] = {}


def legacy(
    name: str,
    meaning: str | Callable[..., Any] | None = None,
    /,
    *,
    outputs: Sequence[str] = ("Out",),
    ignore: Collection[str] = (),
    only: Mapping[str, Any] | None = None,
    **origins: ArgumentSource,
) -> None:
    """Declare a legacy op. It means the PIR op of its own name, another one, or a function.

    Unless `origins` says otherwise, a parameter `out_size` comes from the slot `OutSize` or
    `out_size`, or else from the attribute `out_size`. `ignore` lists slots and attributes without
    effect on this op. An attribute in `only` is refused unless it has the value given there.
    """
    form = Form.of(meaning, name) if callable(meaning) else FORMS[meaning or name]
    usual = {
        each: first_present(slot(each.title().replace("_", "")), slot(each), attr(each))
        for each in (*form.operands, *form.attributes)
    }
    if strangers := origins.keys() - usual.keys():
        raise TypeError(f"{form.name} has no parameter {min(strangers)}")
    origins = usual | origins
    slots = frozenset(ignore).union(*(origin.slots for origin in origins.values()))
    attrs = frozenset(ignore).union(*(origin.attrs for origin in origins.values()))
    ROWS[name] = Row(form, origins, outputs, slots, attrs, only or {})
