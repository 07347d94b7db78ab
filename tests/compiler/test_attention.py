"""Attention is computed in blocks however it is spelled, and only where that gives the same."""

import itertools
import math

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.autograd.engine import gradients
from piragua._src.compiler.attention import with_blocked_attention
from piragua._src.core.meta import Meta
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from piragua._src.ir.verifier import verify
from piragua._src.ops.nn import attention
from piragua._src.runtime.interpreter import Interpreter

SHAPES = (2, 4, 5, 8), (2, 4, 7, 8), (2, 4, 7, 6), (2, 1, 5, 7)
LOWEST = float(np.finfo("float32").min)


def scores(q, k):
    return p.matmul(q, k, transpose_y=True)


def attend(q, k, v):
    return F.softmax(scores(q, k)) @ v


def tiled(x):
    """As PaddleNLP repeats keys, with the positions before the heads."""
    x = x[:, :2].transpose([0, 2, 1, 3])
    batch, length, heads, width = x.meta.shape
    copies = x.unsqueeze(-2).tile([1, 1, 1, 2, 1]).reshape([batch, length, 2 * heads, width])
    return copies.transpose([0, 2, 1, 3])


def expanded(x):
    batch, _, length, width = x.meta.shape
    return x[:, :2, None].expand([batch, 2, 2, length, width]).reshape([batch, 4, length, width])


def interleaved(x):
    return p.repeat_interleave(x[:, :2], 2, 1)


def folded(q, k, v, m):
    """Heads are in the batch but for the mask."""
    batch, heads, queries, _ = q.meta.shape
    q, k, v = (x.reshape([batch * heads, *x.meta.shape[2:]]) for x in (q, k, v))
    found = p.bmm(q, k.mT)
    masked = found.reshape([batch, heads, queries, k.meta.shape[1]]) + m
    return p.bmm(F.softmax(masked.reshape(found.meta.shape)), v)


def windows(q, k, v, m):
    """Swin's two biases."""
    found = (scores(q, k) + m[0, 0]).reshape([1, 2, 4, 5, 7]) + m[None]
    return F.softmax(found.reshape([2, 4, 5, 7])) @ v


def in_bfloat16(q, k, v, m):
    q, k, v = (x.astype("bfloat16") for x in (q, k, v))
    weights = F.softmax(scores(q * 0.25, k) + m.astype("bfloat16"), dtype="float32")
    return (weights.astype("bfloat16") @ v).astype("float32")


def brought_into_range(q, k, v, m):
    found = scores(((q * 1e5).abs() / 1e5).astype("float16"), k.astype("float16"))
    return F.softmax(found.astype("float32")) @ v


def scaled_out_of_range(q, k, v, m):
    found = scores(q.astype("float16"), k.astype("float16")).astype("float32")
    return F.softmax(found * (m.mean(-1, True) * 1e6) / 1e6) @ v


def with_weights(q, k, v, m):
    weights = F.softmax(scores(q, k))
    return weights @ v + weights.sum()


def without_gradient_of_scores(q, k, v, m):
    with p.no_grad():
        found = scores(q, k)
    return F.softmax(found + m) @ v


RECOGNISED = {
    "op": lambda q, k, v, m: F.scaled_dot_product_attention(
        *(x.transpose([0, 2, 1, 3]) for x in (q, k, v)), m, 0.3, is_causal=True
    ),
    "scaled_query": lambda q, k, v, m: F.softmax((q * 0.3) @ k.transpose([0, 1, 3, 2]) + m) @ v,
    "scaled_scores": lambda q, k, v, m: F.softmax(m + scores(q, k) / math.sqrt(8)) @ v,
    "scaled_last": lambda q, k, v, m: F.softmax(p.scale(scores(q, k) - m, 0.3)) @ v,
    "learned_scale": lambda q, k, v, m: F.softmax(scores(q, k) * m.mean(-1, True)) @ v,
    "masked_fill": lambda q, k, v, m: F.softmax(scores(q, k).masked_fill(m > 1, -np.inf)) @ v,
    "nothing_seen": lambda q, k, v, m: F.softmax(p.where(m > 1, scores(q, k), LOWEST) + m) @ v,
    "bias_first": lambda q, k, v, m: F.softmax((scores(q, k) + m).masked_fill(m > 0, -3)) @ v,
    "dropout": lambda q, k, v, m: F.dropout(F.softmax(scores(q, k)), 0.4) @ v,
    "downscaled": lambda q, k, v, m: (
        F.dropout(F.softmax(scores(q, k)), 0.4, training=False, mode="downscale_in_infer") @ v
    ),
    "einsum": lambda q, k, v, m: p.einsum(
        "bhqk,bhkd->bqhd", F.softmax(p.einsum("bhqd,bhkd->bhqk", q, k)), v
    ),
    "one_query": lambda q, k, v, m: F.softmax(scores(q[:, :, :1], k) + m) @ v,
    "matrices": lambda q, k, v, m: attend(q[0, 0], k[0, 0], v[0, 0]),
    "one_key_head": lambda q, k, v, m: attend(q, k[:1, :1], v[:, :1]),
    "tiled": lambda q, k, v, m: attend(q, tiled(k), tiled(v)),
    "expanded": lambda q, k, v, m: attend(q, expanded(k), expanded(v)),
    "interleaved": lambda q, k, v, m: attend(q, interleaved(k), interleaved(v)),
    "whole_copies": lambda q, k, v, m: attend(q, *(x[:, :2].tile([1, 2, 1, 1]) for x in (k, v))),
    "flashmask": lambda q, k, v, m: F.flashmask_attention(
        *(x.transpose([0, 2, 1, 3]) for x in (q, k, v)), window_size=1, dropout=0.2
    ),
    "folded": folded,
    "windows": windows,
    "bfloat16": in_bfloat16,
    "into_float16": brought_into_range,
    "out_of_float16": scaled_out_of_range,
}
GROUPS = {"one_key_head": 4, "tiled": 2, "expanded": 2, "interleaved": 2}
LEFT_ALONE = {
    "with_weights": with_weights,
    "other_axis": lambda q, k, v, m: F.softmax(scores(q, k), -2) @ v,
    "float64": lambda q, k, v, m: F.softmax(scores(q, k), dtype="float64").astype("float32") @ v,
    "factor_by_key": lambda q, k, v, m: F.softmax(scores(q, k) * m) @ v,
    "negated": lambda q, k, v, m: F.softmax(p.where(m > 0, scores(q, k), m)) @ v,
    "scaled_fill": lambda q, k, v, m: F.softmax(p.where(m > 0, scores(q, k), -2.0) * 0.5) @ v,
    "dropped_rows": lambda q, k, v, m: F.dropout(F.softmax(scores(q, k)), 0.4, axis=[0, 1, 2]) @ v,
    "mixed_rows": lambda q, k, v, m: (
        F.softmax(scores(q, k).reshape([2, 4, 7, 5])).reshape([2, 4, 5, 7]) @ v
    ),
    "no_gradient": without_gradient_of_scores,
}


def operands(shapes=SHAPES):
    generator = np.random.default_rng(0)
    return [p.to_tensor(generator.normal(size=x), "float32", stop_gradient=False) for x in shapes]


def results(function, tensors):
    p.seed(5)
    (y,) = function(*tensors)
    grads = gradients([y.square().sum()], tensors)
    return [None if x is None else x.numpy() for x in (y, *grads)]


def assert_alike(found, expected, tolerance=1e-4):
    for x, wanted in zip(found, expected, strict=True):
        assert (x is None) == (wanted is None)
        if x is not None:
            np.testing.assert_allclose(x, wanted, 0, tolerance * np.nanmax(np.abs(wanted)))


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("name", RECOGNISED | LEFT_ALONE)
def test_spellings(name, is_known, request):
    if is_known and not request.config.getoption("--thorough"):
        pytest.skip("needs --thorough")

    def function(*tensors):
        return [(RECOGNISED | LEFT_ALONE)[name](*tensors)]

    shapes = SHAPES
    if not is_known and name not in ("einsum", "windows"):
        shapes = (-1, 4, -1, 8), (-1, 4, -1, 8), (-1, 4, -1, 6), (-1, 1, -1, -1)
    metas = {str(n): Meta(shape, p.float32) for n, shape in enumerate(shapes)}
    program = with_blocked_attention(trace(function, metas))
    verify(program)
    blocked = [op for op in program.block.ops if op.definition.label == "blocked_attention"]
    assert [op.attrs["groups"] for op in blocked] == [GROUPS.get(name, 1)] * (name in RECOGNISED)
    with using(tuned=False):
        found, expected = (results(x, operands()) for x in (Interpreter(program), function))
    assert_alike(found, expected, 0.1 if name.endswith("float16") else 1e-4)


def grouped_attention(q, k, v, m):
    return [F.scaled_dot_product_attention(q, k, v, m, 0.2, is_causal=True)]


LARGE = (2, 40, 4, 8), (2, 50, 2, 8), (2, 50, 2, 6), (2, 1, 1, 50)


def in_a_window(q, k, v, m):
    """The first keys are too few for some queries to see any."""
    options = {"causal": True, "window_size": 5, "dropout": 0.2, "return_softmax_lse": True}
    mixed, normalisers = F.flashmask_attention(q, k[:, :30], v[:, :30], **options)
    return [mixed[..., 0].transpose([0, 2, 1]) + normalisers.clip(-9)]


@pytest.mark.parametrize("function", [grouped_attention, in_a_window])
def test_a_large_eager_call_gives_what_the_parts_do(function, request):
    if function is in_a_window and not request.config.getoption("--thorough"):
        pytest.skip("needs --thorough")
    with using(tuned=False):
        expected = results(function, operands(LARGE))
    assert_alike(results(function, operands(LARGE)), expected)


def test_short_packed_sequences_are_not_padded_to_a_long_one(monkeypatch):
    edges = np.cumsum([0, 20, 1, 2, 1, 3], dtype="int32")
    packed, limits = operands([(27, 2, 4)] * 3), p.to_tensor(edges)
    monkeypatch.setattr(attention, "_padded", None)
    with using(tuned=False):
        found, _ = attention.flash_attention_v3_varlen(*packed, limits, limits, 20, 20, causal=True)
        for start, end in itertools.pairwise(edges.tolist()):
            alone = F.scaled_dot_product_attention(*(x[start:end] for x in packed), is_causal=True)
            assert_alike([found[start:end].numpy()], [alone.numpy()])


def test_mixed_precision_runs_in_blocks_too(amp_on_cpu, monkeypatch):
    layer, (x,) = p.nn.MultiHeadAttention(16, 2, dropout=0.2), operands([(2, 40, 16)])
    with p.amp.auto_cast(dtype="bfloat16"), p.no_grad():
        p.seed(1)
        with using(tuned=False):
            expected = layer(x)
        p.seed(1)
        monkeypatch.setattr(attention, "_in_parts", None)
        found = layer(x)
    assert found.dtype is expected.dtype
    assert_alike([found.astype("float32").numpy()], [expected.astype("float32").numpy()], 0.03)


def test_second_gradients_go_through_the_decomposition():
    def differentiated(*tensors):
        (y,) = grouped_attention(*tensors)
        return [sum(x.sum() ** 2 for x in gradients([y.sin().sum()], tensors[:3], None, True))]

    def in_float64(*tensors):
        return [differentiated(*(x.astype("float64") for x in tensors))[0].astype("float32")]

    with using(tuned=False):
        found, expected = (results(x, operands(LARGE)) for x in (differentiated, in_float64))
    assert_alike(found, expected, 1e-3)
