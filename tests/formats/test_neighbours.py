"""A model gets its own weights, whatever lies beside it and whoever else reads them."""

import concurrent.futures
import json
import os

import numpy as np
import pytest

import piragua as paddle
from piragua._src.formats import load_model, load_program, weights
from piragua._src.formats.saving import METHOD_KEY
from tests.formats.legacy import WEIGHT, dense

SPEC = [paddle.static.InputSpec([1])]


class Scale(paddle.nn.Layer):
    def __init__(self, factor, name="factor"):
        super().__init__()
        start = paddle.nn.initializer.Constant(factor)
        with paddle.utils.unique_name.guard():
            self.factor = self.create_parameter([1], paddle.ParamAttr(name, start))

    def forward(self, x):
        return x * self.factor


class WithInverse(Scale):
    @paddle.jit.to_static(input_spec=SPEC, full_graph=True)
    def inverse(self, x):
        return x / self.factor


def drop_note(file):
    document = json.loads(file.read_text())
    del document["base_code"][METHOD_KEY]
    file.write_text(json.dumps(document))


@pytest.mark.parametrize(("name", "is_ours"), [("factor", True), ("a", True), ("factor", False)])
def test_another_model_is_not_taken_for_a_method(name, is_ours, tmp_path):
    paddle.jit.save(Scale(3, name), tmp_path / "m.best", SPEC)
    paddle.jit.save(WithInverse(2), tmp_path / "m", SPEC)
    for file in () if is_ours else tmp_path.glob("*.json"):
        drop_note(file)
    model, x = paddle.jit.load(tmp_path / "m"), paddle.ones([1])
    assert (model(x).item(), model.inverse(x).item(), len(model.parameters())) == (2, 0.5, 1)
    assert not hasattr(model, "best")
    assert paddle.jit.load(tmp_path / "m.best")(x).item() == 3


def test_methods_may_use_different_weights_of_one_name(tmp_path):
    model = WithInverse(2)
    model.other = Scale(3)
    model.forward = lambda x: model.other(x)
    paddle.jit.save(model, tmp_path / "m", SPEC)
    model, x = paddle.jit.load(tmp_path / "m"), paddle.ones([1])
    assert (model(x).item(), model.inverse(x).item()) == (3, 0.5)


def test_a_method_of_an_earlier_save_is_left_out(tmp_path):
    paddle.jit.save(WithInverse(2), tmp_path / "m", SPEC)
    paddle.jit.save(Scale(5), tmp_path / "m", SPEC)
    model = paddle.jit.load(tmp_path / "m")
    assert model(paddle.ones([1])).item() == 5 and not hasattr(model, "inverse")


def test_files_that_are_named_are_used_beside_a_prefix_too(tmp_path):
    program, _ = dense().save(tmp_path)
    (tmp_path / "other").write_bytes(dense(weight=-WEIGHT).content()[1])
    model = paddle.jit.load(program.with_suffix(""), params_filename="other")
    assert (-WEIGHT).tolist() in [x.tolist() for x in model.parameters()]


@pytest.mark.parametrize(
    ("own", "other", "its_weights"),
    [("a.pdmodel", "__model__", "__params__"), ("a.old", "a.pdmodel", "a.pdiparams")],
)
def test_a_program_without_weights_does_not_borrow_some(own, other, its_weights, tmp_path):
    program, data = dense().content()
    for name, content in {own: program, other: program, its_weights: data}.items():
        (tmp_path / name).write_bytes(content)
    load_program(tmp_path / other)
    with pytest.raises(FileNotFoundError, match="pdiparams"):
        load_program(tmp_path / own)


@pytest.mark.parametrize("kind", ["fork", "thread", "buffer"])
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_reader_is_not_disturbed_by_another(kind, tmp_path, monkeypatch):
    if kind == "fork" and not hasattr(os, "fork"):
        pytest.skip("there is no fork")
    source = dense((-1, 50_000), np.arange(100_000, dtype="float32").reshape(-1, 2))
    source.weight("a", WEIGHT)
    source.op("scale", "unused", X="a")
    model = load_model(*(source.content() if kind == "buffer" else source.save(tmp_path)))
    expected, check = weights.checksum_of(model.weights.read()), weights._check_fits

    def interrupted(*args):
        monkeypatch.setattr(weights, "_check_fits", check)
        if kind != "fork":
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                pool.submit(model.weights.read).result()
        elif child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            try:
                os._exit(weights.checksum_of(model.weights.read()) != expected)
            finally:
                os._exit(1)

    monkeypatch.setattr(weights, "_check_fits", interrupted)
    assert weights.checksum_of(model.weights.read()) == expected


def test_a_loaded_model_keeps_its_methods_under_a_new_spec(tmp_path):
    paddle.jit.save(WithInverse(2.0), tmp_path / "m", SPEC)
    loaded = paddle.jit.load(tmp_path / "m")
    loaded.parameters()[0].set_value(paddle.full([1], 4.0))
    paddle.jit.save(loaded, tmp_path / "m", [paddle.static.InputSpec([None])])
    assert paddle.jit.load(tmp_path / "m").inverse(paddle.ones([1])).item() == 0.25
