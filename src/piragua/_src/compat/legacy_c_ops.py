"""`_legacy_C_ops`: every op of the legacy table, as a function of slots and named attributes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from piragua._src.compat import c_ops
from piragua._src.compat.legacy_ops import run_op
from piragua._src.core.trees import as_list
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.formats.table import ROWS

_SLICES = "StartsTensorList EndsTensorList"
# A call has a slot for each operand, except for these. It writes a result to one marked with `>`.
_SLOTS = {
    **dict.fromkeys(["assign_value", "fill_constant", "recv_v2"], ">Out"),
    **dict.fromkeys(["barrier", "c_scatter", "concat", "split"], "X >Out"),
    **dict.fromkeys(["c_sync_calc_stream", "c_sync_comm_stream"], "X >Out"),
    **{f"fake_{x}quantize_dequantize_abs_max": "X >Out >OutScale" for x in ("", "channel_wise_")},
    "accuracy": "Out Indices Label >Correct >Total",
    "beam_search": "pre_ids pre_scores scores",
    "conv2d_transpose_bias": "Input Filter Bias",
    "crop": "X Y Offsets",
    "crop_tensor": "X Shape Offsets",
    "fake_quantize_dequantize_moving_average_abs_max": "X InScale InAccum InState >Out >OutScale",
    "fusion_gru": "X WeightX WeightH",
    "fusion_lstm": "X WeightX WeightH Bias",
    "group_norm": "X Scale Bias",
    "gru": "Input Weight",
    "hierarchical_sigmoid": "X W Label PathTable PathCode Bias",
    "lookup_table": "W Ids",
    "lstm": "Input Weight Bias",
    "matmul": "X Y >Out",
    "moving_average_abs_max_scale": "X InAccum InState >Out",
    "reshape2": "X Shape",
    "sequence_conv": "X Filter",
    "set_value": f"Input ValueTensor {_SLICES} StepsTensorList",
    "slice": f"Input StartsTensor EndsTensor {_SLICES}",
    "strided_slice": """Input StartsTensor StartsTensorList EndsTensor EndsTensorList StridesTensor
        StridesTensorList""",
    "weight_only_linear": "X Weight WeightScale",
}
_WITH_ONE_MORE = """dropout flatten2 flatten_contiguous_range fused_elemwise_activation
    fused_elemwise_add_activation fused_transpose fusion_seqconv_eltadd_relu
    graph_send_recv graph_send_ue_recv lrn nanmedian nll_loss reshape2 rrelu
    segment_pool sequence_pool squeeze2 transpose2 unsqueeze2"""
# It returns the row's results, except for these. `-` is None: only Paddle's gradient needs it.
_RESULTS = {
    **dict.fromkeys(_WITH_ONE_MORE.split(), "Out -"),
    **dict.fromkeys(["cross_entropy2", "group_norm", "instance_norm", "layer_norm"], "Y - -"),
    "beam_search": "selected_ids selected_scores",
    "ctc_align": "Output",
    "cudnn_lstm": "Out LastH LastC - -",
    "distribute_fpn_proposals": "MultiFpnRois RestoreIndex MultiLevelRoIsNum",
    "eigvalsh": "Eigenvalues -",
    "einsum": "Out - -",
    "fake_quantize_dequantize_moving_average_abs_max": "Out OutScale - -",
    "flash_attn": "out - - -",
    "fusion_gru": "- - - - Hidden",
    "fusion_lstm": "Hidden Cell - - - - - - -",
    "fusion_repeated_fc_relu": "- Out",
    "fusion_squared_mat_sub": "- - - Out",
    "gru": "- - - Hidden",
    "gru_unit": "Gate ResetHiddenPrev Hidden",
    "hierarchical_sigmoid": "Out - -",
    "lstm": "Hidden Cell - -",
    "memory_efficient_attention": "output - -",
    "moving_average_abs_max_scale": "Out - - -",
    "rms_norm": "y -",
    "rnn": "Out DropoutState State -",
    "warpctc": "Loss -",
}
# These also have a form with an underscore after the name, which writes to the first operand.
_IN_PLACE = """abs acos acosh addmm affine_channel all_reduce asin asinh atan atanh baddbmm
    bce_loss bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift
    bitwise_xor brelu broadcast ceil clip copysign cos cosh cumprod cumsum digamma
    elementwise_add elementwise_mod elementwise_sub elu erf erfinv exp expm1
    exponential fill_any fill_diagonal fill_diagonal_tensor flatten2
    flatten_contiguous_range floor gammaincc gammaln gaussian_inplace i0 index_add
    index_put l1_norm leaky_relu lerp lgamma lod_reset log log10 log1p log2
    logical_and logical_not logical_or logical_xor logit lu masked_fill
    mp_allreduce_sum polygamma pow put_along_axis reciprocal reduce relu renorm
    reshape reshape2 rint round rsqrt scale scatter set_value sigmoid
    sigmoid_cross_entropy_with_logits silu sin sinh softmax softmax_with_cross_entropy
    sqrt square squeeze2 tan tanh thresholded_relu trunc trunc_divide
    uniform_random_inplace unsqueeze2 where"""


def _parted(args: tuple[Any, ...]) -> tuple[list[Any], dict[str, Any]]:
    """Return the tensors, and the attributes, of which each follows its name."""
    leading = [*itertools.takewhile(lambda arg: not isinstance(arg, str), args)]
    pairs = args[len(leading) :]
    if len(pairs) % 2:
        raise TypeError("each attribute needs a name and then a value")
    # Between the two come the lengths of the results that are lists, which the op knows.
    return [x for x in leading if not isinstance(x, int)], dict(
        zip(pairs[::2], pairs[1::2], strict=True)
    )


def _function(name: str, kind: str) -> Callable[..., Any]:
    row = ROWS[kind]
    usual = [(row.origins[operand].slots or ("",))[0] for operand in row.form.operands]
    slots = _SLOTS.get(kind, "").split() or usual
    wanted = _RESULTS.get(kind, "").split() or [slot.removesuffix("[]") for slot in row.outputs]

    def call(*args: Any) -> Any:
        tensors, attrs = _parted(args)
        given = {
            slot: x for slot, x in zip(slots, tensors, strict=False) if x is not None and as_list(x)
        }
        targets = {slot[1:]: given.pop(slot) for slot in [*given] if slot.startswith(">")}
        results = run_op(kind, given, attrs)
        for slot, target in targets.items():
            for old, new in zip(as_list(target), as_list(results[slot]), strict=True):
                overwrite(old, new, rebind=True)
        found = tuple(map((results | targets).get, wanted))
        if found and wanted[0] not in targets:
            found = c_ops.finished(found, args, None if name == kind else args[0])
        return found if len(found) > 1 else next(iter(found), None)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = (
        f"Run the op `{kind}` on {', '.join(slots)}, and then attributes after their names."
    )
    return call


def _batch_norm(
    x: Tensor, scale: Any, bias: Any, mean: Tensor, variance: Tensor, *more: Any
) -> Any:
    """Run the op `batch_norm`. Unlike a saved model's, it moves the running statistics."""
    defaults = {"is_test": False, "momentum": 0.9, "epsilon": 1e-5, "data_layout": "NCHW"}
    defaults |= {"use_global_stats": False, "trainable_statistics": False}
    attrs = _parted(more)[1]
    return c_ops._batch_norm(
        x, mean, variance, scale, bias, *(attrs.get(*x) for x in defaults.items())
    )


_KINDS = {name: name for name in ROWS if name != "sync_batch_norm"}
_KINDS |= {f"{name}_": name for name in _IN_PLACE.split()}
__all__ = sorted(_KINDS)


@functools.cache
def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _KINDS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _batch_norm if name == "batch_norm" else _function(name, _KINDS[name])
