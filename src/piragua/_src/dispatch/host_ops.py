"""The ops whose reference kernels cannot run on a GPU. Their operands visit the host."""

from __future__ import annotations

HOST_OPS_BY_REASON = {
    "LAPACK, whose errors CuPy does not raise": """
        cholesky cofactors det eig eigh eigvalsh expm inverse lu pseudo_inverse qr row_order
        slogdet solve svd svdvals triangular_solve""",
    "SciPy": "fft_c2c fft_c2r fft_r2c polygamma",
    "NumPy's samplers": "binomial poisson standard_gamma",
    "a scan that CuPy lacks": "logcumsumexp running_place",
    "loops that the data decide": """
        beam_paths generate_proposals matrix_nms multiclass_nms3 nms repeated_indices roi_align
        roi_pool spread_regions with_lod""",
    "lists of indices": "index_combinations triangle_indices",
    "the user's Python code": "print py_func",
}

HOST_OPS = frozenset(name for names in HOST_OPS_BY_REASON.values() for name in names.split())
