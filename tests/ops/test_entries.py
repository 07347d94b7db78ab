"""Drives every entry in `cases/` through every mode. Pick a family with `-k "arithmetic."`."""

import math
import types

import numpy as np
import pytest

from piragua._src.autograd.engine import gradients
from piragua._src.codegen import language
from piragua._src.compiler import compile
from piragua._src.core import dtypes
from piragua._src.core.meta import may_match
from piragua._src.dispatch import OPS, cache, fusing, wrap
from piragua._src.dispatch.state import using
from piragua._src.ir.parser import parse_program
from piragua._src.ir.printer import print_program
from piragua._src.ir.verifier import verify
from piragua._src.ops import work
from piragua._src.ops.basic import from_array
from piragua._src.runtime.interpreter import Interpreter
from tests.ops.harness import TOLERANCES, all_cases, assert_close, program_of, tensors_of

CASES = all_cases()
each_case = pytest.mark.parametrize("case", [pytest.param(case, id=name) for name, case in CASES])


def variants(case):
    """Yield each sample's arrays as given, and with float64 replaced by each other dtype."""
    for call in case.samples:
        yield call, call.arrays, None
        if any(array.dtype == float for array in call.arrays):
            for name in case.dtypes:
                dtype = dtypes.as_dtype(name).numpy
                arrays = [x.astype(dtype) if x.dtype == float else x for x in call.arrays]
                yield call, arrays, TOLERANCES.get(name)


def flat(case, call):
    return lambda *tensors: call(case.function, tensors)


@each_case
def test_eager_matches_the_reference(case):
    for call, arrays, tolerance in variants(case):
        before = [array.copy() for array in arrays]
        exact = [x.astype(given.dtype) for x, given in zip(arrays, call.arrays, strict=True)]
        with np.errstate(all="ignore"):
            expected = call(case.reference, exact)
        inputs = tensors_of(arrays)
        for result, wanted in zip(call(case.function, inputs), expected, strict=True):
            assert (result.meta.shape, result.dtype.numpy) == (
                np.shape(wanted),
                result._array.dtype,
            )
            assert_close(result, wanted, tolerance)
            for tensor in inputs:  # only a declared view shares memory, and then its version too
                if np.shares_memory(result._array, tensor._array):
                    assert result._counter() is tensor._counter()
        for array, copy in zip(arrays, before, strict=True):
            assert array.tobytes() == copy.tobytes(), "an operand was written to"


@each_case
def test_programs_match_eager(case):
    for call in case.samples:
        expected = call(case.function, tensors_of(call.arrays))
        for unknown_sizes in {False, not case.fixed_sizes}:
            program = program_of(flat(case, call), call.arrays, unknown_sizes)
            verify(program)
            for (_, value), wanted in zip(program.outputs(), expected, strict=True):
                assert value.meta.dtype is wanted.dtype
                assert may_match(value.meta.shape, wanted.meta.shape)
            parsed = parse_program(print_program(program), OPS)
            parsed.parameters = program.parameters
            results = Interpreter(parsed)(*tensors_of(call.arrays))
            for result, wanted in zip(results, expected, strict=True):
                assert_close(result, wanted)


@each_case
def test_compiled_matches_eager(case, request):
    """Each program costs new kernels, so most samples wait for `--thorough`."""
    chosen = [variant for variant in variants(case) if is_native(variant[1])]
    if not request.config.getoption("thorough"):
        chosen = [variant for variant in chosen if variant[0] is chosen[0][0]][-1:]
    for call, arrays, tolerance in chosen:
        expected = call(case.function, tensors_of(arrays))
        for unknown_sizes in {not case.fixed_sizes, not (case.fixed_sizes or len(chosen) > 1)}:
            program = compile(program_of(flat(case, call), arrays, unknown_sizes))
            for result, wanted in zip(program(*tensors_of(arrays)), expected, strict=True):
                assert result.meta == wanted.meta
                assert_close(result, wanted, tolerance)


def is_native(arrays):
    return all(dtypes.as_dtype(array.dtype) in language.DTYPES for array in arrays)


def pulled_back(function):
    """Return the function that gives the gradients of a fixed weighting of `function`."""

    def gradient(*tensors):
        inputs = [tensor for tensor in tensors if tensor.dtype.kind in "fc"]
        for tensor in inputs:
            tensor.stop_gradient = False
        outputs = [out for out in function(*tensors) if out.dtype.kind in "fc"]
        seeds = [from_array(w) for w in gradient.weights]
        found = gradients(outputs, inputs, seeds, create_graph=True)
        return [x * 0 if grad is None else grad for x, grad in zip(inputs, found, strict=True)]

    return gradient


def like(array, generator):
    real, imaginary = generator.normal(size=(2, *array.shape))
    return np.asarray(real + 1j * imaginary if array.dtype.kind == "c" else real, array.dtype)


def check_gradient(function, arrays, generator):
    """Compare the gradient with a central difference along one direction, and return it."""

    def values(at):
        return [out._array for out in function(*tensors_of(at)) if out.dtype.kind in "fc"]

    gradient = pulled_back(function)
    gradient.weights = [like(value, generator) for value in values(arrays)]
    steps = [1e-6 * like(x, generator) if x.dtype.kind in "fc" else None for x in arrays]

    def weighted(sign):
        pairs = zip(arrays, steps, strict=True)
        moved = [x if step is None else np.asarray(x + sign * step) for x, step in pairs]
        return sum(map(np.vdot, gradient.weights, values(moved)), 0.0).real

    grads = [grad._array for grad in gradient(*tensors_of(arrays))]
    predicted = sum(map(np.vdot, grads, [step for step in steps if step is not None]), 0.0).real
    measured = (weighted(1) - weighted(-1)) / 2
    np.testing.assert_allclose(predicted * 1e6, measured * 1e6, rtol=1e-4, atol=1e-5)
    return gradient


def smooth_samples(case):
    for call in case.samples:
        inexact = [array for array in call.arrays if array.dtype.kind in "fcV"]
        if not inexact or any(array.dtype not in (float, complex) for array in inexact):
            continue
        with np.errstate(all="ignore"):
            values = [*inexact, *call(case.reference, call.arrays)]
        smooth = call(case.smooth_where, call.arrays) if case.smooth_where else []
        if all(np.isfinite(value).all() for value in values) and all(map(np.all, smooth)):
            yield call


@each_case
def test_gradients(case):
    generator = np.random.default_rng(1)
    for call in smooth_samples(case):
        function = flat(case, call)
        for order in range(case.gradients):
            function = check_gradient(function, call.arrays, generator)
            if order == 0:
                program = program_of(function, call.arrays, not case.fixed_sizes)
                results = Interpreter(program)(*tensors_of(call.arrays))
                for result, wanted in zip(results, function(*tensors_of(call.arrays)), strict=True):
                    assert_close(result, wanted)


@pytest.fixture
def every_tensor_is_large(monkeypatch, request):
    if not request.config.getoption("thorough"):
        pytest.skip("it compiles every op and its gradient; pass --thorough")

    monkeypatch.setattr(fusing, "math", types.SimpleNamespace(prod=lambda _: math.inf))
    monkeypatch.setattr(work, "MIN_STREAMED", 0)
    monkeypatch.setattr(work, "MIN_REVISITED", 0)
    monkeypatch.setattr(work, "MIN_INDEXED", 0)
    monkeypatch.setattr(work, "MIN_COPIED", 0)
    monkeypatch.setattr(fusing, "MIN_ELEMENTS", 0)
    cache.clear()
    yield
    cache.clear()


@each_case
@pytest.mark.usefixtures("every_tensor_is_large")
def test_generated_eager_kernels_match_the_reference_ones(case):
    def with_gradients(call, arrays):
        inputs = tensors_of(arrays, stop_gradient=not case.gradients)
        outputs, generator = call(case.function, inputs), np.random.default_rng(1)
        taped = [out for out in outputs if not out.stop_gradient]
        seeds = [from_array(like(out._array, generator)) for out in taped]
        return [*outputs, *(x for x in gradients(taped, inputs, seeds) if x is not None)]

    for number, call in enumerate(case.samples):
        narrow = np.float32 if "float32" in case.dtypes else float
        arrays = [
            x.astype(narrow if x.dtype == float else x.dtype, "FC"[number % 2]) for x in call.arrays
        ]
        with using(tuned=False):
            expected = with_gradients(call, arrays)
        for result, wanted in zip(with_gradients(call, arrays), expected, strict=True):
            assert result.meta == wanted.meta
            assert_close(result, wanted, 2e-4 if result.dtype.itemsize > 2 else None)


@pytest.mark.parametrize("case", [pytest.param(c, id=name) for name, c in CASES if c.errors])
def test_errors_are_the_same_in_both_modes(case):
    for error in case.errors:
        with pytest.raises(error.kind, match=error.match) as eager:
            error.call(case.function, map(wrap, error.call.arrays))
        with pytest.raises(error.kind) as static:
            program_of(flat(case, error.call), error.call.arrays)
        assert str(static.value) == str(eager.value)


def test_every_op_has_an_entry():
    reached = set()
    for _, case in CASES:
        for call in case.samples:
            program = program_of(flat(case, call), call.arrays)
            reached |= {op.definition.name for op in program.block.walk()}
    ours = {name for name, op in OPS.items() if op.__module__.startswith("piragua._src.ops")}
    assert sorted(ours - reached) == []
