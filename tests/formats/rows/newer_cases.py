"""Calls of legacy ops that Paddle 3.3 still has, and of attributes that are left to a default."""

import numpy as np

from tests.formats.rows.cases import (
    PADDLE_3,
    Op,
    Result,
    case,
    early,
    ids,
    late,
    normal,
    one,
    shares,
)

for kind in ("brelu", "hard_sigmoid", "leaky_relu"):
    late(kind, X=normal(5) * 20)
late("logit", X=np.float32([0, 0.3]))
late("label_smooth", X=shares(2, 3))
late("cummax", "out indices", x=normal(2, 3))
late("kthvalue", "Out Indices", X=normal(2, 3), k=2)
late("grad_add", X=normal(2, 3), Y=normal(2, 3))

for kind in ("i0", "i0e", "i1", "i1e", "gammaln", "rint"):
    late(kind, "out", x=shares(4) * 3)
for kind in ("gammaincc", "copysign", "swiglu", "trunc_divide"):
    late(kind, "out", x=shares(2, 2) * 5, y=shares(2, 2))
for kind in ("bitwise_left_shift", "bitwise_right_shift"):
    late(kind, "out", x=ids(99, 4) - 50, y=ids(4, 4))
late("masked_fill", "out", x=normal(4), mask=normal(4) > 0, value=normal(1))
late("embedding_with_scaled_gradient", "out", x=ids(3, 4), weight=normal(3, 2), padding_idx=1)
late("baddbmm", Input=normal(1, 2, 2), X=normal(1, 2, 3), Y=normal(1, 3, 2), Alpha=0.5, Beta=2.0)
late("reduce_as", "out", x=normal(2, 3), target=normal(3))
late("shape64", "out", input=normal(2, 3))
late("fill_diagonal", X=normal(5, 2), value=7.0, wrap=True)
late("range_v2", Start=np.float32([1]), End=np.float32([3]), Step=np.float32([0.5]))
late("median", "out medians?", x=normal(2, 4), axis=[1], keepdim=False)
late("nansum", "out", x=np.float32([[1, np.nan], [2, 3]]), axis=[1])
late("variance", "out", x=normal(2, 3), axis=[1])
WINDOW = {"kernel_size": [2, 2], "norm_type": 2.0, "pooling_type": "lp"}
late("lp_pool2d", "out", x=shares(1, 1, 3, 3), **WINDOW)
late("fractional_max_pool2d", "out mask", x=normal(1, 1, 5, 5), output_size=[2, 2], random_u=0.3)
late(
    "hierarchical_sigmoid",
    "Out PreOut? W_Out?",
    X=normal(2, 3),
    W=normal(3, 3),
    Label=ids(4, 2, 1),
    num_classes=4,
)
late("svdvals", "s", x=normal(3, 2))
late("slogdet_v2", "sign logdet", x=normal(2, 3, 3))
late("matrix_rank", X=np.diag(np.float32([1, 0.1, 0])), tol=0.5, use_default_tol=False)
late("matrix_rank", X=np.diag(np.float32([1, 0.1, 0])))
late("lstsq", "Solution Residuals? Rank? SingularValues?", X=normal(4, 2), Y=normal(4, 1))
FACTORS = {"X": Result("lu.Out0"), "Pivots": Result("lu.Pivots0")}
case(
    Op("lu", "Out Pivots Infos", X=normal(3, 3)),
    Op("lu_unpack", "Pmat L U", **FACTORS),
    version=PADDLE_3,
)
FACTORS = {"lu": Result("lu.Out0"), "pivots": Result("lu.Pivots0"), "trans": "N"}
case(
    Op("lu", "Out Pivots Infos", X=normal(3, 3)),
    Op("lu_solve", "out", b=normal(3, 1), **FACTORS),
    version=PADDLE_3,
)
early("fill", value=[1.0, 2.0], shape=[2, 1], dtype=3)
one("depend", X=normal(2), Dep=[normal(1), normal(1)], expected=lambda x, *_: [x])

# Paddle runs these only on a GPU, in eager code or in PIR.

one(
    "linear_v2",
    "out",
    **{"input": normal(2, 3), "weight": normal(3, 2), "bias": normal(2)},
    expected=lambda x, weight, bias: [x @ weight + bias],
)
one("var", "out", x=normal(2, 3), axis=[1], correction=2.0, expected=lambda x: [x.var(1, ddof=2)])
one("std", "out", x=normal(2, 3), keepdim=True, expected=lambda x: [x.std(ddof=1, keepdims=True)])
one(
    "max_with_index",
    "values indices",
    x=normal(2, 3),
    dim=-1,
    expected=lambda x: [x.max(1), x.argmax(1)],
)
one(
    "min_with_index",
    "values indices",
    **{"x": normal(2, 3), "dim": 0, "flatten": True, "keepdim": True},
    expected=lambda x: [x.min(keepdims=True), x.argmin(keepdims=True)],
)
one("view_shape", "out", input=normal(2, 3), dims=[-1, 2], expected=lambda x: [x.reshape(3, 2)])
one(
    "as_strided",
    "out",
    **{"input": normal(6), "dims": [2, 2], "stride": [1, 2], "offset": 4},
    expected=lambda x: [x[np.array([[1, 3], [2, 4]])]],
)
one(
    "uniform_random_inplace",
    **{"X": normal(3), "min": 2.0, "max": 2.000001, "diag_num": 1, "diag_val": 7.0},
    expected=lambda x: [np.float32([7, 2, 2])],
)
