"""An op's test entry is saved at one shape, and run at others by `jit.load` and the predictor.

Each run gives eager's values and gradients, or is refused. At the saved shape none may be refused.
"""

import collections
import contextlib
import functools
import pathlib
import random
import tempfile
import warnings
from unittest import mock

import numpy as np

import piragua
from piragua._src.dispatch.state import using
from tests.formats.entries import is_random
from tests.ops.harness import all_cases, program_of, tensors_of

QUICK = 20
TALLY = collections.Counter()  # of runs at another shape, by entry and by whether they were served
REFUSALS = (ValueError, IndexError, NotImplementedError)
LENGTHS = (0, 1, 1, 2, 3, 4, 5, 7, 9)
WIDE = ("float64", "complex128")


@functools.cache
def entries():
    saved = [(name, case) for name, case in all_cases() if case.is_saved]
    return [(name, case) for name, case in saved if any(x.arrays for x in case.samples)]


def resized(array, shape, generator):
    """Return an array of `shape` whose elements are of the kind that `array` has."""
    if array.shape == shape:
        return array
    if array.size == 0:
        array = np.ones([max(length, 1) for length in array.shape], array.dtype)
    repeats = any(new > old for new, old in zip(shape, array.shape, strict=True))
    array = array[np.ix_(*[np.arange(n) % old for n, old in zip(shape, array.shape, strict=True)])]
    if repeats and array.dtype.name in WIDE:  # equal elements would make ties and singular matrices
        array = array * generator.uniform(0.5, 1, shape)
    return array


def at_another_shape(arrays, rng):
    """Equal lengths mostly stay equal, since the op may need that."""
    lengths = sorted({length for array in arrays for length in array.shape})
    changed = rng.sample(lengths, min(len(lengths), rng.choice((1, 1, 2, 9))))
    new = {length: rng.choice(LENGTHS) for length in changed}
    chance, generator = rng.choice((1, 1, 0.5)), np.random.default_rng(rng.getrandbits(32))
    shapes = [
        tuple(new.get(n, n) if rng.random() < chance else n for n in array.shape)
        for array in arrays
    ]
    return [resized(array, shape, generator) for array, shape in zip(arrays, shapes, strict=True)]


def outcome(function, arrays, with_gradients):
    """Return the results as arrays, and then the gradients of a weighted sum of them."""
    tensors = tensors_of([array.copy() for array in arrays], stop_gradient=not with_gradients)
    results = function(*tensors)
    results = list(results) if isinstance(results, (list, tuple)) else [results]
    values = [result.numpy() for result in results]
    if not with_gradients:
        return values
    results = [y for y in results if y.dtype.kind in "fc" and not y.stop_gradient]
    weights = [np.cos(np.arange(y.meta.numel) + 1.0).reshape(y.meta.shape) for y in results]
    if results:
        pairs = zip(weights, results, strict=True)
        piragua.autograd.backward(results, [piragua.to_tensor(w).astype(y.dtype) for w, y in pairs])
    grads = [np.zeros(x.meta.shape) if x.grad is None else x.grad.numpy() for x in tensors]
    return values + grads


def agree(found, expected):
    if found.shape != expected.shape:
        return False
    if expected.dtype.kind in "biu":
        return np.array_equal(found, expected)
    found, expected = found.astype(complex), expected.astype(complex)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.allclose(found, expected, 1e-3, 1e-4 * scale, equal_nan=True)


def reference(function, arrays, with_gradients):
    """Return what eager code gives, or None if it fails. A value that rounding decides is None."""
    generator = np.random.default_rng(0)

    def shaken(sign):
        return [
            np.asarray(x * (1 + sign * generator.uniform(1e-9, 1e-8, x.shape)))
            if x.dtype.name in WIDE
            else x
            for x in arrays
        ]

    with using(tuned=False), contextlib.suppress(Exception):
        expected = outcome(function, arrays, with_gradients)
        for sign in (-1, 1):
            with contextlib.suppress(Exception):
                nearby = outcome(function, shaken(sign), with_gradients)
                pairs = zip(nearby, expected, strict=True)
                expected = [y if y is not None and agree(x, y) else None for x, y in pairs]
        return expected
    return None


def predicted(prefix):
    weights = prefix.with_suffix(".pdiparams")
    config = piragua.inference.Config(f"{prefix}.json", str(weights) if weights.exists() else "")
    predictor = piragua.inference.create_predictor(config)
    return lambda *tensors: predictor.run(list(tensors))


def compare(name, function, loaded, arrays, with_gradients, may_refuse):
    expected = reference(function, arrays, with_gradients)
    if expected is None:
        return
    subject = f"{name} at {[x.shape for x in arrays]}"
    try:
        found = outcome(loaded, arrays, with_gradients)
    except REFUSALS as error:
        assert may_refuse, f"{subject} is refused: {error}"
        TALLY[name, "refused"] += 1
        return
    TALLY[name, "served"] += may_refuse
    assert len(found) == len(expected), f"{subject} gives {len(found)} arrays"
    for number, (x, y) in enumerate(zip(found, expected, strict=True)):
        assert y is None or agree(x, y), f"{subject}: array {number} is\n{x!r}, not\n{y!r}"


def check(seed):
    rng = random.Random(seed)
    name, case = rng.choice(entries())
    call = rng.choice([sample for sample in case.samples if sample.arrays])
    chance = 0 if case.fixed_sizes else rng.choice((0, 0, 0.5, 1))
    shapes = [[None if rng.random() < chance else n for n in x.shape] for x in call.arrays]
    specs = [
        piragua.static.InputSpec(shape, x.dtype, f"x{number}")
        for number, (shape, x) in enumerate(zip(shapes, tensors_of(call.arrays), strict=True))
    ]

    def function(*tensors):
        return call(case.function, tensors)

    program = program_of(function, call.arrays)
    if not program.outputs() or any(map(is_random, program.block.walk())):
        return
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), mock.patch("os.fsync"):
        warnings.simplefilter("ignore")
        prefix = pathlib.Path(folder, "model")
        try:
            piragua.jit.save(function, prefix, specs)
        except (*REFUSALS, TypeError):
            if chance == 0:
                raise
            return  # the op needs a size
        # What one rank sends and receives passes no gradient in a file.
        has_gradients = case.gradients > 0 and name != "collectives.to_itself"
        name = f"{name}, saved at {shapes},"
        ways = [(piragua.jit.load(prefix), has_gradients), (predicted(prefix), False)]
        for trial in range(4):
            arrays = at_another_shape(call.arrays, rng) if trial else call.arrays
            loaded, with_gradients = rng.choice(ways)
            compare(name, function, loaded, arrays, with_gradients, bool(trial or chance))
