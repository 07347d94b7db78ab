"""Runs generators, with an emitter to write their code and the functions that they may call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from piragua._src.codegen import functions, language
from piragua._src.codegen.emitter import Emitter
from piragua._src.codegen.language import Expr, Index, as_expr
from piragua._src.codegen.llvm import LLVM
from piragua._src.codegen.target import Target
from piragua._src.core.dtypes import int64


def writing(emitter: Emitter) -> contextlib.AbstractContextManager[None]:
    """Have `emitter` write what is generated meanwhile."""
    return language.emitting(emitter, functions.PRIMITIVES)


def generate(body: Callable[..., Index | None], arity: int, target: Target, name: str) -> str:
    """Return LLVM IR for one function of `arity` integers, which returns what `body` does."""
    function = LLVM(target)
    with writing(function):
        parameters = [Expr(f"%{function.fresh()}", int64) for _ in range(arity)]
        result = body(*parameters)
        return function.text(name, parameters, as_expr(0 if result is None else result, int64))
