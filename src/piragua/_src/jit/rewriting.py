"""Rewrites a function so that its control flow and its calls go through the module `flow`."""

from __future__ import annotations
import __future__

import ast
import collections
import copy
import functools
import itertools
import linecache
import types
from collections.abc import Sequence
from typing import Any

from piragua._src.jit.jumps import SCOPES, load, own_nodes, without_jumps

HELPERS = "_to_static"  # the free variable that holds the module
_SUSPENDING = (ast.Yield, ast.YieldFrom, ast.Await)
_ITEMS = f"{HELPERS}items"
_READING_THE_FRAME = {"eval", "exec", "locals"}


def _helper(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(load(HELPERS), name, ast.Load()), list(args), [])


def _arguments(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _deferred(expression: ast.expr) -> ast.expr:
    return ast.Lambda(_arguments(), expression)


def _definition(name: str, parameters: Sequence[str], body: list[ast.stmt]) -> Any:
    node: Any = ast.parse(f"def {name}({', '.join(parameters)}): pass").body[0]
    for part in ast.walk(node):
        for field in part._attributes:
            delattr(part, field)
    node.body = body
    return node


def _bound_names(nodes: Sequence[ast.AST]) -> list[str]:
    """Return the variables that these nodes assign in their own scope."""
    found = list(own_nodes(nodes))
    inner = {
        n for part in found if isinstance(part, ast.comprehension) for n in ast.walk(part.target)
    }
    names: set[str | None] = set()
    for node in found:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node not in inner:
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        else:  # definitions, `except ... as` and the captures of `match`
            names |= {getattr(node, "name", None), getattr(node, "rest", None)}
    return sorted(name for name in names if name)


def _reads(nodes: Sequence[ast.AST]) -> collections.Counter[str]:
    found = [getattr(n, "stopped", n) for n in own_nodes(nodes, ())]
    names = [node for node in found if isinstance(getattr(node, "ctx", None), ast.Load | ast.Del)]
    names += [node.target for node in found if isinstance(node, ast.AugAssign)]
    return collections.Counter(node.id for node in names if isinstance(node, ast.Name))


def _assigns(node: ast.AST) -> bool:
    """Tell whether an expression has a `:=`, whose variable would stay inside a lambda."""
    return any(isinstance(part, ast.NamedExpr) for part in own_nodes([node]))


def _comparison(node: ast.Compare) -> ast.expr:
    match node.ops:
        case [ast.Eq()]:
            return _helper("equal", node.left, *node.comparators)
        case [ast.NotEq()]:
            return _helper("not_equal", node.left, *node.comparators)
        case [ast.In()]:
            return _helper("is_in", node.left, *node.comparators)
        case [ast.NotIn()]:
            return _helper("not_", _helper("is_in", node.left, *node.comparators))
    node.left = _helper("defined", node.left)
    return node


def _can_be_rewritten(function: ast.FunctionDef | ast.Lambda) -> bool:
    body = function.body if isinstance(function.body, list) else [function.body]
    return not any(
        isinstance(node, _SUSPENDING)
        or (isinstance(node, ast.Name) and node.id in _READING_THE_FRAME)
        for node in own_nodes(body)
    )


class _Rewriter(ast.NodeTransformer):
    """Rewrites the body of one function."""

    def __init__(self, function: ast.FunctionDef | ast.Lambda) -> None:
        self.function = function
        self.numbers = itertools.count()
        self.declarations: list[Any] = []  # the function's `global` and `nonlocal` statements
        self.reads: collections.Counter[str] = collections.Counter()
        self.open_tries = 0

    def rewritten(self) -> Any:
        function = self.function
        if not _can_be_rewritten(function):
            return function
        if isinstance(function, ast.Lambda):
            function.body = self.visit(function.body)
            return function
        body = without_jumps(function.body)
        self.declarations = [n for n in own_nodes(body) if isinstance(n, ast.Global | ast.Nonlocal)]
        self.reads = _reads(body)
        outer = {name for node in self.declarations for name in node.names}
        self.reads.update(outer)
        # An annotation makes a variable local, for `nonlocal` to find, without giving it a value.
        local = [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(...), None, 1)
            for name in _bound_names(body)
            if name not in outer
        ]
        function.body = [*self.declarations, *local, *self.statements(body)]
        return function

    def statements(self, block: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(block, [])
        self.generic_visit(holder)
        return holder.body

    def block(self, kind: str, body: list[ast.stmt], like: ast.AST, *parameters: str) -> Any:
        """Return the definition of a function that runs `body` on this function's variables."""
        bound = _bound_names(body)
        globals_ = [node for node in self.declarations if isinstance(node, ast.Global)]
        shared = [name for name in bound if not any(name in node.names for node in globals_)]
        head = [*globals_, ast.Nonlocal(shared)] if shared else globals_
        name = f"{HELPERS}_{kind}_{next(self.numbers)}"
        return ast.copy_location(_definition(name, parameters, head + self.statements(body)), like)

    def private(self, node: ast.stmt) -> ast.expr:
        inside = _reads([node])
        names: Any = tuple(n for n in _bound_names([node]) if inside[n] == self.reads[n])
        return ast.Constant(names)

    def condition(self, test: ast.expr) -> ast.expr:
        """Mark each part of a test of which only the truth matters."""
        if not isinstance(test, ast.BoolOp):
            return ast.copy_location(_helper("truth", test), test)
        test.values = [self.condition(value) for value in test.values]
        return test

    # Statements

    def visit_If(self, node: ast.If) -> Any:
        private = self.private(node)
        blocks = [self.block("if", side, node) for side in (node.body, node.orelse) if side]
        body, orelse = [*(load(block.name) for block in blocks), ast.Constant(None)][:2]
        call = _helper("if_", self.visit(self.condition(node.test)), body, orelse, private)
        return [*blocks, self.at_head(call, node)]

    def visit_While(self, node: ast.While) -> Any:
        private = self.private(node)
        test = self.block("test", [ast.Return(self.condition(node.test))], node)
        body = self.block("while", node.body, node)
        call = _helper("while_", load(test.name), load(body.name), private)
        return [test, body, self.at_head(call, node)]

    def visit_For(self, node: ast.For) -> Any:
        private, item = self.private(node), f"{HELPERS}_item"
        first = ast.copy_location(ast.Assign([node.target], load(item)), node.target)
        body = self.block("for", [first, *node.body], node, item)
        stopped = _deferred(getattr(node, "stopped", ast.Constant(False)))
        call = _helper("for_", self.visit(node.iter), load(body.name), stopped, private)
        return [body, self.at_head(call, node)]

    @staticmethod
    def at_head(call: ast.expr, node: ast.stmt) -> ast.stmt:
        """Return a statement that tracebacks show as the first line of `node`."""
        statement = ast.copy_location(ast.Expr(call), node)
        statement.end_lineno, statement.end_col_offset = node.lineno, node.col_offset
        return statement

    def visit_Assert(self, node: ast.Assert) -> Any:
        if _assigns(node) or self.open_tries:
            return self.generic_visit(node)
        message = [_deferred(self.visit(node.msg))] if node.msg else []
        return self.at_head(
            _helper("assert_", self.visit(self.condition(node.test)), *message), node
        )

    def visit_Try(self, node: ast.Try) -> Any:
        body, node.body = node.body, []
        self.generic_visit(node)
        self.open_tries += bool(node.handlers)  # a handler cannot catch what a later run raises
        node.body = self.statements(body)
        self.open_tries -= bool(node.handlers)
        return node

    def visit_Raise(self, node: ast.Raise) -> Any:
        if node.exc and not self.open_tries:
            node.exc = _helper("raised", node.exc)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        plain = self.visit(ast.Assign([node.target], node.value)) if node.value else ast.Pass()
        return ast.copy_location(plain, node)

    def visit_Global(self, node: ast.stmt) -> Any:
        return ast.copy_location(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: Any) -> Any:
        is_function = isinstance(node, (ast.FunctionDef, ast.Lambda))
        return _Rewriter(node).rewritten() if is_function else node

    visit_Lambda = visit_ClassDef = visit_AsyncFunctionDef = visit_FunctionDef

    # Expressions

    def visit_Call(self, node: ast.Call) -> Any:
        match node:
            case ast.Call(ast.Name("sum"), [ast.GeneratorExp(item, clauses), *rest]):
                node.args = [ast.copy_location(ast.ListComp(item, clauses), node), *rest]
        self.generic_visit(node)
        own = [*self.function.args.posonlyargs, *self.function.args.args]
        match node.func:
            case ast.Name(id="super") if own and not node.args:
                node.args = [load("__class__"), load(own[0].arg)]
            case ast.Attribute(value=ast.Name(id=name)) if name == HELPERS:
                pass
            case _:
                node.func = ast.copy_location(_helper("callee", node.func), node.func)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        is_plain = len(node.generators) == 1 and not node.generators[0].ifs and not _assigns(node)
        self.generic_visit(node)
        if not is_plain:
            return node
        clause = node.generators[0]
        iterable, clause.iter = clause.iter, load(_ITEMS)
        listing = ast.Lambda(_arguments(_ITEMS), node)
        return ast.copy_location(_helper("listed", iterable, listing), node)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        node.value = ast.copy_location(_helper("indexed", node.value), node.value)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return ast.copy_location(_helper("not_", self.visit(self.condition(node.operand))), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if _assigns(node):
            return self.generic_visit(node)
        *earlier, result = map(self.visit, node.values)
        for value in reversed(earlier):
            name = "and_" if isinstance(node.op, ast.And) else "or_"
            result = _helper(name, value, _deferred(result))
        return ast.copy_location(result, node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if _assigns(node):
            return self.generic_visit(node)
        sides = [_deferred(self.visit(side)) for side in (node.body, node.orelse)]
        test = self.visit(self.condition(node.test))
        return ast.copy_location(_helper("choose", test, *sides), node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1 or _assigns(node):
            self.generic_visit(node)
            return ast.copy_location(_comparison(node), node)
        # `a < b < c` is `a < b and b < c`, with `b` worked out once.
        left, middle = (f"{HELPERS}_operand_{next(self.numbers)}" for _ in range(2))
        first = ast.Compare(load(left), node.ops[:1], [load(middle)])
        rest = ast.Compare(load(middle), node.ops[1:], node.comparators[1:])
        both = ast.Lambda(
            _arguments(left, middle), self.visit(ast.BoolOp(ast.And(), [first, rest]))
        )
        operands = [self.visit(node.left), self.visit(node.comparators[0])]
        return ast.copy_location(ast.Call(both, operands, []), node)


@functools.lru_cache(maxsize=32)
def _definitions(source: str) -> dict[tuple[str, int], list[tuple[Any, str]]]:
    """Return the functions of a file by name and first line, each with the class around it."""
    found = collections.defaultdict(list)

    def collect(parent: ast.AST, owner: str) -> None:
        for node in own_nodes(list(ast.iter_child_nodes(parent))):
            if isinstance(node, (ast.FunctionDef, ast.Lambda)):
                line = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
                found[getattr(node, "name", "<lambda>"), line].append((node, owner))
            if isinstance(node, SCOPES):
                collect(node, node.name if isinstance(node, ast.ClassDef) else owner)

    try:
        collect(ast.parse(source), "")
    except SyntaxError:  # the file has been edited since it was imported
        return {}
    return dict(found)


def rewritten_tree(function: types.FunctionType) -> tuple[Any, str] | None:
    """Return the rewritten definition and the name of its class, or None if there is no source."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    candidates = _definitions(source).get((code.co_name, code.co_firstlineno), [])
    parameters = list(code.co_varnames[: code.co_argcount])
    candidates = [
        (node, owner)
        for node, owner in candidates
        if [arg.arg for arg in (*node.args.posonlyargs, *node.args.args)] == parameters
    ]
    if len(candidates) != 1:
        return None
    node, owner = copy.deepcopy(candidates[0])
    # The new function takes these over from the old one, already worked out.
    node.decorator_list, node.returns, node.args.defaults = [], None, []
    node.args.kw_defaults, node.type_params = [None] * len(node.args.kwonlyargs), []
    for arg in ast.walk(node.args):
        if isinstance(arg, ast.arg):
            arg.annotation = None
    return ast.fix_missing_locations(_Rewriter(node).rewritten()), owner


def rewritten_code(function: types.FunctionType) -> types.CodeType | None:
    """Return the code of `rewritten_tree`, with the same free variables and `HELPERS`."""
    if (found := rewritten_tree(function)) is None:
        return None
    (node, owner), old = found, function.__code__
    # The class mangles private names as the real one does, which its leading underscores ignore.
    module: Any = ast.parse(
        f"def outer({', '.join([HELPERS, *old.co_freevars])}):\n  class _____{owner}: pass"
    )
    module.body[0].body[0].body = [ast.Expr(node) if isinstance(node, ast.Lambda) else node]
    flags = old.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.fix_missing_locations(module), old.co_filename, "exec", flags, True)
    for _ in ("outer", "class", "function"):
        code = next(item for item in code.co_consts if isinstance(item, types.CodeType))
    return code
