"""How each primitive that has no plain row is written as ONNX, with a module for each family.

A rule takes the primitive's parameters, and returns the results of `nodes` or of other ops, which
are written in their turn. It returns `NotImplemented` for a form that is best written as the op's
decomposition, and raises `NotImplementedError` for one that cannot be written.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.core.meta import Meta
from piragua._src.dispatch import OpDef
from piragua._src.formats.onnx.table import ONNX
from piragua._src.formats.onnx.writers import (  # noqa: F401
    complex_parts,
    control,
    detection,
    elementwise,
    functors,
    indexing,
    layers,
    linalg,
    quantized,
    random,
    reduction,
    shapes,
    windows,
)
from piragua._src.ops.elementwise import Elementwise


def rule_for(op: OpDef[Any], metas: Sequence[Meta]) -> Callable[..., Any]:
    """Return what writes `op`, given the Metas of its operands and results."""
    if any(meta.dtype.kind == "c" for meta in metas):
        if rule := complex_parts.COMPLEX.writers.get(op, op.decompose):
            return rule
        raise NotImplementedError("of complex numbers")
    if rule := ONNX.writers.get(op, op.decompose):
        return rule
    if isinstance(op, Elementwise):
        return functools.partial(functors.spelled_out, op)
    raise NotImplementedError
