"""Every elementwise op under every reduction, at every tail length, with its gradients.

Operands come from a small set of values. So a step function is never tried within a rounding error
of its step, and two operands are either equal or far apart.
"""

import dataclasses
import importlib
import inspect
import os
import pkgutil

import numpy as np

import piragua as p
from piragua._src import ops
from piragua._src.autograd.engine import gradients
from piragua._src.core import dtypes
from piragua._src.dispatch import OPS
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.reduction import Reduction
from tests.fuzz.fuzzers import _machines
from tests.fuzz.fuzzers._machines import on_numpy, pick

QUICK = 30
for _module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
    importlib.import_module(_module.name)
_OURS = [op for _, op in sorted(OPS.items()) if op.__module__.startswith(ops.__name__)]
FUNCTORS = [op for op in _OURS if isinstance(op, Elementwise)]
ARITHMETIC = [OPS[f"pd_op.{name}"] for name in ("add", "subtract", "multiply", "divide")]
REDUCTIONS = [op for op in _OURS if isinstance(op, Reduction)]
DTYPES = *["float32"] * 6, "float64", "float64", "bfloat16", "int64", "int32", "int16", "int8"
DTYPES += "uint8", "bool"
TOLERANCES = {"float32": 2e-5, "float64": 1e-11, "bfloat16": 2**-5}
SPECIAL = -0.0, 0.0, 1.0, -1.0, np.inf, -np.inf, np.nan
EXTREME = 1e30, -1e30, 1e-30, 100.0, -100.0, 25.0, -25.0  # too far apart to be added up
SETTINGS = {"approximate": (False, True), "decimals": (0, 1), "n": (1, 2), "eps": (None, 0.2)}
SETTINGS |= {"min": (-1.5, 0.0), "max": (0.5, 2.0), "is_arithmetic": (False, True)}


@dataclasses.dataclass
class Case:
    functor: Elementwise
    attrs: list
    dtype: str
    reduction: Reduction | None
    axes: tuple
    divides: bool  # by one more operand, since spare lanes then hold 0 / 0
    layouts: list  # of each operand

    def terms(self, *stored):
        """Return what is reduced."""
        operands = list(map(laid_out, stored, self.layouts))
        result = self.functor(*operands[: len(operands) - self.divides], *self.attrs)
        if self.divides:
            result = result.astype(self.dtype) / operands[-1]
        if self.reduction is None or result.dtype in self.reduction.accepts:
            return result
        if p.bool in self.reduction.accepts:
            return result.isfinite() if result.dtype.kind == "f" else result != 0
        return result.astype("float32")

    def results(self, *stored):
        terms = self.terms(*stored)
        return self.reduction(terms, self.axes, True) if self.reduction else terms

    def gradients(self, *stored):
        with p.enable_grad():
            inputs = [x for x in stored if x.dtype.kind == "f"]
            for x in inputs:
                x.stop_gradient = False
            result = self.results(*stored)
            found = gradients([result], inputs, [p.ones_like(result)])
        return [p.zeros_like(x) if y is None else y for x, y in zip(inputs, found, strict=True)]


def laid_out(x, layout):
    if layout == "transposed":
        return x.transpose([2, 1, 0])
    return x[..., ::2] if layout == "strided" else x[..., ::-1] if layout == "reversed" else x


def stored_shape(shape, layout):
    a, b, c = shape
    special = {"transposed": (c, b, a), "strided": (a, b, 2 * c), "row": (c,), "column": (a, b, 1)}
    return special.get(layout, shape)


def draw_case(g):
    is_plain = g.random() < 0.2  # the shortest kernels, in which LLVM sees the most to simplify
    functor = pick(g, *(ARITHMETIC if is_plain else FUNCTORS))
    dtype = pick(g, *(x for x in DTYPES if dtypes.as_dtype(x) in functor.accepts))
    count = len(functor.operand_names)
    settings = list(inspect.signature(functor.functor).parameters.values())[count:]
    attrs = [pick(g, *SETTINGS.get(x.name, [x.default])) for x in settings]
    divides = dtype in TOLERANCES and functor.label != "complex" and g.random() < 0.3 + is_plain / 2
    whole = *["dense"] * (30 if is_plain else 6), "transposed", "strided", "reversed"
    others = (pick(g, *whole, "row", "column") for _ in range(count + divides - 1))
    reduction = pick(g, None, None, *REDUCTIONS, *[OPS["pd_op.sum"]] * (1 + 9 * is_plain))
    axes = pick(g, (2,), (2,), (2,), (1, 2), (0, 1, 2), (1,), (0, 1), (0, 2))
    reduction = None if functor.label == "complex" else reduction
    return Case(functor, attrs, dtype, reduction, axes, divides, [pick(g, *whole), *others])


def draw_operands(g, case, shape):
    kinds = [case.dtype] * len(case.layouts)
    if case.functor.label == "where":
        kinds[0] = "bool"
    arrays, flavour = [], pick(g, "positive", "small", "signed", "special")
    for kind, layout in zip(kinds, case.layouts, strict=True):
        dtype, size = dtypes.as_dtype(kind), stored_shape(shape, layout)
        low, high = {"positive": (1, 33), "small": (1, 8)}.get(flavour, (-32, 33))
        array = g.integers(0, 2, size) if kind == "bool" else g.integers(low, high, size)
        if dtype.kind == "f":
            array, special = array / 8, SPECIAL if case.reduction else SPECIAL + EXTREME
        elif kind != "bool":
            special = 0, 1, np.iinfo(kind).min, np.iinfo(kind).max
        if flavour == "special" and kind != "bool":
            array = np.where(g.random(size) < pick(g, 0.02, 0.5), g.choice(special, size), array)
        arrays.append(array.astype(dtype.numpy))
    if case.divides:  # it must not turn a rounding error near zero into an infinity
        arrays[-1] = g.choice([-2, 0.5, 1, 2], arrays[-1].shape).astype(arrays[-1].dtype)
    return arrays


def error_of(values, tolerance):
    """Return the error that elementwise results may have. Some are differences of terms near 1."""
    return tolerance * (1 + np.where(np.isfinite(values), np.abs(values), 0))


def allowance(case, terms, tolerance):
    """Return the error that the results may have."""
    terms = terms.astype(float)
    errors, options = error_of(terms, tolerance), {"axis": case.axes, "keepdims": True}
    name = case.reduction.label if case.reduction else None
    if name in ("sum", "mean"):
        return getattr(errors, name)(**options)
    if name != "prod":
        return errors.max(**options) if name else errors
    sizes = np.where(np.isfinite(terms), np.abs(terms), 1)
    octaves = np.abs(np.log2(np.where(sizes > 0, sizes, 1))).sum(**options)
    allowed = (sizes + errors).prod(**options) - sizes.prod(**options)
    return np.where(octaves < 100, allowed, np.inf)  # or an overflow may depend on the order


def has_near_ties(case, arrays, terms, tolerance):
    """Tell whether rounding may decide which terms share the gradient of an extreme."""
    terms, options = terms.astype(float), {"axis": case.axes, "keepdims": True}
    extreme = (np.max if case.reduction.label == "amax" else np.min)(terms, **options)
    is_near = np.abs(terms - extreme) <= 2 * error_of(terms, tolerance)
    for array, layout in zip(arrays, case.layouts, strict=True):
        x = np.broadcast_to(laid_out(array, layout).astype(float), terms.shape)
        high = np.where(is_near, x, -np.inf).max(**options)
        if (high > np.where(is_near, x, np.inf).min(**options)).any():
            return True
    return False


def gradient_allowances(case, arrays, terms, tolerance):
    """Return them from the gradients of the operands, had those been broadcast beforehand."""
    pairs = list(zip(arrays, case.layouts, strict=True))
    is_part = [layout in ("row", "column") for layout in case.layouts]
    spread = [
        np.broadcast_to(x, terms.shape).copy() if part else x
        for (x, _), part in zip(pairs, is_part, strict=True)
    ]
    layouts = [layout for x, layout in pairs if dtypes.as_dtype(x.dtype).kind == "f"]
    errors = [error_of(x.astype(float), 4 * tolerance) for x in on_numpy(case.gradients, spread)]
    return [
        x.sum((0, 1)) if layout == "row" else x.sum(2, keepdims=True) if layout == "column" else x
        for x, layout in zip(errors, layouts, strict=True)
    ]


def compare(result, wanted, allowed, context):
    assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), context
    is_right = result == wanted
    if dtypes.as_dtype(wanted.dtype).kind in "fc":
        result, wanted = result.astype(complex), wanted.astype(complex)
        is_right |= np.isnan(result) & np.isnan(wanted)
        is_right |= (np.abs(result - wanted) <= allowed) | np.isinf(allowed)
    if not is_right.all():
        at = tuple(np.argwhere(~is_right)[0].tolist())
        raise AssertionError(f"at {at}, {result[at]} stands for {wanted[at]} in {context}")


def check(seed):
    g = np.random.default_rng(seed)
    case, is_known = draw_case(g), g.random() < 0.6
    machine, with_gradients = pick(g, *_machines.machines()), g.random() < 0.4
    for _ in range(1 if is_known else 3):
        # Tails of one, two, four and eight lanes have loads of their own.
        tail = pick(g, 1, 2, 4, 8, int(g.integers(16)), int(g.integers(16)))
        length = max(tail + 16 * pick(g, 0, 0, 1, 2, 4, 5, 9, 260), 1)
        shape = pick(g, 1, 2, 3), pick(g, 1, 2, 5, 17 if length < 999 else 1), length
        arrays = draw_operands(g, case, shape)
        shapes = [x.shape if is_known else [n if n == 1 else -1 for n in x.shape] for x in arrays]

        def run(function, arrays=arrays, shapes=shapes):
            is_guarded = os.name == "posix" and g.random() < 0.8
            args = function, arrays, shapes
            results = _machines.between_guard_pages(*args, machine, g) if is_guarded else None
            return results or _machines.as_program(*args, threads=2)

        with np.errstate(all="ignore"):
            check_operands(case, arrays, run, with_gradients, f"{shape} on {machine.name}")


def check_operands(case, arrays, run, with_gradients, where):
    try:
        (terms,) = on_numpy(case.terms, arrays)
    except (ValueError, ZeroDivisionError):  # such as an integer's division by zero
        return
    reduction = case.reduction.label if case.reduction else None
    context = f"{reduction} of {case.functor.label}: {case}, {where}"
    tolerance = TOLERANCES.get(case.dtype, TOLERANCES["float32"])
    allowed = allowance(case, terms.real, tolerance)
    compare(*run(case.results), *on_numpy(case.results, arrays), allowed, context)
    is_real = case.dtype in TOLERANCES and dtypes.as_dtype(terms.dtype).kind == "f"
    # The gradient of a product is a scan, which is not generated code.
    if not (with_gradients and is_real and case.functor.rules) or reduction == "prod":
        return
    if reduction in ("amax", "amin") and has_near_ties(case, arrays, terms, tolerance):
        return
    try:
        expected = on_numpy(case.gradients, arrays)
    except NotImplementedError:  # an operand has no gradient
        return
    allowances = gradient_allowances(case, arrays, terms, tolerance)
    for triple in zip(run(case.gradients), expected, allowances, strict=True):
        compare(*triple, f"a gradient of {context}")
