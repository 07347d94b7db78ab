import numpy as np

from piragua._src.ops import exponential, trigonometry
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


CASES = [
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
