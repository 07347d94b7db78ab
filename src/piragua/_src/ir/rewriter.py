"""The one engine that applies rewrite patterns."""

from __future__ import annotations

import collections
import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from piragua._src.ir.definition import Definition
from piragua._src.ir.program import Block, Operation, Program, Value
from piragua._src.ir.verifier import agree

_log = logging.getLogger("piragua.rewrite")


class Builder(Protocol):
    """Adds operations just before the one that is being rewritten."""

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call an op, or any function made of ops, on Values, and return Values."""


Rewrite = Callable[[Operation, Builder], Value | Sequence[Value] | None]


@dataclasses.dataclass(frozen=True)
class Pattern:
    """A function that returns what replaces an operation's results, or None."""

    rewrite: Rewrite
    roots: tuple[Definition, ...]  # the ops that it is tried on; none means all


def pattern(*roots: Definition) -> Callable[[Rewrite], Pattern]:
    """Make a function the pattern for operations of `roots`, or for all if none is given."""
    return lambda rewrite: Pattern(rewrite, roots)


def apply_patterns(
    program: Program,
    patterns: Iterable[Pattern],
    builder_at: Callable[[Operation], Builder],
    may_rewrite: Callable[[Operation], bool] = lambda op: True,
) -> None:
    """Rewrite `program` in place until no pattern matches. Earlier patterns go first."""
    ordered = list(patterns)
    by_root: dict[Definition, list[Pattern]] = collections.defaultdict(list)

    def patterns_for(op: Operation) -> list[Pattern]:
        if op.definition not in by_root:
            by_root[op.definition] = [p for p in ordered if op.definition in p.roots or not p.roots]
        return by_root[op.definition] if may_rewrite(op) else []

    def visit(block: Block) -> bool:
        changed = False
        pending, block.ops = block.ops[::-1], []  # so what a builder appends lands before `op`
        while pending:
            op = pending.pop()
            if op.block is None:
                continue
            for inner in op.blocks:
                changed |= visit(inner)
            start = len(block.ops)
            if any(_try(candidate, op, builder_at) for candidate in patterns_for(op)):
                changed = True
                pending += reversed(block.ops[start:])
                del block.ops[start:]
            else:
                block.ops.append(op)
        return changed

    program.block.sweep()
    while visit(program.block):
        program.block.sweep()


def _try(candidate: Pattern, op: Operation, builder_at: Callable[[Operation], Builder]) -> bool:
    replacement = candidate.rewrite(op, builder_at(op))
    if replacement is None:
        return False
    name = candidate.rewrite.__name__
    _log.debug("%s rewrote %s", name, op.definition.name)
    values = [replacement] if isinstance(replacement, Value) else replacement
    for old, new in zip(op.results, values, strict=True):
        assert agree(old.meta, new.meta), f"{name} turned {old.meta} into {new.meta}"
        old.replace_with(new)
    op.erase()
    return True
