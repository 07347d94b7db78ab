"""Writes the Python function that repeats one eager call: a kernel, a handle, a node of the tape.

A small op takes about a microsecond, so every test that can be made once is made here, and what is
left is straight-line code. Its source depends only on the call's `_Spec`, which many calls share.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from piragua._src.core.numpy_versions import QUIET
from piragua._src.dispatch import keepers, tape
from piragua._src.dispatch.dispatcher import Prepared
from piragua._src.dispatch.primitive import Attrs, Primitive
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tensor import Tensor, serials, wrap

# It takes a call's positional arguments, and gives None if this call needs the dispatcher.
Thunk: TypeAlias = "Callable[..., Tensor | None]"

# With `out=...`, a ufunc gives an array with no axes, and makes no scalar first.
_UFUNCS_GIVE_0D = tuple(map(int, np.__version__.split(".")[:2])) >= (2, 3)
_GLOBALS = {
    "__name__": __name__,
    "OpNode": tape.OpNode,
    "TIDY_AT": keepers.TIDY_AT,
    "Tensor": Tensor,
    "asarray": np.asarray,
    "edge_of": tape.edge_of,
    "may_share_memory": np.may_share_memory,
    "ndarray": np.ndarray,
    "new": object.__new__,
    "quiet": QUIET.copy,
    "ref": weakref.ref,
    "serials": serials,
    "state": state,
    "tidy": keepers.tidy,
    "wrap": wrap,
}


class Source(NamedTuple):
    """The argument that an operand comes from. The cache's key decides a constant's value."""

    kind: Literal["tensor", "float", "constant"]
    position: int


class _TapedOperand(NamedTuple):
    """An operand with a gradient rule, and what that rule reads."""

    operand: int | None  # None if it can have no gradient
    needs: tuple[int, ...]  # operands, or ~0 for the result


class _Spec(NamedTuple):
    """All that the source of a thunk depends on."""

    arity: int
    sources: tuple[Source, ...]
    attribute_count: int
    keywords: tuple[str, ...]
    rank: int  # of the result, up to 2
    is_view: bool
    is_generated: bool
    takes_list: bool  # whether all the operands are one list
    edges: tuple[_TapedOperand, ...]


def make(
    op: Primitive,
    prepared: Prepared,
    attrs: Attrs,
    arity: int,
    sources: Sequence[Source],
    operands: Sequence[Tensor],
    args: Sequence[Any],
) -> Thunk:
    """Return the thunk for calls like one of `op` on `operands`, which came from `args`."""
    (meta,) = prepared.metas
    kernel = prepared.kernel
    keywords: dict[str, Any] = {}
    if prepared.generated:
        kernel, attrs = prepared.generated, ()
    elif isinstance(kernel, functools.partial) and not kernel.args:
        keywords = kernel.keywords
        kernel = kernel.func
    elif isinstance(kernel, np.ufunc) and not meta.shape and _UFUNCS_GIVE_0D:
        keywords = {"out": ...}
    values: dict[str, Any] = {
        "kernel": kernel,
        "call": prepared.call,
        "meta": meta,
        "metas": (meta,),
    }
    values["dtype"] = meta.dtype.numpy
    values |= {f"attr{n}": attr for n, attr in enumerate(attrs)}
    values |= keywords
    for n, (source, operand) in enumerate(zip(sources, operands, strict=True)):
        if source.kind != "tensor":
            values[f"constant{n}"], values[f"meta{n}"] = operand._array, operand.meta
        if source.kind == "float":
            values[f"number{n}"] = args[source.position] or math.nan  # 0.0 equals -0.0
    edges = _edges(prepared.call, sources) if meta.dtype.kind in "fc" else ()
    traits = min(meta.rank, 2), op.is_view, prepared.generated is not None, not op.is_plain
    form = _Spec(arity, tuple(sources), len(attrs), tuple(keywords), *traits, edges)
    return _factory(form, tuple(values))(**values)


def _edges(call: tape.OpCall | None, sources: Sequence[Source]) -> tuple[_TapedOperand, ...]:
    if call is None:
        return ()
    edges = []
    for index, number in enumerate(call.sources):
        operands, needs_result = call.need(1 << (len(call.sources) - 1 - index))
        needs = (*operands, ~0) if needs_result else tuple(operands)
        has_gradient = number >= 0 and sources[number].kind == "tensor"
        edges.append(_TapedOperand(number, needs) if has_gradient else _TapedOperand(None, ()))
    return tuple(edges) if any(edge.operand is not None for edge in edges) else ()


@functools.cache
def _factory(form: _Spec, names: tuple[str, ...]) -> Callable[..., Thunk]:
    """Return the function that makes thunks of this form, from the values that they close over."""
    parameters = ", ".join(f"arg{n}" for n in range(form.arity))
    lines = [f"def make({', '.join(names)}):", f"    def thunk({parameters}):"]
    lines += [f"        {line}" for line in _body(form)]
    lines.append("    return thunk")
    made: dict[str, Any] = {}
    exec(compile("\n".join(lines), f"{__file__} (generated)", "exec"), _GLOBALS, made)
    return made["make"]


def _body(form: _Spec) -> Iterator[str]:
    yield from _operands(form)
    if form.edges:
        sources = [form.sources[edge.operand] for edge in form.edges if edge.operand is not None]
        is_cut = " and ".join(f"arg{source.position}.stop_gradient" for source in sources)
        yield f"is_taped = not ({is_cut}) and state.grad_enabled"
        yield "if is_taped and state.saved_hooks: return None"
    yield from _result(form)
    if form.edges:
        yield "if not is_taped: return result"
        yield from _node(form)
    yield "return result"


def _operands(form: _Spec) -> Iterator[str]:
    """Get the arrays, and leave to the dispatcher those that are, or may go, on a GPU."""
    tensors = [source.position for source in form.sources if source.kind == "tensor"]
    yield f"if arg{tensors[0]}._is_free: return None"
    if form.is_generated:
        yield "if not state.tuned: return None"
    for n, (kind, position) in enumerate(form.sources):
        if kind == "tensor":
            if form.is_view and n == 0:
                yield f"if arg{position}._is_strided: arg{position}._contiguous()"
            yield f"array{n} = arg{position}._array"
            yield f"if type(array{n}) is not ndarray: return None"
        elif kind == "constant":
            yield f"array{n} = constant{n}"
        else:
            converted = f"quiet().run(asarray, arg{position}, constant{n}.dtype)"
            yield f"array{n} = constant{n} if arg{position} == number{n} else {converted}"


def _result(form: _Spec) -> Iterator[str]:
    arguments = [f"array{n}" for n in range(len(form.sources))]
    if form.takes_list and not form.is_generated:
        arguments = [f"({', '.join(arguments)},)"]
    arguments += [f"attr{n}" for n in range(form.attribute_count)]
    arguments += [f"{name}={name}" for name in form.keywords]
    if form.is_generated:
        yield f"array = kernel({', '.join(arguments)})"
        yield "if array is None: return None"
    else:
        yield f"array = quiet().run(kernel, {', '.join(arguments)})"
        if form.rank == 0 and "out" not in form.keywords:  # NumPy gives a scalar
            yield "array = asarray(array)"
        yield "if type(array) is not ndarray or array.dtype is not dtype:"
        yield "    array = quiet().run(asarray, array, dtype)"
    yield "result = new(Tensor)"
    yield "result._array = array"
    yield "result.meta = meta"
    if form.is_view:
        base = f"arg{form.sources[0].position}"
        yield "if array.base is array0 and array.size or may_share_memory(array, array0):"
        yield f"    result._version = {base}._version or {base}._counter()"
    elif form.rank > 1:
        yield "if not array.flags.c_contiguous: result._is_strided = True"


def _node(form: _Spec) -> Iterator[str]:
    """Do what `OpNode.__init__` does."""
    if form.is_view:
        operands = [
            f"arg{position}" if kind == "tensor" else f"wrap(array{n}, meta{n})"
            for n, (kind, position) in enumerate(form.sources)
        ]
        yield f"OpNode(call, ({', '.join(operands)},), (result,), metas)"
        return
    needed = sorted({number for edge in form.edges for number in edge.needs})
    for n, (kind, position) in enumerate(form.sources):
        is_used = n in needed or any(edge.operand == n for edge in form.edges)
        if is_used and kind == "tensor":
            x = f"arg{position}"
            yield f"edge{n} = None if {x}.stop_gradient else {x}._edge or edge_of({x})"
    edges = ["None" if edge.operand is None else f"edge{edge.operand}" for edge in form.edges]
    yield "node = new(OpNode)"
    yield "node.call = call"
    yield f"node.edges = {', '.join(edges)},"
    yield "node.hooks = None"
    yield "node.result_metas = metas"
    yield "node.serial = next(serials)"
    yield "node.kept = kept = {}"
    for number in needed:
        users = [f"edge{edge.operand}" for edge in form.edges if number in edge.needs]
        yield f"if {' or '.join(users)}:"
        yield from (f"    {line}" for line in _saving(form, number))
    yield "result.stop_gradient = False"
    yield "result._edge = node, 0"


def _saving(form: _Spec, number: int) -> Iterator[str]:
    """Keep an operand or, for `~0`, the result."""
    if number < 0:
        yield "result._version = counter = [0, 0, False, ref(node)]"
        yield "kept[~0] = array, meta, counter, None"
    elif form.sources[number].kind != "tensor":  # nothing can write to it
        yield f"kept[{number}] = array{number}, meta{number}, None, None"
    else:
        x = f"arg{form.sources[number].position}"
        yield f"counter = {x}._version"
        yield "if counter is None:"
        yield f"    {x}._version = counter = [0, 0, False, ref(node)]"
        yield "else:"
        yield "    counter.append(ref(node))"
        yield "    if len(counter) in TIDY_AT: tidy(counter)"
        yield f"kept[{number}] = array{number}, {x}.meta, counter, edge{number}"
