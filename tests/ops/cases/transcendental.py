import math

import numpy as np
import scipy.special

from piragua._src.ops import exponential, special, trigonometry
from tests.ops.harness import (
    Call,
    OpCase,
    Raises,
    broadcast_pairs,
    complexes,
    integers,
    normal,
    ones,
    singles,
    special_value_pairs,
    special_values,
    uniform,
)


def analytic(function, reference, draw=normal):
    samples = [*singles(draw), *special_values(), Call(complexes(3)), Call(integers(3, low=1))]
    return OpCase(function, reference, samples)


def real(function, reference, draw=normal, specials=None):
    edges = special_values() if specials is None else [Call(np.array(specials))]
    return OpCase(function, reference, [*singles(draw), *edges])


def unit(*shape):
    return uniform(*shape, low=0.1, high=0.8)


def large(*shape):
    return uniform(*shape, low=1.5, high=4)


def binary(function, reference, *samples, draw=normal):
    return OpCase(function, reference, [*broadcast_pairs(draw), *special_value_pairs(), *samples])


def power(x, y):
    if np.result_type(x, y).kind == "i":
        return np.trunc(np.float_power(x, y)).astype(int)
    return np.power(x, y)


def logit(x, eps=None):
    return scipy.special.logit(np.clip(x, eps, 1 - eps) if eps else x)


def incomplete_gamma(function, reference):
    return OpCase(
        lambda y: function(2.5, y),
        lambda y: reference(5, 2 * y),
        singles(uniform),
        name=function.__name__,
    )


CASES = [
    analytic(exponential.expm1, np.expm1),
    analytic(exponential.log1p, np.log1p, uniform),
    analytic(exponential.log2, np.log2, uniform),
    analytic(exponential.log10, np.log10, uniform),
    analytic(exponential.sigmoid, lambda x: (1 + np.tanh(x / 2)) / 2),
    analytic(trigonometry.sin, np.sin),
    analytic(trigonometry.cos, np.cos),
    analytic(trigonometry.tan, np.tan),
    analytic(trigonometry.asin, np.arcsin, unit),
    analytic(trigonometry.acos, np.arccos, unit),
    analytic(trigonometry.atan, np.arctan),
    analytic(trigonometry.sinh, np.sinh),
    analytic(trigonometry.cosh, np.cosh),
    analytic(trigonometry.asinh, np.arcsinh),
    analytic(trigonometry.acosh, np.arccosh, large),
    analytic(trigonometry.atanh, np.arctanh, unit),
    real(trigonometry.sinc, np.sinc, specials=[0.0, 1e-9, 0.03, -0.04, 1.0]),
    real(exponential.rsqrt, lambda x: np.reciprocal(np.sqrt(x)), uniform),
    real(special.erf, np.vectorize(math.erf, [float])),
    real(special.erfinv, lambda x: scipy.special.ndtri((x + 1) / 2) / math.sqrt(2), unit),
    real(special.lgamma, np.vectorize(math.lgamma, [float]), uniform, [-2.5, np.inf, -np.inf]),
    real(special.digamma, scipy.special.psi, uniform),
    real(special.i0, np.i0, specials=[0.0, 3.0]),
    real(special.i1, lambda x: scipy.special.iv(1, x), specials=[0.0, 3.0]),
    real(special.i0e, lambda x: scipy.special.ive(0, x), specials=[-3.0, 900.0]),
    real(special.i1e, lambda x: scipy.special.ive(1, x), specials=[-3.0, 900.0]),
    incomplete_gamma(special.gammainc, scipy.special.chdtr),
    incomplete_gamma(special.gammaincc, scipy.special.chdtrc),
    binary(exponential.hypot, np.hypot),
    OpCase(exponential.hypot, lambda x, y: (x**2 + y**2) ** 0.5, [Call(*complexes(2, 3))]),
    binary(exponential.logaddexp, np.logaddexp, Call(900 + normal(3), 900.5)),
    OpCase(
        exponential.pow,
        power,
        [
            *broadcast_pairs(uniform),
            *special_value_pairs(),
            *[Call(normal(3), exponent) for exponent in (0, 2, 3.0, -2)],
            Call(np.zeros(2), 0),
            Call(2, normal(3)),
            Call(complexes(3), complexes(3)),
            Call(np.array([[-3], [-1], [1], [2]]), np.arange(-2, 4)),
        ],
    ),
    OpCase(exponential.logit, logit, [*singles(unit), *special_values(), Call(normal(9), 0.1)]),
    OpCase(
        special.polygamma,
        lambda x, n: (-1) ** (n + 1) * math.factorial(n) * scipy.special.zeta(n + 1, x),
        [*singles(uniform, n=1), Call(uniform(3), 2)],
        errors=[Raises(ValueError, "negative", ones(2), -1)],
    ),
    OpCase(
        special.multigammaln,
        scipy.special.multigammaln,
        [Call(large(2, 3), 3), Call(large(), 1)],
        errors=[Raises(ValueError, "at least 1", ones(2), 0)],
    ),
    analytic(exponential.exp, np.exp),
    analytic(exponential.log, np.log, uniform),
    analytic(exponential.sqrt, np.sqrt, uniform),
    analytic(trigonometry.tanh, np.tanh),
    OpCase(
        trigonometry.atan2,
        reference=np.arctan2,
        samples=[*broadcast_pairs(), *special_value_pairs(), Call(integers(5), integers(5))],
        smooth_where=lambda x, y: (abs(x) > 1e-3) | (y > 1e-3),  # off the origin and the cut
        errors=[
            Raises(ValueError, "broadcast", ones(2), ones(3)),
            Raises(TypeError, "promotion", ones(2, "int32"), ones(2)),
        ],
    ),
    OpCase(
        trigonometry.stanh,
        reference=lambda x, scale_a=0.67, scale_b=1.7159: scale_b * np.tanh(scale_a * x),
        samples=[*singles(), *special_values(), Call(normal(3), -0.5, 3), Call(integers(3))],
        errors=[Raises(TypeError, "x is bool", ones(2, bool)), Raises(TypeError, "Tensor", 1.5)],
    ),
]
