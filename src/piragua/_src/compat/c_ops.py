"""`_C_ops`: every op of the PIR table, as a function with Paddle's positional parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.core.dtypes import as_dtype
from piragua._src.dispatch import Tensor, devices
from piragua._src.dispatch.mutation import overwrite
from piragua._src.formats.forms import Form
from piragua._src.formats.table import FORMS
from piragua._src.formats.table.windows import layout_of
from piragua._src.ops.basic import assign
from piragua._src.ops.nn import normalization

_CONV = "strides paddings padding_algorithm groups dilations data_format"
_TRANSPOSED = """strides paddings output_padding output_size padding_algorithm groups dilations
    data_format"""
_FUSED = """x y axis fuse_activation fuse_alpha fuse_beta fused_output_scale fused_unsqueeze2_axes
    - - -"""

# A call has a file's operands and then its attributes, except for these. `-` is a hint.
_PARAMETERS = {
    **dict.fromkeys(["conv3d", "depthwise_conv2d"], f"input filter {_CONV}"),
    **{f"depthwise_conv{n}d_bias": f"input filter bias {_CONV}" for n in (2, 3)},
    **{
        f"{x}_transpose": f"x filter {_TRANSPOSED}"
        for x in ("conv2d", "conv3d", "depthwise_conv2d")
    },
    **{f"fused_elementwise_{x}": _FUSED for x in ("add", "sub", "mul", "div")},
    "conv2d_transpose_bias": f"x filter bias {_TRANSPOSED}",
    "fake_channel_wise_quantize_abs_max": "x bit_length round_type quant_axis -",
    "gru": "input h0 weight bias activation gate_activation is_reverse origin_mode -",
    "hsigmoid_loss": "x label w bias path code num_classes - -",
    "lstm": """input h0 c0 weight bias use_peepholes is_reverse - gate_activation cell_activation
        candidate_activation""",
    "pad": "x paddings pad_value",
    "randint": "low high shape dtype place",
    "send_u_recv": "x src dst reduce_op out_size",
    "send_ue_recv": "x y src dst message_op reduce_op out_size",
    "slice": "input axes starts ends infer_flags decrease_axis",
    "split_with_num": "x num axis",
    "strided_slice": "x axes starts ends strides",
    "uniform": "shape dtype min max seed place",
    "unpool": "x indices ksize strides padding output_size data_format",
}
# A file also lists the results that only the gradients of these need.
_ONE_RESULT = """dropout group_norm huber_loss instance_norm layer_norm roi_pool rrelu segment_pool
    send_u_recv send_ue_recv sequence_pool warpctc yolo_loss"""
_HAVE_ONE_RESULT = frozenset(_ONE_RESULT.split())
# These also have a form with an underscore after the name, which writes to the first operand.
_IN_PLACE = """abs acos acosh add addmm affine_channel all_reduce array_write asin asinh assign
    atan atanh baddbmm bce_loss bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor broadcast c_allreduce_sum c_identity cast ceil
    clip copysign cos cosh cross_entropy_with_softmax cumprod cumsum digamma divide
    dropout elu equal erf erfinv exp expm1 exponential fill fill_diagonal
    fill_diagonal_tensor flatten floor floor_divide gammaincc gammaln gaussian_inplace
    greater_equal greater_than hardtanh i0 increment index_add index_put l1_norm
    leaky_relu lerp less_equal less_than lgamma log log10 log1p log2 logical_and
    logical_not logical_or logical_xor logit lu masked_fill mp_allreduce_sum multiply
    not_equal polygamma pow put_along_axis reciprocal reduce relu remainder renorm
    reshape rint round rsqrt scale scatter set_value set_value_with_tensor sigmoid
    sigmoid_cross_entropy_with_logits silu sin sinh softmax sqrt square squeeze
    subtract tan tanh thresholded_relu transpose tril triu trunc trunc_divide
    uniform_inplace unsqueeze where"""
# The operand that is written to, where the table has the name with the underscore or it is another.
_TARGETS = {"array_write_": 0, "assign_out_": 1, "assign_value_": 0, "full_": 0, "where_": 1}
_TARGETS |= {"exponential_": 0}


def _results(name: str, form: Form, found: Any) -> Any:
    """Return what Paddle's call does. A result that the op does not make is None."""
    results = found if isinstance(found, tuple) else (found,)
    count = 3 if name == "rnn" else form.results
    if name in _HAVE_ONE_RESULT or len(results) == count == 1:
        return results[0]
    return (*results, *[None] * (count - len(results))) if count else None


def _function(name: str, base: str) -> Callable[..., Any]:
    form = FORMS[base]
    parameters = _PARAMETERS.get(base, "").split() or [*form.operands, *form.attributes]
    types = [key for key, kind in form.attributes.items() if kind and kind.tag == "1.a_dtype"]
    target = _TARGETS.get(name, None if name == base else 0)

    def call(*args: Any, name: str | None = None, out: Tensor | None = None) -> Any:
        if not all(isinstance(x, str | None) for x in args[len(parameters) :]):  # a name may follow
            raise TypeError(f"{base} takes at most {len(parameters)} arguments, not {len(args)}")
        given = {key: x for key, x in zip(parameters, args, strict=False) if x is not None}
        given |= {key: as_dtype(given[key]) for key in types if key in given}
        if missing := [x for x in form.attributes if x not in given and x not in form.defaults]:
            raise TypeError(
                f"{base} needs {missing[0]}, as argument {parameters.index(missing[0])}"
            )
        step = form.step(given, (), base)
        with devices.using(devices.chosen(given.get("place"))):
            found = _results(base, form, step.function(*step.args, **step.keywords))
        return finished(found, args, out if target is None else args[target])

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"Run the op `pd_op.{name}` on {', '.join(parameters)}."
    return call


def finished(found: Any, args: Sequence[Any], target: Tensor | None) -> Any:
    """Return the results of a call, of which the first is new or else is written to `target`."""
    if isinstance(found, tuple):
        return (finished(found[0], args, target), *found[1:])
    if target is not None:
        return overwrite(target, found)
    return assign(found) if isinstance(found, Tensor) and any(found is x for x in args) else found


def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Tensor | None, ...]:
    """Run the op `pd_op.batch_norm`. Unlike a saved model's, it moves the running statistics."""
    is_training = not (use_global_stats or (is_test and not trainable_statistics))
    settings = is_training, momentum, epsilon, layout_of(data_format, 2)
    result = normalization.batch_norm(x, mean, variance, scale, bias, *settings)
    return result, mean, variance, None, None, None


_BASES = {name: name for name in FORMS if name.isidentifier()}
_BASES |= {f"{name}_": name for name in _IN_PLACE.split()}
__all__ = sorted(_BASES.keys() - {"sync_batch_norm_"})


@functools.cache
def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _BASES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _batch_norm if name in ("batch_norm", "batch_norm_") else _function(name, _BASES[name])
