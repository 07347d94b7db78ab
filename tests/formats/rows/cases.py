"""Calls of legacy ops. Without `expected`, `recording` asks Paddle. Paddle 1 needs Python 3.7."""

from typing import NamedTuple

import numpy as np

_random = np.random.RandomState(0)
CASES = {}
PADDLE_1, PADDLE_2, PADDLE_3 = 1008005, 2006002, 3003001


class Rows(NamedTuple):
    """An array with LoD."""

    array: np.ndarray
    lod: tuple


class Op:
    """Keywords that hold arrays, or the `Result` of an earlier op, are inputs.

    `to` names the output slots: "Out*2" holds two variables, and "XX?" is not compared.
    """

    def __init__(self, kind, to="Out", **given):
        self.kind, self.inputs, self.attrs, self.outputs, self.compared = kind, {}, {}, {}, []
        for name, value in given.items():
            items = value if isinstance(value, list) else [value]
            is_input = items and isinstance(items[0], (np.ndarray, Rows, Result))
            (self.inputs if is_input else self.attrs)[name] = items if is_input else value
        for spelled in to.split():
            slot, _, count = spelled.rstrip("?").partition("*")
            self.outputs[slot] = [f"{kind}.{slot}{n}" for n in range(int(count or 1))]
            self.compared += [] if spelled.endswith("?") else self.outputs[slot]


class Result(str):
    """The name of a variable: "KIND.SLOT0"."""


class Case(NamedTuple):
    ops: list
    feeds: dict
    expected: object
    version: int


def case(*ops, expected=None, version=PADDLE_2):
    feeds = {}
    for op in ops:
        for items in op.inputs.values():
            for number, item in enumerate(items):
                if not isinstance(item, Result):
                    items[number] = f"x{len(feeds)}"
                    feeds[items[number]] = item if isinstance(item, Rows) else Rows(item, ())
    name = ops[-1].kind
    number = sum(key.startswith(name + ".") for key in CASES)
    CASES[f"{name}.{number}"] = Case(ops, feeds, expected, version)
    _random.seed(len(name))  # so that a new case changes the numbers of one other at most


def one(kind, to="Out", expected=None, **given):
    case(Op(kind, to, **given), expected=expected)


def early(kind, to="Out", **given):
    case(Op(kind, to, **given), version=PADDLE_1)


def late(kind, to="Out", **given):
    case(Op(kind, to, **given), version=PADDLE_3)


def normal(*shape):
    return _random.normal(size=shape).astype("float32")


def shares(*shape):
    return _random.uniform(0.05, 0.95, shape).astype("float32")


def ids(high, *shape, dtype="int64"):
    return _random.randint(0, high, shape).astype(dtype)


def boxes(*shape, size=8):
    corner = shares(*shape, 2) * 4
    return np.concatenate([corner, corner + 1 + shares(*shape, 2) * size], -1)


def rows(array, *offsets):
    return Rows(array, (offsets,))


def counts(*values):
    return np.array(values, "int32")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def layer_norm(x, scale, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias


# Priors and arithmetic on boxes.

VARIANCES = [0.1, 0.1, 0.2, 0.2]
GRID = {"Input": normal(1, 1, 1, 2), "Image": normal(1, 1, 21, 30), "variances": VARIANCES}
one("prior_box", "Boxes Variances", **GRID, min_sizes=[4.0], max_sizes=[9.0], aspect_ratios=[2.0])
for more in ({}, {"flatten_to_2d": True, "step_w": 7.0, "step_h": 8.0, "clip": False}):
    sizes = {"fixed_sizes": [4.0, 22.0], "fixed_ratios": [2.0], "densities": [2, 1]}
    one("density_prior_box", "Boxes Variances?", **GRID, **sizes, **more)
ANCHORS = {"anchor_sizes": [32.0, 64.0], "aspect_ratios": [0.5, 2.0], "stride": [16.0, 8.0]}
one(
    "anchor_generator",
    "Anchors Variances",
    Input=normal(1, 1, 2, 2),
    variances=VARIANCES,
    **ANCHORS,
)
DECODE = {"code_type": "decode_center_size", "TargetBox": normal(3, 2, 4)}
one("box_coder", "OutputBox", PriorBox=boxes(2), PriorBoxVar=shares(2, 4), **DECODE)
one(
    "box_coder", "OutputBox", PriorBox=rows(boxes(3), 0, 1, 3), variance=VARIANCES, axis=1, **DECODE
)
one("box_coder", "OutputBox", PriorBox=boxes(2), TargetBox=boxes(3), box_normalized=False)
INFO = np.float32([[12, 9, 2], [7, 9, 1.5]])
one("box_clip", "Output", Input=rows(boxes(3, 2) - 1, 0, 1, 3), ImInfo=INFO)
for flag in (False, True):
    one("iou_similarity", X=boxes(3, size=1), Y=boxes(2, size=1), box_normalized=flag)
one("polygon_box_transform", "Output", Input=normal(1, 4, 2, 3))
one(
    "box_decoder_and_assign",
    "DecodeBox OutputAssignBox",
    PriorBox=boxes(2),
    PriorBoxVar=shares(4),
    TargetBox=normal(2, 12),
    BoxScore=shares(2, 3),
    box_clip=0.3,
)

# Choosing boxes.

NMS = {"score_threshold": 0.3, "nms_top_k": 4, "keep_top_k": 3, "nms_threshold": 0.4}
for limits in (NMS, {**NMS, "score_threshold": 2.0}):
    one("multiclass_nms", BBoxes=boxes(2, 5), Scores=shares(2, 3, 5), **limits)
one("multiclass_nms2", "Out Index", BBoxes=boxes(2, 5), Scores=shares(2, 3, 5), **NMS)
one("multiclass_nms", BBoxes=rows(boxes(7, 3), 0, 2, 7), Scores=rows(shares(7, 3), 0, 2, 7), **NMS)
for limits in (
    NMS,
    {**NMS, "keep_top_k": -1, "background_label": -1},
    {**NMS, "score_threshold": 2.0},
):
    regions = {"BBoxes": boxes(8, 3), "Scores": shares(8, 3), "RoisNum": counts(5, 0, 3)}
    one("multiclass_nms3", "Out Index NmsRoisNum", **regions, **limits)
DECAY = {"score_threshold": 0.3, "nms_top_k": 4, "keep_top_k": 3}
one("matrix_nms", "Out Index RoisNum", BBoxes=boxes(2, 5), Scores=shares(2, 3, 5), **DECAY)
one("nms", "KeepBoxesIdxs", Boxes=boxes(6), iou_threshold=0.3)
for kind, size in (("", {"ImInfo": INFO}), ("_v2", {"ImShape": INFO[:, :2].copy()})):
    one(
        f"generate_proposals{kind}",
        "RpnRois RpnRoiProbs RpnRoisNum",
        Scores=shares(2, 2, 2, 2),
        BboxDeltas=normal(2, 8, 2, 2),
        Anchors=boxes(2, 2, 2),
        Variances=shares(2, 2, 2, 4),
        **{"pre_nms_topN": 6, "post_nms_topN": 3, "nms_thresh": 0.5, "min_size": 0.0, "eta": 1.0},
        **size,
    )
LEVELS = {"min_level": 2, "max_level": 3, "refer_level": 3, "refer_scale": 6}
SPREAD = "MultiFpnRois*2 RestoreIndex"
one("distribute_fpn_proposals", SPREAD, FpnRois=rows(boxes(6), 0, 2, 6), **LEVELS)
SPREAD += " MultiLevelRoIsNum*2"
one("distribute_fpn_proposals", SPREAD, FpnRois=boxes(6), RoisNum=counts(2, 4), **LEVELS)
one(
    "collect_fpn_proposals",
    "FpnRois",
    MultiLevelRois=[rows(boxes(3), 0, 1, 3), rows(boxes(4), 0, 3, 4)],
    MultiLevelScores=[rows(shares(3, 1), 0, 1, 3), rows(shares(4, 1), 0, 3, 4)],
    post_nms_topN=5,
)
one(
    "collect_fpn_proposals",
    "FpnRois RoisNum",
    MultiLevelRois=[boxes(3), boxes(4)],
    MultiLevelScores=[shares(3, 1), shares(4, 1)],
    MultiLevelRoIsNum=[counts(1, 2), counts(3, 1)],
    post_nms_topN=50,
)
BINS = {"pooled_height": 2, "pooled_width": 2, "spatial_scale": 0.5}
one("psroi_pool", X=normal(2, 8, 6, 6), ROIs=rows(boxes(3), 0, 1, 3), output_channels=2, **BINS)
one("roi_pool", "Out Argmax?", X=normal(2, 1, 6, 6), ROIs=rows(boxes(3), 0, 1, 3), **BINS)
DEFORM = {"Input": normal(1, 2, 3, 3), "Offset": normal(1, 8, 2, 2), "Filter": normal(2, 2, 2, 2)}
one("deformable_conv", "Output", **DEFORM, Mask=shares(1, 4, 2, 2))
one("deformable_conv_v1", "Output", **DEFORM)

# Images.

one("grid_sampler", "Output", X=normal(1, 2, 3, 3), Grid=normal(1, 2, 2, 2))
one("affine_grid", "Output", Theta=normal(1, 2, 3), output_shape=[1, 1, 2, 3])
one("crop", X=normal(3, 4), Y=normal(2, 2), offsets=[1, 2])
one("crop_tensor", X=normal(3, 4), shape=[2, -1], Offsets=counts(1, 2))
one("temporal_shift", X=normal(4, 4, 1, 1), seg_num=2)
one("spectral_norm", Weight=normal(3, 2), U=normal(3), V=normal(2), dim=0, power_iters=1, eps=1e-12)
WINDOWS = {"strides": [1, 1], "paddings": [0] * 4, "dilations": [1, 1]}
one("fold", "Y", X=normal(1, 4, 4), output_sizes=[3, 3], kernel_sizes=[2, 2], **WINDOWS)
for kind, rank in (("unpool", 2), ("unpool3d", 3)):
    shape, twos = (1, 1, *[1] * (rank - 1), 2), [2] * rank
    places, size = counts(1, 6).reshape(shape), [*twos[1:], 4]
    options = {"ksize": twos, "strides": twos, "unpooling_type": "max", "output_size": size}
    one(kind, X=normal(*shape), Indices=places, **options)
for kind in ("max", "avg"):
    one("spp", X=normal(1, 2, 7, 6), pyramid_height=2, pooling_type=kind)
one("im2sequence", X=normal(2, 2, 2, 3), kernels=[2, 2], strides=[1, 2], paddings=[0, 1, 0, 0])
one(
    "pad_constant_like",
    X=normal(3, 4),
    Y=normal(2, 2),
    pad_value=2.0,
    expected=lambda x, y: [np.pad(y, [(0, 1), (0, 2)], constant_values=2)],
)


def reorganized(x):
    out = np.zeros((2, 4, 8), "float32")
    for k, j, i in np.ndindex(8, 2, 4):
        out[k % 2, j * 2 + k // 4, i * 2 + k // 2 % 2] = x[0, k, j, i]
    return [out.reshape(1, 32, 1, 2)]


def cost_volume(a, b):
    b = np.pad(b, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return [np.stack([(a * b[..., i : i + 3, j : j + 3]).mean(1) for i, j in np.ndindex(3, 3)], 1)]


one("space_to_depth", X=normal(1, 8, 2, 4), blocksize=2, expected=reorganized)
ONES = dict.fromkeys(["pad_size", "kernel_size", "max_displacement", "stride1", "stride2"], 1)
PAIR = {"Input1": normal(1, 2, 3, 3), "Input2": normal(1, 2, 3, 3)}
one("correlation", "Output", **PAIR, **ONES, expected=cost_volume)

# Fused ops. Those with `expected` have kernels only for GPUs.

one(
    "fc",
    Input=rows(normal(3, 2, 2), 0, 1, 3),
    W=normal(4, 2),
    Bias=normal(2),
    activation_type="relu",
)
one("fc", Input=normal(2, 2, 3), W=normal(7, 6), in_num_col_dims=2, padding_weights=True)
LAYERS = {"W": [normal(3, 4), normal(4, 2)], "Bias": [normal(1, 4), normal(1, 2)]}
one("fusion_repeated_fc_relu", "Out ReluOut?", X=normal(3, 3), **LAYERS)
one(
    "fusion_squared_mat_sub",
    "Out SquaredX? SquaredY? SquaredXY?",
    X=normal(2, 3),
    Y=normal(3, 2),
    scalar=0.5,
)
one(
    "fusion_seqpool_concat",
    X=[rows(normal(3, 2), 0, 1, 3), rows(normal(4, 2), 0, 2, 4)],
    pooltype="SQRT",
)
CONTEXT = {"Filter": normal(6, 2), "Bias": normal(1, 2), "contextLength": 3, "contextStart": -1}
one("fusion_seqconv_eltadd_relu", "Out ColMat?", X=rows(normal(5, 2), 0, 2, 5), **CONTEXT)
one("fused_embedding_seq_pool", W=normal(5, 2), Ids=rows(ids(5, 4, 2, 1), 0, 1, 4))
for functors in (
    ["elementwise_add", "scale"],
    ["relu", "elementwise_add"],
    ["elementwise_mul", "tanh"],
):
    operands = {"X": normal(2, 3), "Y": normal(3), "scale": 2.0, "functor_list": functors}
    one("fused_elemwise_activation", "Out IntermediateOut?", **operands)
STEPS = rows(normal(5, 3), 0, 2, 5)
one(
    "fusion_gru",
    "Hidden ReorderedH0? XX? BatchedInput? BatchedOut?",
    **{"X": STEPS, "WeightX": normal(3, 6), "WeightH": normal(2, 6), "Bias": normal(1, 6)},
    is_reverse=True,
)
one(
    "fusion_lstm",
    "Hidden Cell XX? BatchedInput? BatchedHidden? BatchedCell? "
    "ReorderedH0? ReorderedC0? CheckedCell?",
    **{"X": STEPS, "WeightX": normal(3, 8), "WeightH": normal(2, 8), "Bias": normal(1, 14)},
)
NORM = {"Scale": normal(4), "Bias": normal(4), "epsilon": 1e-5}
one(
    "skip_layernorm",
    **{"X": normal(2, 4), "Y": normal(2, 4), **NORM, "begin_norm_axis": 1},
    expected=lambda x, y, *norm: [layer_norm(x + y, *norm)],
)
one(
    "fused_fc_elementwise_layernorm",
    **{"X": normal(2, 3), "W": normal(3, 4), "Y": normal(2, 4), "Bias0": normal(4)},
    **{"Scale": normal(4), "Bias1": normal(4)},
    expected=lambda x, w, y, bias, *norm: [layer_norm(x @ w + bias + y, *norm)],
)
one(
    "fused_embedding_eltwise_layernorm",
    **{"Ids": [ids(5, 2, 3, 1), ids(2, 2, 3, 1)], "Embs": [normal(5, 4), normal(2, 4)], **NORM},
    expected=lambda i, j, a, b, *norm: [layer_norm(a[i[..., 0]] + b[j[..., 0]], *norm)],
)
one(
    "fused_softmax_mask",
    X=normal(1, 2, 2, 3),
    Mask=normal(1, 1, 2, 3),
    expected=lambda x, m: [softmax(x + m)],
)
one(
    "fusion_transpose_flatten_concat",
    **{"X": [normal(2, 3, 2), normal(2, 1, 2)], "trans_axis": [0, 2, 1]},
    **{"flatten_axis": 1, "concat_axis": 1},
    expected=lambda *parts: [np.hstack([x.swapaxes(1, 2).reshape(2, -1) for x in parts])],
)


def attention(x, w, bias, mask):
    query, key, value = ((x @ w[:, n] + bias[n]).reshape(1, 3, 2, 2) for n in range(3))
    weights = softmax(np.einsum("bqhd,bkhd->bhqk", query, key) * 0.5 + mask)
    return [np.einsum("bhqk,bkhd->bqhd", weights, value).reshape(1, 3, 4)]


HEADS = {"Input": normal(1, 3, 4), "W": normal(4, 3, 4), "Bias": normal(3, 4)}
one(
    "multihead_matmul",
    **HEADS,
    BiasQK=normal(1, 2, 3, 3),
    alpha=0.5,
    head_number=2,
    expected=attention,
)

# Recurrence and decoding.

for flag in (False, True):
    cell = {"Input": normal(2, 6), "HiddenPrev": normal(2, 2), "Weight": normal(2, 6)}
    one("gru_unit", "Hidden ResetHiddenPrev Gate", **cell, Bias=normal(1, 6), origin_mode=flag)
    tagging = {"Input": normal(3, 5, 4), "Transition": normal(4, 4), "Length": np.int64([4, 1, 3])}
    one("viterbi_decode", "Scores Path", **tagging, include_bos_eos_tag=flag)
    one("ctc_align", "Output", Input=rows(ids(3, 12, 1), 0, 5, 5, 12), merge_repeated=flag)
one(
    "ctc_align",
    "Output",
    Input=rows(ids(1, 3, 1), 0, 3),
    expected=lambda x: [Rows(x[:0], [[0, 0]])],
)
one(
    "ctc_align",
    "Output OutputLength",
    Input=ids(3, 2, 6),
    InputLength=np.int64([[6], [4]]),
    padding_value=7,
)


def lstm_step(x, before):
    memory = sigmoid(x[:, 1:2] + 1) * before + sigmoid(x[:, :1]) * np.tanh(x[:, 3:])
    return [memory, sigmoid(x[:, 2:3]) * np.tanh(memory)]


one("lstm_unit", "C H", X=normal(2, 4), C_prev=normal(2, 1), forget_bias=1.0, expected=lstm_step)
BEAM = {"level": 0, "beam_size": 2, "end_id": 0}
for before, more in (
    ([1, 2, 3, 4], {"ids": ids(9, 4, 3)}),
    ([0, 0, 0, 4], {"is_accumulated": False}),
):
    one(
        "beam_search",
        "selected_ids selected_scores parent_idx",
        pre_ids=np.int64(before)[:, None],
        pre_scores=normal(4, 1),
        scores=Rows(shares(4, 3), ((0, 2, 3), (0, 1, 2, 4))),
        **BEAM,
        **more,
    )
TREES = [((0, 1, 2), (0, 1, 2)), ((0, 1, 2), (0, 2, 4)), ((0, 2, 4), (0, 1, 2, 2, 4))]
TREES += [((0, 2, 4), (0, 0, 0, 1, 2))]
WORDS = [[1, 1], [0, 3, 4, 5], [0, 0, 6, 7], [8, 0]]


def written_steps(name, steps):
    for time, step in enumerate(steps):
        tree = TREES[time]
        op = Op("write_to_array", X=Rows(step, tree), I=np.int64([time]))
        op.outputs["Out"] = [name]
        yield op


case(
    *written_steps("words_array", [np.int64(step)[:, None] for step in WORDS]),
    *written_steps("scores_array", [normal(len(step), 1) for step in WORDS]),
    Op(
        "beam_search_decode",
        "SentenceIds SentenceScores",
        **{"Ids": Result("words_array"), "Scores": Result("scores_array")},
        **{"beam_size": 2, "end_id": 0},
    ),
)
RAGGED, TABLE = rows(normal(6, 2), 0, 1, 4, 6), {"RankTable": Result("lod_rank_table.Out0")}
for ops in (
    [Op("max_sequence_len", **TABLE)],
    [Op("reorder_lod_tensor_by_rank", X=RAGGED, **TABLE)],
    [Op("reorder_lod_tensor_by_rank", X=normal(3, 2), **TABLE)],
    [Op("shrink_rnn_memory", X=normal(3, 2), I=np.int64([1]), **TABLE)],
    [
        Op("lod_tensor_to_array", X=RAGGED, **TABLE),
        Op("read_from_array", X=Result("lod_tensor_to_array.Out0"), I=np.int64([1])),
    ],
    [
        Op("lod_tensor_to_array", X=RAGGED, **TABLE),
        Op("array_to_lod_tensor", X=Result("lod_tensor_to_array.Out0"), **TABLE),
    ],
):
    case(Op("lod_rank_table", X=RAGGED), *ops)

# Losses.

LABELS, BITS = np.int64([[1], [2], [0]]), np.float32([[1], [0], [1]])
one("cross_entropy", "Y", X=shares(3, 4), Label=LABELS, ignore_index=2)
one("cross_entropy", "Y", X=shares(3, 4), Label=shares(3, 4), soft_label=True)
one("cross_entropy2", "Y XShape? MatchX?", X=shares(3, 4), Label=LABELS)
one("softmax_with_cross_entropy", "Softmax Loss", Logits=normal(3, 4), Label=LABELS)
one("sigmoid_cross_entropy_with_logits", X=normal(3, 1), Label=BITS, normalize=True, ignore_index=0)
one("bce_loss", X=shares(3, 1), Label=BITS)
one("label_smooth", X=shares(2, 3), epsilon=0.1)
one("log_loss", "Loss", Predicted=shares(3, 1), Labels=BITS, epsilon=1e-4)
one("huber_loss", "Out Residual", X=normal(3, 1), Y=BITS, delta=0.7)
one("kldiv_loss", "Loss", X=normal(2, 2), Target=shares(2, 2), reduction="none")
one("hinge_loss", "Loss", Logits=normal(3, 1), Labels=BITS)
one("accuracy", "Accuracy Correct Total", Out=normal(3, 2), Indices=ids(3, 3, 2), Label=LABELS)
one("squared_l2_norm", X=normal(2, 3))
one("l1_norm", X=normal(2, 3))
one(
    "rank_loss",
    **{"Label": BITS, "Left": normal(3, 1), "Right": normal(3, 1)},
    expected=lambda label, a, b: [-np.log(np.where(label, sigmoid(a - b), sigmoid(b - a)))],
)
one(
    "margin_rank_loss",
    **{"X1": normal(3, 1), "X2": normal(3, 1), "Label": BITS * 2 - 1, "margin": 0.5},
    expected=lambda a, b, label: [np.maximum(0.5 + label * (b - a), 0)],
)

# The rest.

one("add_position_encoding", X=normal(1, 3, 6), alpha=2.0, beta=0.5)
one("add_position_encoding", X=rows(normal(4, 2), 0, 1, 4))
one(
    "bilinear_tensor_product",
    X=normal(2, 3),
    Y=normal(2, 2),
    Weight=normal(2, 3, 2),
    Bias=normal(1, 2),
)
one("multi_dot", X=[normal(2, 3), normal(3, 2), normal(2, 2)])
one("renorm", X=normal(2, 3), p=2.0, axis=1, max_norm=1.0)
one("shard_index", X=ids(8, 4, 1), index_num=8, nshards=2, shard_id=1)
one("is_empty", X=normal(2))
for flag in (False, True):
    one("cvm", "Y", X=shares(2, 4), CVM=shares(2, 2), use_cvm=flag)
SUMS = {"BatchSize": shares(4), "BatchSum": normal(4), "BatchSquareSum": shares(4)}
one("data_norm", "Y Means Scales", X=normal(2, 4), **SUMS)
one("data_norm", "Y Means? Scales?", X=np.float32([[0, 1, 2, 3]]), slot_dim=2, **SUMS)
one("partial_concat", X=[normal(2, 4), normal(2, 4)], start_index=-3, length=2)
one("partial_sum", X=[normal(2, 4), normal(2, 4)], start_index=1)
for kind in ("MEAN", "MIN"):
    one(
        "segment_pool",
        "Out SummedIds?",
        X=normal(4, 2),
        SegmentIds=counts(0, 0, 2, 2),
        pooltype=kind,
    )
one("sampling_id", X=np.eye(3, dtype="float32")[[2, 0]], expected=lambda x: [np.int64([2, 0])])
one("uniform_random_batch_size_like", Input=normal(3, 1), shape=[1, 2], min=2.0, max=2.000001)
HARD = {"X": np.float32([[0, 99]]), "hard": True}
one("gumbel_softmax", **HARD, expected=lambda x: [np.float32([[0, 1]])])
one("rrelu", "Out Noise?", X=normal(4), is_test=True)
one("histogram", X=normal(9), bins=3)
one("nanmedian", "Out MedianIndex?", X=normal(2, 4), axis=[1], keepdim=False)
one("eigvalsh", "Eigenvalues Eigenvectors?", X=normal(3, 3), UPLO="U")
one("nll_loss", "Out Total_weight?", X=normal(3, 4), Label=LABELS[:, 0], Weight=shares(4))
ENDS = {
    "Start": np.float32([0]),
    "Stop": np.float32([2]),
    "Num": counts(3),
    "Base": np.float32([3]),
}
one("logspace", **ENDS, dtype=5)
FRAMES = {"n_fft": 4, "hop_length": 2, "normalized": True, "onesided": True}
case(Op("stft", X=normal(1, 8), Window=shares(4), **FRAMES), Op("as_real", X=Result("stft.Out0")))
for kind in ("cummax", "cummin"):
    one(kind, "out indices", x=normal(2, 4), axis=1, dtype=3)
one("fill_any", X=normal(2), value=3.0)
one("tril_indices", "out", rows=2, cols=3, offset=1, dtype=3)
one("triu_indices", "out", row=2, col=3, offset=1, dtype=3)
for kind in ("isclose", "allclose"):
    one(kind, Input=np.float32([1, 2]), Other=np.float32([1.05, 2.5]), rtol="0.1", atol="1e-8")
for kind in ("isinf", "isnan"):
    one(kind, X=np.float32([1, np.inf]))
for kind in ("minus", "grad_add"):
    one(kind, X=normal(2), Y=normal(2))
one(
    "cos_sim",
    **{"X": np.float32([[3, 4], [0, 2]]), "Y": np.float32([[4, 3]])},
    expected=lambda x, y: [np.float32([[0.96], [0.6]])],
)

# Quantization.

CODES = np.int8([[-128, -3], [5, 127]])
one("dequantize_abs_max", X=CODES, Scale=shares(1), max_range=127.0)
one("dequantize_log", X=CODES, Dict=normal(128))
one("fake_dequantize_max_abs", X=normal(2, 2), Scale=shares(1), max_range=127.5)
for verb in ("quantize", "quantize_dequantize"):
    for ties in (0, 1):
        grid = {"X": normal(2, 3), "bit_length": 4, "round_type": ties}
        one(f"fake_{verb}_abs_max", "Out OutScale", **grid)
        one(f"fake_channel_wise_{verb}_abs_max", "Out OutScale", **grid, quant_axis=1)
        one(
            f"fake_{verb}_moving_average_abs_max",
            "Out OutScale?",
            **grid,
            InScale=shares(1),
            is_test=True,
        )
one("fake_quantize_range_abs_max", "Out OutScale?", X=normal(2, 3), InScale=shares(1), is_test=True)
one("moving_average_abs_max_scale", "Out OutScale?", X=normal(2), is_test=True)
SCALES = {"Scales": [shares(3), shares(1)], "quant_bits": [8, 4]}
one("fake_channel_wise_dequantize_max_abs", X=normal(2, 3), **SCALES)
for kind in ("quantize_linear", "dequantize_linear"):
    one(kind, "Y", X=normal(2, 3), Scale=shares(3), ZeroPoint=np.zeros(3, "float32"), quant_axis=1)

# Ops that only Paddle 1 has, or that meant something else in it.

STATES = "Projection Cell BatchGate? BatchCellPreAct? BatchHidden?"
for options in (
    {},
    {"is_reverse": True, "proj_activation": "relu", "cell_clip": 0.5, "proj_clip": 0.3},
    {"proj_activation": "identity", "H0": normal(2, 2), "C0": normal(2, 3)},
):
    weights = {"Weight": normal(2, 12), "ProjWeight": normal(3, 2), "Bias": normal(1, 21)}
    early("lstmp", STATES, Input=rows(normal(4, 12), 0, 1, 4), **weights, **options)
early("expand_as", X=normal(2, 1), target_tensor=normal(4, 3))
early("unique", "Out Index", X=np.int64([5, 2, 5, 9, 1, 2]), dtype=2)
early("unique_with_counts", "Out Index Count", X=np.int64([5, 2, 5, 9, 1, 5]), dtype=3)
early("isfinite", X=np.float32([1, np.inf]))
early("diag", Diagonal=normal(2))
early("linspace", Start=np.float32([1]), Stop=np.float32([2]), Num=counts(3))
early("roll", X=normal(2, 3), shifts=[1], dims=[1])
early("trace", Input=normal(2, 2, 3), offset=0, dim1=0, dim2=2)
for kind in ("elementwise_floordiv", "elementwise_mod"):
    early(kind, X=np.int64([-7, 7, -7, 7, -6]), Y=np.int64([2, -2, -2, 2, 3]))
early("top_k", "Out Indices", X=rows(normal(3, 4), 0, 1, 3), k=1)
early("reduce_sum", X=rows(normal(3, 2), 0, 1, 3), dim=[1], keep_dim=True)
early("pad", X=rows(normal(3, 1), 0, 1, 3), paddings=[0, 0, 1, 0])
for x in (normal(4, 2), rows(normal(7, 1), 0, 2, 3, 6, 7)):
    mask = np.array([[True], [False], [True], [False]])
    early("split_lod_tensor", "OutTrue OutFalse", X=x, Mask=mask, level=0)
    parts = {f"In{side}": Result(f"split_lod_tensor.Out{side}0") for side in (True, False)}
    case(
        Op("split_lod_tensor", "OutTrue OutFalse", X=x, Mask=mask, level=0),
        Op("merge_lod_tensor", X=x, Mask=mask[::-1].copy(), **parts, level=0),
        version=PADDLE_1,
    )

# Heads of older detectors, graphs and others.

one(
    "retinanet_detection_output",
    BBoxes=[normal(2, 6, 4) / 5, normal(2, 3, 4) / 5],
    Scores=[shares(2, 6, 3), shares(2, 3, 3)],
    Anchors=[boxes(6), boxes(3)],
    ImInfo=np.float32([[12, 14, 2], [9, 7, 1.5]]),
    **{"score_threshold": 0.7, "nms_top_k": 7, "keep_top_k": 6},
    **{"nms_threshold": 0.4, "nms_eta": 1.0},
)
for shifted in (True, False):
    one(
        "deformable_psroi_pooling",
        "Output TopCount?",
        Input=normal(2, 8, 5, 6),
        ROIs=rows(boxes(2), 0, 1, 2),
        Trans=normal(2, 4, 2, 3),
        **{"no_trans": not shifted, "spatial_scale": 0.75, "trans_std": 0.2, "output_dim": 2},
        **{"group_size": [2, 2], "part_size": [2, 3], "sample_per_part": 2},
        **{"pooled_height": 2, "pooled_width": 3},
    )
ENDS = counts(0, 1, 2), counts(1, 1, 0)
EDGES = {"Src_index": ENDS[0], "Dst_index": ENDS[1], "reduce_op": "MEAN"}
one("graph_send_recv", "Out Dst_count?", X=normal(3, 2), **EDGES)
one(
    "graph_send_ue_recv",
    "Out Dst_count?",
    X=normal(3, 2),
    Y=normal(3, 2),
    **EDGES,
    message_op="MUL",
)
one(
    "graph_send_uv",
    "out",
    x=normal(3, 2),
    y=normal(3, 2),
    src_index=ENDS[0],
    dst_index=ENDS[1],
    message_op="ADD",
)
one("transfer_dtype", X=normal(3), in_dtype=5, out_dtype=6)
one("slogdeterminant", Input=normal(2, 2))
one("qr", "Q? R", X=normal(3, 2), mode="reduced")
one("cholesky_solve", X=normal(2, 1), Y=np.float32([[2, 0], [1, 3]]), upper=False)
one("clip_by_norm", X=normal(3), max_norm=0.1)
one("fill_diagonal_tensor", X=normal(2, 3), Y=normal(2), offset=1, dim1=0, dim2=1)
one("polygamma", "out", x=shares(2), n=1)
one("nextafter", "out", x=normal(2), y=normal(2))
one("poisson", X=np.zeros(2, "float32"))
for kind in ("memcpy_d2h", "memcpy_h2d"):
    one(kind, X=normal(2), dst_place_type=0, expected=lambda x: [x])
one(
    "gaussian_random_batch_size_like",
    Input=normal(3, 1),
    shape=[1, 2],
    mean=2.0,
    std=1e-7,
    expected=lambda x: [np.full((3, 2), 2, "float32")],
)


def causal_attention(*operands):
    q, k, v = (x.swapaxes(1, 2) for x in operands)
    scores = np.where(np.tri(2, 3, 1), q @ k.swapaxes(2, 3) / 2, -np.inf)
    return [(softmax(scores) @ v).swapaxes(1, 2)]


HEADS = {"q": normal(1, 2, 2, 4), "k": normal(1, 3, 2, 4), "v": normal(1, 3, 2, 4)}
one("flash_attn", "out", **HEADS, causal=True, is_test=True, expected=causal_attention)


def float8_grid(x, *_):
    return [np.float32([-448, -352, 0.28125, 18, 448])]


one(
    "quantize_linear",
    "Y",
    X=np.float32([-500, -341, 0.29, 17.2, 449]) / 448,
    Scale=np.ones(1, "float32"),
    ZeroPoint=np.zeros(1, "float32"),
    quant_axis=-1,
    qmin=-448,
    qmax=448,
    expected=float8_grid,
)
one(
    "uniform_random",
    shape=[2, 3],
    min=2.0,
    max=2.000001,
    dtype=5,
    diag_num=2,
    diag_step=3,
    diag_val=7.0,
    expected=lambda: [np.float32([[7, 2, 2], [2, 7, 2]])],
)
