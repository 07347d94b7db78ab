"""Has Paddle's predictor fuse small models and save them, in each format and for each back end.

FOLDER/NAME.FORMAT.BACKEND gets `_optimized.*`, and `results.npz` with the input and with what the
model gives before any fusion. The models are written as legacy ops, which Paddle translates.
"""

import itertools
import os
import sys
from pathlib import Path

os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112

import numpy as np
import paddle
from paddle import inference, static

HAS_PIR = int(paddle.__version__[0]) >= 3  # Paddle 2.6 runs this too
RANDOM = np.random.RandomState(0)
X = RANDOM.normal(0, 2, (2, 4, 6, 6)).astype("float32")
WINDOWS = {"padding_algorithm": "EXPLICIT", "data_format": "NCHW", "groups": 1}
PRIORS = {"aspect_ratios": [1.0], "variances": [0.1] * 4}
ACTIVATIONS = {
    **{name: {} for name in ("relu", "relu6", "sigmoid", "tanh", "abs", "hard_swish", "swish")},
    "gelu": {"approximate": False},
    "gelu tanh": {"approximate": True},
    "mish": {"threshold": 20.0},
    "leaky_relu": {"alpha": 0.3},
    "hard_sigmoid": {"slope": 0.3, "offset": 0.4},
    "clip": {"min": -0.5, "max": 0.7},
}


def op(kind, to="Out", **given):
    """Append an op, and return its first result. Keywords that hold variables are inputs."""
    block = static.default_main_program().global_block()
    inputs = {k: v for k, v in given.items() if k[0].isupper()}
    attrs = {k: v for k, v in given.items() if k not in inputs}
    outputs = {slot: block.create_var(dtype="float32") for slot in to.split()}
    block.append_op(type=kind, inputs=inputs, outputs=outputs, attrs=attrs)
    return outputs[to.split()[0]]


def weight(*shape, low=-0.5):
    values = paddle.nn.initializer.Assign(RANDOM.uniform(low, 0.6, shape).astype("float32"))
    return static.create_parameter(shape, "float32", default_initializer=values)


def binary(kind, x, y, axis=-1):
    return op(f"elementwise_{kind}", X=x, Y=y, axis=axis)


def reshape(x, *shape):
    return op("reshape2", "Out XShape", X=x, shape=shape)


def transpose(x, *axes):
    return op("transpose2", "Out XShape", X=x, axis=axes)


def unsqueeze(x, *axes):
    return op("unsqueeze2", "Out XShape", X=x, axes=axes)


def scale(x, factor=0.3, bias=0.0):
    return op("scale", X=x, scale=factor, bias=bias)


def matmul(x, y, trans_y=False):
    return op("matmul_v2", X=x, Y=y, trans_x=False, trans_y=trans_y)


def conv(x, kind="conv2d", inner=4, **attrs):
    rank = len(x.shape) - 2
    steps = dict.fromkeys(("strides", "paddings", "dilations"), [1] * rank)
    filters = weight(4, inner, *[3] * rank)
    return op(kind, "Output", Input=x, Filter=filters, **{**WINDOWS, **steps, **attrs})


def biased(x):
    return binary("add", x, weight(4), 1)


def norm(x):
    parts = {name: weight(4, low=0.2) for name in ("Scale", "Bias", "Mean", "Variance")}
    slots = "Y MeanOut VarianceOut SavedMean SavedVariance"
    block = static.default_main_program().global_block()
    outputs = {slot: block.create_var(dtype="float32") for slot in slots.split()}
    outputs.update({"MeanOut": parts["Mean"], "VarianceOut": parts["Variance"]})
    attrs = {"is_test": True, "epsilon": 1e-5, "data_layout": "NCHW"}
    block.append_op(type="batch_norm", inputs={"X": x, **parts}, outputs=outputs, attrs=attrs)
    return outputs["Y"]


def linear(x):
    return binary("add", matmul(x, weight(x.shape[-1], 6)), weight(6), len(x.shape) - 1)


def rows(x):
    return reshape(x, -1, 6)


def relu(x):
    return op("relu", X=x)


def activated(make, but=None):
    """Return a model that puts each activation behind its own copy of `make`."""
    return lambda x: [
        op(name.split()[0], X=make(scale(x, 1 + number / 8, 0.1)), **attrs)
        for number, (name, attrs) in enumerate(ACTIVATIONS.items())
        if name != but
    ]


def heads(x):
    return transpose(
        reshape(reshape(x, 0, 24, 6) if len(x.shape) > 3 else x, 0, 0, 2, 3), 0, 2, 1, 3
    )


def attention(x):
    tokens = reshape(x, 0, 24, 6)
    query, key, value = (heads(linear(tokens)) for _ in range(3))
    shares = op("softmax", X=matmul(scale(query), key, True), axis=-1)
    mixed = reshape(transpose(matmul(shares, value), 0, 2, 1, 3), 0, 0, 6)
    summed = binary("add", linear(mixed), tokens)
    affine = {"Scale": weight(6), "Bias": weight(6)}
    return op("layer_norm", "Y Mean Variance", X=summed, **affine, begin_norm_axis=2)


def joint_attention(x):
    joint = transpose(reshape(x, 0, 8, 3, 2, 3), 2, 0, 3, 1, 4)
    query, key, value = (
        op("slice", Input=joint, axes=[0], starts=[n], ends=[n + 1], decrease_axis=[0])
        for n in range(3)
    )
    scores = scale(matmul(query, transpose(key, 0, 1, 3, 2)))
    mixed = matmul(op("softmax", X=scores, axis=-1), value)
    return reshape(transpose(mixed, 0, 2, 1, 3), 0, 8, 6)


def squeezed(x):
    return op("squeeze2", "Out XShape", X=reshape(x, 0, 24, 1, 6), axes=[2])


MODELS = {
    "conv_activations": activated(
        lambda x: biased(conv(x)), but="leaky_relu"
    ),  # which crashes Paddle
    "fc_activations": activated(lambda x: linear(rows(x))),
    "matmul_activations": activated(lambda x: matmul(x, x)),
    "add_activations": activated(lambda x: binary("add", x, transpose(x, 0, 1, 3, 2))),
    "softplus_activations": activated(lambda x: op("softplus", X=x, beta=2.0, threshold=20.0)),
    "convs": lambda x: [
        relu(norm(conv(x))),
        relu(binary("add", norm(biased(conv(x))), scale(x))),
        binary("add", scale(x, 2.0), conv(x)),
        relu(binary("add", biased(conv(x)), biased(conv(x)))),
        relu(op("concat", X=[conv(x), conv(x)], axis=1)),
        relu(biased(conv(x, "depthwise_conv2d", 1, groups=4))),
        relu(biased(conv(x, inner=2, groups=2, strides=[2, 1], padding_algorithm="SAME"))),
        relu(biased(conv(unsqueeze(x, 2), "conv3d", data_format="NCDHW"))),
        op("affine_channel", X=conv(x), Scale=weight(4), Bias=weight(4), data_layout="NCHW"),
    ],
    "transposed_convs": lambda x: [
        relu(biased(conv(x, "conv2d_transpose"))),
        relu(norm(conv(x, "conv2d_transpose", strides=[2, 2]))),
        norm(biased(conv(x, "conv2d_transpose"))),
    ],
    "norms": lambda x: relu(norm(x)),
    "elementwise": lambda x: [
        *(relu(binary(kind, x, weight(6, low=0.2))) for kind in ("sub", "mul", "div")),
        *(scale(binary(kind, x, weight(6, low=0.2))) for kind in ("add", "sub", "mul", "div")),
        scale(relu(binary("mul", x, weight(4), 1))),
        unsqueeze(binary("mul", x, weight(6)), 1),
        op("sqrt", X=binary("mul", x, x)),
    ],
    "matmuls": lambda x: [
        scale(matmul(x, x)),
        matmul(scale(x, 0.2), x, True),
        binary("add", matmul(x, scale(x, 2.0, 0.5)), x),
        scale(relu(binary("add", scale(matmul(x, scale(x, 3.0, 0.5))), x))),
        binary("add", scale(matmul(x, scale(x, 4.0, 0.5))), x),
        op("matmul", X=scale(x, 0.7), Y=x, transpose_X=True, transpose_Y=False, alpha=0.5),
    ],
    "joined_heads": lambda x: [
        binary("add", reshape(transpose(matmul(x, x), 0, 2, 1, 3), 0, 0, 24), reshape(x, 0, 6, 24)),
        relu(reshape(transpose(matmul(x, x, True), 0, 2, 1, 3), 0, 0, 24)),
    ],
    "fcs": lambda x: [
        scale(linear(rows(x))),
        reshape(linear(reshape(x, 0, 24, 6)), 0, 0, 2, 3),
        scale(relu(linear(x))),
        binary("add", linear(rows(x)), rows(x)),
        relu(linear(relu(linear(relu(linear(rows(x))))))),
    ],
    "transposes": lambda x: [
        transpose(squeezed(x), 0, 2, 1),
        unsqueeze(transpose(x, 0, 2, 1, 3), 1, 3),
        reshape(transpose(x, 0, 3, 1, 2), 0, -1, 3),
        reshape(transpose(reshape(x, -1, 2, 2, 6, 6), 0, 2, 1, 3, 4), -1, 4, 6, 6),
        scale(transpose(x, 0, 1, 3, 2)),
    ],
    "unfused": lambda x: [
        op("pool2d", X=x, ksize=[2, 2], pooling_type="avg"),
        op("lrn", "Out MidOut", X=x, n=3),
        op("prelu", X=x, Alpha=weight(4), mode="channel"),
        op("log_softmax", X=x, axis=1),
        op("elu", X=x),
        op("exp", X=x),
        op("round", X=x),
        op("pad", X=x, paddings=[0, 0, 0, 0, 1, 0, 0, 2]),
        op("pad3d", X=unsqueeze(x, 2), paddings=[1, 0, 0, 2, 0, 0]),
        op("expand_v2", X=unsqueeze(x, 0), shape=[2, -1, -1, -1, -1]),
        op("flatten_contiguous_range", "Out XShape", X=x, start_axis=1, stop_axis=2),
        op("stack", "Y", X=[x, relu(x)], axis=1),
        op("sum", X=[x, relu(x)]),
        op("mul", X=x, Y=weight(36, 3), x_num_col_dims=2),
        op("cast", X=op("shape", Input=x), in_dtype=2, out_dtype=5),
        op("prior_box", "Boxes Variances", Input=x, Image=x, min_sizes=[2.0], **PRIORS),
        *(op(f"reduce_{kind}", X=x, dim=[2]) for kind in ("sum", "mean", "max", "min")),
        *(
            op(f"{kind}_interp_v2", X=x, out_h=12, out_w=12, interp_method=kind)
            for kind in ("nearest", "bilinear")
        ),
    ],
    "attention": attention,
    "joint_attention": joint_attention,
}


def save(make, prefix):
    """Save a model, and return its results. Paddle saves no optimised model without a weight."""
    with static.program_guard(static.Program(), static.Program()):
        x, executor = static.data("x", (-1, *X.shape[1:])), static.Executor()
        results = paddle.utils.flatten(make(binary("add", x, weight(6))))
        outputs = [scale(y, 1.0, 0.25) for y in results]
        executor.run(static.default_startup_program())
        static.save_inference_model(str(prefix), [x], outputs, executor)
        return executor.run(feed={"x": X}, fetch_list=outputs)


def optimise(prefix, folder, is_pir, has_onednn):
    config = inference.Config(f"{prefix}.pdmodel", f"{prefix}.pdiparams")
    config.disable_glog_info()
    if HAS_PIR:
        config.enable_new_ir(is_pir)
        config.enable_new_executor(is_pir)
    if has_onednn:
        config.enable_mkldnn()
    elif HAS_PIR:
        config.disable_mkldnn()
    config.set_optim_cache_dir(str(folder))
    config.enable_save_optim_model(True)
    inference.create_predictor(config)


if __name__ == "__main__":
    paddle.enable_static()
    for name, make in MODELS.items():
        prefix = Path(sys.argv[1], "plain", name)
        results = save(make, prefix)
        for form, backend in itertools.product(("legacy", "pir")[: 1 + HAS_PIR], ("onednn", "cpu")):
            folder = Path(sys.argv[1], f"{name}.{form}.{backend}")
            folder.mkdir()
            optimise(prefix, folder, form == "pir", backend == "onednn")
            np.savez(folder / "results.npz", X, *results)
