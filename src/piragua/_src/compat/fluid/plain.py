"""The layers that are one legacy op, as a table.

A row is `layer[:op] parameters [-> results]`. A parameter is `name[>key][*count][=default]`:

- It fills the op's slot or attribute `key`, which by default has the parameter's name.
- With `count`, one number stands for that many.
- `act` names an op for the result, and `out` or `cond` a tensor to write it to.
- `name` and `use_cudnn` and the like are hints. `#` is short for `name=None`.

The layer returns the op's first result, unless the row names the slots of others.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from piragua._src.compat.fluid.calling import activated, op, outputs, per_axis, written
from piragua._src.formats.table import ROWS

_HINTS = {"name", "use_cudnn", "force_cpu", "inplace", "device"}
_PARAMETER = re.compile(r"(\w+)(?:>(\w+))?(?:\*(\d))?(?:=(\S+))?")


def _each(names: str, parameters: str) -> str:
    return "".join(f"{name} {parameters};" for name in names.split())


_UNARY = """abs acos asin atan ceil cos cosh erf exp floor log log1p logsigmoid mean reciprocal relu
    round rsqrt sigmoid sign sin sinh softplus softsign sqrt square tanh tanh_shrink
    sequence_reverse"""
_ARITHMETIC = " ".join(
    f"elementwise_{x}" for x in ["add", "sub", "mul", "div", "max", "min", "pow", "mod", "floordiv"]
)
_COMPARISONS = "less_equal greater_than greater_equal equal not_equal"
_REDUCTIONS = " ".join(f"reduce_{x}" for x in ["sum", "mean", "max", "min", "prod", "all", "any"])
_VARIANCE = "variance>variances=(0.1,0.1,0.2,0.2)"
_POOLED = "pooled_height=1 pooled_width=1 spatial_scale=1.0"

_TABLE = f"""
{_each(_UNARY, "x #")}
{_each(_ARITHMETIC, "x y axis=-1 act=None #")}
{_each(_COMPARISONS, "x y cond=None")}
{_each("logical_and logical_or logical_xor", "x y out=None #")}
{_each(_REDUCTIONS, "input>X dim=None keep_dim=False #")}
less_than x y force_cpu=None cond=None;
elementwise_equal:equal x y #;
logical_not x out=None #;
is_empty x cond=None;
has_inf:isinf x;
has_nan:isnan x;
isfinite x;
allclose input other rtol=1e-5 atol=1e-8 equal_nan=False #;

brelu x t_min=0.0 t_max=24.0 #;
elu x alpha=1.0 #;
gelu x approximate=False;
hard_shrink x threshold=None;
hard_sigmoid x slope=0.2 offset=0.5 #;
hard_swish x threshold=6.0 scale=6.0 offset=3.0 #;
leaky_relu x alpha=0.02 #;
maxout x groups # axis=1;
mish x threshold=20 #;
relu6 x threshold=6.0 #;
selu x scale=None alpha=None #;
soft_relu x threshold=40.0 #;
softmax input>X use_cudnn=False # axis=-1;
softshrink x alpha>lambda=None;
stanh x scale_a=0.67 scale_b=1.7159 #;
swish x beta=1.0 #;
thresholded_relu x threshold=None;

addmm input x y alpha>Alpha=1.0 beta>Beta=1.0 #;
bmm x y #;
clip x min max #;
clamp:clip input>X min=-3.4e38 max=3.4e38 output>out=None #;
clip_by_norm x max_norm #;
cos_sim X Y;
dist x y p=2;
dot x y #;
kron x y out=None #;
matmul x y transpose_x>transpose_X=False transpose_y>transpose_Y=False alpha=1.0 #;
mul x y x_num_col_dims=1 y_num_col_dims=1 #;
pow x factor=1.0 #;
scale x scale=1.0 bias=0.0 bias_after_scale=True act=None #;
sum x;
sums:sum input>X out=None;
trace input offset=0 dim1=0 dim2=1 out=None #;

argmax:arg_max x axis=0;
argmin:arg_min x axis=0;
argsort input>X axis=-1 descending=False # -> Out Indices;
topk:top_k input>X k # -> Out Indices;
unique x dtype='int32' -> Out Index;
unique_with_counts x dtype='int32' -> Out Index Count;
where:where_index condition;

cast x dtype>out_dtype;
diag diagonal;
diag_embed input offset=0 dim1=-2 dim2=-1;
fill_constant_batch_size_like input shape dtype value input_dim_idx=0 output_dim_idx=0
    force_cpu=False;
gaussian_random shape mean=0.0 std=1.0 seed=0 dtype='float32';
gaussian_random_batch_size_like input shape input_dim_idx=0 output_dim_idx=0 mean=0.0 std=1.0 seed=0
    dtype='float32';
linspace start stop num dtype;
one_hot input>X depth allow_out_of_range=False;
one_hot_v2 input>X depth allow_out_of_range=False;
range start end step dtype;
sequence_mask x maxlen=-1 dtype>out_dtype='int64' #;
shape input;
size input;
uniform_random shape dtype='float32' min=-1.0 max=1.0 seed=0;
uniform_random_batch_size_like input shape dtype='float32' input_dim_idx=0 output_dim_idx=0 min=-1.0
    max=1.0 seed=0;
zeros_like:fill_zeros_like x out=None;

concat input>X axis=0 #;
crop_tensor x shape=None offsets=None #;
expand x expand_times #;
expand_as x target_tensor #;
flatten:flatten2 x axis=1 #;
flip input>X dims #;
gather_nd input>X index #;
gather_tree ids parents;
index_sample x index;
index_select input>X index dim=0;
meshgrid input>X #;
multiplex inputs>X index>Ids;
pad x paddings pad_value=0.0 #;
pad2d input>X paddings=(0,0,0,0) mode='constant' pad_value=0.0 data_format='NCHW' #;
pad_constant_like x y pad_value=0.0 #;
reverse x axis*1;
roll input>X shifts*1 dims*1=None;
scatter input>X index>Ids updates # overwrite=True;
scatter_nd_add ref>X index updates #;
shard_index input>X index_num nshards shard_id ignore_value=-1;
slice input axes starts ends;
squeeze:squeeze2 input>X axes #;
stack x axis=0;
strided_slice input axes starts ends strides;
transpose:transpose2 x perm>axis #;
unsqueeze:unsqueeze2 input>X axes*1 #;
unstack x axis=0 num=None;

add_position_encoding input>X alpha beta #;
affine_channel x scale=None bias=None data_layout='NCHW' # act=None;
affine_grid theta out_shape>output_shape #;
continuous_value_model:cvm input>X cvm>CVM use_cvm=True;
grid_sampler x grid #;
lrn input>X n=5 k=1.0 alpha=1e-4 beta=0.75 # data_format='NCHW';
pixel_shuffle x upscale_factor;
shuffle_channel x group #;
space_to_depth x blocksize #;
temporal_shift x seg_num shift_ratio=0.25 #;
unfold x kernel_sizes*2 strides*2=1 paddings*4=0 dilations*2=1 #;

cross_entropy input>X label soft_label=False ignore_index=-100;
huber_loss input>X label>Y delta;
kldiv_loss x target reduction='mean' #;
log_loss input>Predicted label>Labels epsilon=1e-4 #;
margin_rank_loss label left>X1 right>X2 margin=0.1 #;
rank_loss label left right #;
sigmoid_cross_entropy_with_logits x label ignore_index=-100 # normalize=False;

beam_search_decode ids scores beam_size end_id # -> SentenceIds SentenceScores;
lod_rank_table x level=0;
max_sequence_len rank_table;
lod_tensor_to_array x table>RankTable;
array_to_lod_tensor x table>RankTable;
reorder_lod_tensor_by_rank x rank_table;
shrink_memory:shrink_rnn_memory x i table>RankTable;

anchor_generator input anchor_sizes*1=None aspect_ratios*1=None {_VARIANCE} stride=None offset=0.5 #
    -> Anchors Variances;
box_clip input im_info #;
box_decoder_and_assign prior_box prior_box_var target_box box_score box_clip #
    -> DecodeBox OutputAssignBox;
iou_similarity x y box_normalized=True #;
multiclass_nms bboxes>BBoxes scores score_threshold nms_top_k keep_top_k nms_threshold=0.3
    normalized=True nms_eta=1.0 background_label=0 #;
polygon_box_transform input #;
psroi_pool input>X rois>ROIs output_channels spatial_scale pooled_height pooled_width #;
retinanet_detection_output bboxes>BBoxes scores anchors im_info score_threshold=0.05 nms_top_k=1000
    keep_top_k=100 nms_threshold=0.3 nms_eta=1.0;
roi_align input>X rois>ROIs {_POOLED} sampling_ratio=-1 #;
roi_pool input>X rois>ROIs {_POOLED};
yolo_box x img_size anchors class_num conf_thresh downsample_ratio clip_bbox=True # scale_x_y=1.0
    -> Boxes Scores;
yolov3_loss x gt_box>GTBox gt_label>GTLabel anchors anchor_mask class_num ignore_thresh
    downsample_ratio gt_score>GTScore=None use_label_smooth=True # scale_x_y=1.0
"""


def _key(kind: str, name: str) -> str:
    """Return the slot that is the parameter's name in capitals, if the op needs it, or the name."""
    slot = name.title().replace("_", "")
    return slot if name not in ROWS[kind].attrs and slot in ROWS[kind].slots else name


def _layer(row: str) -> Callable[..., Any]:
    declaration, _, results = row.replace("#", "name=None").partition(" -> ")
    head, *words = declaration.split()
    title, kind = head.partition(":")[0], head.rpartition(":")[2]
    parameters, keys, counts = [], dict[str, str](), dict[str, int]()
    for name, key, count, default in (_PARAMETER.findall(word)[0] for word in words):
        value = ast.literal_eval(default) if default else Parameter.empty
        parameters.append(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=value))
        if name not in _HINTS:
            keys[name] = key or {"cond": "out", "out": "out"}.get(name) or _key(kind, name)
        if count:
            counts[name] = int(count)
    signature = Signature(parameters)
    defaults = {x.name: x.default for x in parameters}

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            arguments = defaults | signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{title}: {error}") from None
        arguments |= {name: per_axis(arguments[name], count) for name, count in counts.items()}
        given = {key: arguments[name] for name, key in keys.items()}
        act, target = given.pop("act", None), given.pop("out", None)
        if kind.startswith("reduce_"):
            given["reduce_all"] = given["dim"] is None or given["dim"] in ([], ())
        if results:
            return tuple(map(outputs(kind, **given).__getitem__, results.split()))
        return written(activated(op(kind, **given), act), target)

    call.__name__ = call.__qualname__ = title
    call.__doc__ = f"Return the result of the op `{kind}`."
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


LAYERS = {x.__name__: x for x in (_layer(" ".join(row.split())) for row in _TABLE.split(";"))}


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in LAYERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return LAYERS[name]


__all__ = [name for name in LAYERS if name != "one_hot_v2"]
