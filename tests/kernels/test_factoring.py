"""Factors and linear systems against LAPACK in float64, between guard pages."""

import numpy as np
import pytest
import scipy.linalg

import piragua as p
from piragua import linalg
from piragua._src.codegen import target
from piragua._src.ops.linalg import matrices, solving
from tests.kernels.harness import (
    Lowered,
    assert_same,
    each_target,
    needs_guard_pages,
    on_reference_kernels,
)


def definite(generator, *shape):
    x = generator.normal(size=(*shape, shape[-1]))
    return x @ x.swapaxes(-1, -2) / shape[-1] + np.eye(shape[-1])


def needing_pivots(generator, *shape):
    return definite(generator, *shape)[..., generator.permutation(shape[-1]), :]


def lu_family(x, y):
    return [linalg.solve(x, y), linalg.slogdet(x)]


def inverses(x, y):
    return [linalg.inv(x), linalg.det(x), solving.cofactors(x)]


def lower_family(x, y):
    return [linalg.cholesky(x), linalg.triangular_solve(x, y, upper=False)]


def upper_family(x, y):
    return [linalg.cholesky(x, upper=True), linalg.triangular_solve(x, y, True, True, True)]


@needs_guard_pages
@each_target
@pytest.mark.parametrize("function", [lu_family, inverses, lower_family, upper_family])
def test_one_plan_serves_every_size(function, isa):
    generator = np.random.default_rng(0)
    dtype = "float64" if function is inverses else "float32"
    lowered = Lowered.of(
        function, [[-1, 1, -1, -1], [1, 3, -1, -1]], target.available()[isa], dtype
    )
    for side, columns in [(2, 2), (12, 5), (16, 16), (17, 70), (39, 3), (101, 130)]:
        if function in (lu_family, inverses):
            x = needing_pivots(generator, 2, 1, side)
        else:  # the half that is not to be read holds NaN
            x = np.where(np.tri(side), definite(generator, 2, 1, side), np.nan)
            x = x if function is lower_family else x.swapaxes(-1, -2).copy()
        arrays = [x.astype(dtype), generator.normal(size=(1, 3, side, columns)).astype(dtype)]
        assert_same(lowered.run(arrays, generator), on_reference_kernels(function, arrays))


def test_large_calls_refuse_what_small_ones_do():
    x = definite(np.random.default_rng(0), 1000, 3).astype("float32")
    x[700] = [[1, 2, 3], [2, 4, 6], [3, 6, 8]]
    with pytest.raises(ValueError, match="singular"):
        linalg.inv(p.to_tensor(x))
    with pytest.raises(ValueError, match="not positive definite"):
        linalg.cholesky(p.to_tensor(x))
    assert linalg.slogdet(p.to_tensor(x))[:, 700].tolist() == [0, -np.inf]


def test_a_nearly_singular_matrix_is_solved_in_float64():
    x = definite(np.random.default_rng(0), 1000, 3).astype("float32")
    x[5] = np.arange(1, 10).reshape(3, 3) / 10
    np.testing.assert_allclose(linalg.inv(p.to_tensor(x))[5], np.linalg.inv(x[5]), rtol=1e-6)


def test_matrices_too_large_for_one_thread_go_to_lapack(monkeypatch):
    monkeypatch.setattr(matrices, "MAX_NATIVE_SIDE", 4)
    x = definite(np.random.default_rng(0), 2, 9)
    assert_same([linalg.inv(p.to_tensor(x)).numpy()], [np.linalg.inv(x)])
    assert_same(
        [linalg.cholesky(p.to_tensor(np.triu(x)), True).numpy()],
        [np.linalg.cholesky(x).swapaxes(-1, -2)],
    )
    with pytest.raises(ValueError, match="singular"):
        linalg.solve(p.zeros([9, 9]), p.ones([9]))
    with pytest.raises(ValueError, match="not positive definite"):
        linalg.cholesky(-p.eye(9))


@pytest.mark.parametrize("shape", [(2, 70, 50), (50, 70)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_large_decompositions_match_numpy(shape, dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    x = (real + 1j * imaginary if dtype == "complex128" else real).astype(dtype)
    for mode in ("reduced", "complete"):
        assert_same([y.numpy() for y in linalg.qr(p.to_tensor(x), mode)], np.linalg.qr(x, mode))
    u, values, vh = (y.numpy() for y in linalg.svd(p.to_tensor(x)))
    assert_same(
        [u * values[..., None, :] @ vh, linalg.svdvals(p.to_tensor(x)).numpy()], [x, values]
    )
    square = x @ x.conj().swapaxes(-1, -2)
    values, vectors = (y.numpy() for y in linalg.eigh(p.to_tensor(np.triu(square)), "U"))
    assert_same([vectors * values[..., None, :] @ vectors.conj().swapaxes(-1, -2)], [square])
    assert_same([linalg.eigvalsh(p.to_tensor(np.tril(square))).numpy()], [values])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
def test_each_exponential_of_a_batch_is_scaled_by_itself(dtype, tolerance):
    scales = np.array([0, 1e-6, 0.1, 1, 6, 0])[:, None, None]
    x = (np.random.default_rng(0).normal(size=(6, 7, 7)) * scales).astype(dtype)
    x[5, :2, :2] = [[1, 1e6], [0, -1]]  # its norm would halve it too often
    found = linalg.matrix_exp(p.to_tensor(x)).numpy()
    for result, wanted in zip(found, scipy.linalg.expm(x.astype(float)), strict=True):
        assert_same([result], [wanted.astype(dtype)], tolerance)
