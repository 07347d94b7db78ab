import numpy as np

from piragua._src.ops import weight_only
from tests.ops.harness import Call, OpCase, Raises, normal, ones

# Each column reaches 7 in each group of 64, so these are their own codes in 4 bits.
WHOLE = np.random.default_rng(0).integers(-7, 8, (192, 16)).astype("float32")
WHOLE[::64] = 7


def product(x, weight, bias, arch, group_size):
    codes, scale = weight_only.weight_quantize(weight, "weight_only_int4", arch, group_size)
    return weight_only.weight_only_linear(x, codes, bias, scale, "int4", arch, group_size)


X, BIAS = normal(2, 192).astype("float32"), normal(16).astype("float32")

CASES = [
    OpCase(
        product,
        lambda x, weight, bias, *settings: x @ weight + bias,
        [Call(X, WHOLE, BIAS, 70, -1), Call(X, WHOLE, BIAS, None, 128)],
        [
            Raises(ValueError, "multiples of 64", X, WHOLE[:48], None, None, -1),
            Raises(ValueError, "group_size", X, WHOLE, None, None, 32),
            Raises(ValueError, "arch", X, WHOLE, None, 60, -1),
            Raises(ValueError, "bias must", X, WHOLE, ones(3), None, -1),
        ],
        dtypes=["float32"],
        gradients=0,
        fixed_sizes=True,
    )
]
