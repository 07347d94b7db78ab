"""Linear algebra at its edges: singular, repeated and extreme values, and random equations."""

import numpy as np
import pytest

import piragua as pg
from piragua import linalg
from piragua._src.runtime.interpreter import Interpreter
from tests.ops.harness import assert_close, program_of, tensors_of


def gradient(function, data):
    x = pg.to_tensor(np.array(data, float), stop_gradient=False)
    return pg.grad(function(x).sum(), x)[0].numpy()


def test_random_equations_match_numpy_eagerly_and_with_unknown_sizes():
    generator = np.random.default_rng(0)
    for _ in range(120):
        lengths = dict(zip("abcde", generator.integers(1, 4, 5), strict=True))
        count = generator.integers(1, 5)
        terms = [
            "".join(generator.choice(list(lengths), generator.integers(4))) for _ in range(count)
        ]
        used = generator.permutation(sorted(set("".join(terms))))
        equation = ",".join(terms) + "->" + "".join(used[: generator.integers(4)])
        arrays = []
        for term in terms:
            own = {label: 1 if generator.random() < 0.2 else n for label, n in lengths.items()}
            arrays.append(generator.normal(size=[own[label] for label in term]))

        def function(*operands, equation=equation):
            return [pg.einsum(equation, *operands)]

        program = program_of(function, arrays, unknown_sizes=True)
        for run in (function, Interpreter(program)):
            assert_close(run(*tensors_of(arrays))[0], np.einsum(equation, *arrays))


def test_einsum_ignores_case_and_can_make_a_diagonal():
    assert pg.einsum("aB", pg.ones([2, 3])).shape == [2, 3]
    assert pg.einsum("i->ii", pg.arange(1, 3)).tolist() == [[1, 0], [0, 2]]


def test_chains_are_multiplied_in_a_cheap_order():
    arrays = [np.ones((50, 2)), np.ones((2, 50)), np.ones((50, 2))]
    for chain in (linalg.multi_dot, lambda x: pg.einsum("ab,bc,cd", *x)):
        program = program_of(lambda *x, chain=chain: [chain(x)], arrays)
        assert max(v.meta.numel for op in program.block.ops for v in op.results) == 100


def test_tensordot_broadcasts_a_contracted_axis():
    assert pg.tensordot(pg.full([2, 1], 2.0), pg.ones([3]), 1).tolist() == [6, 6]


@pytest.mark.parametrize("scale", [1e30, 1e-30])
@pytest.mark.parametrize("p", [2, 5, -2])
def test_norms_survive_extreme_values(scale, p):
    actual = pg.norm(pg.to_tensor([[3 * scale, 4 * scale], [3, 4]]), p, 1).numpy()
    np.testing.assert_allclose(actual / [scale, 1], np.linalg.norm([3, 4], p), 1e-5)


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
def test_the_gradient_of_a_norm_is_zero_at_zero(p):
    assert gradient(lambda x: pg.norm(x, p, 1), [[0, 0], [0, 2]]).tolist() == [[0, 0], [0, 1]]


def test_distances_by_matrix_product_keep_their_digits():
    x = pg.to_tensor(1000 + np.arange(60, dtype="float32").reshape(30, 2) / 64)
    assert_close(pg.cdist(x, x), pg.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist"))
    assert np.isfinite(gradient(lambda y: pg.cdist(y, y), x.numpy())).all()


@pytest.mark.parametrize("values", [lambda x: linalg.svd(x)[1], lambda x: linalg.eigh(x)[0]])
def test_repeated_values_have_gradients(values):
    assert_close(gradient(values, np.eye(3)), np.eye(3))


@pytest.mark.parametrize(
    "product", [linalg.solve, linalg.triangular_solve, linalg.cholesky_solve, pg.kron, pg.cdist]
)
def test_either_operand_alone_may_want_a_gradient(product):
    arrays = [np.array([[2.0, 1], [0.5, 3]]), np.array([[1.0, -1], [4, 2]])]
    both = tensors_of(arrays, stop_gradient=False)
    for position, expected in enumerate(pg.grad(product(*both).sum(), both)):
        operands = tensors_of(arrays)
        operands[position].stop_gradient = False
        assert_close(pg.grad(product(*operands).sum(), operands[position])[0], expected)


@pytest.mark.parametrize(
    ("function", "data", "message"),
    [
        (linalg.inv, [[1, 1], [1, 1]], "singular"),
        (lambda x: linalg.solve(x, x), [[1, 1], [1, 1]], "singular"),
        (linalg.cholesky, [[1, 2], [2, 1]], "positive definite"),
        (linalg.svd, [[np.inf, 1], [1, 1]], "infinity or NaN"),
        (linalg.eigvalsh, [[np.nan, 1], [1, 1]], "infinity or NaN"),
        (linalg.eig, [[np.nan, 1], [1, 1]], "infinity or NaN"),
        (lambda x: linalg.lu_unpack(x, pg.to_tensor([1, 3])), [[1, 0], [0, 1]], "pivot"),
        (lambda x: linalg.cov(x, fweights=x[0]), [[0.5, 1], [0, 1]], "whole"),
        (lambda x: linalg.cov(x, aweights=x[0]), [[-1, 2], [0, 1]], "negative"),
    ],
)
def test_unusable_data_are_refused(function, data, message):
    with pytest.raises(ValueError, match=message):
        function(pg.to_tensor(data, "float32"))


def test_least_squares_of_low_rank():
    solution, _, rank, _ = linalg.lstsq(pg.ones([3, 2]), pg.arange(3.0).reshape([3, 1]))
    assert_close(solution, [[0.5], [0.5]])
    assert rank.item() == 1


@pytest.mark.parametrize("shape", [(2, 9, 6), (5, 8)])
def test_low_rank_factors_rebuild_a_matrix_of_that_rank(shape):
    pg.seed(0)
    x = pg.randn([*shape[:-1], 2], "float64") @ pg.randn([2, shape[-1]], "float64")
    for factor, expected in ((linalg.svd_lowrank, x), (linalg.pca_lowrank, x - x.mean(-2, True))):
        u, values, v = factor(x, 3)
        assert_close((u * values.unsqueeze(-2)) @ v.swapaxes(-1, -2), expected)


def test_an_array_can_be_either_factor():
    x, swap = pg.to_tensor([[1.0, 2], [3, 4]]), np.array([[0, 1], [1, 0]], "float32")
    assert (x @ swap).tolist() == [[2, 1], [4, 3]]
    assert (swap @ x).tolist() == [[3, 4], [1, 2]]


def test_equal_column_sums_share_the_gradient_of_a_matrix_norm():
    assert_close(
        gradient(lambda x: linalg.matrix_norm(x, 1), np.ones((2, 2))), np.full((2, 2), 0.5)
    )


def with_unknown_first_size(function, *arrays):
    """Return the result of a Program in which the first size of the first input is open."""
    shapes = [[None, *arrays[0].shape[1:]], *(array.shape for array in arrays[1:])]
    spec = [pg.static.InputSpec(shape, "float64") for shape in shapes]
    return pg.jit.to_static(function, spec, full_graph=True)(*map(pg.to_tensor, arrays)).numpy()


@pytest.mark.parametrize(("rows", "axis"), [(3, 0), (4, 1), (0, 1)])
def test_cross_finds_its_axis_when_the_program_runs(rows, axis):
    x = np.random.default_rng(0).normal(size=(rows, 3))
    found = with_unknown_first_size(lambda x: pg.cross(x, x * x), x)
    np.testing.assert_allclose(found, np.cross(x, x * x, axis=axis))


def test_solve_takes_a_matrix_for_a_batch_of_unknown_size():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(4, 3, 3)), rng.normal(size=(3, 3))
    found = with_unknown_first_size(lambda x, y: linalg.solve(x, y), x, y)
    np.testing.assert_allclose(found, np.linalg.inv(x) @ y)


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_only_a_matrix_that_turns_out_tall_has_residuals(rows):
    x = np.random.default_rng(0).normal(size=(rows, 3))
    found = with_unknown_first_size(lambda x: linalg.lstsq(x, x * x, driver="gelsd")[1], x)
    np.testing.assert_allclose(found, np.linalg.lstsq(x, x * x)[1])


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float32", 1e25), ("float32", 1e-25), ("float64", 1e200)]
)
def test_distances_whose_squares_do_not_fit(dtype, scale):
    points = pg.to_tensor(np.array([[0, 0], [3, 4]], dtype) * scale)
    np.testing.assert_allclose(pg.cdist(points, points).numpy() / scale, [[0, 5], [5, 0]], 1e-6)
