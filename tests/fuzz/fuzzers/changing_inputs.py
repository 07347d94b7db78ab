"""An op's test entry is called through `to_static` with lengths and numbers that keep changing.

Each call gives eager's values, dtypes and gradients. It may run eagerly only if a new function,
which knows every length and number, does too.
"""

import functools
import random
import warnings

import numpy as np

import piragua
from piragua._src.core.trees import tree_map
from tests.fuzz.fuzzers.entries import agree, at_another_shape, outcome, reference
from tests.ops.harness import Call, all_cases

QUICK = 30


@functools.cache
def entries():
    return [(name, case) for name, case in all_cases() if case.samples]


def with_other_numbers(call, rng):
    def changed(leaf):
        if type(leaf) is float and rng.random() < 0.7:
            return leaf * rng.choice((0.5, 0.9, 1.1, 0.0))
        if type(leaf) is int and abs(leaf) < 100 and rng.random() < 0.3:
            return leaf + rng.choice((-2, -1, 1, 2))
        return leaf

    args, kwargs = tree_map(changed, call.tree)
    return Call(*args, **kwargs)


def seeded(function, call):
    """Return a function of the call's tensors, which draws the same random numbers each time."""

    def run(*tensors):
        piragua.seed(0)
        return call(function, tensors)

    return run


def compiled_outcome(static, call, arrays, with_gradients):
    """Return the outcome, and whether the call ran eagerly."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = outcome(seeded(static, call), arrays, with_gradients)
    return found, any("runs eagerly" in str(warning.message) for warning in caught)


def check(seed):
    rng = random.Random(seed)
    name, case = rng.choice(entries())
    sample = rng.choice(case.samples)
    with_gradients = case.gradients > 0 and rng.random() < 0.5
    changes = (
        rng.choice(("lengths", "numbers", "lengths and numbers")) if sample.arrays else "numbers"
    )

    def function(*args, **kwargs):
        return case.function(*args, **kwargs)

    static = piragua.jit.to_static(function)
    for trial in range(5):
        call = with_other_numbers(sample, rng) if trial and "numbers" in changes else sample
        arrays = call.arrays
        if trial and "lengths" in changes:
            arrays = at_another_shape(arrays, rng)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = reference(seeded(function, call), arrays, with_gradients)
        if expected is None:
            continue
        shown = tree_map(lambda x: "..." if isinstance(x, np.ndarray) else x, call.tree)
        subject = f"{name}{shown} at {[x.shape for x in arrays]}, in call {trial}"
        found, is_eager = compiled_outcome(static, call, arrays, with_gradients)
        if is_eager:
            exact = piragua.jit.to_static(function)
            assert compiled_outcome(exact, call, arrays, with_gradients)[1], f"{subject} is eager"
        assert len(found) == len(expected), f"{subject} gives {len(found)} arrays"
        for number, (x, y) in enumerate(zip(found, expected, strict=True)):
            is_right = y is None or (x.dtype == y.dtype and agree(x, y))
            assert is_right, f"{subject}: array {number} is\n{x!r}, not\n{y!r}"
