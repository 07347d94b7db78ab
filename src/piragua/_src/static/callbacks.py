"""Ops that call Python while a Program runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.autograd.leaves import as_tensors
from piragua._src.autograd.py_layer import PyLayer
from piragua._src.core import sizes
from piragua._src.core.errors import require_type
from piragua._src.core.meta import Meta, may_match
from piragua._src.dispatch import Array, Effect, Tag, Tensor, op
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import using
from piragua._src.ops.basic import meta_of


@dataclasses.dataclass(frozen=True, eq=False)
class _PyFunc:
    function: Callable[..., Any]
    results: Sequence[Meta]  # -1 for a length that the call decides
    backward: Callable[..., Any] | None = None
    shown: Sequence[bool] = ()  # which of the inputs and results `backward` takes


def _open(meta: Meta) -> Meta:
    return Meta(tuple(n if isinstance(n, int) else -1 for n in meta.shape), meta.dtype)


@op(name="pd_op.py_func", effects=[Effect.PYTHON], tags=Tag.HOST_KERNEL)
def _call_python(x: Sequence[Meta], callback: Any) -> list[Meta]:
    """Return what a Python function gives for arrays."""
    return [
        Meta(tuple(sizes.unknown() if n == -1 else n for n in meta.shape), meta.dtype)
        for meta in callback.results
    ]


@_call_python.reference
def _(x: Sequence[Array], callback: _PyFunc, *, out_meta: Sequence[Meta]) -> list[Array]:
    answer = callback.function(*(array.copy() for array in x))
    answers = list(answer) if isinstance(answer, (list, tuple)) else [answer]
    if not out_meta:
        return []
    if len(answers) != len(out_meta):
        raise ValueError(f"py_func: got {len(answers)} results, not {len(out_meta)}")
    results = []
    for given, meta in zip(answers, out_meta, strict=True):
        if given is None:
            raise ValueError("py_func: a result is None")
        results.append(np.array(given, meta.dtype.numpy))
        if not may_match(results[-1].shape, meta.shape):
            shapes = f"{list(results[-1].shape)}, not {list(meta.shape)}"
            raise ValueError(f"py_func: a result has the shape {shapes}")
    return results


@_call_python.vjp("x")
def _(
    grad: Sequence[Tensor], x: Sequence[Tensor], out: Sequence[Tensor], callback: _PyFunc
) -> list[Tensor] | None:
    if (backward := callback.backward) is None:
        return None

    def with_zeros(*arrays: Array) -> list[Array]:
        values, grads = arrays[: len(callback.shown)], arrays[len(callback.shown) :]
        shown = (value for value, flag in zip(values, callback.shown, strict=True) if flag)
        answer = backward(*shown, *grads)
        answers = answer if isinstance(answer, (list, tuple)) else [answer]
        return [np.zeros_like(v) if a is None else a for a, v in zip(answers, values, strict=False)]

    return _call_python([*x, *out, *grad], _PyFunc(with_zeros, [_open(v.meta) for v in x]))


def py_func(
    func: Callable[..., Any],
    x: Any,
    out: Any,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Any = None,
) -> Any:
    """Call `func` on the arrays of `x` at each run, put its results in `out`, and return `out`.

    `backward_func` takes `x` and `out`, less those to skip, and then the gradients of `out`.
    """
    inputs, outputs, skipped = (
        as_tensors([] if given is None else given, "py_func: x, out and the tensors to skip")
        for given in (x, out, skip_vars_in_backward_input)
    )
    shown = [all(tensor is not other for other in skipped) for tensor in (*inputs, *outputs)]
    callback = _PyFunc(func, [_open(tensor.meta) for tensor in outputs], backward_func, shown)
    for target, result in zip(outputs, _call_python(inputs, callback), strict=True):
        overwrite(target, result)
    return out


@dataclasses.dataclass(eq=False)
class _Printout:
    heading: list[str]
    fields: Sequence[str]
    summarize: int
    remaining: int  # negative for no limit
    backward: _Printout | None = None


@op(name="pd_op.print", effects=[Effect.OUTPUT], tags=Tag.HOST_KERNEL | Tag.UNSAVED)
def _print(x: Meta, printout: Any) -> Meta:
    """Return a copy of `x`, and print it."""
    return x


@_print.reference
def _(x: Array, printout: _Printout, *, x_meta: Meta) -> Array:
    if printout.remaining:
        printout.remaining -= 1
        elements = x.ravel() if printout.summarize < 0 else x.ravel()[: printout.summarize]
        known = {
            "lod": [list(level or ()) for level in x_meta.lod],
            "shape": list(x.shape),
            "layout": x_meta.layout.value,
            "dtype": x_meta.dtype.label,
            "data": f"[{' '.join(map(str, elements))}]",
        }
        print(*printout.heading, *(f"  - {key}: {known[key]}" for key in printout.fields), sep="\n")
    return x.copy()


@_print.vjp("x")
def _(grad: Tensor, printout: _Printout) -> Tensor:
    return grad if printout.backward is None else _print(grad, printout.backward)


def Print(
    input: Tensor,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Tensor:
    """Return `input`. The first `first_n` runs print `summarize` of its elements; -1 is all.

    `print_phase` is "forward" for the tensor, "backward" for its gradient, or "both".
    """
    meta_of(input, "Print: input")
    phase = print_phase.lower()
    if phase not in ("forward", "backward", "both"):
        raise ValueError(f"Print: print_phase must be forward, backward or both, not {phase!r}")
    flags = (print_tensor_lod, print_tensor_shape, print_tensor_layout, print_tensor_type, True)
    names = ("lod", "shape", "layout", "dtype", "data")
    fields = [name for name, flag in zip(names, flags, strict=True) if flag]

    def printout(suffix: str, is_off: bool) -> _Printout:
        heading = [f"Variable: {input.name}{suffix}"] if print_tensor_name else []
        heading += [f"  - message: {message}"] if message else []
        return _Printout(heading, fields, summarize, 0 if is_off else first_n or -1)

    forward = printout("", phase == "backward")
    forward.backward = None if phase == "forward" else printout("@GRAD", False)
    return _print(input, forward)


def static_pylayer(
    forward_fn: Callable[..., Any],
    inputs: Sequence[Tensor],
    backward_fn: Callable[..., Any] | None = None,
    name: str | None = None,
) -> Any:
    """Return `forward_fn(*inputs)`, with the gradient that `backward_fn` gives, or none."""
    require_type(inputs, (list, tuple), "static_pylayer: inputs must be a list")
    if backward_fn is None:
        with using(grad_enabled=False):
            return forward_fn(*inputs)
    members = {
        "forward": staticmethod(lambda _, *args: forward_fn(*args)),
        "backward": staticmethod(lambda _, *grads: backward_fn(*grads)),
    }
    layer: Any = type("static_pylayer", (PyLayer,), members)
    return layer.apply(*inputs)
