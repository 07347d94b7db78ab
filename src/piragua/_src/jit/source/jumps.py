"""Replaces `break`, `continue` and early `return` by flags, so that blocks can become functions."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from piragua._src.jit.semantics.regions import RESULT

_RETURNED = "_to_static_returned"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_LOOPS = (ast.For, ast.While)


class _Flags(NamedTuple):
    stop: str  # no further iteration starts
    skip: str  # the rest of this iteration is left out


def own_nodes(nodes: Sequence[ast.AST], closed: Any = SCOPES) -> Iterator[Any]:
    """Yield the nodes and all below them, but nothing inside one of the types `closed`."""
    for node in nodes:
        yield node
        if not isinstance(node, closed):
            yield from own_nodes(list(ast.iter_child_nodes(node)), closed)


def load(name: str) -> ast.expr:
    """Return the expression that reads a variable."""
    return ast.Name(name, ast.Load())


def _assign(names: Sequence[str], value: Any, like: ast.AST) -> ast.stmt:
    value = value if isinstance(value, ast.AST) else ast.Constant(value)
    targets: Any = [ast.Name(name, ast.Store()) for name in names]
    return ast.copy_location(ast.Assign(targets, value), like)


def _unless(flag: str, body: list[ast.stmt]) -> list[ast.stmt]:
    test = ast.UnaryOp(ast.Not(), load(flag))
    return [ast.copy_location(ast.If(test, body, []), body[0])] if body else []


def _returns(block: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Return) for node in own_nodes(block))


def _has(block: Sequence[ast.stmt], kinds: Any) -> bool:
    """Tell whether there is a `break` or a `continue` for the loop around `block`."""
    return any(
        isinstance(node, kinds) or (isinstance(node, _LOOPS) and _has(node.orelse, kinds))
        for node in own_nodes(block, SCOPES + _LOOPS)
    )


def _jumps(block: Sequence[ast.stmt]) -> bool:
    return _returns(block) or _has(block, (ast.Break, ast.Continue))


def _always_leaves(block: Sequence[ast.stmt]) -> bool:
    match block[-1] if block else None:
        case ast.Return() | ast.Break() | ast.Continue() | ast.Raise():
            return True
        case ast.If(body=body, orelse=orelse):
            return _always_leaves(body) and _always_leaves(orelse)
        case ast.While(test=ast.Constant(value=value), body=body):
            return bool(value) and not _has(body, ast.Break)
        case ast.With(body=body):
            return _always_leaves(body)
    return False


class _JumpRemover:
    def __init__(self, lowers_returns: bool) -> None:
        self.lowers_returns = lowers_returns
        self.numbers = itertools.count()
        self.loops: list[_Flags] = []

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for place, statement in enumerate(statements):
            rest, jumps = list(statements[place + 1 :]), _jumps([statement])
            if jumps and isinstance(statement, ast.If):
                # What follows a side that always leaves belongs to the other side.
                if _always_leaves(statement.body):
                    statement.orelse, rest = statement.orelse + rest, []
                elif _always_leaves(statement.orelse):
                    statement.body, rest = statement.body + rest, []
            done += self.statement(statement)
            if jumps:
                return done + self.unless_left(rest)
        return done

    def unless_left(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        return _unless(self.loops[-1].skip if self.loops else _RETURNED, self.block(statements))

    def statement(self, node: Any) -> list[ast.stmt]:
        match node:
            case ast.Return(value=value) if self.lowers_returns:
                flags = [_RETURNED, *itertools.chain(*self.loops)]
                return [_assign([RESULT], value, node), _assign(flags, True, node)]
            case ast.Break():
                return [_assign(self.loops[-1], True, node)]
            case ast.Continue():
                return [_assign([self.loops[-1].skip], True, node)]
            case ast.For() | ast.While():
                return self.loop(node)
            case ast.Try(body=body, orelse=orelse) if orelse and _jumps(body):
                node.orelse = []
                self.statement(node)
                node.orelse = self.unless_left(orelse)
            case _ if not isinstance(node, SCOPES):
                for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                    for field in ("body", "orelse", "finalbody"):
                        if hasattr(part, field):
                            setattr(part, field, self.block(getattr(part, field)))
        return [node]

    def loop(self, node: Any) -> list[ast.stmt]:
        number = next(self.numbers)
        flags = _Flags(f"_to_static_stop_{number}", f"_to_static_skip_{number}")
        jumps, stops = _jumps(node.body), _returns(node.body) or _has(node.body, ast.Break)
        self.loops.append(flags)
        node.body = [_assign([flags.skip], False, node)] * jumps + self.block(node.body)
        self.loops.pop()
        orelse, node.orelse = self.block(node.orelse), []
        if not stops:
            return [node, *orelse]
        if isinstance(node, ast.While):
            node.test = ast.BoolOp(ast.And(), [ast.UnaryOp(ast.Not(), load(flags.stop)), node.test])
        else:
            node.stopped = load(flags.stop)
        return [_assign([flags.stop], False, node), node, *_unless(flags.stop, orelse)]


def without_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    """Return a function's body with one `return`. A `for` that can end early gets `stopped`."""
    if not _returns([statement for statement in body if not isinstance(statement, ast.Return)]):
        return _JumpRemover(lowers_returns=False).block(body)
    last = body[-1]
    if not _always_leaves(body):
        body = [*body, ast.copy_location(ast.Return(None), last)]
    final = ast.copy_location(ast.Return(load(RESULT)), last)
    return [_assign([_RETURNED], False, body[0]), *_JumpRemover(True).block(body), final]
