"""Rewrites a function so that its control flow goes through `flow`, after `instrumenting`."""

from __future__ import annotations
import __future__

import ast
import collections
import copy
import enum
import functools
import itertools
import linecache
import types
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from piragua._src.jit.source.instrumenting import (
    ACCESSES,
    FLOW,
    NAMED,
    READING_THE_FRAME,
    BlockTransformer,
    CallRewriter,
    Instrumenter,
    as_loop,
    comparison,
    deferred,
    helper,
    reads_its_frame,
)
from piragua._src.jit.source.jumps import SCOPES, load, own_nodes, without_jumps
from piragua._src.jit.watching.objects import names_in, nested_code

_SUSPENDING = (ast.Yield, ast.YieldFrom, ast.Await)
_ITEMS = f"{FLOW}_items"
_helper = functools.partial(helper, FLOW)
# All the code that reports what it reads, by id.
_rewritten = weakref.WeakValueDictionary[int, types.CodeType]()


class Depth(enum.Enum):
    """How much of a function is rewritten."""

    CALLS = enum.auto()  # for running eagerly
    EXPRESSIONS = enum.auto()  # for tracing
    STATEMENTS = enum.auto()  # for tracing where a tensor may decide the control flow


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


def _can_be_rewritten(function: ast.FunctionDef | ast.Lambda) -> bool:
    body = function.body if isinstance(function.body, list) else [function.body]
    suspends = any(isinstance(node, _SUSPENDING) for node in own_nodes(body))
    return not (suspends or reads_its_frame(function))


class _Rewriter(BlockTransformer):
    """Rewrites the body of one function."""

    def __init__(self, function: ast.FunctionDef | ast.Lambda) -> None:
        self.function = function
        self.numbers = itertools.count()
        self.declarations: list[Any] = []  # the function's `global` and `nonlocal` statements
        self.reads: collections.Counter[str] = collections.Counter()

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

    def block(self, kind: str, body: list[ast.stmt], like: ast.AST, *parameters: str) -> Any:
        """Return the definition of a function that runs `body` on this function's variables."""
        bound = _bound_names(body)
        globals_ = [node for node in self.declarations if isinstance(node, ast.Global)]
        shared = [name for name in bound if not any(name in node.names for node in globals_)]
        head = [*globals_, ast.Nonlocal(shared)] if shared else globals_
        name = f"{FLOW}_{kind}_{next(self.numbers)}"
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
        private, item = self.private(node), f"{FLOW}_item"
        first = ast.copy_location(ast.Assign([node.target], load(item)), node.target)
        body = self.block("for", [first, *node.body], node, item)
        stopped = deferred(getattr(node, "stopped", ast.Constant(False)))
        call = _helper("for_", self.visit(as_loop(node.iter)), load(body.name), stopped, private)
        return [body, self.at_head(call, node)]

    @staticmethod
    def at_head(call: ast.expr, node: ast.stmt) -> ast.stmt:
        """Return a statement that tracebacks show as the first line of `node`."""
        statement = ast.copy_location(ast.Expr(call), node)
        statement.end_lineno, statement.end_col_offset = node.lineno, node.col_offset
        return statement

    def visit_Assert(self, node: ast.Assert) -> Any:
        if _assigns(node):
            return self.generic_visit(node)
        message = [deferred(self.visit(node.msg))] if node.msg else []
        return self.at_head(
            _helper("assert_", self.visit(self.condition(node.test)), *message), node
        )

    def visit_Raise(self, node: ast.Raise) -> Any:
        if node.exc:
            node.exc = _helper("raised", self.visit(node.exc))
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

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        is_plain = len(node.generators) == 1 and not node.generators[0].ifs and not _assigns(node)
        self.generic_visit(node)
        if not is_plain:
            return node
        clause = node.generators[0]
        iterable, clause.iter = as_loop(clause.iter), load(_ITEMS)
        listing = deferred(node, _ITEMS)
        return ast.copy_location(_helper("listed", iterable, listing), node)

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
            result = _helper(name, value, deferred(result))
        return ast.copy_location(result, node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if _assigns(node):
            return self.generic_visit(node)
        sides = [deferred(self.visit(side)) for side in (node.body, node.orelse)]
        test = self.visit(self.condition(node.test))
        return ast.copy_location(_helper("choose", test, *sides), node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1 or _assigns(node):
            self.generic_visit(node)
            return comparison(node) if len(node.ops) == 1 else node
        # `a < b < c` is `a < b and b < c`, with `b` worked out once.
        left, middle = (f"{FLOW}_operand_{next(self.numbers)}" for _ in range(2))
        first = ast.copy_location(ast.Compare(load(left), node.ops[:1], [load(middle)]), node)
        rest = ast.copy_location(
            ast.Compare(load(middle), node.ops[1:], node.comparators[1:]), node
        )
        both = deferred(self.visit(ast.BoolOp(ast.And(), [first, rest])), left, middle)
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


def rewritten_tree(
    function: types.FunctionType, depth: Depth = Depth.STATEMENTS
) -> tuple[Any, str] | None:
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
    if len(candidates) > 1:  # lambdas on one line
        candidates = [pair for pair in candidates if _spans(pair[0], code)][-1:]
    if len(candidates) != 1 or reads_its_frame(candidates[0][0]):
        return None
    node, owner = copy.deepcopy(candidates[0])
    # The new function takes these over from the old one, already worked out.
    node.decorator_list, node.returns, node.args.defaults = [], None, []
    node.args.kw_defaults, node.type_params = [None] * len(node.args.kwonlyargs), []
    for arg in ast.walk(node.args):
        if isinstance(arg, ast.arg):
            arg.annotation = None
    if depth is Depth.CALLS:
        node = CallRewriter().generic_visit(node)
    else:
        outer = {*code.co_freevars, *names_in(code, "LOAD_GLOBAL", "LOAD_NAME")}
        node = Instrumenter(outer, owner).visit(node)
    if depth is Depth.STATEMENTS:
        node = _Rewriter(ast.fix_missing_locations(node)).rewritten()
    return ast.fix_missing_locations(node), owner


def _spans(node: Any, code: types.CodeType) -> bool:
    """Tell whether the body of a lambda is just where the instructions of `code` come from."""
    places: Iterable[object] = getattr(code, "co_positions", list)()  # none in Python 3.10
    body = node.body
    return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in places


def is_rewritten(code: types.CodeType) -> bool:
    """Tell whether `code` reports what it reads."""
    return id(code) in _rewritten


def rewritten_code(function: types.FunctionType, depth: Depth) -> types.CodeType | None:
    """Return the code of `rewritten_tree`, with the same free variables and the helpers'."""
    if (found := rewritten_tree(function, depth)) is None:
        return None
    (node, owner), old = found, function.__code__
    # The class mangles private names as the real one does, which its leading underscores ignore.
    variables = ", ".join([FLOW, ACCESSES, NAMED, *old.co_freevars])
    module: Any = ast.parse(f"def outer({variables}):\n  class _____{owner}: pass")
    module.body[0].body[0].body = [ast.Expr(node) if isinstance(node, ast.Lambda) else node]
    flags = old.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.fix_missing_locations(module), old.co_filename, "exec", flags, True)
    for _ in ("outer", "class", "function"):
        code = next(item for item in code.co_consts if isinstance(item, types.CodeType))
    if depth is not Depth.CALLS:
        parts = nested_code(code)
        _rewritten.update({id(x): x for x in parts if not READING_THE_FRAME & set(x.co_names)})
    return code
