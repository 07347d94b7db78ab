"""Random programs give the same results and gradients eagerly, interpreted and compiled.

Every tensor is a matrix whose lengths are the run's two sizes, or 1, so any two broadcast. No
Program knows those sizes.
"""

import random

import numpy as np

import piragua as p
import piragua.nn.functional as F
from piragua._src import control
from piragua._src.autograd.engine import gradients
from piragua._src.compiler import compile
from piragua._src.core.meta import Meta
from piragua._src.dispatch import wrap
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from piragua._src.ir.verifier import verify
from piragua._src.runtime.interpreter import Interpreter

QUICK = 3


def length(x, axis):
    return x.meta.shape[axis]


def as_image(function):
    return lambda a, *_: function(a[None, None])[0, 0]


def attention(a, b, c, _):
    a, b, c = p.broadcast_tensors([a, b, c])
    return p.matmul(F.softmax(p.matmul(a, b, transpose_y=True)), c)


def halves(a, b, _, axis):
    first, second = p.split(p.concat(p.broadcast_tensors([a, b]), axis), 2, axis)
    return first - second * 0.5


def written(a, b, *_):
    a, b = p.broadcast_tensors([a, b])
    a = a * 1
    a[-1:, ::2] = b[:1, ::2]
    return a


def stencil(image):
    return F.conv2d(image, p.arange(9, dtype=image.dtype).reshape([1, 1, 3, 3]) / 20, padding=1)


# Each takes three tensors and an axis. The odd constants keep comparisons away from ties.
STEPS = [
    lambda a, *_: p.sin(a),
    lambda a, *_: p.exp(-a * a),
    lambda a, *_: F.sigmoid(a) - F.relu(a - 0.137),
    lambda a, *_: F.gelu(a),
    lambda a, *_: p.log1p(p.abs(a + 0.311)),
    lambda a, *_: p.clip(a, -0.43, 0.61),
    lambda a, *_: (a.astype("float64") * 0.7).astype(a.dtype),
    lambda a, *_: a * p.rsqrt(a * a + 1),
    lambda a, b, *_: a + b,
    lambda a, b, *_: a * b - 0.5,
    lambda a, b, *_: a / (b * b + 1),
    lambda a, b, *_: p.maximum(a, b + 0.173),
    lambda a, b, *_: p.atan2(a, b * b + 0.5),
    lambda a, b, c, _: p.where(a > b + 0.219, b, c),
    lambda a, b, *_: (a > 0.271).astype(b.dtype) * b,
    lambda a, b, *_: a.detach() * b,
    lambda a, _, __, axis: p.sum(a, axis, keepdim=True),
    lambda a, _, __, axis: a - p.mean(a, axis, keepdim=True) * 0.5,
    lambda a, _, __, axis: p.amax(a, axis, keepdim=True),
    lambda a, _, __, axis: p.logsumexp(a, axis, keepdim=True),
    lambda a, b, *_: p.mean(a) + b,
    lambda a, _, __, axis: F.softmax(a, axis),
    lambda a, _, __, axis: F.log_softmax(a, axis),
    lambda a, *_: F.layer_norm(a, [length(a, 1)], epsilon=0.1),
    lambda a, _, __, axis: p.cumsum(a, axis),
    lambda a, _, __, axis: p.flip(a, axis),
    lambda a, _, __, axis: p.roll(a, 1, axis),
    lambda a, b, *_: (a.T * b.T).T,
    lambda a, *_: p.flatten(a.T).reshape(p.shape(a)),
    lambda a, b, *_: a[:1] + b[:, -1:],
    lambda a, *_: F.pad(a, [1, 0, 0, 2])[:-1, 2:],
    lambda a, _, __, axis: p.gather(a, p.arange(p.shape(a)[axis]) // 2, axis),
    lambda a, _, __, axis: a / p.shape(a)[axis].astype(a.dtype),
    lambda a, b, _, axis: p.stack(p.broadcast_tensors([a, b]), axis).mean(axis),
    lambda a, b, *_: p.tril(a + b),
    as_image(stencil),
    as_image(lambda image: F.avg_pool2d(image, 3, 1, 1)),
    attention,
    halves,
    written,
]


def compute(seed, pool, trips, count, depth=0):
    """Return the last of `count` random steps. It does the same each time that it is traced."""
    generator, pool = random.Random(seed), list(pool)
    for _ in range(count):
        operands = [generator.choice(pool[-2:]), *generator.choices(pool, k=2)]
        if depth < 2 and generator.random() < 0.16:
            block, inner = generator.choice([branch, loop, history]), generator.random()

            def body(x, variant=0, inner=inner, visible=tuple(pool)):
                return compute(inner + variant, [*visible, x], trips, 2, depth + 1)

            pool.append(block(body, operands[0], trips))
        else:
            pool.append(generator.choice(STEPS)(*operands, generator.randrange(2)))
    return p.tanh(pool[-1] + pool[-2] * 0.25)


def branch(body, x, trips):
    return control.cond(p.mean(x) > 0.0731, lambda: body(x), lambda: body(x, 1))


def loop(body, x, trips):
    start = [p.zeros([], "int64"), x]
    return control.while_loop(lambda i, _: i < trips, lambda i, v: [i + 1, body(v)], start)[1]


def history(body, x, trips):
    seen = control.create_array(x.dtype, [x])

    def step(i):
        control.array_append(seen, body(control.array_read(seen, i)))
        return [i + 1]

    control.while_loop(lambda i: i < trips, step, [p.zeros([], "int64")])
    return control.array_read(seen, -1) + control.array_read(seen, trips // 2)


def is_stable(function, arrays, expected, tolerance):
    """Tell whether rounding can be told from a fault: not near a tie, nor on a steep slope."""
    generator = np.random.default_rng(0)
    for _ in range(3):
        nudged = [
            x + (generator.normal(size=x.shape) * 200 * np.finfo(x.dtype).eps).astype(x.dtype)
            for x in arrays[1:]
        ]
        results = function(*map(wrap, [arrays[0], *nudged]))
        for result, wanted in zip(results, expected, strict=True):
            if not np.allclose(result.numpy(), wanted.numpy(), tolerance, tolerance):
                return False
    return True


def check(seed):
    dtype, tolerance = [(p.float64, 1e-8), (p.float32, 2e-3)][seed % 2]

    def function(trips, *inputs):
        for x in inputs:
            x.stop_gradient = False
        result = compute(seed, inputs, trips, 7)
        found = gradients([p.sum(p.sin(result * 2))], inputs)
        return [result, *(x * 0 if g is None else g for x, g in zip(inputs, found, strict=True))]

    metas = {"trips": Meta((), p.int64)} | {name: Meta((-1, -1), dtype) for name in "xyz"}
    program = trace(function, metas)
    verify(program)
    runners = Interpreter(program), compile(program)
    generator = np.random.default_rng(seed)
    for trips, full in [(2, (3, 19)), (0, (5, 2)), (3, (1, 4)), (1, (2, 1))]:
        shapes = [full, *(np.where(generator.random(2) < 0.4, 1, full) for _ in range(2))]
        arrays = [np.array(trips), *(generator.normal(size=s).astype(dtype.numpy) for s in shapes)]
        with using(tuned=False):
            expected = function(*(wrap(array.copy()) for array in arrays))
            if not is_stable(function, arrays, expected, tolerance):
                continue
        for runner in runners:
            results = runner(*(wrap(array.copy()) for array in arrays))
            for result, wanted in zip(results, expected, strict=True):
                assert result.meta == wanted.meta
                np.testing.assert_allclose(result.numpy(), wanted.numpy(), tolerance, tolerance)
