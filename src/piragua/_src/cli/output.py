"""What commands print: tables for people, JSON for scripts. Names from a file stay text."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def printable(text: str) -> str:
    """Return `text` with escapes in place of what a terminal would act on, or not show."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


def print_json(report: Any) -> None:
    """Print a report as one JSON document."""
    click.echo(json.dumps(report, indent=2, allow_nan=False))


def print_facts(facts: Mapping[str, Any]) -> None:
    """Print each name beside its value. Those that are None are left out."""
    width = max(map(len, facts))
    for name, value in facts.items():
        if value is not None:
            click.echo(f"{click.style(name.ljust(width), bold=True)}  {_cell(value)}")


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], is_first: bool = False
) -> None:
    """Print rows, if there are any. A column whose name starts with > is aligned to the right.

    In a pipe, each row is one line however long it is.
    """
    from rich import console, table

    listing = table.Table(box=None, pad_edge=False)
    for name in columns:
        is_number = name.startswith(">")
        justify: Any = "right" if is_number else "left"
        listing.add_column(name.lstrip(">"), justify=justify, overflow="fold", no_wrap=is_number)
    for row in rows:
        listing.add_row(*map(_cell, row))
    if listing.rows:
        width = None if sys.stdout.isatty() else 1 << 20
        terminal = console.Console(markup=False, emoji=False, highlight=False, width=width)
        with terminal.capture() as captured:
            terminal.print(listing)
        lines = map(str.rstrip, captured.get().splitlines())
        click.echo("\n".join(lines if is_first else ["", *lines]))


def _cell(value: Any) -> str:
    return f"{value:,}" if type(value) is int else "" if value is None else printable(str(value))


def amount(number: float, unit: str) -> str:
    """Return a number with three digits and a decimal prefix, such as `4.69 MB`."""
    number = float(f"{number:.3g}")
    power = sum(number >= 1000**n for n in range(1, 6))
    return f"{number / 1000**power:.3g} {' kMGTP'[power].strip()}{unit}"
