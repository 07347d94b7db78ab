"""Rewrites the expressions of a function, so that what they touch goes through `accesses`."""

from __future__ import annotations

import ast
import copy
from collections.abc import Collection
from typing import Any

from piragua._src.jit.source.jumps import load, own_nodes

FLOW, ACCESSES, NAMED = "_to_static", "_to_static_do", "_to_static_named"  # free variables
READING_THE_FRAME = {"eval", "exec", "locals"}
_OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Pow: "pow"},
    **{ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.BitXor: "xor"},
    **{ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_", ast.BitOr: "or_"},
    **{ast.UAdd: "pos", ast.USub: "neg", ast.Invert: "invert"},
}


def helper(module: str, name: str, *args: ast.expr | str) -> ast.expr:
    """Return a call of a function of `flow` or of `accesses`."""
    given = [ast.Constant(arg) if isinstance(arg, str) else arg for arg in args]
    return ast.Call(ast.Attribute(load(module), name, ast.Load()), given, [])


def deferred(expression: ast.expr, *parameters: str) -> ast.expr:
    """Return a lambda that works out `expression`."""
    args = [ast.arg(name) for name in parameters]
    return ast.Lambda(ast.arguments([], args, None, [], [], None, []), expression)


def reads_its_frame(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> bool:
    """Tell whether a function would notice the variables that rewriting adds."""
    body = function.body if isinstance(function.body, list) else [function.body]
    return any(isinstance(x, ast.Name) and x.id in READING_THE_FRAME for x in own_nodes(body))


def _access(name: str, like: ast.AST, *args: ast.expr | str) -> Any:
    return ast.copy_location(helper(ACCESSES, name, *args), like)


def _reported(name: str, node: ast.expr) -> ast.expr:
    return node if isinstance(node, ast.Constant) else _access(name, node, node)


class CallRewriter(ast.NodeTransformer):
    """Rewrites only the calls, and only those of the function itself."""

    def visit_Call(self, node: ast.Call) -> Any:
        """`f(x)` becomes `callee(f)(x)`."""
        self.generic_visit(node)
        node.func = _access("callee", node.func, node.func)
        return node

    def visit_FunctionDef(self, node: Any) -> Any:
        """Leave an inner scope as it is."""
        return node

    visit_Lambda = visit_ClassDef = visit_AsyncFunctionDef = visit_FunctionDef


class BlockTransformer(ast.NodeTransformer):
    """A transformer that can be applied to one block of a statement."""

    def statements(self, block: list[ast.stmt]) -> list[ast.stmt]:
        """Return the block, rewritten."""
        holder = ast.Module(block, [])
        self.generic_visit(holder)
        return holder.body


class Instrumenter(BlockTransformer):
    """Rewrites a function and those inside it. `outer` are its global and free variables."""

    def __init__(self, outer: Collection[str], owner: str) -> None:
        self._outer = outer
        self._owner = owner  # the class that private names are mangled for
        self._first: str | None = None  # the parameter that `super()` means

    def _mangled(self, name: str) -> str:
        is_private = name.startswith("__") and not name.endswith("__") and self._owner.strip("_")
        return f"_{self._owner.lstrip('_')}{name}" if is_private else name

    def _test(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression whose truth is asked for."""
        if isinstance(node, ast.BoolOp | ast.Compare | ast.UnaryOp):
            return self.visit(node)
        return _reported("measured", self.visit(node))

    # Scopes

    def visit_FunctionDef(self, node: Any) -> Any:
        """Rewrite the defaults and the body, but not the annotations."""
        if reads_its_frame(node):
            return node
        node.args.defaults = [self.visit(value) for value in node.args.defaults]
        node.args.kw_defaults = [value and self.visit(value) for value in node.args.kw_defaults]
        parameters, outer = [*node.args.posonlyargs, *node.args.args], self._first
        self._first = parameters[0].arg if parameters else None
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
        else:
            node.decorator_list = [self.visit(value) for value in node.decorator_list]
            node.body = self.statements(node.body)
        self._first = outer
        return node

    visit_Lambda = visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        """Rewrite the body, whose private names belong to this class."""
        outer, self._owner = self._owner, node.name
        node.body = self.statements(node.body)
        self._owner = outer
        return node

    # Statements

    def visit_If(self, node: ast.If | ast.While) -> Any:
        """Report the test."""
        node.test = self._test(node.test)
        node.body, node.orelse = self.statements(node.body), self.statements(node.orelse)
        return node

    visit_While = visit_If

    def visit_For(self, node: ast.For | ast.comprehension) -> Any:
        """Report what is gone through. Each item may be taken apart too."""
        self.generic_visit(node)
        node.iter = _reported(_depth_for(node.target, inside=True), node.iter)
        if isinstance(node, ast.comprehension):
            node.ifs = [_reported("measured", test) for test in node.ifs]
        return node

    visit_comprehension = visit_For

    def visit_Assert(self, node: ast.Assert) -> Any:
        """Report the test."""
        node.test, node.msg = self._test(node.test), node.msg and self.visit(node.msg)
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        """Report a value that is taken apart."""
        self.generic_visit(node)
        for target in node.targets:
            if isinstance(target, ast.Tuple | ast.List):
                node.value = _reported(_depth_for(target), node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        """Leave the annotation as it is."""
        node.target, node.value = self.visit(node.target), node.value and self.visit(node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        """`a.b += c` becomes `update(fetch(attributes(a), "b"), "iadd", c)`."""
        name, value = f"i{_OPERATORS[type(node.op)].strip('_')}", self.visit(node.value)
        if isinstance(node.target, ast.Name):
            old = self.visit(ast.copy_location(load(node.target.id), node.target))
            new = _access("operation", node, name, old, value)
            return ast.copy_location(ast.Assign([node.target], new), node)
        target = self.visit(node.target)
        fetched = _access("fetch", node, target.value, _as_expression(target.slice))
        return ast.copy_location(ast.Expr(_access("update", node, fetched, name, value)), node)

    def visit_withitem(self, node: ast.withitem) -> Any:
        """Report the context manager."""
        self.generic_visit(node)
        node.context_expr = _reported("entered", node.context_expr)
        return node

    def visit_Try(self, node: Any) -> Any:
        """Put the body inside `handled`, which is told what the handlers catch."""
        self.generic_visit(node)
        if node.handlers:
            kinds = [handler.type or load("BaseException") for handler in node.handlers]
            caught = _access("handled", node, deferred(ast.Tuple(kinds, ast.Load())))
            block = ast.With([ast.withitem(caught)], node.body)
            node.body = [ast.copy_location(block, node.body[0])]
        return node

    visit_TryStar = visit_Try

    def visit_Match(self, node: ast.Match) -> Any:
        """Report the subject. A pattern must keep its form."""
        patterns = (part for case in node.cases for part in ast.walk(case.pattern))
        values = [copy.deepcopy(x.value) for x in patterns if isinstance(x, ast.MatchValue)]
        read = ast.Tuple([self.visit(x) for x in (node.subject, *values)], ast.Load())
        read = ast.copy_location(read, node.subject)
        node.subject = ast.Subscript(_reported("used", read), ast.Constant(0), ast.Load())
        for case in node.cases:
            case.guard = case.guard and self._test(case.guard)
            case.body = self.statements(case.body)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        """Report the attributes of the module that are read."""
        module, names = "." * node.level + (node.module or ""), [x.name for x in node.names]
        report = _access("imported", node, module, load("__package__"), *names)
        return [node, ast.copy_location(ast.Expr(report), node)]

    # Expressions

    def visit_Name(self, node: ast.Name) -> Any:
        """Report a variable from outside. If an inner one hides it, one more guard does no harm."""
        name = self._mangled(node.id)
        if not isinstance(node.ctx, ast.Load) or name not in self._outer:
            return node
        return ast.copy_location(ast.Call(load(NAMED), [ast.Constant(name), node], []), node)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        """`a.b` becomes `attribute(a, "b")`, or `attributes(a)["b"]` as a target."""
        owner, name = self.visit(node.value), self._mangled(node.attr)
        if isinstance(node.ctx, ast.Load):
            return _access("attribute", node, owner, name)
        target = ast.Subscript(_access("attributes", node, owner), ast.Constant(name), node.ctx)
        return ast.copy_location(target, node)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        """`a[b]` becomes `items(a)[b]`."""
        self.generic_visit(node)
        node.value = _access("items", node.value, node.value)
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        """`f(x)` becomes `callee(f)(x)`."""
        match node:
            case ast.Call(ast.Name("super"), []) if self._first:  # a block has no such parameter
                node.args = [load("__class__"), load(self._first)]
                return node
            case ast.Call(ast.Name("sum"), [ast.GeneratorExp(item, clauses), *rest]):
                node.args = [ast.copy_location(ast.ListComp(item, clauses), node), *rest]
        calls_size = isinstance(node.func, ast.Attribute) and node.func.attr == "size"
        self.generic_visit(node)
        if calls_size and isinstance(node.func, ast.Call):
            node.func = _access("size_method", node.func, node.func.args[0])
        else:
            node.func = _access("callee", node.func, node.func)
        for keyword in node.keywords:
            keyword.value = keyword.value if keyword.arg else _reported("iterated", keyword.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        """`a + b` becomes `operation("add", a, b)`."""
        operands = self.visit(node.left), self.visit(node.right)
        return _access("operation", node, _OPERATORS[type(node.op)], *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        """`-a` becomes `operation("neg", a)`."""
        if isinstance(node.op, ast.Not):
            node.operand = self._test(node.operand)
        elif not isinstance(node.operand, ast.Constant):
            return _access("operation", node, _OPERATORS[type(node.op)], self.visit(node.operand))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        """Report the operands."""
        node.values = [self._test(value) for value in node.values]
        return node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        """Report the test."""
        node.test = self._test(node.test)
        node.body, node.orelse = self.visit(node.body), self.visit(node.orelse)
        return node

    def visit_Compare(self, node: ast.Compare) -> Any:
        """`a < b` becomes `compare("Lt", a, b)`. A chain is taken apart with the statements."""
        self.generic_visit(node)
        if len(node.ops) == 1:
            return comparison(node)
        node.left = _reported("used", node.left)
        node.comparators = [_reported("used", value) for value in node.comparators]
        return node

    def visit_Starred(self, node: ast.Starred | ast.YieldFrom) -> Any:
        """Report what is gone through."""
        self.generic_visit(node)
        if isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            node.value = _reported("iterated", node.value)
        return node

    visit_YieldFrom = visit_Starred

    def visit_Dict(self, node: ast.Dict) -> Any:
        """Report the dicts that are merged in."""
        self.generic_visit(node)
        pairs = zip(node.keys, node.values, strict=True)
        node.values = [value if key else _reported("iterated", value) for key, value in pairs]
        node.keys = [key and _reported("hashed", key) for key in node.keys]
        return node

    def visit_DictComp(self, node: ast.DictComp) -> Any:
        """Report the keys."""
        self.generic_visit(node)
        node.key = _reported("hashed", node.key)
        return node

    def visit_Set(self, node: ast.Set | ast.SetComp) -> Any:
        """Report the members, by way of a list."""
        self.generic_visit(node)
        listed = (
            ast.List(node.elts, ast.Load())
            if isinstance(node, ast.Set)
            else ast.ListComp(node.elt, node.generators)
        )
        members = _reported("hashed", ast.copy_location(listed, node))
        return ast.copy_location(ast.Set([ast.Starred(members, ast.Load())]), node)

    visit_SetComp = visit_Set

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        """Report what is made into text."""
        self.generic_visit(node)
        node.value = _reported("used", node.value)
        return node


def comparison(node: ast.Compare) -> ast.expr:
    """Return the call for one comparison."""
    name = type(node.ops[0]).__name__
    return ast.copy_location(helper(FLOW, "compare", name, node.left, *node.comparators), node)


def _depth_for(target: ast.expr, inside: bool = False) -> str:
    """Return how to report a value that is assigned to `target`, or whose items are."""
    parts = [target] if inside else getattr(target, "elts", [])
    return (
        "unpacked" if any(isinstance(part, ast.Tuple | ast.List) for part in parts) else "iterated"
    )


def as_loop(iterable: ast.expr) -> ast.expr:
    """Return what a loop goes over, marked so that its length need not be known."""
    match iterable:
        case ast.Call(ast.Attribute(attr="iterated" | "unpacked"), args):
            args.append(ast.Constant(True))
    return iterable


def _as_expression(index: ast.expr) -> ast.expr:
    """Return an index in a form that can be an argument, which `a:b` cannot."""
    keys = ast.Attribute(load(ACCESSES), "keys", ast.Load())
    return index if isinstance(index, ast.Constant) else ast.Subscript(keys, index, ast.Load())
