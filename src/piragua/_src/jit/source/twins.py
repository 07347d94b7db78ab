"""Makes the rewritten twin of a function, which shares its variables."""

from __future__ import annotations

import functools
import types
from collections.abc import Mapping

from piragua._src.core.lru import LruCache
from piragua._src.jit import logs
from piragua._src.jit.libraries import keeps_control_flow
from piragua._src.jit.modes import unobserved
from piragua._src.jit.semantics import accesses, flow
from piragua._src.jit.source.instrumenting import ACCESSES, FLOW, NAMED
from piragua._src.jit.source.rewriting import Depth, is_rewritten, rewritten_code
from piragua._src.jit.watching.exposure import variables_of
from piragua._src.jit.watching.slots import Entry, Slot

_MODULES = {FLOW: types.CellType(flow), ACCESSES: types.CellType(accesses)}
_MAX_CODES = 4096
_codes = LruCache[tuple[str, types.CodeType, Depth], types.CodeType | None](_MAX_CODES)


def with_code(
    function: types.FunctionType, code: types.CodeType, cells: Mapping[str, types.CellType]
) -> types.FunctionType:
    """Return `function` with other code, and with these cells in place of its own."""
    cells = {str(slot.key): slot.holder for slot in variables_of(function)} | dict(cells)
    closure = tuple(cells.get(name) or types.CellType() for name in code.co_freevars)
    twin = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _code_for(function: types.FunctionType, depth: Depth) -> types.CodeType | None:
    old = function.__code__
    if is_rewritten(old):
        return None
    key = (old.co_filename, old, depth)
    code = _codes.get(key)
    if code is None and key not in _codes:
        with unobserved():
            code = _codes[key] = rewritten_code(function, depth)
        if depth is Depth.STATEMENTS:
            logs.note_rewritten(function)
    return code


def traceable(function: types.FunctionType) -> types.FunctionType:
    """Return the twin to trace. It is `function` itself if that has no source."""
    depth = Depth.EXPRESSIONS if keeps_control_flow(function) else Depth.STATEMENTS
    if (code := _code_for(function, depth)) is None:
        return function
    variables = {slot.key: slot for slot in variables_of(function)}

    def slot_for(name: str) -> Slot:
        return variables.get(name) or Entry(function.__globals__, name)

    named = types.CellType(functools.partial(accesses.named, slot_for))
    return with_code(function, code, _MODULES | {NAMED: named})


def delegating(function: types.FunctionType) -> types.FunctionType:
    """Return the twin that runs eagerly, and asks what to call in place of each callee."""
    code = _code_for(function, Depth.CALLS)
    return function if code is None else with_code(function, code, _MODULES)
