import numpy as np

from piragua._src.ops import quantized
from tests.ops.harness import Call, OpCase, Raises, integers, normal, ones, uniform


def spread(scale, x, axis):
    return scale.reshape([-1 if n == axis else 1 for n in range(x.ndim)])


def steps(x, scale, axis, top, ties):
    exact = x / spread(scale, x, axis) * top
    if ties == 0:
        return np.clip(np.rint(exact), -top - 1, top)
    return np.clip(np.sign(exact) * np.floor(abs(exact) + 0.5), -top, top)


def values(x, scale, axis, top):
    return x * spread(scale, x, axis) / top


TIES = np.array([-9, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 9], "float32")
SAMPLES = [
    Call(normal(3, 5), uniform(1), -1, 127, 0),
    Call(normal(2, 3, 4), uniform(3), 1, 7, 1),
    Call(TIES, np.array([4], "float32"), -1, 4, 0),
    Call(TIES, np.array([4], "float32"), -1, 4, 1),
]
# The gradients are straight-through estimates, which `tests/quantization` checks.
OPTIONS = {"dtypes": ["float32"], "gradients": 0}

CASES = [
    OpCase(
        quantized.quantize_linear,
        steps,
        SAMPLES,
        [
            Raises(ValueError, "expected 3 float scales", ones((2, 3)), ones(2), 1, 127, 0),
            Raises(ValueError, "quant_axis is 2", ones((2, 3)), ones(2), 2, 127, 0),
        ],
        **OPTIONS,
    ),
    OpCase(
        quantized.dequantize_linear,
        values,
        [
            Call(integers(3, 4, dtype="int8"), uniform(3).astype("float32"), 0, 127),
            Call(normal(3, 4), uniform(), -1, 7),
        ],
        **OPTIONS,
    ),
    OpCase(
        quantized.fake_quantize,
        lambda x, scale, axis, top, ties: values(
            steps(x, scale, axis, top, ties), scale, axis, top
        ),
        SAMPLES,
        **OPTIONS,
    ),
]
