"""Large eager calls of every family of ops, for the `ops` suite. A new call is a new line.

A call is a Python expression. In it `p` is the framework, `F` its `nn.functional`, and any other
name one of `caller.Inputs`. After ` | ` comes PyTorch's spelling if that differs, or `-` for none.
"""

from typing import NamedTuple

Shape = tuple[int, ...]

MATRICES = (1024, 1024), (65536, 16), (8, 131072)
IMAGES = (8, 64, 48, 48), (2, 3, 384, 384), (32, 512, 7, 7)
SENTENCES = (32, 1, 100, 128), (4, 1, 400, 300)
HEADS = (4, 256, 8, 64), (64, 16, 4, 32)
SQUARES = (384, 384), (512, 12, 12)


class Call(NamedTuple):
    """One expression, as Paddle and PyTorch spell it, and the shapes of `x` to try."""

    paddle: str
    torch: str | None
    shapes: tuple[Shape, ...]
    is_checked: bool = True  # whether its results must be Paddle's; random ones are not


def _calls(shapes: tuple[Shape, ...], lines: str, is_checked: bool = True) -> list[Call]:
    calls = []
    for line in lines.strip().splitlines():
        paddle, _, torch = line.strip().partition(" | ")
        calls.append(Call(paddle, None if torch == "-" else torch or paddle, shapes, is_checked))
    return calls


def _each(form: str, names: str) -> str:
    return "\n".join(form.format(name) for name in names.split())


_ELEMENTWISE = [
    _each("p.{}(x)", "abs neg sign floor ceil trunc round square exp expm1 sin cos atan sinh cosh"),
    _each("p.{}(x)", "tanh asinh erf sinc isnan isinf isfinite signbit i0"),
    _each("p.{}(u)", "sqrt rsqrt reciprocal log log1p log2 log10 tan asin acos atanh logit erfinv"),
    _each("p.{}(u)", "lgamma digamma"),
    _each("F.{}(x)", "relu relu6 hardtanh leaky_relu elu celu selu gelu silu mish sigmoid"),
    _each("F.{}(x)", "hardswish softplus softsign hardshrink softshrink tanhshrink"),
    _each("p.{}(x, y)", "maximum fmin atan2 hypot logaddexp copysign heaviside nextafter"),
    _each("p.{}(x, u)", "divide floor_divide remainder"),
    _each("p.{}(i, j)", "add multiply maximum bitwise_and gcd"),
    """
    p.acosh(u + 1)
    F.log_sigmoid(x) | F.logsigmoid(x)
    p.pow(u, y)
    u ** 1.5
    x ** 3
    i // 7
    i % 7
    p.clip(x, -1, 1)
    p.lerp(x, y, u)
    p.nan_to_num(x)
    p.isclose(x, y)
    """,
]
_BROADCASTS = """
    x + y
    x * 2.0
    x * row
    x / (column + 9)
    x.T + y.T
    x[:, ::2] * y[:, 1::2]
    x > y
    i == j
    p.logical_and(mask, x > 0)
    p.where(mask, x, y)
    x.masked_fill(mask, 0.5)
    x.astype('int64') | x.long()
    x.astype('float16') | x.half()
    x.astype('float64') | x.double()
    i.astype('float32') | i.float()
    mask.astype('float32') | mask.float()
"""
_REDUCTIONS = [
    _each("p.{}(x)", "sum mean max std nansum argmax"),
    *(
        _each(f"p.{{}}(x, {axis})", "sum mean amax var logsumexp argmax cumsum logcumsumexp")
        for axis in (0, 1)
    ),
    """
    p.prod(u + 0.5, 1)
    p.cumprod(u + 0.5, 1)
    p.cummax(x, 1)[0]
    p.any(mask, 1)
    p.all(mask, 0)
    mask.sum(1)
    i.sum(0)
    p.count_nonzero(x)
    p.linalg.norm(x)
    p.linalg.norm(x, 1, 1)
    p.dist(x, y)
    p.allclose(x, y)
    p.median(x, 1) | p.quantile(x, 0.5, 1)
    p.histogram(x, 100, -4, 4) | p.histc(x, 100, -4, 4)
    p.bincount(i.flatten())
    """,
]
_ORDER = """
    p.sort(x, 1) | p.sort(x, 1)[0]
    p.argsort(x, 0)
    p.topk(x, 5)[0]
    p.kthvalue(x, 3)[0]
    p.unique(i)
    p.unique_consecutive(i.flatten())
    p.nonzero(mask)
    p.bucketize(x, ordered)
    p.isin(i, rows[:8])
"""
_INDEXING = """
    x[rows]
    x[:, columns]
    x[rows, columns[:1]]
    x[mask]
    p.index_select(x, rows, 0) | p.index_select(x, 0, rows)
    p.take_along_axis(x, i, 1) | p.gather(x, 1, i)
    p.put_along_axis(x, i, y, 1, 'add') | p.scatter_add(x, 1, i, y)
    p.index_add(x, rows, 0, y) | p.index_add(x, 0, rows, y)
    p.scatter_nd_add(x, rows[:, None], y) | p.index_put(x, (rows,), y, True)
    F.embedding(rows, x)
    F.one_hot(labels, x.shape[1]) | F.one_hot(labels, x.shape[1]).float()
"""
_MOVEMENT = """
    x.clone()
    x.T.contiguous()
    x[:, 1:].clone()
    p.concat([x, y], 1)
    p.stack([x, y], 2)
    p.chunk(x, 2, 1)[1] + 1
    p.tile(x, [1, 2])
    p.flip(x, [1])
    p.roll(x, 3, 1)
    p.repeat_interleave(x, 2, 1)
    p.tril(x)
    p.diff(x)
    p.zeros_like(x)
    p.full_like(x, 2.0)
    p.arange(x.shape[0] * x.shape[1])
"""
_ROWS = """
    F.softmax(x, 1)
    F.softmax(x, 0)
    F.log_softmax(x, 1)
    F.layer_norm(x, x.shape[1:], row, row)
    F.normalize(x)
    F.glu(x)
    F.cosine_similarity(x, y)
    F.cross_entropy(x, labels)
    F.nll_loss(x, labels)
    F.mse_loss(x, y)
    F.l1_loss(x, y)
    F.smooth_l1_loss(x, y)
    F.kl_div(x, u, reduction='sum')
    F.binary_cross_entropy(u, u * u)
    F.binary_cross_entropy_with_logits(x, u)
    x @ row
    x @ weight(x.shape[1], 16)
    x.T[:16] @ y
    p.einsum('ij,ij->i', x, y)
    p.fft.rfft(x).abs()
"""
_RANDOM = """
    p.rand(x.shape)
    p.randn(x.shape)
    p.randint(0, 100, x.shape)
    p.randperm(x.shape[0] * x.shape[1])
    p.bernoulli(u)
    p.poisson(u)
    p.multinomial(u, 2)
    F.dropout(x, 0.1)
"""
_ON_IMAGES = """
    F.conv2d(x, weight(32, channels, 1, 1))
    F.conv2d(x, weight(32, channels, 3, 3), padding=1)
    F.conv2d(x, weight(1, channels, 3, 3), padding=1)
    F.conv2d(x, weight(16, channels, 3, 3), stride=2, padding=2, dilation=2)
    F.conv2d(x, weight(16, channels, 7, 7), stride=7)
    F.conv2d(x, weight(16, channels, 3, x.shape[3]))
    F.conv2d(x, weight(channels, 1, 5, 5), padding=2, groups=channels)
    F.conv2d(x, weight(2 * channels, 1, 3, 3), groups=channels)
    F.conv1d(x.flatten(2), weight(16, channels, 5))
    F.conv3d(x[None], weight(8, x.shape[0], 3, 3, 3))
    conv2d_transpose(x, weight(channels, 8, 4, 4), stride=2)
    F.max_pool2d(x, 3, 2, 1)
    F.max_pool2d(x, 2, return_mask=True)[0] | F.max_pool2d(x, 2, return_indices=True)[0]
    F.avg_pool2d(x, 2)
    F.adaptive_avg_pool2d(x, 1)
    F.adaptive_avg_pool2d(x, 3)
    F.adaptive_max_pool2d(x, 3)
    F.interpolate(x, scale_factor=2)
    F.interpolate(x, scale_factor=2, mode='bilinear')
    F.interpolate(x, size=[20, 20], mode='bicubic')
    F.grid_sample(x, grid, align_corners=False)
    F.pad(x, [1, 1, 1, 1])
    F.pad(x, [1, 1, 1, 1], mode='reflect')
    F.unfold(x, 3)
    F.pixel_shuffle(x[:, :1].tile([1, 4, 1, 1]), 2)
    F.prelu(x, per_channel)
    F.batch_norm(x, *statistics, per_channel, per_channel, training=True)
    F.group_norm(x, 1, weight=per_channel, bias=per_channel)
    F.instance_norm(x)
    F.local_response_norm(x, 3)
    F.softmax(x, 1)
    x.mean([0, 2, 3])
    x.transpose([0, 2, 3, 1]).contiguous() | x.permute(0, 2, 3, 1).contiguous()
"""
_LINEAR_ALGEBRA = """
    x @ y
    p.linalg.inv(definite)
    p.linalg.solve(definite, x)
    p.linalg.cholesky(definite)
    p.linalg.slogdet(definite)[1]
    p.linalg.qr(x)[1].abs()
    p.linalg.eigvalsh(definite)
    p.linalg.svd(x)[1]
    p.linalg.matrix_exp(x / 20)
    p.cdist(x, y)
"""

CALLS = [
    *(call for lines in _ELEMENTWISE for call in _calls(MATRICES[:1], lines)),
    *(call for lines in _REDUCTIONS for call in _calls(MATRICES, lines)),
    *_calls(MATRICES, _BROADCASTS),
    *_calls(MATRICES, _ORDER),
    *_calls(MATRICES, _INDEXING),
    *_calls(MATRICES, _MOVEMENT),
    *_calls(MATRICES, _ROWS),
    *_calls(MATRICES[:1], _RANDOM, is_checked=False),
    *_calls(IMAGES, _ON_IMAGES),
    *_calls(SENTENCES, "F.conv2d(x, weight(128, 1, 3, x.shape[3]))"),
    *_calls(HEADS, "attention(x, y, u) | attention(*[z.transpose(1, 2) for z in (x, y, u)])"),
    *_calls(SQUARES, _LINEAR_ALGEBRA),
]
