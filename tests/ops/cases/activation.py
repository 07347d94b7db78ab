import numpy as np
from scipy.special import expit, log_expit, ndtr

from piragua._src.ops.nn import activation
from tests.ops.harness import Call, OpCase, Raises, complexes, normal, ones, singles

EDGES = np.array([np.nan, 0.0, 0.5, -0.5, 1.0, 3.0, -3.0, 6.0, 200.0, -200.0, np.inf])


def entry(function, reference, *settings, errors=()):
    samples = [*singles(lambda *shape: np.asarray(3 * normal(*shape))), Call(EDGES)]
    if settings:
        samples += [Call(3 * normal(19), *settings), Call(EDGES, *settings)]
    return OpCase(function, reference, samples, errors, ("float32", "float16", "bfloat16"))


def elu(x, alpha=1.0):
    return np.maximum(x, 0) + alpha * (np.exp(np.minimum(x, 0)) - 1)


def gelu(x, approximate=False):
    estimate = (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    return x * (estimate if approximate else ndtr(x))


def softplus(x, beta=1.0, threshold=20.0):
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def prelu(x, weight, data_format="NCHW"):
    axis = 1 if data_format[1] == "C" and weight.size > 1 else -1
    x = np.moveaxis(x, axis, -1)
    return np.moveaxis(np.maximum(x, 0) + weight * np.minimum(x, 0), -1, axis)


def glu(x, axis=-1):
    value, gate = np.split(x, 2, axis)
    return value * expit(gate)


def swiglu(x, y=None):
    gate, value = np.split(x, 2, -1) if y is None else (x, y)
    return gate * expit(gate) * value


def maxout(x, groups, axis=1):
    return np.stack([run.max(axis) for run in np.split(x, x.shape[axis] // groups, axis)], axis)


CASES = [
    entry(activation.relu, lambda x: x.clip(0)),
    entry(activation.relu6, lambda x: x.clip(0, 6)),
    entry(activation.hardtanh, lambda x, low=-1, high=1: x.clip(low, high), -2.0, 0.5),
    entry(activation.leaky_relu, lambda x, slope=0.01: np.maximum(x, slope * x), 0.3),
    entry(
        activation.thresholded_relu,
        lambda x, threshold=1, value=0: np.where(np.isnan(x) | (x > threshold), x, value),
        0.5,
        -2.0,
    ),
    entry(activation.elu, elu, -0.7),
    entry(
        activation.celu,
        lambda x, alpha=1: alpha * elu(x / alpha),
        2.0,
        errors=[Raises(ZeroDivisionError, "alpha", ones(2), 0.0)],
    ),
    entry(
        activation.selu,
        lambda x, scale=1.0507009873554805, alpha=1.6732632423543772: scale * elu(x, alpha),
        1.5,
        0.5,
        errors=[Raises(ValueError, "above 1", ones(2), 0.5)],
    ),
    entry(activation.gelu, gelu, "tanh", errors=[Raises(ValueError, "'erf'", ones(2), "erf")]),
    entry(activation.silu, lambda x: x * expit(x)),
    entry(activation.mish, lambda x: x * np.tanh(np.logaddexp(0, x))),
    entry(
        activation.hardsigmoid,
        lambda x, slope=0.1666667, offset=0.5: np.clip(slope * x + offset, 0, 1),
        0.2,
        0.4,
    ),
    entry(activation.hardswish, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    OpCase(
        activation.hardswish,
        lambda x: np.select([x.real < -3, x.real > 3], [0, x], x * (x + 3) / 6),
        [Call(np.array([1 + 2j, -4 + 1j, 5 - 3j, -1.5 - 0.5j]))],
    ),
    OpCase(activation.softsign, lambda x: x / (1 + abs(x)), [Call(complexes(4))]),
    entry(activation.softplus, softplus, 2.0, 3.0),
    entry(activation.log_sigmoid, log_expit),
    entry(activation.softsign, lambda x: np.sign(x) * (1 - 1 / (1 + abs(x)))),
    entry(activation.hardshrink, lambda x, threshold=0.5: x * (abs(x) >= threshold), 1.0),
    entry(
        activation.softshrink,
        lambda x, threshold=0.5: np.sign(x) * np.maximum(abs(x) - threshold, 0),
        1.0,
        errors=[Raises(ValueError, "negative", ones(2), -1.0)],
    ),
    entry(activation.tanhshrink, lambda x: x - np.tanh(x)),
    OpCase(
        activation.prelu,
        prelu,
        [
            Call(normal(5), normal(1)),
            Call(normal(2, 3, 4, 4), normal(3)),
            Call(normal(2, 4, 3), normal(3), "NLC"),
        ],
        errors=[Raises(ValueError, "do not fit", ones((2, 3)), ones(2))],
        fixed_sizes=True,
    ),
    OpCase(
        activation.glu,
        glu,
        [Call(normal(3, 4)), Call(normal(4, 3), 0), Call(normal(0, 2))],
        errors=[Raises(ValueError, "even", ones(3))],
    ),
    OpCase(activation.swiglu, swiglu, [Call(normal(3, 4)), Call(normal(3), normal(2, 3))]),
    OpCase(
        activation.maxout,
        maxout,
        [Call(normal(2, 6, 2, 2), 3), Call(normal(1, 2, 2, 4), 2, -1), Call(normal(1, 2, 1, 1), 1)],
        errors=[Raises(ValueError, "runs of 2", ones((1, 3, 1, 1)), 2)],
    ),
]
