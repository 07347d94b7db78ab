"""Which functions are also methods, and which have an in-place form. These are Paddle's lists."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


METHODS = _names(
    """
    abs acos acosh add add_n addmm all allclose amax amin angle any argmax argmin argsort
    argwhere as_complex as_real as_strided asin asinh atan atan2 atanh atleast_1d atleast_2d
    atleast_3d baddbmm bincount bitwise_and bitwise_invert bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor block_diag bmm broadcast_shape broadcast_shapes
    broadcast_tensors broadcast_to bucketize cast cdist ceil cholesky cholesky_inverse
    cholesky_solve chunk clamp clip clone combinations concat cond conj copysign corrcoef cos
    cosh count_nonzero cov cross cummax cummin cumprod cumsum cumulative_trapezoid deg2rad diag
    diag_embed diagflat diagonal diagonal_scatter diff digamma dist div divide dot dsplit eig
    eigvals eigvalsh eq equal equal_all erf erfinv exp expand expand_as expm1
    flatten flip floor floor_divide floor_mod fmax fmin frac frexp gammainc
    gammaincc gammaln gather gather_nd gcd ge greater greater_equal greater_than gt heaviside
    histogram histogram_bin_edges histogramdd householder_product hsplit hypot i0 i0e i1 i1e
    imag increment index_add index_fill index_put index_sample index_select inner inverse
    is_complex is_empty is_floating_point is_integer is_tensor isclose isfinite isin isinf isnan
    isneginf isposinf isreal istft kron kthvalue lcm ldexp le lerp less less_equal less_than
    lgamma log log10 log1p log2 logaddexp logcumsumexp logical_and logical_not logical_or
    logical_xor logit logsumexp lstsq lt lu lu_unpack masked_fill masked_scatter masked_select
    matmul matrix_power matrix_transpose max maximum mean median min minimum mm mod mode
    moveaxis msort mul multi_dot multigammaln multinomial multiplex multiply mv nan_to_num
    nanmean nanmedian nanquantile nansum narrow ne neg negative nextafter nonzero norm not_equal
    numel ormqr outer pca_lowrank permute pinv polar polygamma pow prod put_along_axis qr
    quantile rad2deg rank ravel real reciprocal reduce_as remainder renorm repeat_interleave
    reshape reverse roll rot90 round rsqrt scale scatter scatter_add scatter_nd scatter_nd_add
    scatter_reduce select_scatter sgn shard_index sigmoid sign signbit sin sinc sinh slice
    slice_scatter slogdet softmax solve sort split sqrt square squeeze stack stanh std stft
    strided_slice sub subtract sum svd_lowrank swapaxes swapdims t take take_along_axis
    take_along_dim tan tanh tensor_split tensordot tile topk trace transpose trapezoid tril triu
    true_divide trunc unbind unflatten unfold unique unique_consecutive unsqueeze unstack vander
    var view view_as view_as_complex view_as_real vsplit where
    """
)

# `f_` is a method for each of these.
IN_PLACE = _names(
    """
    abs acos acosh add addmm asin asinh atan atanh baddbmm bitwise_and bitwise_invert
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor cast ceil clamp
    clip copysign cos cosh cumprod cumsum digamma div divide equal erf erfinv exp expm1 flatten
    floor floor_divide floor_mod frac gammainc gammaincc gammaln gcd greater_equal greater_than
    hypot i0 index_add index_fill index_put lcm ldexp lerp less less_equal less_than lgamma log
    log10 log1p log2 logical_and logical_not logical_or logical_xor logit masked_fill
    masked_scatter mod mul multigammaln multiply nan_to_num neg not_equal polygamma pow
    put_along_axis reciprocal remainder renorm reshape round rsqrt scale scatter scatter_add
    sigmoid sin sinc sinh sqrt square squeeze sub subtract t tan tanh transpose tril triu trunc
    unsqueeze where
    """
)

# For these it is not a function of the top-level namespace as well.
IN_PLACE_AS_METHOD_ONLY = _names(
    """
    add ceil clamp clip erfinv exp floor lerp mul put_along_axis reciprocal round
    rsqrt scale sigmoid sqrt
    """
)
