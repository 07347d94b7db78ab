"""The CPU's scenes that a GPU has kernels for, and more for what only it has."""

import dataclasses

import piragua as p
import piragua.nn.functional as F
from piragua._src.ops.checks import provided
from tests.kernels import scenes
from tests.kernels.scenes import Scene, pick, with_gradients


def long_reductions(g):
    def function(x):
        centred = x - x.mean([0, 2], True)
        return F.softmax(x), centred, (centred * centred).sum([0, 2]), x.max(), (x > 3).any()

    return Scene(function, [["b", 2, pick(g, "n", 12288, 9001)]], 1, 20_000)


def team_sizes(g):
    shapes = [[pick(g, 3, "b"), 100, pick(g, "n", "n", 600, 4100)]]
    return Scene(lambda x: (F.log_softmax(x[:, :3]), (x > 0).sum(-1)), shapes, 1, pick(g, 70, 3000))


def whole_images(g):
    layout = pick(g, "NCHW", "NHWC")

    def function(x):
        return x * F.adaptive_avg_pool2d(x, 1, layout), F.adaptive_max_pool2d(x, 1)

    return Scene(function, [["b", pick(g, 4, 9), "h", pick(g, "w", 8)]])


def attention(g):
    def function(x, w, scale):
        heads = (x @ w).reshape([0, 0, 3, 2, 8]).transpose([2, 0, 3, 1, 4])
        mixed = F.softmax(p.matmul(heads[0], heads[1], transpose_y=True) / 32) @ heads[2]
        return F.layer_norm(mixed.transpose([0, 2, 1, 3]).flatten(2) + x, 16, scale, scale)

    return Scene(function, [[pick(g, 1, "b"), "n", 16], [16, 48], [16]])


def vector_products(g):
    return Scene(
        lambda x, v: (x @ v, v @ x.mT, v @ v, x[::-1, :, ::2] @ v[::2]), [["b", "n", "k"], ["k"]]
    )


def lookup_gradients(g):
    def function(table):
        ids = (table.detach().abs() * 3).clip(0, 6).astype("int64")[:, 0]
        return F.embedding(ids, table), p.index_select(table, ids.clip(0, 1) - 1, 1)

    return with_gradients(Scene(function, [["n", pick(g, 2, 8, 50)]], 7))


def single_elements(g):
    def function(x):
        ids = (x.detach().abs() * 2).clip(0, 3).astype("int64")
        rows, columns = ids[:, 0, 0] - 2, ids[:, 1, 1]
        picked = p.take_along_axis(x, ids[:, :, :2] - 1, 2), x[rows, columns], x[:, rows, columns]
        return *picked, x[rows[0], columns[0], rows[1]], F.one_hot(columns, 5) * x[:, 0, :1]

    return with_gradients(Scene(function, [["n", 5, pick(g, 4, 7, 8)]], 4))


def functions(g):
    def function(x, y):
        chain = p.stanh(p.fmax(p.atan2(x, y), y)) + F.gelu(x) * p.log1p(y.abs()) - p.sin(x).floor()
        whole = (x * 9).astype("int64") * -(2**61) + (y * 9).astype("int8").astype("int64")
        special = p.where(x > 1, float("nan"), p.where(x < -1, -float("inf"), y))
        return provided(chain, chain == chain, "NaN"), whole < 5, special.clip(max=0.5), ~(x > y)

    return Scene(function, [["n", 4], ["n", 1]], dtype=pick(g, "float32", "float64"))


def halves(g):
    make = pick(
        *(g, scenes.row_reductions, scenes.column_reductions, scenes.matmul, scenes.transposes),
        *(scenes.pooling, scenes.convolution_gradients, attention, lookup_gradients),
    )
    return dataclasses.replace(make(g), dtype=pick(g, "float16", "bfloat16"))


CPU_ONLY = {  # on a GPU, their ops run on CuPy's kernels
    scenes.places_of_maxima,
    scenes.plane_resize_gradients,
    scenes.resize,
    scenes.resize_gradients,
    scenes.volume_resize_gradients,
}
SCENES = [make for make in scenes.SCENES if make not in CPU_ONLY]
SCENES += long_reductions, team_sizes, whole_images, attention, vector_products, lookup_gradients
SCENES += single_elements, functions, halves
