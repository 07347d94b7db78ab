"""Has real Paddle save a model for each call: FOLDER/NAME.json, with its results in NAME.npz."""

import sys

import numpy as np
import paddle
from paddle.nn import functional as F
from paddle.vision import ops

X = np.random.RandomState(0).uniform(0.1, 0.9, (2, 4, 6, 6)).astype("float32")


def boxes(x):
    corners = x.reshape([-1, 2])[:6] * 4
    return paddle.concat([corners, corners * 2 + 1], 1)


def counts(*values):
    return paddle.to_tensor(values, "int32")


def labels(x):
    return x[0, 0].argmax(1, keepdim=True)


CALLS = {
    "prior_box": lambda x: ops.prior_box(x, x.tile([1, 1, 2, 2]), [2.0], [4.0], [2.0]),
    "box_coder": lambda x: ops.box_coder(boxes(x), [0.1] * 4, boxes(x)),
    "distribute": lambda x: ops.distribute_fpn_proposals(boxes(x), 2, 3, 3, 3, False, counts(2, 4)),
    "psroi_pool": lambda x: ops.psroi_pool(x.tile([1, 2, 1, 1]), boxes(x), counts(2, 4), 2, 0.5),
    "deform": lambda x: ops.deform_conv2d(x, x[:, :2], x[:, :, :1, :1], mask=x[:, :1]),
    "grid_sample": lambda x: F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], [2, 1, 3, 3])),
    "crop": lambda x: paddle.crop(x, [1, 2, 3, 3], [1, 1, 0, 2]),
    "temporal_shift": lambda x: F.temporal_shift(x, 2),
    "fold": lambda x: F.fold(F.unfold(x, 2), [6, 6], 2),
    "unpool": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2),
    "unpool3d": lambda x: F.max_unpool3d(*F.max_pool3d(x[None], 2, return_mask=True), 2),
    "lp_pool": lambda x: F.lp_pool2d(x, 3.0, 2),
    "bilinear": lambda x: F.bilinear(x[0, 0], x[1, 0], x[0]),
    "multi_dot": lambda x: paddle.linalg.multi_dot(list(x[0].unbind())),
    "renorm": lambda x: paddle.renorm(x, 2.0, 1, 1.0),
    "shard_index": lambda x: paddle.shard_index(labels(x), 6, 2, 1),
    "segment": lambda x: paddle.geometric.segment_mean(x[0], counts(0, 0, 2, 2)),
    "rrelu": lambda x: F.rrelu(x - 0.5, training=False),
    "triangles": lambda x: [x, paddle.tril_indices(3, 3), paddle.triu_indices(3, 2, 1)],
    "viterbi": lambda x: paddle.text.viterbi_decode(
        x[0], x[1, 0], counts(6, 2, 1, 4).cast("int64")
    ),
    "cross_entropy": lambda x: F.cross_entropy(x[1, 0], labels(x)),
    "nll_loss": lambda x: F.nll_loss(x[1, 0], labels(x)[:, 0], x[0, 1, 0]),
    "logits": lambda x: F.binary_cross_entropy_with_logits(x[0], x[1]),
    "losses": lambda x: [F.smooth_l1_loss(x[0], x[1]), F.kl_div(x[0], x[1]), F.label_smooth(x)],
    "log_loss": lambda x: F.log_loss(x[0, 0, :, :1], x[1, 0, :, :1]),
    "accuracy": lambda x: paddle.metric.accuracy(x[1, 0], labels(x), 2),
    "spread": lambda x: [x.var(1), x.std([2, 3], unbiased=False), x.var()],
    "median": lambda x: [x.median(1), x.nanmedian(2), *x.median(3, mode="min"), x.median()],
    "histogram": lambda x: paddle.histogram(x, 4),
    "indexing": lambda x: [x[:, labels(x)[:, 0] % 4], x[x > 0.5], x[0, :, labels(x)]],
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "is_empty": lambda x: [paddle.is_empty(x), paddle.isclose(x, x.round(), atol=0.2)],
    "logspace": lambda x: [x, paddle.logspace(0, 2, 3), paddle.range(0, 4, 2)],
    "nansum": lambda x: [x.nansum(1), paddle.div(x * 9, x[0], rounding_mode="trunc")],
    "frames": lambda x: paddle.signal.overlap_add(paddle.signal.frame(x, 3, 2), 1),
    "fft": lambda x: [paddle.fft.ifft2(paddle.fft.fft(x, norm="ortho")), paddle.fft.hfft(x, 7)],
    "rfft": lambda x: [paddle.fft.irfft2(paddle.fft.rfft2(x)), paddle.fft.ihfft(x)],
    "antialias": lambda x: [
        F.interpolate(x, [3, 4], mode="bilinear", antialias=True),
        F.interpolate(x, scale_factor=0.5, mode="bicubic", antialias=True),
    ],
    "eigvals": lambda x: paddle.linalg.eigvals(x[0, 0]).abs().sort(),
    "lu_solve": lambda x: paddle.linalg.lu_solve(x[1], *paddle.linalg.lu(x[0] + paddle.eye(6) * 3)),
    "slogdet": lambda x: list(paddle.compat.slogdet(x[0])),
    "by_frequency": lambda x: F.embedding(labels(x), x[1, 0], scale_grad_by_freq=True),
    "direct": lambda x: [
        paddle._C_ops.nansum(x, [1], x.dtype, False),
        paddle._C_ops.variance(x, [1, 2], True),
        paddle._C_ops.rint(x * 9),
        paddle._C_ops.reverse(x, [1, 3]),
        paddle._C_ops.trans_layout(x, [0, 2, 3, 1]),
        paddle._C_ops.fill_diagonal_(x[0, 0] + 1, 5.0, 1, False),
    ],
    "eigvalsh": lambda x: paddle.linalg.eigvalsh(x[0] @ x[0].mT),
}

if __name__ == "__main__":
    for name, call in CALLS.items():
        results = [y.numpy() for y in paddle.utils.flatten(call(paddle.to_tensor(X)))]
        np.savez(f"{sys.argv[1]}/{name}.npz", X, *results)
    paddle.enable_static()
    for name, call in CALLS.items():
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            x, executor = paddle.static.data("x", X.shape), paddle.static.Executor()
            outputs = paddle.utils.flatten(call(x))
            paddle.static.save_inference_model(f"{sys.argv[1]}/{name}", [x], outputs, executor)
