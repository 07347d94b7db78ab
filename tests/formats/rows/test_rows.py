"""Legacy ops give what Paddle 1.8, 2.6 or 3.3 gave."""

import json

import numpy as np
import pytest

from piragua._src.compiler import compile
from piragua._src.core.dtypes import as_dtype
from piragua._src.core.meta import Meta
from piragua._src.dispatch import wrap
from piragua._src.formats import load_program
from piragua._src.runtime.interpreter import Interpreter
from tests.formats.legacy import Legacy
from tests.formats.rows import fused_cases, newer_cases  # noqa: F401  (they add to CASES)
from tests.formats.rows.cases import CASES, Rows, normal
from tests.formats.rows.recording import RECORDED, holds_array

PADDLES = json.loads(RECORDED.read_text())


def add(model, op):

    # The builder takes a name in capitals for a slot, which here it need not be.
    model.op(op.kind, op.outputs, **{name.lower(): x for name, x in op.attrs.items()})
    for stored, name in zip(model.block.ops[-1].attrs, op.attrs, strict=True):
        stored.name = name
    for slot, names in op.inputs.items():
        model.block.ops[-1].inputs.add(parameter=slot, arguments=names)


def inputs_of(case):
    return {
        key: wrap(array, Meta(array.shape, as_dtype(array.dtype), lod=lod))
        for key, (array, lod) in case.feeds.items()
    }


@pytest.mark.parametrize("name", CASES)
def test_row(name):
    case, model = CASES[name], Legacy(CASES[name].version)
    for key, (array, lod) in case.feeds.items():
        shape = (-1, *array.shape[1:]) if lod or not model.feeds else array.shape
        model.feed(key, shape, array.dtype, len(lod))
    for key in {key for op in case.ops for key in op.outputs.get("Out", ()) if holds_array(key)}:
        model.declare(key, kind=13)
    for op in case.ops:
        add(model, op)
    check_program(name, load_program(*model.fetch(*case.ops[-1].compared).content()))


def check_program(name, program):
    case = CASES[name]
    inputs = list(map(inputs_of(case).get, program.inputs()))
    results = Interpreter(program)(*inputs)
    if program.has_lod():
        for ours, theirs in zip(compile(program)(*inputs), results, strict=True):
            np.testing.assert_allclose(ours._array, theirs._array, 1e-4, 1e-5, strict=True)
            assert ours.meta == theirs.meta
    if case.expected:
        expected = case.expected(*[x.array for x in case.feeds.values()])
        expected = [x if isinstance(x, Rows) else (x, ()) for x in expected]
    else:
        expected = [(np.array(x, kind).reshape(dims), lod) for kind, dims, lod, x in PADDLES[name]]
    for result, (array, lod) in zip(results, expected, strict=True):
        np.testing.assert_allclose(result._array, array, 1e-4, 1e-5, strict=True)
        # Where the op also gives counts, or has nothing to divide, we attach no LoD.
        if lod and (result.meta.lod or any(x.lod for x in case.feeds.values())):
            assert list(map(list, result.meta.lod)) == list(lod)


@pytest.mark.parametrize("reverse", [False, True])
def test_recurrent_runs_its_block_on_each_step(reverse):
    model, x, first = Legacy(), normal(4, 2, 3), normal(2, 3)
    model.feed("x", [-1, -1, 3])
    model.feed("first", [-1, 3])
    top = model.open_block("recurrent", ex_states=["old"], states=["new"], reverse=reverse)
    top.ops[-1].inputs.add(parameter="inputs", arguments=["x"])
    top.ops[-1].inputs.add(parameter="initial_states", arguments=["first"])
    top.ops[-1].outputs.add(parameter="outputs", arguments=["y"])
    model.op("elementwise_add", "new", X="x", Y="old")
    model.op("rnn_memory_helper", "y", X="new", dtype=5)
    model.block, order = top, slice(None, None, -1 if reverse else 1)
    (y,) = model.fetch("y").run(x, first)
    np.testing.assert_allclose(y, first + x[order].cumsum(0)[order], atol=1e-5)


def test_a_dynamic_rnn_runs_as_a_loop():
    model, x = Legacy(), normal(6, 2)
    model.feed("x", [-1, 2], lod_level=1)
    model.declare("sums", kind=13)
    model.op("lod_rank_table", "table", X="x")
    model.op("max_sequence_len", "count", RankTable="table")
    model.op("lod_tensor_to_array", "steps", X="x", RankTable="table")
    model.op("fill_constant", "i", shape=[1], dtype=3, value=0.0)
    model.op("read_from_array", "first", X="steps", I="i")
    model.op("fill_zeros_like", "memory", X="first")
    model.op("less_than", "more", X="i", Y="count")
    top = model.open_block("while", Condition="more")
    model.op("read_from_array", "now", X="steps", I="i")
    model.op("shrink_rnn_memory", "kept", X="memory", I="i", RankTable="table")
    model.op("elementwise_add", "memory", X="kept", Y="now")
    model.op("write_to_array", "sums", X="memory", I="i")
    model.op("increment", "i", X="i", step=1.0)
    model.op("less_than", "more", X="i", Y="count")
    model.block = top
    model.op("array_to_lod_tensor", "y", X="sums", RankTable="table")
    (y,) = model.fetch("y").run(wrap(x, Meta(x.shape, as_dtype(x.dtype), lod=((0, 1, 4, 6),))))
    expected = np.concatenate([part.cumsum(0) for part in np.split(x, [1, 4])])
    np.testing.assert_allclose(y, expected, atol=1e-6)


def test_an_assertion_is_checked_on_each_run():
    model = Legacy()
    model.feed("holds", [1], "bool")
    model.op("assert", {}, Cond="holds", Data="holds", summarize=20)
    assert model.fetch("holds").run(np.array([True]))[0]
    with pytest.raises(ValueError, match="an assertion in the model"):
        model.run(np.array([False]))


def test_a_fill_takes_the_exact_form_of_its_value():
    model, exact = Legacy(), {"value": 2.0**24, "str_value": str(2**24 + 1)}
    model.feed("x", [-1])
    model.op("fill_constant_batch_size_like", "y", Input="x", shape=[-1], dtype=3, **exact)
    assert model.fetch("y").run(normal(2))[0].tolist() == [2**24 + 1] * 2


def test_a_huge_number_of_priors_is_refused():
    model, sizes = Legacy(), {"fixed_sizes": [1.0], "fixed_ratios": [1.0], "densities": [1 << 20]}
    model.feed("x", [1, 1, 2, 2])
    model.op("density_prior_box", {"Boxes": "y"}, Input="x", Image="x", variances=[1.0], **sizes)
    with pytest.raises(ValueError, match="1 to 4096 boxes"):
        load_program(*model.fetch("y").content())


def test_a_huge_number_of_power_steps_is_refused():
    model = Legacy()
    model.feed("w", [2, 2])
    model.feed("u", [2])
    model.op("spectral_norm", "y", Weight="w", U="u", V="u", dim=0, power_iters=1 << 30, eps=0.1)
    with pytest.raises(ValueError, match="at most 1000"):
        load_program(*model.fetch("y").content())
