"""The calls to try: names, and the template of their arguments that `drawing` fills in.

A template with `@` is a whole expression, and the name goes there. Functions that have only random
results are left out, as are the signs and phases of a decomposition's vectors.
"""

ALONG = "{x}, axis={axis}"
REDUCED = "{x}, axis={axes}, keepdim={flag}"
PLANE = "{small}, <0, 1|1, 0|-1, -2|0, -1>"
WIDER = "<|, dtype='float64'|, dtype='int64'|, dtype='float32'>"
NUMBER = "<{number}|{y}>"
ORDER = "<0|1|2|3|0.5|-1|inf|-inf>"

PADDLE = {
    "abs acos acosh angle asin asinh atan atanh ceil conj cos cosh deg2rad digamma erf erfinv exp "
    "expm1 floor frac frexp gammaln i0 i0e i1 i1e imag isfinite isinf isnan isneginf isposinf "
    "isreal lgamma log log10 log1p log2 logical_not bitwise_not bitwise_invert neg negative "
    "positive rad2deg real reciprocal rsqrt sgn sign signbit sin sinc sinh sqrt square tan tanh "
    "trunc clone assign numel rank shape is_empty is_complex is_integer is_floating_point ravel "
    "argwhere atleast_1d atleast_2d atleast_3d msort matrix_transpose t": "{x}",
    "real imag conj angle as_real view_as_real": "{complex}",
    "add subtract multiply divide true_divide floor_divide remainder mod floor_mod maximum minimum "
    "fmax fmin atan2 heaviside hypot gcd lcm ldexp logaddexp nextafter complex kron inner outer "
    "bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor equal_all "
    "mul": "{x}, {y}",
    "pow copysign equal not_equal less_than less_equal greater_than greater_equal": "{x}, "
    + NUMBER,
    "add sub": "{x}, {y}, alpha={number}",
    "div": "{x}, {y}, rounding_mode=<'floor'|'trunc'>",
    "bitwise_left_shift bitwise_right_shift": "{x}, {y}, {flag}",
    "isclose allclose": "{x}, {x}, <0.5|1e-5>, <1.0|1e-8>, {flag}",
    "isin": "{x}, {x:n}, invert={flag}",
    "gammainc gammaincc polar": "{fixed} * 4, {unit} * 3",
    "multigammaln": "{unit} + 3, {K}",
    "polygamma": "{x}, <0|1|2|3>",
    "logit": "<{x}|{unit}>, <None|0.1>",
    "round": "{x}, <0|0|1|-1>",
    "stanh": "{x}, 0.5, 2.0",
    "scale": "{x}, {number}, {number}, {flag}",
    "increment": "{x:1}, {number}",
    "clip": "{x}, <None|-1|-0.5|0>, <None|1|1.5|{unit:1}>",
    "lerp": "{x}, {y}, <0.3|{x}>",
    "nan_to_num": "{x}<|, 1.0, 2.0, -2.0>",
    "where": "{mask}, <{x}|{x}|{number}>, " + NUMBER,
    "masked_fill": "{x}, {mask}, <{number}|{x:1}>",
    "masked_select": "{x}, <{mask}|{mask:*s[1:]}>",
    "masked_scatter": "{x:n,m}, <{mask:n,m}|{mask:m}>, {x:25}",
    "cast": "{x}, {dtype_name}",
    "as_complex view_as_complex": "{real:*s,2}",
    # Reductions, scans and searches
    "sum nansum prod mean nanmean max min amax amin all any logsumexp count_nonzero": REDUCED,
    "sum nansum prod mean cumsum logcumsumexp": "{x}, axis=<None|{axis}>" + WIDER,
    "var std": REDUCED + ", unbiased={flag}",
    "median nanmedian": "{x}, <None|{axis}>, {flag}, <'avg'|'min'>",
    "quantile nanquantile": "{x}, <0.3|0|1|[0.25, 0.5]>, {axes}, {flag}, "
    "<'linear'|'lower'|'higher'|'nearest'|'midpoint'>",
    "argmax argmin": "{x}, <None|{axis}>, {flag}, <'int64'|'int32'>",
    "cummax cummin": "{x}, <None|{axis}>",
    "cumprod": "{x}, <None|{axis}>",
    "sort argsort": ALONG + ", descending={flag}, stable=True",
    "topk": "{x}, <1|2|0>, <None|{axis}>, {flag}",
    "kthvalue": "{x}, <1|2>, <None|{axis}>, {flag}",
    "mode": ALONG + ", keepdim={flag}",
    "unique": "{x}, {flag}, {flag}, {flag}, <None|{axis}>",
    "unique_consecutive": "{x}, {flag}, {flag}, <None|{axis}>",
    "nonzero": "{x}, {flag}",
    "searchsorted": "<{ascending:n}, {x}|{ascending:m,n}, {x:m,k}>, {flag}, {flag}",
    "bucketize": "{x}, {ascending:n}, {flag}, {flag}",
    "bincount": "{index:6,n}, <None|{x:n}>, <0|8>",
    "histogram": "{x}, {K}, <0, 0|-2, 2>, <None|{x}>, {flag}",
    "histogram_bin_edges": "{x}, {K}, <0, 0|-2, 2>",
    "histogramdd": "{real:n,2}, <{K}|[2, 3]>, <None|[-2.0, 2.0, -1.0, 3.0]>, {flag}",
    "diff": "{x}, <1|2>, {axis}, <None|{x}>, <None|{x}>",
    "trapezoid cumulative_trapezoid": "{x}, <x={x}|dx=0.5|dx=None>, axis={axis}",
    "reduce_as": "{x}, {y}",
    "renorm": "{x}, <1.0|2.0>, {axis}, 2.05",
    "dist": "{x}, {y}, " + ORDER,
    "cdist": "{real:*b,n,k}, {real:*b,m,k}, <0.0|1.0|2.0|3.0|inf>",
    "pdist": "{real:n,k}, <1.0|2.0|inf>",
    # Shapes
    "reshape": "{x}, <[-1]|[0, -1]|[-1, 2]|[1, -1, 1]|[]|{s}[::-1]>",
    "flatten": "{x}<|, {axis}|, {axis}, {axis}>",
    "unflatten": "{x}, {axis}, <[1, -1]|[-1, 2]>",
    "squeeze": "{x}, {axes}",
    "unsqueeze flip": "{x}, <{axis}|{axis_list}>",
    "transpose permute": "{x}, {permutation}",
    "moveaxis swapaxes": "{x}, {axis}, {axis}",
    "roll": "{x}, <{small}|{small}, {axis}|[1, -2], [0, -1]>",
    "rot90": "{x}, {small}, <[0, 1]|[-1, 0]>",
    "tile": "{x}, <[{n}]|[{n}, {m}]|[2, 1, 1, 2]|[]>",
    "expand broadcast_to": "{y}, <{s}|[2, *{s}]|[-1, *{s}[1:]]>",
    "expand_as": "{y}, {x}",
    "repeat_interleave": "<{x}, {K}, <None|{axis}>|{x:n,m}, {index:3,n}, 0>",
    "concat stack": "[{x}, {x}<|, {y}>], {axis}",
    "hstack vstack dstack column_stack row_stack add_n": "[{x}, {x}]",
    "broadcast_tensors block_diag": "[{x}, {y}]",
    "meshgrid cartesian_prod": "[{x:n}<|, {x:m}|, {x:m}, {x:k}>]",
    "split chunk": "{x}, <1|2|3|[1, -1]|[0, -1]>, {axis}",
    "tensor_split": "{x}, <2|3|[1, 3]|[2, 1]|[-1]>, {axis}",
    "hsplit vsplit dsplit": "{x}, <1|2|[1, 3]>",
    "unbind unstack softmax": "{x}, {axis}",
    "narrow": "{x}, {axis}, {small}, <0|1|2>",
    "slice": "{x}, [{axis}], [{small}], [<{small}|100>]",
    "strided_slice": "{x}, [{axis}], [{small}], [<{small}|100|-100>], [<1|2|-1|-2>]",
    "crop": "{x:N+1,M+1}, [<{N}|-1>, {M}], <None|[1, 1]|[0, 1]>",
    "unfold": "{x}, {axis}, <1|2>, <1|2>",
    "as_strided": "{x:12}.clone(), [2, 3], <[3, 1]|[1, 2]|[0, 2]>",
    "view": "{x}.contiguous(), <[-1]|[1, -1]>",
    "tril triu diag diagflat diag_embed": "{x}, {small}",
    "diag": "{x:n}, {small}, {number}",
    "diagonal trace diag_embed": "{x}, " + PLANE,
    "vander": "{x:n}, <None|{m}>, {flag}",
    "combinations": "{x:n}, <0|1|2|3>, {flag}",
    # Gathering and scattering
    "gather index_select": "<{x:n,m}, {index:n,k}, 0|{x:m,n}, {index:n,k}, -1|{x:n}, {index:n}>",
    "gather_nd": "{x:n,n,m}, {index:n,*b,2}",
    "index_sample": "{x:m,n}, {index:n,m,k}",
    "take": "{x:n,m}, {index:9,*b} - 3, <'raise'|'wrap'|'clip'>",
    "take_along_axis": "{x:m,n}, <{index:n,m,k}|{index:n,1,k}>, <1|-1>, {flag}",
    "put_along_axis": "{x:m,n}, {index:n,m,1}, <{x:m,1}|{number}>, 1, "
    "<'assign'|'add'|'mul'|'mean'|'amax'|'amin'>, {flag}, {flag}",
    "scatter_add": "{x:n,m}, 0, {index:n,k,m}, {x:k,m}",
    "scatter_reduce": "{x:n,m}, 0, {index:n,k,m}, {x:k,m}, <'sum'|'prod'|'mean'|'amax'|'amin'>, "
    "include_self={flag}",
    "scatter": "{x:n,m}, {index:n,k}, {x:k,m}, {flag}",
    "scatter_nd_add": "{x:n,m}, {index:n,k,1}, {x:k,m}",
    "scatter_nd": "{index:n,k,1}, {x:k,m}, [{n}, {m}]",
    "index_add": "{x:m,n}, {index:n,k}, <1|-1>, {x:m,k}",
    "index_fill": "{x:n,n}, {index:n,k}, <0|1|-1>, {number}",
    "index_put": "{x:n+k,m}, ({distinct:n+k,k},), <{x:k,m}|{x:1}>, {flag}",
    "select_scatter": "{x:n,m}, {x:n}, 1, <0|-1>",
    "slice_scatter": "{x:n,4}, {x:n,2}, [1], <[0], [4], [2]|[1], [3], [1]>",
    "diagonal_scatter": "{x:n,n+1}, {x:n}, <0|1>",
    "multiplex": "[{x:n,m}, {x:n,m}], {index:2,n,1}",
    "shard_index": "{index:20,n,1}, 20, 3, <0|1|2>",
    # Products
    "matmul": "<{x:*b,n,k}|{x:k}>, <{x:*b,k,m}|{x:k,m}|{x:k}>",
    "matmul ": "{x:*b,n,n}, {x:n,n}, {flag}, {flag}",
    "mm": "{x:n,k}, {x:k,m}",
    "bmm": "{x:c,n,k}, {x:c,k,m}",
    "mv": "{x:n,k}, {x:k}",
    "dot": "{x}, {x}",
    "vecdot": "{x}, {y}, {axis}",
    "cross": "{x:n,3}, {x:n,3}<|, 1|, -1>",
    "addmm": "<{x:n,m}|{x:m}|{x:1,1}>, {x:n,k}, {x:k,m}, {number}, {number}",
    "baddbmm": "<{x:c,n,m}|{x:n,m}>, {x:c,n,k}, {x:c,k,m}, {number}, {number}",
    "tensordot": "{x:m,n,n}, {x:n,n,k}, <0|1|2|[[1], [0]]|[[1, 2], [1, 0]]>",
    "einsum": "<'ij,jk'|'ij,jk->ki'|'...j,jk->...'|'ij,jk->ijk'>, {x:n,k}, {x:k,m}",
    "einsum ": "<'iij'|'iij->i'|'...j->j'|'ijk->kji'>, {x:n,n,m}",
    # Creation
    "zeros ones": "{s}, {dtype_name}",
    "full": "{s}, {number}, <None|{dtype_name}>",
    "zeros_like ones_like": "{x}, <None|{dtype_name}>",
    "full_like": "{x}, {number}, <None|{dtype_name}>",
    "arange range": "{small}, <{small}|4.5>, <1|2|-1|0.5>" + WIDER,
    "linspace": "{number}, {number}, {n}" + WIDER,
    "logspace": "{number}, {number}, {n}, 2.0" + WIDER,
    "eye": "{n}, <None|{m}>, <None|{dtype_name}>",
    "tril_indices triu_indices": "{n}, {m}, {small}",
    "to_tensor": "<{number}|[{number}, {number}]|{x}|[{x}, {x}]>, <None|{dtype_name}>",
}

TENSOR = {
    "+ - * / // % ** & | ^ << >> == != < <= > >=": "<{x} @ {y}|{x} @ {number}|{number} @ {x}>",
    "- ~ + abs": "@({x})",
    "bool int float": "@({x}.flatten()[-1])",
    "len list": "@({x})",
    "T mT ndim size tolist() contiguous() detach() is_contiguous() element_size()": "{x}.@",
    "bool() int() long() float() double() half() sigmoid()": "{x}.@",
    "astype to": "{x}.@({dtype_name})",
    "getitem": "{x}[{subscript}]",
    "getitem ": "{x}[<{mask}|{mask:*s[:2]}>]",
    "setitem": "x = {x}.clone(); x[<{subscript}|{subscript}|{mask}>] = <{number}|{x:1}|{y}>; x",
    "abs_ ceil_ cos_ erfinv_ exp_ floor_ frac_ lgamma_ log_ logical_not_ neg_ reciprocal_ round_ "
    "rsqrt_ sigmoid_ sqrt_ square_ tanh_ trunc_ zero_ tril_ triu_ flatten_ squeeze_ t_ "
    "nan_to_num_": "x = {x}.clone(); x.@(); x",
    "add_ subtract_ multiply_ divide_ remainder_ floor_divide_ hypot_ copysign_ equal_ less_than_ "
    "logical_and_ bitwise_xor_ gcd_ ldexp_": "x = {x}.clone(); x.@({y}); x",
    "fill_ scale_ pow_ clip_ fill_diagonal_": "x = {x}.clone(); x.@({number}); x",
    "cumsum_ cumprod_ unsqueeze_": "x = {x}.clone(); x.@({axis}); x",
    "fill_diagonal_tensor": "{x:n,n+1}.@({x:n}, <0|1>)",
    "repeat": "{x:n,m}.@({K}, 2)",
}

RIGHT_SIDE = "{matrix:*b,n,k}"
TALL_OR_WIDE = "{matrix:*b,n,m}"
LINALG = {
    "det slogdet inv matrix_exp": "{matrix}",
    "cholesky": "{definite}, {flag}",
    "cholesky_inverse": "paddle.tril({matrix:n,n})",
    "cholesky_solve": RIGHT_SIDE + ", {matrix}, {flag}",
    "solve": "{matrix}, <{matrix:*b,n,k}|{matrix}, left=False>",
    "triangular_solve": "{matrix}, " + RIGHT_SIDE + ", {flag}, {flag}, {flag}",
    "lstsq": "paddle.linalg.@({matrix:*b,n,m}, " + RIGHT_SIDE + ", driver='gelsd')",
    "lu": TALL_OR_WIDE + ", get_infos={flag}",
    "lu_unpack": "*paddle.linalg.lu(" + TALL_OR_WIDE + ")",
    "lu_solve": RIGHT_SIDE + ", *paddle.linalg.lu({matrix}), <'N'|'T'>",
    "qr": TALL_OR_WIDE + ", <'reduced'|'complete'|'r'>",
    "svd": "[part.abs() for part in paddle.linalg.@(" + TALL_OR_WIDE + ")]",
    "eigh": "x = {definite}.clone(); x = x + x.mT.conj(); "
    "[part.abs() for part in paddle.linalg.@(x, <'L'|'U'>)]",
    "eig": "paddle.linalg.@({matrix})[0].abs().sort()",
    "eigvals": "paddle.linalg.@({matrix}).abs().sort()",
    "eigvalsh": "x = {definite}.clone(); paddle.linalg.@(x + x.mT.conj(), <'L'|'U'>)",
    "svdvals pinv matrix_rank": TALL_OR_WIDE,
    "matrix_rank": "{definite}, <tol=7.5|atol=7.5|rtol=0.7>, hermitian={flag}",
    "matrix_power": "{matrix}, {small}",
    "cond": "{matrix}, <None|'fro'|'nuc'|1|-1|2|-2|inf|-inf>",
    "norm vector_norm": "{x}, " + ORDER + ", <None|{axis}>, {flag}",
    "norm matrix_norm": "{matrix:n,m,k}, <'fro'|'nuc'|1|-1|2|-2|inf>, <[0, 1]|[-1, 0]>, {flag}",
    "cov": "{real:n,M+2}, {flag}, {flag}, <None|None|{index:3,M+2} + 1>",
    "corrcoef": "{real:n,M+2}, {flag}",
    "multi_dot": "[<{x:n,k}|{x:k}>, {x:k,m}, <{x:m,c}|{x:m}>]",
    "householder_product": "{matrix:n+m,n}, {unit:n}",
    "ormqr": "{matrix:N+1,N}, {unit:N}, {matrix:N+1,N+1}, {flag}, {flag}",
}

NORM = "norm=<'backward'|'forward'|'ortho'>"
FFT = {
    "fft ifft rfft irfft hfft ihfft": "{x}, <None|{K}>, {axis}, " + NORM,
    "fft2 ifft2 rfft2 irfft2 hfft2 ihfft2 fftn ifftn rfftn irfftn hfftn ihfftn": "{x:*b,n,m}"
    "<|, [{K}, {N}]|, axes=[-1, 0]|, [{K}, {N}], [-1, -2]>, " + NORM,
    "fftshift ifftshift": "{x}, <None|{axis}|{axis_list}>",
    "fftfreq rfftfreq": "{K}, <1.0|0.3>",
}


def windowed(rank):
    """Return the convolutions and pools with `rank` spatial axes."""
    sides = ",".join(["H+2", "W+3", "4"][:rank])
    kernel = ",".join(["2", "3", "1"][:rank])
    letters = ["L", "HW", "DHW"][rank - 1]
    image, last = f"{{real:n,2*C,{sides}}}", f"{{real:n,{sides},2*C}}"
    steps = "stride=<1|2|3>, padding=<0|1|'SAME'|'VALID'>"
    options = f"<None|{{real:2*K}}>, {steps}, dilation=<1|1|2>"
    pool = f"<2|3>, {steps}, ceil_mode={{flag}}"
    unpooled = f"*F.max_pool{rank}d({image}, 2, return_mask=True), 2"
    return {
        f"conv{rank}d": f"{image}, {{real:2*K,C,{kernel}}}, {options}, groups=2",
        f"conv{rank}d ": f"{last}, {{real:2*K,2*C,{kernel}}}, {options}, data_format='N{letters}C'",
        f"conv{rank}d_transpose": f"{image}, {{real:2*C,K,{kernel}}}, {options}, groups=2, "
        "output_padding=<0|0|1>",
        f"avg_pool{rank}d": f"{image}, {pool}, exclusive={{flag}}",
        f"max_pool{rank}d": f"{image}, {pool}, return_mask={{flag}}",
        f"max_unpool{rank}d": unpooled,
        f"adaptive_avg_pool{rank}d": f"{image}, {{K}}",
        f"adaptive_max_pool{rank}d": f"{image}, {{K}}, {{flag}}",
    }


IMAGE = "{real:n,c,H+1,W+1}"
LAYOUT = "data_format=<'NCHW'|'NHWC'>"
SCALE_AND_SHIFT = "weight={real:C}, bias={real:C}"
FUNCTIONAL = {
    **windowed(1),
    **windowed(2),
    **windowed(3),
    "relu relu6 elu celu selu gelu silu swish mish sigmoid hardsigmoid hardswish hardtanh softplus "
    "hardshrink softshrink softsign tanhshrink log_sigmoid leaky_relu thresholded_relu": "{x}",
    "elu celu hardshrink softshrink leaky_relu thresholded_relu softplus": "{x}, <0.5|2.0>",
    "hardtanh hardsigmoid softplus selu": "{x}, <1.5|0.25>, 2.0",
    "gelu": "{x}, True",
    "rrelu dropout alpha_dropout": "{x}, training=False",
    "dropout": "{x}, <0.0|1.0|0.3, training=False>, mode=<'upscale_in_train'|'downscale_in_infer'>",
    "prelu": "{real:n,C,m}, <{real:C}|{real:1}>",
    "softmax log_softmax": ALONG + "<|, dtype='float64'>",
    "glu": ALONG,
    "swiglu": "{real:n,2*m}<|, {real:n,2*m}>",
    "maxout": "{real:n,4,m,2}, 2, <1|-1>",
    "normalize": "{x}, <1|2|3|inf>, {axis}",
    "cosine_similarity": "{real}, {real}, {axis}",
    "pairwise_distance": "{real:n,m}, <{real:n,m}|{real:m}>, " + ORDER + ", keepdim={flag}",
    "linear": "{x:*b,k}, {x:k,m}, <None|{x:m}>",
    "bilinear": "{real:n,k}, {real:n,m}, {real:c,k,m}, <None|{real:1,c}>",
    "embedding": "{index:N,*s}, {x:N,m}, <None|0|-1>",
    "one_hot": "{index:N,*s}, {N}",
    "label_smooth": "{unit:n,m}, <None|{fixed:1,m}>, 0.2",
    "sequence_mask": "{index:5,*s}, <None|{K}>, {dtype_name}",
    "gather_tree": "{index:9,n,m,K}.astype('int64'), {index:K,n,m,K}.astype('int64')",
    "pad": "{x:n,c,H+2,W+2}, [1, 2, 0, <1|-1>], <'constant'|'reflect'|'replicate'|'circular'>, "
    "{number}, " + LAYOUT,
    "pad ": "{x}, <[1, 2]|[1, 0, 0, 2]>, pad_from_left_axis={flag}",
    "zeropad2d": "{x:n,c,h,w}, [1, 0, 2, 1], " + LAYOUT,
    "interpolate": IMAGE + ", <[{K}, {M}]|scale_factor=<2|0.6|1.5|[2, 1.3]>>, align_mode=<0|1>, "
    "mode=<'nearest'|'bilinear'|'bicubic'|'area'>, align_corners=<False|{flag}>",
    "upsample": "<{real:n,c,W}, [{K}], mode='linear', data_format='NCW'|{real:n,1,H,W,2}, "
    "[{K}, 2, 3], mode='trilinear', data_format='NCDHW'>, align_corners={flag}, align_mode=<0|1>",
    "grid_sample": IMAGE + ", {unit:n,K,2,2} * 3 - 1.5, <'bilinear'|'nearest'>, "
    "<'zeros'|'border'|'reflection'>, {flag}",
    "affine_grid": "{real:n,2,3}, [{n}, 1, {H} + 1, {W} + 1], {flag}",
    "pixel_shuffle pixel_unshuffle channel_shuffle": "{x:n,4,2*h,4}, 2, " + LAYOUT,
    "temporal_shift": "{real:2*n,4,H,4}, 2, <0.25|0.4>, " + LAYOUT,
    "unfold": IMAGE + ", 2, <1|2>, <0|1>, <1|2>",
    "fold": "{x:n,4*C,6}, [3, 4], 2",
    "lp_pool1d": "{unit:n,c,W+2}, <1|2|3.0>, 2, <1|2>, ceil_mode={flag}",
    "lp_pool2d": "{unit:n,c,H+2,W+2}, <1|2|inf>, 2, <1|2>, <0|1>, {flag}",
    "fractional_max_pool2d": "{real:n,c,H+4,W+4}, <2|3>, <None|2>, <0.3|0.8>, {flag}",
    "fractional_max_pool3d": "{real:n,1,H+3,4,5}, 2, <None|2>, <0.3|0.8>, {flag}",
    "batch_norm": "{real:n,C,M+2}, {fixed:C}, {fixed:C}, " + SCALE_AND_SHIFT + ", training={flag}",
    "instance_norm": "{real:n,C,M+2}<|, " + SCALE_AND_SHIFT + ">",
    "group_norm": "{real:n,C,M+2,2}, <1|{C}><|, " + SCALE_AND_SHIFT + ">",
    "layer_norm": "{real:*b,2,C}, <[2, {C}]|{C}, " + SCALE_AND_SHIFT + ">",
    "local_response_norm": IMAGE + ", {K}, 0.1, " + LAYOUT,
    "scaled_dot_product_attention": "{real:n,M,2,C}, {real:n,K,2,C}, {real:n,K,2,C}, "
    "<None|{fixed:n,2,M,K}|is_causal=True>",
    # Losses
    "l1_loss mse_loss smooth_l1_loss": "{real}, {real}, {reduction}",
    "smooth_l1_loss": "{real}, {real}, {reduction}, delta=<0.5|2.0>, is_huber={flag}",
    "square_error_cost": "{real}, {real}",
    "log_loss": "{unit:n,1}, {fixed:n,1}",
    "binary_cross_entropy": "{unit}, {fixed}, <None|{fixed}>, {reduction}",
    "binary_cross_entropy_with_logits": "{real}, {fixed}, <None|{fixed}>, {reduction}, "
    "pos_weight=<None|{fixed}>",
    "sigmoid_focal_loss": "{real}, {fixed}, <None|{fixed:1}>, 0.3, <2.0|1.5>, {reduction}",
    "kl_div": "{real}, {fixed}, <{reduction}|'batchmean'>, log_target={flag}",
    "cross_entropy nll_loss": "{real:n,C}, {index:C,n}, <None|{fixed:C}>, <-100|0>, {reduction}",
    "nll_loss": "{real:n,C,h,w}, {index:C,n,h,w}, <None|{fixed:C}>, <-100|0>, {reduction}",
    "cross_entropy": "{real:n,m,C}, <{index:C,n,m}|{index:C,n,m,1}|F.softmax({fixed:n,m,C}), "
    "soft_label=True>, weight=<None|{fixed:C}>, label_smoothing=<0.0|0.1>, {reduction}",
    "softmax_with_cross_entropy": "{real:n,C}, {index:C,n,1}, ignore_index=<-100|0>",
    "soft_margin_loss hinge_embedding_loss": "{real}, {signs}, {reduction}",
    "margin_ranking_loss": "{real}, {real}, {signs}, <0.0|0.5>, {reduction}",
    "cosine_embedding_loss": "{real:n,m}, {real:n,m}, {signs:n}, <0|0.3>, {reduction}",
    "triplet_margin_loss triplet_margin_with_distance_loss": "{real:n,m}, {real:n,m}, {real:n,m}, "
    "swap={flag}, {reduction}",
    "multi_margin_loss": "{real:n,C}, {index:C,n}, <1|2>, 0.7, <None|{fixed:C}>, {reduction}",
    "multi_label_margin_loss": "{real:n,C}, {index:C+1,n,C} - 1, {reduction}",
    "multi_label_soft_margin_loss": "{real:n,C}, {fixed:n,C}, <None|{fixed:n,C}>, {reduction}",
    "poisson_nll_loss": "{unit}, {fixed} * 4, {flag}, {flag}, {reduction}",
    "gaussian_nll_loss": "{real}, {real}, {fixed}, {flag}, {reduction}",
    "dice_loss": "{unit:n,C}, {index:C,n,1}",
    "npair_loss": "{real:n,m}, {real:n,m}, {signs:n}",
    "hsigmoid_loss": "{real:n,M}, {index:C+1,n}, {C} + 1, {real:C,M}, <None|{real:C,1}>",
    "ctc_loss": "{real:6,N,4}, {index:3,N,2}.astype('int32') + 1, paddle.full([{N}], <5|6>, "
    "'int64'), paddle.full([{N}], <1|2>, 'int64'), {reduction}, norm_by_times={flag}",
    "rnnt_loss": "{real:N,3,3,4}, {index:3,N,2}.astype('int32') + 1, paddle.full([{N}], 3, "
    "'int32'), paddle.full([{N}], 2, 'int32'), {reduction}",
}


def templates(table, prefix):
    """Yield each name of `table` with a whole template. A space lets a key appear twice."""
    for names, text in table.items():
        for name in names.split():
            is_whole = "@" in text or not prefix
            yield prefix + name, text if is_whole else f"{prefix}@({text})"


CALLS = [
    *templates(PADDLE, "paddle."),
    *templates(TENSOR, ""),
    *templates(LINALG, "paddle.linalg."),
    *templates(FFT, "paddle.fft."),
    *templates(FUNCTIONAL, "F."),
]
