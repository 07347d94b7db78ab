import numpy as np

from piragua._src.core.numpy_versions import sign_of
from piragua._src.ops import complex as parts
from tests.ops.harness import (
    Call,
    OpCase,
    Raises,
    broadcast_pairs,
    complexes,
    normal,
    ones,
    singles,
    special_values,
)


def part(function, reference):
    return OpCase(function, reference, [*singles(complexes), Call(normal(5)), *special_values()])


def pair(function, reference):
    return OpCase(function, reference, broadcast_pairs(), dtypes=["float32"])


CASES = [
    part(parts.abs, np.abs),
    part(parts.sign, sign_of),
    part(parts.real, np.real),
    part(parts.imag, np.imag),
    part(parts.angle, lambda x: np.angle(x + 0)),
    part(parts.isreal, np.isreal),
    pair(parts.complex, lambda real, imag: real + 1j * imag),
    pair(parts.polar, lambda length, angle: length * np.exp(1j * angle)),
    OpCase(parts.as_real, lambda x: np.stack([x.real, x.imag], -1), singles(complexes)),
    OpCase(
        parts.as_complex,
        lambda x: x @ [1, 1j],
        [Call(normal(3, 2)), Call(normal(2)), Call(normal(0, 2)), Call(normal(2, 3).T)],
        errors=[Raises(ValueError, "length 2", ones((2, 3)))],
        dtypes=["float32"],
    ),
]
