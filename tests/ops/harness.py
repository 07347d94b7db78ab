"""Test entries for ops, and the modes that every entry is driven through."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from piragua._src.core import dtypes, trees
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor, wrap
from piragua._src.dispatch.tracer import trace


class Call:
    """The arguments of one call. Each NumPy array in them, at any depth, becomes a tensor."""

    def __init__(self, *args, **kwargs):
        self.tree = (args, kwargs)

    @property
    def arrays(self):
        return [leaf for leaf in trees.leaves(self.tree) if isinstance(leaf, np.ndarray)]

    def __call__(self, function, replacements):
        """Return the flat results of `function` with the arrays replaced."""
        remaining = iter(replacements)
        args, kwargs = trees.tree_map(
            lambda leaf: next(remaining) if isinstance(leaf, np.ndarray) else leaf, self.tree
        )
        return trees.leaves(function(*args, **kwargs))


class Raises:
    """A call that is refused, eagerly and while a Program is built, with the same message."""

    def __init__(self, kind, match, *args, **kwargs):
        self.kind, self.match, self.call = kind, match, Call(*args, **kwargs)


@dataclasses.dataclass
class OpCase:
    """One function, an independent reference on NumPy arrays, and calls to try.

    The float64 arrays of a sample are also tried as each of `dtypes`. Results must have the
    reference's shape and its kind of dtype. `smooth_where` takes the arguments and tells where the
    function has a gradient; samples with a point outside it, or one that is not finite, get no
    numerical check. `gradients` is the highest order that is checked. With `fixed_sizes` the
    function needs its operands' sizes while a Program is built. `is_saved` is False for a primitive
    that only decompositions call, where a file holds the whole op.
    """

    function: Callable
    reference: Callable
    samples: Sequence[Call]
    errors: Sequence[Raises] = ()
    dtypes: Sequence[str] = ("float32", "float16")
    smooth_where: Callable | None = None
    gradients: int = 2
    fixed_sizes: bool = False
    name: str = ""
    is_saved: bool = True

    def __str__(self):
        return self.name or self.function.__name__


def all_cases():
    """Return a name and an entry for the `CASES` of every module in `cases/`."""
    modules = pkgutil.iter_modules([str(Path(__file__).with_name("cases"))])
    found = []
    for module in modules:
        # Each module draws the same samples whichever others exist.
        _generator.bit_generator.state = np.random.default_rng(0).bit_generator.state
        cases = importlib.import_module(f"tests.ops.cases.{module.name}").CASES
        found += [(f"{module.name}.{case}", case) for case in cases]
    return found


def normal(*shape):
    return np.asarray(_generator.normal(size=shape))


def uniform(*shape, low=0.2, high=2.0):
    return np.asarray(_generator.uniform(low, high, shape))


def integers(*shape, low=-9, high=10, dtype="int64"):
    return np.asarray(_generator.integers(low, high, shape), dtype)


def booleans(*shape):
    return np.asarray(_generator.random(shape) < 0.5)


def complexes(*shape):
    return np.asarray(normal(*shape) + 1j * normal(*shape))


def ones(shape, dtype="float32"):
    return np.ones(shape, dtype)


_generator = np.random.default_rng(0)
SPECIAL_VALUES = np.array([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, np.inf, -np.inf, np.nan])


def singles(draw=normal, **kwargs):
    """Calls on one tensor: plain, 0-d, empty and strided."""
    arrays = (draw(3, 19), draw(), draw(0, 2), draw(4, 6)[::2, ::-2].T)
    return [Call(array, **kwargs) for array in arrays]


def broadcast_pairs(draw=normal, **kwargs):
    """Calls on two tensors: alike, broadcast both ways, 0-d, empty and strided."""
    pairs = [
        (draw(2, 19), draw(2, 19)),
        (draw(3, 1), draw(4)),
        (draw(), draw(2)),
        (draw(0, 3), draw(3)),
        (draw(3, 2).T, draw(2, 6)[:, ::2]),
    ]
    return [Call(*pair, **kwargs) for pair in pairs]


def special_values():
    return [Call(SPECIAL_VALUES)]


def special_value_pairs():
    return [Call(SPECIAL_VALUES[:, None], SPECIAL_VALUES)]


def tensors_of(arrays, stop_gradient=True):
    tensors = [wrap(array) for array in arrays]
    for tensor in tensors:
        tensor.stop_gradient = stop_gradient or tensor.dtype.kind not in "fc"
    return tensors


def program_of(function, arrays, unknown_sizes=False):
    """Trace a function of flat tensors. With `unknown_sizes`, every first axis is unknown."""
    metas = {}
    for number, array in enumerate(arrays):
        shape = (-1, *array.shape[1:]) if unknown_sizes and array.ndim else array.shape
        metas[f"x{number}"] = Meta(shape, dtypes.as_dtype(array.dtype))
    return trace(function, metas)


TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1, "float32": 2e-5, "complex64": 2e-5}


def assert_close(actual, expected, tolerance=None):
    actual = actual._array if isinstance(actual, Tensor) else actual
    expected = expected._array if isinstance(expected, Tensor) else np.asarray(expected)
    assert actual.shape == expected.shape
    if actual.dtype.kind in "biu":
        assert expected.dtype.kind in "biu", f"got {actual.dtype}, expected {expected.dtype}"
        np.testing.assert_array_equal(actual, expected)
        return
    assert expected.dtype.kind not in "biu", f"got {actual.dtype}, expected {expected.dtype}"
    tolerance = tolerance or TOLERANCES.get(actual.dtype.name, 1e-9)
    wide = complex if "c" in (actual.dtype.kind, expected.dtype.kind) else float
    np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), tolerance, tolerance)
