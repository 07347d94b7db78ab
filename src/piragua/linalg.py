"""Linear algebra."""

from piragua._src.dispatch.opdef import publish as _publish
from piragua._src.ops.diagonals import diagonal
from piragua._src.ops.linalg.covariance import corrcoef, cov
from piragua._src.ops.linalg.factoring import (
    cholesky,
    cholesky_inverse,
    cholesky_solve,
    householder_product,
    lu,
    lu_solve,
    lu_unpack,
    ormqr,
    qr,
)
from piragua._src.ops.linalg.matrix_norms import cond, matrix_norm, norm
from piragua._src.ops.linalg.products import cross, fp8_fp8_half_gemm_fused, multi_dot, vecdot
from piragua._src.ops.linalg.solving import (
    det,
    matrix_exp,
    matrix_power,
    slogdet,
    solve,
    triangular_solve,
)
from piragua._src.ops.linalg.solving import inverse as inv
from piragua._src.ops.linalg.spectra import (
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lstsq,
    matrix_rank,
    pca_lowrank,
    pinv,
    svd,
    svd_lowrank,
    svdvals,
)
from piragua._src.ops.linalg.vector_norms import vector_norm
from piragua._src.ops.matmul import matmul
from piragua._src.ops.shapes import matrix_transpose

__all__ = [
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "cond",
    "corrcoef",
    "cov",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "fp8_fp8_half_gemm_fused",
    "householder_product",
    "inv",
    "lstsq",
    "lu",
    "lu_solve",
    "lu_unpack",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "ormqr",
    "pca_lowrank",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svd_lowrank",
    "svdvals",
    "triangular_solve",
    "vecdot",
    "vector_norm",
]

_publish(globals())
