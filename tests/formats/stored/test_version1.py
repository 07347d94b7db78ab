"""Files of format version 1 open, whole, in every release."""

import argparse
import collections
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import piragua as paddle
from tests.formats.stored.version1 import write
from tests.formats.stored.version1.write import DTYPES, FLOAT8, VALUES, X

FOLDER = Path(write.__file__).parent
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
LINEAR = X @ np.float32(VALUES).T / 4 + [1, -1]


def check_tensors(state, dtypes):
    assert sorted(state) == sorted(dtypes)
    for dtype, tensor in state.items():
        assert tensor.dtype == getattr(paddle, dtype)
        found = tensor.astype("complex128" if "complex" in dtype else "float32")
        assert found.tolist() == (np.array(VALUES, bool).tolist() if dtype == "bool" else VALUES)


@pytest.mark.parametrize("protocol", [2, 4])
def test_state_dicts(protocol):
    check_tensors(paddle.load(FOLDER / f"protocol{protocol}.pdparams"), (*DTYPES, "complex128"))


def test_safetensors_and_records():
    check_tensors(paddle.load(FOLDER / "all.safetensors"), DTYPES + FLOAT8)
    check_tensors({"bfloat16": paddle.load(FOLDER / "record.pdtensor")}, ["bfloat16"])


def test_float8_in_a_pickle_has_its_bits_but_no_dtype():
    state = paddle.load(FOLDER / "float8.pdparams")
    check_tensors({dtype: bits.view(dtype) for dtype, bits in state.items()}, FLOAT8)


def test_nested_containers():
    state = paddle.load(FOLDER / "nested.pdparams")
    assert type(state["model"]) is collections.OrderedDict
    check_tensors(state["model"], ["bfloat16", "int64"])
    array = state["plain"].pop(6)
    assert (type(array), array.tolist()) == (np.ndarray, [0, 1])
    assert state["plain"] == [1, 2.5, "text", b"bytes", None, {3}, 4, paddle.bfloat16]
    assert state["args"] == argparse.Namespace(rate=0.5)


@pytest.mark.parametrize("run", [*(f"{x}-float32" for x in write.OPTIMIZERS), "AdamW-bfloat16"])
def test_optimizers_resume(run):
    name, dtype = run.split("-")
    layer, state = write.linear(dtype), paddle.load(FOLDER / f"optimizers/{run}.pdopt")
    optimizer = write.optimizer_for(name, layer)
    layer.set_state_dict(state["model"])
    optimizer.set_state_dict(state["optimizer"])
    assert_allclose(write.step(layer, optimizer), EXPECTED[run], rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_sharded_checkpoints_resume(dtype):
    layer = write.linear(dtype)
    optimizer = write.optimizer_for("AdamW", layer)
    state = {"model": layer.state_dict(), "optimizer": optimizer, "step": 0}
    paddle.distributed.load_state_dict(state, FOLDER / f"sharded-{dtype}")
    assert state["step"] == 2
    assert_allclose(write.step(layer, optimizer), EXPECTED[f"AdamW-{dtype}"], rtol=1e-5)


def test_a_checkpoint_of_two_ranks_is_joined():
    (weight,) = paddle.distributed.load_merged_state_dict(FOLDER / "sharded-two-ranks").values()
    assert (weight.dtype, weight.astype("float32").tolist()) == (paddle.bfloat16, VALUES)


def test_generators_go_on_from_their_states():
    """A key gives other numbers than in the first release, so its draws are not compared."""
    paddle.seed(7)
    paddle.rand([3])
    expected = paddle.rand([3]).tolist(), paddle.randn([3]).tolist()
    state = paddle.load(FOLDER / "random.pdopt")
    paddle.set_rng_state(state["paddle"])
    assert (paddle.rand([3]).tolist(), paddle.randn([3]).tolist()) == expected
    stream = np.random.RandomState()
    stream.set_state(state["numpy"])
    assert stream.rand() == EXPECTED["numpy"]


@pytest.mark.parametrize(("rows", "term", "factor"), [(slice(2), 1, 32), (slice(1, 2), -1, 64)])
def test_a_model_with_a_branch_a_loop_and_a_second_method(rows, term, factor):
    model, x = paddle.jit.load(FOLDER / "looping/model"), paddle.to_tensor(X[rows])
    assert_allclose(model(x), (LINEAR[rows] + term) * factor)
    assert_allclose(model.embed(x), LINEAR[rows])
    assert len(model.parameters()) == 2


def test_a_bfloat16_model():
    y = paddle.jit.load(FOLDER / "bfloat16/model")(paddle.to_tensor(X).astype("bfloat16"))
    assert y.dtype == paddle.bfloat16
    assert_allclose(y.astype("float32"), LINEAR)


def test_a_convolutional_model_in_a_predictor():
    config = paddle.inference.Config(str(FOLDER / "convolution"))
    x = paddle.arange(40.0).reshape([2, 1, 4, 5]).sin()
    (y,) = paddle.inference.create_predictor(config).run([x])
    assert_allclose(y, EXPECTED["convolution"], rtol=1e-5)


def test_static_programs():
    paddle.enable_static()
    try:
        with paddle.static.scope_guard(paddle.static.Scope()):
            executor, program, _, _, loss = write.static_training()
            paddle.static.load(program, FOLDER / "static/training")
            losses = [float(executor.run(program, {"x": X}, [loss])[0]) for _ in range(3)]
            prefix = FOLDER / "static/inference"
            program, (name,), outputs = paddle.static.load_inference_model(prefix, executor)
            assert_allclose(executor.run(program, {name: X}, outputs)[0], X / 2)
    finally:
        paddle.disable_static()
    assert_allclose(losses, EXPECTED["static"], rtol=1e-5)
