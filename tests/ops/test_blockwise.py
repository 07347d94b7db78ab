"""Reductions that work in another dtype than their operand's."""

import tracemalloc

import numpy as np
import pytest

import piragua as p
from piragua._src.dispatch import cache
from piragua._src.dispatch.state import using
from piragua._src.ops import blockwise

ANY_DTYPE = {
    "sum": p.sum,
    "sum_as_float64": lambda x, axis, keepdim: p.sum(x, axis, "float64", keepdim),
    "mean": p.mean,
    "mean_as_int64": lambda x, axis, keepdim: p.mean(x, axis, keepdim, dtype="int64"),
    "prod": lambda x, axis, keepdim: p.prod(x, axis, keepdim, "float64"),
    **{name: getattr(p, name) for name in ("logsumexp", "var", "std", "nansum", "nanmean")},
    "count_nonzero": p.count_nonzero,
    "norm_as_float64": lambda x, axis, keepdim: p.linalg.vector_norm(
        x, 3, axis, keepdim, dtype="float64"
    ),
}
NORMS = {
    f"norm_{order}": lambda x, axis, keepdim, order=order: p.linalg.vector_norm(
        x, order, axis, keepdim
    )
    for order in (0, 1, 2, -1.5, np.inf)
}
CASES = [(name, dtype) for name in ANY_DTYPE for dtype in ("bool", "uint8", "float16", "bfloat16")]
CASES += [(name, dtype) for name in NORMS for dtype in ("float16", "bfloat16")]
CASES += [("var", "int32"), ("logsumexp", "int32"), ("nanmean", "int64"), ("mean", "int64")]


@pytest.fixture(autouse=True)
def _reference_kernels_only():
    with using(tuned=False):
        yield
    cache.clear()


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_blocks_give_the_values_and_gradients_of_the_whole(name, dtype, monkeypatch):
    x = p.to_tensor(np.random.default_rng(0).integers(0, 4, (1, 5, 7, 3))).astype(dtype)
    x.stop_gradient = not x.is_floating_point()

    def outcomes():
        for axis, keepdim in ((None, False), (1, True), ([2], False), ([-1, 1], False)):
            y = (ANY_DTYPE | NORMS)[name](x, axis=axis, keepdim=keepdim)
            yield y
            yield from () if y.stop_gradient else p.grad(y, x)

    expected = list(outcomes())
    cache.clear()
    monkeypatch.setattr(blockwise, "MAX_BLOCK", 8)
    for result, wanted in zip(outcomes(), expected, strict=True):
        assert result.meta == wanted.meta
        tolerance = 1e-2 if result.dtype.itemsize == 2 else 1e-5
        np.testing.assert_allclose(
            result.double().numpy(), wanted.double().numpy(), tolerance, tolerance
        )


@pytest.mark.parametrize(("name", "dtype"), [*CASES, ("argmax", "float16"), ("argmax", "bfloat16")])
def test_no_reduction_takes_as_much_memory_as_its_operand(name, dtype, monkeypatch):
    monkeypatch.setattr(blockwise, "MAX_BLOCK", 1 << 12)
    x = p.ones([512, 256], dtype)
    tracemalloc.start()
    try:
        (ANY_DTYPE | NORMS | {"argmax": p.argmax})[name](x, axis=None, keepdim=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * 512 * 256
