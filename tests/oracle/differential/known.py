"""The differences that are meant: Paddle's faults, each with its row in `docs/differences.md`."""

import re


class Known:
    """One kind of difference.

    `row` is words from its row in the docs. It covers the calls of `names`, in place or not, that
    differ in one of `aspects`, if each of `signs` is found in the printed difference.
    """

    def __init__(self, row, names, aspects, *signs):
        self.row, self.names, self.aspects, self.signs = row, names.split(), aspects.split(), signs

    def covers(self, difference):
        name = difference.name.rpartition(".")[2].removesuffix("_")
        return (
            any(re.fullmatch(pattern, name) for pattern in self.names)
            and difference.aspect in self.aspects
            and all(re.search(sign, str(difference)) for sign in self.signs)
        )


def only(side, number):
    """Return the sign that one side's differing elements all match the pattern `number`."""
    return rf"# {side}: +\[((?:{number})(, |\]))+(?<=\])"


def trait(pattern):
    """Return the sign that the call's tensors have a dtype or trait that matches `pattern`."""
    return rf"\A.*\b({pattern})\b"


PADDLE_NAN, OUR_NAN = only("Paddle", "nan"), only("piragua", "nan")
PADDLE_ZERO, OUR_ZERO = only("Paddle", r"-?0\.0"), only("piragua", r"-?0\.0")
NOT_FINITE = only("Paddle", "nan|-?inf"), only("piragua", "nan|-?inf")
OUR_INFINITY = only("piragua", "-?inf")
OUR_NAN_OR_LOWEST = only("piragua", "nan|-inf")
SPECIAL, EMPTY, SCALAR, REPEATS = map(trait, ["special", "empty", "0-d", "ties|special"])
BOOLS, INTEGERS, COMPLEX = map(trait, ["bool", r"u?int\d+|bool", r"complex\d+"])
NUMBER = r"\A.*\nt0 = .*\n(?!t1 = )"  # the call has one tensor
HUGE = r"\b(50\.0|inf)\b"
LATE_LIST = r"None, [^=\n]*(\[0, -1\]|t\d)"
GRADIENT = "slope gradient-value"

KNOWN = [
    # Infinities and NaN
    Known("`erfinv` beyond", "erfinv sinc", "value gradient-value", OUR_NAN),
    Known(
        "the limit",
        "gelu silu swish swiglu mish hardswish softsign softshrink thresholded_relu log_sigmoid "
        "logaddexp logsumexp i0 i1 hypot polygamma",
        "value",
        SPECIAL,
        PADDLE_NAN,
    ),
    Known("`pow(-inf, 3)`", r"sqrt pow \*\*", "value", SPECIAL, OUR_INFINITY),
    Known("`frexp` of", "frexp", "value", SPECIAL, OUR_ZERO),
    Known("`isclose(1, inf)`", "isclose allclose", "value", SPECIAL, OUR_ZERO),
    Known("`searchsorted` and", "searchsorted bucketize", "value", "inf"),
    Known("`clip` of an infinity", "clip cdist triplet_margin.*", "value", SPECIAL, OUR_INFINITY),
    Known("`logcumsumexp` of", "logcumsumexp", "value", SPECIAL, OUR_NAN_OR_LOWEST),
    Known(
        "NaN in `relu`",
        "relu scatter_reduce put_along_axis hinge_embedding_loss margin_ranking_loss "
        "normalize norm vector_norm [cp]?dist pairwise_distance",
        "value",
        "nan",
        OUR_NAN,
    ),
    Known("NaN in `relu`", ".*max_pool.d lp_pool.d maxout", "value", SPECIAL, OUR_NAN_OR_LOWEST),
    Known("NaN in `relu`", "max_unpool.d", "value", SPECIAL),
    Known(
        "Infinities that meet",
        "lerp cov cosine_similarity bilinear conv.* interpolate upsample .*attention .*_loss "
        ".*cross_entropy.*",
        "value",
        SPECIAL,
        *NOT_FINITE,
    ),
    Known("Infinities that meet", r"divide true_divide / pow \*\*", "value", COMPLEX, *NOT_FINITE),
    Known("NaN or an infinity cast", "mean sum nansum prod cumsum", "value", SPECIAL, "dtype='int"),
    Known("`rnnt_loss` of", "rnnt_loss", "value", SPECIAL, OUR_NAN),
    Known("`unique` with NaN", "unique", "shape value", SPECIAL),
    Known("A histogram of", "histogram.*", "refused", "must be finite"),
    Known("more than 64", "log_softmax .*cross_entropy hsigmoid_loss npair_loss", "value", HUGE),
    # Integers, bools and complex numbers
    Known("`bool(x)`", "bool", "value", r"Paddle:  \[0.0\]"),
    Known("`gcd` and `lcm` of floats", "gcd lcm", "refused", "DTypeError"),
    Known("a dtype that the op", ".*", "refused", EMPTY, "DTypeError"),
    Known("`divide` and `scale` of bools", "divide true_divide scale", "dtype value", BOOLS),
    Known("cannot hold", "(not_)?equal (less|greater)_.* [<>=!]=?", "value", INTEGERS, NUMBER),
    Known("with a float in `pow`", "pow copysign", "dtype", INTEGERS, "piragua: float32"),
    Known("`round` of integers", "round", "value", INTEGERS, r", -1\)"),
    Known("`deg2rad` and `rad2deg`", "deg2rad rad2deg", "dtype", INTEGERS),
    Known("`sum` of uint8", "sum nansum", "dtype", trait("u?int8|int16|empty")),
    Known("`reduce_as` with", "reduce_as", "dtype", INTEGERS, "piragua: int64"),
    Known("quantiles of integers", "var std nanmedian .*quantile", "dtype value", INTEGERS),
    Known("of complex numbers", "var std matrix_norm norm cond", "dtype", "Paddle:  complex"),
    Known("`logcumsumexp` with", "logcumsumexp", "refused", "x is int"),
    Known("`logspace` as", "logspace", "value", "int64"),
    Known("`range(0, -1, 2)`", "range", "shape", "int64", r"piragua: \[0\]"),
    # Shapes, indices and orders
    Known("over an empty axis", "a?max a?min argmax argmin mode", "refused", "empty axis"),
    Known(
        "An index into an empty axis", ".*", "refused", "range for an? (axis of )?length (of )?0"
    ),
    Known("An index into an empty axis", "setitem", "refused", EMPTY),
    Known("padding that repeats", "pad", "refused", "pad a length of 0"),
    Known("Over no elements", "cross_entropy nanquantile", "value", EMPTY),
    Known("`topk` along", "topk", "refused", "has 0 elements"),
    Known("`equal_all` of", "equal_all", "refused", "DTypeError"),
    Known("An FFT of", ".*fft.?", "refused", "an empty axis|signal of length 0"),
    Known("`kron` of an empty", "unique.* histogram bincount kron", "shape dtype", EMPTY),
    Known("Over no elements", "p?dist pairwise_distance .*norm", "value", EMPTY, OUR_INFINITY),
    Known("`norm` of a 0-d", "norm vector_norm normalize", "value", SCALAR),
    Known(
        "`hinge_embedding_loss`, of",
        "argmax argmin // normalize hinge_embedding_loss",
        "shape",
        SCALAR,
    ),
    Known("`unfold` of a 0-d", "unfold topk", "refused", SCALAR),
    Known("`expand` to the shape `[]`", "expand broadcast_to", "refused", r"broadcast to \[\]"),
    Known("`pad` with more", "pad", "refused", "got widths for"),
    Known("`fill_diagonal_` of", "fill_diagonal", "refused", "equal sides"),
    Known("`None` before a list", "getitem setitem", f"refused shape value {GRADIENT}", LATE_LIST),
    Known("Order of equal", "argsort topk kthvalue .*median", f"value {GRADIENT}", REPEATS),
    Known("Order of equal", ".*quantile", GRADIENT, REPEATS),
    # Gradients
    Known(
        "none, or 0",
        "lerp masked_fill setitem diagonal_scatter fill_diagonal_tensor diag_embed "
        "bincount lstsq eigvals sign",
        "slope",
        PADDLE_ZERO,
    ),
    Known("none, or 0", "clip histogram unique.*", GRADIENT, PADDLE_ZERO),
    Known("not the slope", "group_norm unfold as_strided setitem scatter", "slope"),
    Known("`narrow` of", "narrow", "slope", trait("strided")),
    Known("not the slope", "eig eigh eigvalsh triangular_solve cholesky_solve lu_solve", "slope"),
    Known("not the slope", r"prod acosh softsign \*\* pow matrix_power slogdet", "slope", COMPLEX),
    Known("not the slope", "floor_divide", GRADIENT, "floor_divide_", OUR_ZERO),
    Known(
        "At an element that is 0",
        "prod scatter_reduce put_along_axis .*norm c?dist binary_cross_entropy_with_logits "
        "sigmoid_focal_loss i0e hypot",
        "slope",
        r"\b0\.0\b",
    ),
    Known("`frexp` at 0", "frexp", "gradient-value", PADDLE_ZERO),
    Known("Real `acosh` below", "acosh", "gradient-value", OUR_NAN),
    Known("`std` of a 0-d", "std", "gradient-value", SCALAR, OUR_NAN),
    Known("another shape or dtype", "baddbmm reduce_as", "gradient-shape gradient-dtype"),
    # Linear algebra
    Known("`pinv` of a complex", "pinv", "value", COMPLEX),
    Known("`matrix_exp` in float32", "matrix_exp", "value slope", trait("float32")),
    Known("batch axes", "svdvals lstsq cdist", "shape"),
    # Layers
    Known("wholly past the input", "avg_pool.d", "value", "ceil_mode=True", PADDLE_NAN, OUR_ZERO),
    Known("wholly past the input", "max_pool.d lp_pool.d", "value", only("Paddle", r"-3\.4\S+38")),
    Known("with `return_mask` and", "max_pool.d", "shape value", "SAME.*return_mask=True"),
    Known("larger than the padded input", "conv.d", "refused", "does not fit"),
]
