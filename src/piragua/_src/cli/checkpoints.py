"""Lists a checkpoint, for `piragua inspect`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from piragua._src.cli import output
from piragua._src.core.dtypes import label_of
from piragua._src.dispatch import Tensor
from piragua._src.distributed.checkpoints import Checkpoint
from piragua._src.static.checkpoints import load


def is_checkpoint(path: Path) -> bool:
    """Tell whether a path is a file of tensors, or the folder of a sharded checkpoint."""
    if not path.is_file():
        return any(path.glob("*.distcp"))
    with path.open("rb") as stream:
        head = stream.read(9)
    is_safetensors = head[4:] == bytes(4) + b"{"
    return is_safetensors or head.startswith((b"\x80", bytes(4), b"(d", b"}q", b"ccollect"))


def _entries(item: Any, path: tuple[Any, ...], seen: set[int]) -> Iterator[dict[str, Any]]:
    name = ".".join(map(str, path))
    if isinstance(item, (Tensor, np.ndarray)):
        array = item._array if isinstance(item, Tensor) else item
        shape, dtype = list(array.shape), label_of(array.dtype)
        yield {"name": name, "dtype": dtype, "shape": shape, "bytes": array.nbytes}
    elif not isinstance(item, (dict, list, tuple)) or not item:
        is_plain = isinstance(item, (str, bytes, int, float, np.generic, dict, list, tuple))
        shown = f"{item!s:.80}" if is_plain or item is None else f"<{type(item).__name__}>"
        yield {"name": name, "value": shown}
    elif id(item) in seen:  # a pickle may hold a part many times, or within itself
        yield {"name": name, "value": "<listed before>"}
    else:
        seen.add(id(item))
        for key, inner in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _entries(inner, (*path, key), seen)


def _content(path: Path) -> Any:
    if path.is_dir():  # its tensors may not fit into memory, and are not read
        saved = Checkpoint(path, None)
        forms = saved.forms.items()
        tensors = {key: np.broadcast_to(np.zeros((), x[1].numpy), x[0]) for key, x in forms}
        return tensors | {key: x for key, x in saved.values.items() if x is not None}
    has_program = path.suffix.lower() == ".pdiparams"  # which alone knows the tensors' names
    return load(path.with_suffix("") if has_program else path)


def list_checkpoint(path: Path, as_json: bool) -> None:
    """Print each entry, and the totals."""
    entries = list(_entries(_content(path), (), set()))
    tensors = [entry for entry in entries if "shape" in entry]
    elements, size = sum(math.prod(x["shape"]) for x in tensors), sum(x["bytes"] for x in tensors)
    if as_json:
        totals = {"tensors": len(tensors), "elements": elements, "bytes": size}
        return output.print_json({"file": str(path), "parameters": totals, "entries": entries})
    held = f"{elements:,} in {len(tensors):,} tensors ({output.amount(size, 'B')})"
    output.print_facts({"File": path, "Elements": held})
    rows = [(x["name"], x.get("dtype"), x.get("shape", x.get("value"))) for x in entries]
    output.print_table(["Name", "Type", "Shape or value"], rows)
