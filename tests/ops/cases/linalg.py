import numpy as np
import scipy.linalg

from piragua import linalg
from piragua._src.ops.linalg.solving import cofactors
from tests.ops.harness import Call, OpCase, Raises, complexes, normal, ones, uniform


def case(function, reference, samples, **options):
    return OpCase(function, reference, samples, dtypes=("float32",), **options)


def each(function, signature):
    """Return a function of single matrices as one of batches."""
    return np.vectorize(function, signature=signature)


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def regular(*batch, draw=normal):
    return draw(*batch, 3, 3) / 2 + 2 * np.eye(3)


def of_hermitian(function):
    """Return `function` of `x @ x^H`: a gradient is only defined among Hermitian matrices."""

    def wrapped(x, *args):
        return function(x @ adjoint(x), *args)

    wrapped.__name__ = function.__name__
    return wrapped


def without_phases(function):
    """Return `function` with magnitudes for vectors, which are only known up to a phase."""

    def wrapped(*args):
        return [abs(part) if part.ndim >= args[0].ndim else part for part in function(*args)]

    wrapped.__name__ = function.__name__
    return wrapped


def signed_minors(x):
    places = np.ndindex(x.shape)
    minors = [
        (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(x, i, 0), j, 1)) for i, j in places
    ]
    return np.reshape(minors, x.shape)


def svd_product(x):
    u, _, vh = linalg.svd(x)
    return u @ vh


def solved(x, y):
    return np.linalg.solve(x, y[None] if 1 < y.ndim < x.ndim else y)


def lower_or_upper(x, upper=False):
    return adjoint(np.linalg.cholesky(x)) if upper else np.linalg.cholesky(x)


def matrix_rank(x, tol=None, hermitian=False, rtol=None):
    return np.linalg.matrix_rank(x, rtol * np.linalg.norm(x, 2) if rtol else tol, hermitian)


def triangular_solve(x, y, upper=True, transpose=False, unitriangular=False):
    x = np.where(np.eye(3) * unitriangular, 1, np.triu(x) if upper else np.tril(x))
    return solved(x.swapaxes(-1, -2) if transpose else x, y)


def solve(x, y, left=True):
    if y.shape == x.shape[:-1] or y.ndim == 1:
        y = np.broadcast_to(y, x.shape[:-1])
        return np.linalg.solve(x, y[..., None])[..., 0]
    return solved(x, y) if left else y @ np.linalg.inv(x)


def reflections(x, tau):
    q = np.eye(len(x), dtype=x.dtype)
    for n, weight in enumerate(tau):
        v = np.concatenate([np.zeros(n), [1], x[n + 1 :, n]])
        q = q - weight * q @ np.outer(v, v.conj())
    return q[:, : x.shape[1]]


def lu_factors(x):
    return linalg.lu_unpack(*linalg.lu(x))


def lu_solve(b, x, trans):
    return linalg.lu_solve(b, *linalg.lu(x), trans)


def lstsq(x, y, driver):
    return np.linalg.lstsq(x, y, rcond=None)


def cov(x, rowvar=True, ddof=True, **weights):
    return np.cov(x, rowvar=rowvar, ddof=int(ddof), **weights)


def norm(x, p=None, axis=None, keepdim=False):
    if axis is None and p != "nuc":
        whole = np.linalg.norm(x.ravel(), 2 if p in (None, "fro") else p)
        return whole.reshape((1,) * x.ndim * keepdim)
    return np.linalg.norm(x, 2 if p is None else p, axis, keepdim)


SQUARES = [Call(regular()), Call(regular(2, draw=complexes)), Call(regular(0)), Call(normal(0, 0))]
OBLONGS = [Call(normal(4, 3)), Call(normal(2, 2, 4)), Call(complexes(3, 2)), Call(complexes(2, 3))]
EMPTY = [Call(normal(0, 3, 2)), Call(normal(3, 0))]
NOT_SQUARE = [
    Raises(ValueError, "square", ones((2, 3))),
    Raises(TypeError, "int64", ones((2, 2), "int64")),
]
ORDERS = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
RANK_TWO = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])

CASES = [
    case(linalg.inv, np.linalg.inv, SQUARES, errors=NOT_SQUARE),
    case(linalg.det, np.linalg.det, SQUARES, errors=NOT_SQUARE),
    case(
        linalg.det,
        np.linalg.det,
        [Call(RANK_TWO), Call(RANK_TWO * 1j)],
        gradients=1,
        name="singular_det",
    ),
    case(cofactors, signed_minors, [Call(regular()), Call(RANK_TWO)], gradients=0),
    case(linalg.slogdet, lambda x: np.stack(np.linalg.slogdet(x)), SQUARES),
    case(linalg.matrix_power, np.linalg.matrix_power, [Call(regular(2), n) for n in (0, 1, 5, -2)]),
    case(linalg.matrix_exp, scipy.linalg.expm, SQUARES[:2]),
    case(
        linalg.solve,
        solve,
        [
            Call(regular(2), normal(3, 2)),
            Call(regular(2), normal(2, 3)),
            Call(regular(2), normal(3)),
            Call(regular(draw=complexes), complexes(2, 3), False),
        ],
        errors=[Raises(ValueError, "cannot solve", ones((2, 2)), ones((3, 1)))],
    ),
    case(
        linalg.triangular_solve,
        triangular_solve,
        [
            Call(regular(2), normal(3, 2)),
            Call(regular(draw=complexes), complexes(2, 3, 1), False, True),
            Call(regular(), normal(3, 2), True, True, True),
            Call(regular(), normal(3, 0)),
        ],
    ),
    case(
        of_hermitian(linalg.cholesky),
        of_hermitian(lower_or_upper),
        [*SQUARES, Call(regular(draw=complexes), True)],
    ),
    case(
        linalg.cholesky_solve,
        lambda x, y: solved(np.tril(y) @ adjoint(np.tril(y)), x),
        [Call(normal(3, 2), regular(2)), Call(complexes(3, 1), regular(draw=complexes))],
    ),
    case(
        linalg.cholesky_inverse,
        lambda x, upper: np.linalg.inv(np.triu(x).T @ np.triu(x)),
        [Call(regular(), True)],
    ),
    case(
        linalg.qr,
        np.linalg.qr,
        [*OBLONGS, *EMPTY, Call(normal(4, 2), "r"), Call(normal(2, 3), "complete")],
        errors=[Raises(ValueError, "mode must be", ones((2, 2)), "raw")],
    ),
    case(
        linalg.qr, np.linalg.qr, [Call(normal(4, 2), "complete")], gradients=0, name="complete_qr"
    ),
    case(
        linalg.householder_product,
        each(reflections, "(m,n),(k)->(m,n)"),
        [Call(normal(2, 4, 3), uniform(2, 2)), Call(complexes(3, 3), complexes(3))],
        errors=[Raises(ValueError, "rows >= columns", ones((2, 3)), ones(2))],
    ),
    case(
        linalg.ormqr,
        lambda x, tau, y, left, transpose: y @ reflections(x, tau).T,
        [Call(normal(4, 3), uniform(3), normal(2, 3), False, True)],
    ),
    case(lu_factors, each(scipy.linalg.lu, "(m,n)->(m,m),(m,k),(k,n)"), OBLONGS[:2]),
    case(
        linalg.lu,
        lambda x: (scipy.linalg.lu_factor(x)[0], scipy.linalg.lu_factor(x)[1] + 1),
        OBLONGS[2:],
        errors=[Raises(ValueError, "pivot=False", ones((2, 2)), False)],
    ),
    case(
        lu_solve,
        lambda b, x, trans: np.linalg.solve(
            {"N": x, "T": x.swapaxes(-1, -2), "C": adjoint(x)}[trans], b
        ),
        [Call(complexes(3, 2), regular(draw=complexes)[[1, 2, 0]], trans) for trans in "NTC"],
        gradients=1,
    ),
    case(
        without_phases(of_hermitian(linalg.eigh)),
        without_phases(of_hermitian(np.linalg.eigh)),
        [*SQUARES, Call(regular(), "U")],
        errors=[Raises(ValueError, "UPLO", ones((2, 2)), "X")],
    ),
    case(of_hermitian(linalg.eigvalsh), of_hermitian(np.linalg.eigvalsh), SQUARES),
    case(without_phases(linalg.eig), without_phases(np.linalg.eig), SQUARES, errors=NOT_SQUARE),
    case(linalg.eigvals, np.linalg.eigvals, SQUARES[:1]),
    case(
        without_phases(linalg.svd),
        without_phases(lambda x, full=False: np.linalg.svd(x, full)),
        [*OBLONGS, *EMPTY, Call(regular(), True)],
    ),
    case(svd_product, lambda x: scipy.linalg.polar(x)[0], OBLONGS[2:]),
    case(linalg.svdvals, lambda x: np.linalg.svd(x, compute_uv=False), [*OBLONGS, *EMPTY]),
    case(linalg.pinv, np.linalg.pinv, [*OBLONGS, *EMPTY, Call(np.eye(3))]),
    case(
        linalg.matrix_rank,
        matrix_rank,
        [
            Call(RANK_TWO),
            Call(normal(2, 4, 3), np.array([0.01, 9])),
            Call(np.diag([1, -0.1, 0]), None, True),
            Call(np.diag([10, 1, 0.1]), rtol=0.05),
        ],
        gradients=0,
    ),
    case(linalg.lstsq, lstsq, [Call(normal(5, 2), normal(5, 3), driver="gelsd")]),
    case(
        linalg.lstsq,
        lstsq,
        [Call(normal(2, 4), normal(2, 1), driver="gelss")],
        fixed_sizes=True,
        name="wide_lstsq",
    ),
    case(
        linalg.norm,
        norm,
        [
            Call(normal(3, 4)),
            Call(normal(3, 4), "fro", None, True),
            Call(normal(3, 4), "nuc"),
            Call(normal(3, 4), 1, -1),
            Call(complexes(3, 4), None, (0, 1)),
            *(Call(normal(3, 2, 4), p, (2, 0), p in (1, 2)) for p in ORDERS),
        ],
        errors=[Raises(ValueError, "p must be", ones((2, 2)), 3, [0, 1])],
    ),
    case(
        linalg.cond,
        np.linalg.cond,
        [Call(normal(4, 2)), *(Call(regular(2), p) for p in ORDERS)],
        gradients=1,
    ),
    case(
        linalg.cov,
        cov,
        [
            Call(normal(3, 5)),
            Call(normal(5)),
            Call(complexes(5, 2), False, False),
            Call(normal(2, 4), fweights=np.array([1, 3, 0, 2]), aweights=uniform(4)),
        ],
        errors=[Raises(ValueError, "needs 3 weights", ones((2, 3)), fweights=ones(2))],
    ),
    case(
        linalg.corrcoef, np.corrcoef, [Call(normal(3, 5)), Call(complexes(2, 4)), Call(normal(4))]
    ),
]
