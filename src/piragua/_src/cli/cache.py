"""`piragua cache`: the compiled kernels on disk."""

from __future__ import annotations

from typing import Any

import click

from piragua._src.cli import output
from piragua._src.codegen import cache as kernels


@click.command()
@click.option("--clear", is_flag=True, help="Remove the kernels. They compile again when needed.")
@output.json_option
def cache(clear: bool, as_json: bool) -> None:
    """Show or clear the cache of compiled kernels.

    PIRAGUA_CACHE_DIR moves it, or turns it off if it is empty.
    """
    if clear and (folder := kernels.folder()):
        kernels.trim(folder, most_bytes=-1)
    report = status()
    output.print_json(report) if as_json else output.print_facts(facts(report))


def status() -> dict[str, Any]:
    """Return where the cache is, what it holds, and why it is not used, if it is not."""
    folder = kernels.folder()
    lengths = [entry.stat().st_size for entry in folder.glob("*.o")] if folder else []
    return {
        "folder": folder and str(folder),
        "kernels": len(lengths),
        "bytes": sum(lengths),
        "problem": kernels.problem(),
    }


def facts(report: dict[str, Any]) -> dict[str, Any]:
    """Return `status` in words."""
    held = f"{report['kernels']:,} ({output.amount(report['bytes'], 'B')})"
    return {"Cache": report["folder"], "Kernels": held, "Cache unused": report["problem"]}
