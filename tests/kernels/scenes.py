"""Random functions that between them reach every generator. A size given as a letter varies."""

import dataclasses
import math
from collections.abc import Callable

import piragua as p
import piragua.nn.functional as F
from piragua._src.autograd.engine import gradients
from piragua._src.core import trees


@dataclasses.dataclass
class Scene:
    function: Callable
    shapes: list
    shortest: int = 1  # of the sizes that vary
    longest: int = 40
    dtype: str = "float32"

    @property
    def declared(self):
        return [[-1 if isinstance(n, str) else n for n in shape] for shape in self.shapes]

    def draw(self, generator):
        lengths = {"b": generator.integers(1, 4)}
        for n in (n for shape in self.shapes for n in shape if isinstance(n, str)):
            lengths.setdefault(n, generator.integers(self.shortest, self.longest + 1))
        shapes = ([lengths.get(n, n) for n in shape] for shape in self.shapes)
        return [generator.normal(size=shape).astype(self.dtype) for shape in shapes]


def pick(generator, *choices):
    return choices[generator.integers(len(choices))]


def weights(generator, *shape):
    return p.to_tensor(generator.normal(size=shape).astype("float32"))


def elementwise(g):
    columns = pick(g, "m", 3, 16, 37, 5000)

    def function(x, y, z):
        chain = F.relu(x * y + 2) - p.tanh(z.T)
        return chain, chain > 1, chain.astype("int32")[::-1, ::2]

    return Scene(function, [["n", columns], [columns], [columns, "n"]])


def row_reductions(g):
    columns = pick(g, "m", 5, 64, 131, 9000)

    def function(x, y):
        return (
            F.softmax(x * y),
            F.cosine_similarity(x, y, -1),
            (x - x.mean([1, 2], True)).abs().sum(),
        )

    return Scene(function, [["b", 3, columns], [3, columns]], dtype=pick(g, "float32", "float64"))


def _of_rows(x, y):
    """Results along a row and for each row, with a factor for each of both."""
    spread = (x * y).std(-1, keepdim=True) + x[..., :1]
    return F.softmax(x * y), x / (spread.abs() + 1), p.logsumexp(x, -1), (x > 1).any(-1)


def short_rows(g):
    columns = pick(g, 2, 7, 16, 49)
    shapes = [pick(g, ["n", columns], ["b", 19, columns]), [columns]]
    return Scene(_of_rows, shapes, dtype=pick(g, "float32", "float64"))


def short_columns(g):
    def function(x, y):
        return [result.moveaxis(-1, 1) for result in _of_rows(x.moveaxis(1, -1), y)]

    channels = pick(g, 2, 3, 21)
    return Scene(function, [["b", channels, *pick(g, [1031], ["n", 5], [32, 32])], [channels]])


def long_rows(g):
    if pick(g, True, False):
        return Scene(_of_rows, [[pick(g, "b", 1, 7), 33_001], [33_001]])

    def in_subrows(x, y):
        return (x - (x * y).mean([1, 2], True)).amax([1, 2])

    subrows, columns = pick(g, (700, 50), (7, 5000))
    return Scene(in_subrows, [["b", subrows, columns], [subrows, 1]])


def column_reductions(g):
    columns, axes = pick(g, "m", 7, 64, 200), pick(g, [0], [0, 1], [1], [0, 2])
    shapes = [["b", pick(g, "n", 300), 2, columns]]
    return Scene(lambda x: (p.mean(x * x, axes) + 1, p.amax(x, axes)), shapes)


def linear(g):
    depth, columns = pick(g, 1, 7, 64, 300, 2100), pick(g, 1, 2, 5, 24, 64, 100, 200)
    w, b = weights(g, depth, columns), weights(g, columns)
    return Scene(lambda x, y: F.relu(x @ w + b) + y, [["b", "n", depth], ["b", 1, columns]], 1, 70)


def matmul(g):
    flips = pick(g, False, True), pick(g, False, True)
    depth, columns = pick(g, "k", 33), pick(g, "m", 20, 64)
    left, right = ["n", depth][:: 1 - 2 * flips[0]], [depth, columns][:: 1 - 2 * flips[1]]
    shapes = [["b", 2, *left], [*pick(g, [], [2], ["b", 1]), *right]]
    dtype = pick(g, "float32", "float32", "float64")
    return Scene(lambda x, y: p.matmul(x, y, *flips) * 2, shapes, 1, 80, dtype)


def long_matmul(g):
    rows, columns, length = pick(g, 1, 5, 33), pick(g, 3, 16), pick(g, 8192, 9001)
    shapes = [[length, rows], [length, columns]]
    return Scene(lambda x, y: p.matmul(x, y, transpose_x=True) * 2 + y[0], shapes)


def _convolution(g, operation, groups, inputs, outputs, size, stride, dilation=1):
    layout, paddings = pick(g, "NCHW", "NHWC"), g.integers(0, 3, 4).tolist()
    ends = (outputs * groups, inputs) if operation is F.conv2d else (inputs * groups, outputs)
    w, b = weights(g, *ends, *size), weights(g, outputs * groups)
    options = {"stride": stride, "dilation": dilation, "groups": groups, "data_format": layout}

    def function(x, weight=w):
        return F.hardswish(operation(x, weight, b, padding=paddings, **options))

    channels = inputs * groups
    shape = ["b", channels, "h", "w"] if layout == "NCHW" else ["b", "h", "w", channels]
    shapes = [shape, *pick(g, [], [], [w.shape])]
    return Scene(function, shapes, max(max(size) * dilation, 6), 30)


def convolution(g):
    size = pick(g, (1, 1), (3, 3), (3, 3), (2, 5), (7, 7))
    counts = pick(g, 1, 1, 2, 8), pick(g, 1, 3, 4, 16, 40), pick(g, 1, 4, 8, 24, 70)
    return _convolution(g, F.conv2d, *counts, size, pick(g, 1, 1, 2, [3, 1]), pick(g, 1, 1, 2))


def square_convolution(g):
    counts = pick(g, 16, 24, 70), pick(g, 16, 24, 100)
    return _convolution(g, F.conv2d, 1, *counts, (3, 3), 1, pick(g, 1, 1, 2))


def depthwise(g):
    size, stride = pick(g, (3, 3), (5, 5), (1, 4)), pick(g, 1, 1, 2, [2, 1])
    return _convolution(g, F.conv2d, pick(g, 3, 16, 44), 1, 1, size, stride, pick(g, 1, 1, 2))


def separable(g):
    channels, outputs, size = pick(g, 16, 40), pick(g, 24, 80), pick(g, 3, 5)
    taps, w = weights(g, channels, 1, size, size), weights(g, outputs, channels, 1, 1)
    stride = pick(g, 1, 2)

    def function(x, gates):
        spread = F.relu(F.conv2d(x, taps, None, stride, size // 2, groups=channels))
        return F.conv2d(spread, w), F.conv2d(x * gates, w)

    return Scene(function, [["b", channels, "h", "w"], ["b", channels, 1, 1]])


def transposed_convolution(g):
    stride, dilation = pick(g, (1, 1), (1, 2), (2, 1), (3, 1))
    size = pick(g, (stride, stride), (3, 4))
    counts = pick(g, (1, 24, 1), (1, 5, 20), (2, 3, 4), (20, 1, 1))
    return _convolution(g, F.conv2d_transpose, *counts, size, stride, dilation)


def few_filters(g):
    counts = pick(g, (1, 70, 1), (2, 64, 2), (1, 200, 3))
    return _convolution(g, F.conv2d, *counts, pick(g, (3, 3), (2, 5)), 1, pick(g, 1, 2))


def transpose_without_phases(g):
    stride, dilation = pick(g, (2, 3), (2, 2), (5, 1), ([3, 1], 2))
    counts = pick(g, (1, 24, 1), (1, 5, 20), (2, 3, 4))
    return _convolution(g, F.conv2d_transpose, *counts, pick(g, (3, 4), (1, 7)), stride, dilation)


def volume(g):
    w = weights(g, 9, 5, 2, 3, 3)
    function = lambda x: F.max_pool3d(F.conv3d(x, w, stride=[1, 2, 1], padding=1), 2)  # noqa: E731
    return Scene(function, [["b", 5, "d", "h", "w"]], 4, 9)


def pooling(g):
    options = pick(g, 2, 3), pick(g, 1, 2, 3), pick(g, 0, 1)
    ceil_mode, exclusive = pick(g, False, True), pick(g, False, True)

    def function(x):
        return (
            F.max_pool2d(x, *options, ceil_mode=ceil_mode),
            F.avg_pool2d(x, *options, ceil_mode=ceil_mode, exclusive=exclusive),
            F.adaptive_avg_pool2d(x, [3, 5]),
        )

    return Scene(function, [["b", pick(g, 3, 16, 37), "h", "w"]], 3, 20)


_RESIZINGS = {"size": [7, 1]}, {"size": [3, 30]}, {"scale_factor": 1.5}, {"scale_factor": 1.01}


def resize(g, channels=None):
    mode, options = pick(g, "nearest", "bilinear", "bicubic"), pick(g, *_RESIZINGS)
    options = dict(options)
    if mode != "nearest":
        options |= {"align_corners": pick(g, False, True), "align_mode": pick(g, 0, 1)}
    shapes = [["b", channels or pick(g, 5, 16, 21), "h", "w"]]
    return Scene(lambda x: F.interpolate(x, mode=mode, **options) + 1, shapes, 1, 20)


def lookup(g):
    table = weights(g, 11, pick(g, 2, 50))
    return Scene(
        lambda x: F.embedding((x.abs() * 3).clip(0, 10).astype("int64"), table), [["n", 3]]
    )


def joins(g):
    def function(x, y):
        joined = p.concat([F.relu(x), y, F.relu(x).sum(1, keepdim=True)], 1)
        return joined.transpose([2, 1, 0]), F.pad(joined[:, 1:], [1, 2], data_format="NCL") * 2

    return Scene(function, [["n", pick(g, 3, 32), "m"], ["n", 5, "m"]])


def positions(g):
    dtype = pick(g, "int64", "int32", "float32")

    def function(x):
        return x + p.arange(x.meta.shape[1], dtype=dtype).astype("float32")

    return Scene(function, [["m", "n"]])


def with_gradients(scene):
    def function(*inputs):
        with p.enable_grad():
            for x in inputs:
                x.stop_gradient = False
            results = trees.leaves(scene.function(*inputs))
            return gradients(results, inputs, [p.cos(x.detach()) for x in results])

    return dataclasses.replace(scene, function=function)


def convolution_gradients(g):
    channels = (1, 3, 20), (1, 24, 16), (1, 70, 5), (1, 70, 80), (2, 4, 6), (20, 1, 1)
    groups, inputs, outputs = pick(g, *channels)
    size, stride, dilation = pick(
        g, (3, 1, 1), (3, 2, 1), (1, 2, 1), (1, 1, 1), (2, 1, 2), (5, 3, 1)
    )
    options = {"stride": stride, "padding": pick(g, 0, 1), "dilation": dilation, "groups": groups}
    shapes = [["b", groups * inputs, "h", "w"], [groups * outputs, inputs, size, size]]
    return with_gradients(Scene(lambda x, w: F.conv2d(x, w / 8, **options), shapes, 6, 30))


def square_gradients(g):
    inputs, outputs = pick(g, (16, 32), (24, 70), (130, 17), (64, 128))
    options = {"padding": pick(g, 0, 1, 2), "dilation": pick(g, 1, 1, 2)}
    shapes = [["b", inputs, "h", "w"], [outputs, inputs, 3, 3]]
    return with_gradients(Scene(lambda x, w: F.conv2d(x, w / 16, **options), shapes, 6, 20))


def norm_gradients(g):
    channels, data_format = pick(g, 3, 16, 70), pick(g, "NCHW", "NHWC")

    def function(x, scale, shift):
        statistics = p.zeros([channels]), p.ones([channels])
        images = x.transpose([0, 3, 1, 2]) if data_format == "NCHW" else x
        normed = F.batch_norm(images, *statistics, scale, shift, True, data_format=data_format)
        return F.softplus(normed), F.layer_norm(x, channels, scale, shift)

    return with_gradients(Scene(function, [["b", "h", 3, channels], [channels], [channels]], 2, 20))


def pooling_gradients(g):
    return with_gradients(pooling(g))


def resize_gradients(g):
    return with_gradients(resize(g))


def plane_resize_gradients(g):
    return with_gradients(resize(g, pick(g, 1, 3)))


def places_of_maxima(g):
    options, size = (pick(g, 2, 3), pick(g, 1, 2, 3), pick(g, 0, 1)), pick(g, [2, 1], [3, 3])

    def function(x):
        tied = p.where(x > 2, math.nan, p.where(x < 0, -math.inf, x.round()))
        places = F.max_pool2d(tied, *options, return_mask=True, ceil_mode=True)[1]
        return places, F.adaptive_max_pool2d(x, size, return_mask=True)[1]

    return Scene(
        function, [["b", pick(g, 3, 16, 37), "h", "w"]], 3, 20, pick(g, "float32", "float64")
    )


def volume_resize_gradients(g):
    mode, rank = pick(g, ("nearest", 3), ("trilinear", 3), ("linear", 1))
    shapes = [["b", pick(g, 3, 16), *"dhw"[:rank]]]
    return with_gradients(Scene(lambda x: F.interpolate(x, [5] * rank, mode=mode), shapes, 1, 9))


def group_norm_gradients(g):
    channels, data_format = pick(g, 6, 48), pick(g, "NCHW", "NHWC")

    def function(x, scale, shift):
        images = x.transpose([0, 3, 1, 2]) if data_format == "NCHW" else x
        return F.softplus(F.group_norm(images, 3, 1e-5, scale, shift, data_format))

    return with_gradients(Scene(function, [["b", "h", 3, channels], [channels], [channels]], 2, 20))


def transposes(g):
    shape, dtype = (
        ["b", pick(g, "c", 5, 40), pick(g, "n", 16, 100)],
        pick(g, "float32", "float64", "int8"),
    )
    return Scene(lambda x: x.transpose([0, 2, 1]), [shape], dtype=dtype)


SCENES = [
    convolution_gradients,
    square_gradients,
    norm_gradients,
    pooling_gradients,
    transposes,
    elementwise,
    row_reductions,
    short_rows,
    short_columns,
    long_matmul,
    long_rows,
    column_reductions,
    linear,
    matmul,
    convolution,
    square_convolution,
    depthwise,
    separable,
    transposed_convolution,
    few_filters,
    transpose_without_phases,
    volume,
    pooling,
    resize,
    lookup,
    joins,
    positions,
    resize_gradients,
    volume_resize_gradients,
    group_norm_gradients,
    plane_resize_gradients,
    places_of_maxima,
]
