"""Random programs whose lengths the data decide give the results of eager code.

Every tensor is a matrix of four columns, with any number of rows. A case is a chain of steps, each
of which makes a new matrix from two earlier ones. Loops and branches hold chains of their own.
"""

import random

import numpy as np

import piragua as p
import piragua.nn.functional as F
from piragua._src.control import arrays
from piragua._src.dispatch import wrap
from piragua.static.nn import cond, while_loop
from tests.kernels.harness import assert_same, compiled, on_reference_kernels

QUICK = 5
WEIGHT = np.random.default_rng(0).normal(size=(4, 4))


def count_of(x):
    return (p.concat([x[:, 0], p.zeros([1], "float64")]) > 0.137).astype("int64").sum()


def peak_of(x):
    """Return a row that depends on all of `x`, which may be empty."""
    return p.concat([x, p.zeros([1, 4], "float64")]).max(0, keepdim=True)


STEPS = [
    lambda x, y: x[x[:, 1] > -0.371],
    lambda x, y: x[: count_of(y)],
    lambda x, y: x[count_of(y) :: 2],
    lambda x, y: p.concat([x, y]),
    lambda x, y: p.concat([p.tanh(x), peak_of(y), y * 0.5]),
    lambda x, y: p.concat([x[:, 2:], p.sin(x[:, :2])], 1),
    lambda x, y: p.sin(x * 3 + peak_of(y)),
    lambda x, y: p.tanh(x @ p.to_tensor(WEIGHT)),
    lambda x, y: F.softmax(x @ p.concat([y, peak_of(x)]).T) @ p.concat([peak_of(y), y]),
    lambda x, y: x - x.mean(1, keepdim=True),
    lambda x, y: x.T.reshape([-1, 4]),
    lambda x, y: p.cos(x).reshape([count_of(p.exp(x * 0)), 2, 2]).flip(1).reshape([-1, 4]),
    lambda x, y: p.full([count_of(y), 4], 0.5, "float64"),
    lambda x, y: peak_of(x).expand([count_of(y), 4]),
    lambda x, y: p.slice_scatter(x, p.cos(x[:, :1]), [1], [2], [3], [1]),
    lambda x, y: x - y.sum(0),
    lambda x, y: x * y[: count_of(x * 0 + 1)],  # it may broadcast, or fail
]


def chain(chooser, length, depth):
    """Return a function from two matrices to two others."""
    makers = [branch, loop, logging_loop]
    steps = [
        chooser.choice(makers)(chooser, depth - 1)
        if depth and chooser.random() < 0.4
        else chooser.choice(STEPS)
        for _ in range(length)
    ]
    picks = [[chooser.randrange(max(n - 1, 0), n + 2) for _ in "xy"] for n in range(length)]
    last = chooser.randrange(length + 2)

    def run(*values):
        for step, (first, second) in zip(steps, picks, strict=True):
            values += (step(values[first], values[second]),)
        return [values[-1], values[last]]

    return run


def branch(chooser, depth):
    first, second = (chain(chooser, chooser.randrange(3), depth) for _ in range(2))
    return lambda x, y: cond(count_of(x) % 2 == 0, lambda: first(x, y)[0], lambda: second(y, x)[0])


def loop(chooser, depth):
    body, appends = chain(chooser, chooser.randrange(1, 3), depth), chooser.random() < 0.5

    def step(i, x, y):
        first, second = body(x, y)
        return [i + 1, p.concat([x, first[:3]]) if appends else first[:9], second[:9]]

    def run(x, y):
        trips = count_of(y) % 4
        return p.concat(while_loop(lambda i, *_: i < trips, step, [trips * 0, x, y])[1:])

    return run


def logging_loop(chooser, depth):
    body = chain(chooser, 1, depth)

    def run(x, y):
        def step(i, log):
            row = peak_of(body(x, y + arrays.array_read(log, i // 2))[0])
            return [i + 1, arrays.array_write(row, i + 1, log)]

        trips, log = count_of(x) % 4, arrays.array_write(peak_of(y), 0)
        log = while_loop(lambda i, _: i < trips, step, [trips * 0, log])[1]
        return arrays.tensor_array_to_tensor(log, 0)[0]

    return run


def check(seed):
    function = chain(random.Random(seed), 5, 2)
    program = compiled(function, [-1, 4], [-1, 4], dtype="float64", freeze_parameters=True)
    generator = np.random.default_rng(seed)
    for counts in (5, 7), (2, 1), (12, 3), (3, 3), (0, 4), (6, 9):
        inputs = [generator.normal(size=(count, 4)) for count in counts]
        try:
            expected = on_reference_kernels(function, inputs)
        except ValueError:
            continue  # the compiler may have dropped the op, if nothing uses it
        assert_same([x.numpy() for x in program(*map(wrap, inputs))], expected, 1e-8)
