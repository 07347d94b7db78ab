"""`piragua cache`: the compiled kernels and models on disk."""

from __future__ import annotations

from typing import Any

import click

from piragua._src.cli import output
from piragua._src.codegen import cache as store


@click.command()
@click.option("--clear", is_flag=True, help="Remove everything. It compiles again when needed.")
@output.json_option
def cache(clear: bool, as_json: bool) -> None:
    """Show or clear the cache of compiled kernels and models.

    PIRAGUA_CACHE_DIR moves it, or turns it off if it is empty. PIRAGUA_CACHE_MB limits its size.
    """
    if clear:
        for shelf in (store.KERNELS, store.MODELS, store.INDEX):
            shelf.trim(-1)
    report = status()
    output.print_json(report) if as_json else output.print_facts(facts(report))


def status() -> dict[str, Any]:
    """Return where the cache is, what it holds, and why nothing can be added, if that is so."""
    folder = store.root()
    kernels, models = store.KERNELS.entries(), store.MODELS.entries()
    return {
        "folder": folder and str(folder),
        "kernels": len(kernels),
        "models": len(models),
        "bytes": sum(entry.st_size for entry in (kernels | models).values()),
        "model_bytes": sum(entry.st_size for entry in models.values()),
        "readable": store.KERNELS.is_usable() or store.MODELS.is_usable(),
        "problem": store.KERNELS.problem() or store.MODELS.problem(),
    }


def facts(report: dict[str, Any]) -> dict[str, Any]:
    """Return `status` in words."""
    kernel_bytes = output.amount(report["bytes"] - report["model_bytes"], "B")
    model_bytes = output.amount(report["model_bytes"], "B")
    return {
        "Cache": report["folder"],
        "Kernels": f"{report['kernels']:,} ({kernel_bytes})",
        "Models": f"{report['models']:,} ({model_bytes})",
        "Cache read-only" if report["readable"] else "Cache unused": report["problem"],
    }
