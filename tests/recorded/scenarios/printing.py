"""Tensors and limits as text."""

import numpy as np

from tests.recorded.recording import scenario

ARRAYS = {
    "0-d": np.array(1.5, "float32"),
    "signs": np.array([[-1.25, 10.0], [3.0, -200.5]], "float32"),
    "whole": np.array([1.0, -2.0, 30.0], "float32"),
    "special": np.array([np.nan, np.inf, -np.inf, -0.0, 1e-9]),
    "integers": np.arange(-3, 9).reshape(2, 2, 3),
    "bool": np.array([True, False]),
    "complex": np.array([1 + 2j, -0.5 - 1j], "complex64"),
    "half": np.array([0.1, 2.5], "float16"),
    "wrapped": np.arange(40).reshape(2, 20) / 8,
    "cut": np.arange(1400, dtype="int32").reshape(7, 2, 100),
    "wide middle": np.array([1, 2, 3, -4000, 5, 6, 7, 8]),
    "empty": np.zeros((0, 3), "float32"),
    "empty rows": np.zeros((2, 0), "float32"),
}


@scenario(ARRAYS)
def default(paddle, array):
    return str(paddle.to_tensor(array))


@scenario({"short": (2, 4, 1, False, 80), "scientific": (3, 1000, 3, True, 40)})
def options(paddle, chosen):
    paddle.set_printoptions(*chosen)
    try:
        return [str(paddle.to_tensor(ARRAYS[name])) for name in ("signs", "whole", "integers")]
    finally:
        paddle.set_printoptions(8, 1000, 3, False, 80)


@scenario()
def limits(paddle):
    floats = ["float16", "bfloat16", "float32", "float64", "complex64"]
    integers = ["uint8", "int8", "int64"]
    return [*map(str, map(paddle.finfo, floats)), *map(str, map(paddle.iinfo, integers))]
