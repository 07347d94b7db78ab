"""Naming and promoting dtypes."""

import itertools
import pickle

import numpy as np
import pytest

from piragua._src.core import dtypes
from piragua._src.core.dtypes import as_dtype


def test_every_spelling_gives_one_object():
    for dtype in dtypes.ALL:
        spellings = (dtype.label, dtype.numpy, pickle.loads(pickle.dumps(dtype)))
        assert all(as_dtype(spelling) is dtype for spelling in spellings)
    assert as_dtype(np.uint16) is dtypes.bfloat16 and as_dtype(float) is dtypes.float64


@pytest.mark.parametrize("description", [None, "float33", "longdouble", [], str])
def test_other_things_are_refused(description):
    with pytest.raises(TypeError, match="not a supported dtype"):
        as_dtype(description)


def test_joining_ignores_order():
    for a, b, c in itertools.product(dtypes.NUMBERS | dtypes.BOOL, repeat=3):
        assert dtypes.join(dtypes.join(a, b), c) is dtypes.join(a, dtypes.join(c, b))


@pytest.mark.parametrize(
    ("a", "b", "b_is_0d", "result"),
    [
        ("float16", "bfloat16", False, "float32"),
        ("float64", "complex64", False, "complex128"),
        ("float16", "float64", True, "float16"),
        ("int64", "float32", True, "float32"),
    ],
)
def test_promotion(a, b, b_is_0d, result):
    assert dtypes.promote(as_dtype(a), as_dtype(b), b_is_0d=b_is_0d).label == result


def test_integers_and_floats_do_not_mix():
    with pytest.raises(TypeError, match="promotion"):
        dtypes.promote(dtypes.int32, dtypes.float32)


def test_a_python_number_changes_only_the_category():
    promoted = [dtypes.promote_with_number(dtypes.int8, number) for number in (1000, 0.5, 1j)]
    assert promoted == [dtypes.int8, dtypes.float32, dtypes.complex64]
