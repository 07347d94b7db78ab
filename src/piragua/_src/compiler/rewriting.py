"""Applies patterns that build their replacements by calling ordinary ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from piragua._src.compiler.constants import is_ours
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Symbolic
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import Tracer
from piragua._src.ir.program import Operation, Program, Value
from piragua._src.ir.rewriter import Builder, Pattern, apply_patterns


def rewrite(program: Program, patterns: Iterable[Pattern]) -> None:
    """Apply patterns to every operation but those that a user's kernel computes."""
    tracer = Tracer(program)

    def builder_at(op: Operation) -> Builder:
        def build(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            assert op.block is not None
            tracer.block, tracer.location = op.block, op.location
            args = tree_map(lambda x: symbolic(x) if isinstance(x, Value) else x, args)
            with using(tracer=tracer, grad_enabled=False):
                result = function(*args, **kwargs)
            return tree_map(lambda x: x._value if isinstance(x, Symbolic) else x, result)

        return build

    with using(tuned=False):  # a constant is folded once, which is not worth a kernel
        apply_patterns(program, patterns, builder_at, is_ours)
