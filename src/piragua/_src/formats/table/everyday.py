"""PIR ops that Paddle exports for ordinary code, and that are compositions here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.formats.forms import (
    F32,
    I32,
    I64,
    Bool,
    F64s,
    I32s,
    IntArray,
    Text,
    Type,
    legacy,
    number_in,
    numbers_in,
    reads,
    same,
)
from piragua._src.formats.table.windows import layout_of
from piragua._src.ops import creation, histograms, quantiles
from piragua._src.ops.basic import as_type, reshape
from piragua._src.ops.comparison import maximum
from piragua._src.ops.linalg import factoring, spectra, vector_norms
from piragua._src.ops.nn import alignment, classification, pool_places
from piragua._src.ops.nn.interpolation import interpolate

same("lu_unpack", factoring.lu_unpack, "x", "y", unpack_ludata=Bool, unpack_pivots=Bool)
same("cholesky_solve", factoring.cholesky_solve, "x", "y", upper=Bool)
same(
    "nll_loss",
    classification.nll_loss,
    "input",
    "label",
    "weight",
    ignore_index=I64,
    reduction=Text,
)


@reads("assert")
def _assert(cond: Tensor, data: Any, *, summarize: I64 = -1) -> None:
    """A loaded model leaves out checks of values, as a saved one does."""


@reads("eigvalsh", results=2)
def _eigvalsh(x: Tensor, *, uplo: Text = "L") -> Any:
    return spectra.eigvalsh(x, uplo)


@reads("matrix_rank")
def _rank(x: Tensor, *, tol: F32 = 0, use_default_tol: Bool = True, hermitian: Bool = False) -> Any:
    return spectra.matrix_rank(x, None if use_default_tol else tol, hermitian)


@reads("matrix_rank_tol")
def _rank_tol(x: Tensor, tol: Any, *, use_default_tol: Bool = True, hermitian: Bool = False) -> Any:
    return spectra.matrix_rank(x, None if use_default_tol else tol, hermitian)


@reads("matrix_rank_atol_rtol")
def _rank_atol_rtol(x: Tensor, atol: Any, rtol: Any, *, hermitian: Bool = False) -> Any:
    return spectra.matrix_rank(x, None, hermitian, atol, rtol)


@reads("lstsq", results=4)
def _lstsq(x: Tensor, y: Tensor, rcond: Any, *, driver: Text = "gels") -> Any:
    return tuple(spectra.lstsq(x, y, numbers_in(rcond)[0], driver))


@reads("logspace")
def _logspace(start: Any, stop: Any, num: Any, base: Any, *, dtype: Type) -> Any:
    return creation.logspace(*map(number_in, (start, stop, num, base)), dtype)


@reads("histogram")
def _histogram(
    input: Tensor,
    weight: Tensor | None,
    *,
    bins: I64 = 100,
    min: F32 = 0,
    max: F32 = 0,
    density: Bool = False,
) -> Any:
    return histograms.histogram(input, bins, min, max, weight, density)


def _middle(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(x: Tensor, *, axis: IntArray = (), keepdim: Bool = True, mode: Text = "avg") -> Any:
        return function(x, axis[0] if len(axis) == 1 else list(axis) or None, keepdim, mode)

    return apply


reads("median", results=2)(_middle(quantiles.median))
reads("nanmedian", results=2)(_middle(quantiles.nanmedian))


@reads("clip_by_norm")
def _clip_by_norm(x: Tensor, *, max_norm: F32) -> Any:
    return x * (max_norm / maximum(vector_norms.vector_norm(x), max_norm))


@reads("fractional_max_pool2d", "fractional_max_pool3d", results=2)
def _fractional_pool(
    x: Tensor,
    *,
    output_size: I32s,
    kernel_size: I32s = (0,),
    random_u: F32 = 0,
    return_mask: Bool = True,
) -> Any:
    pool = pool_places.fractional_max_pool3d if x.ndim == 5 else pool_places.fractional_max_pool2d
    return pool(x, output_size, kernel_size if any(kernel_size) else None, random_u or None, True)


@reads("interp_antialias")
def _antialiased(
    x: Tensor,
    out_size: Tensor | None,
    size_tensor: Any,
    scale_tensor: Tensor | None,
    *,
    data_format: Text = "NCHW",
    out_d: I32 = -1,
    out_h: I32 = -1,
    out_w: I32 = -1,
    scale: F64s = (),
    interp_method: Text,
    align_corners: Bool = False,
    align_mode: I32 = 0,
) -> Any:
    given = out_size if size_tensor is None else size_tensor
    factors = list(scale) if scale_tensor is None else numbers_in(scale_tensor)
    size, scales = as_sizes((out_h, out_w) if given is None else given), (factors * 2)[:2]
    target = (None, scales) if given is None and scales and min(scales) > 0 else (size, None)
    options = interp_method, align_corners, align_mode, layout_of(data_format, 2)
    return interpolate(x, *target, *options, antialias=True)


@reads("hsigmoid_loss", results=3)
def _hsigmoid_loss(
    x: Tensor, label: Tensor, w: Tensor, bias: Any, path: Any, code: Any, *, num_classes: I32
) -> Any:
    return classification.hsigmoid_loss(x, label, num_classes, w, bias, path, code)


@reads("warpctc", results=2)
def _ctc_loss(
    logits: Tensor,
    label: Tensor,
    logits_length: Tensor | None,
    labels_length: Tensor | None,
    *,
    blank: I32 = 0,
    norm_by_times: Bool = False,
) -> Any:
    if logits_length is None or labels_length is None:
        raise NotImplementedError("no support for warpctc on LoD sequences")
    lengths = (as_type(each, dtypes.int64) for each in (logits_length, labels_length))
    losses = alignment.ctc_loss(logits, label, *lengths, blank, "none", norm_by_times)
    return reshape(losses, (logits.meta.shape[1], 1))


legacy("cholesky_solve")
legacy("clip_by_norm")
