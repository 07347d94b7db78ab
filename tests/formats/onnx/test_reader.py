"""ONNX files as models: finding them, training them, their external data, and bad ones."""

import importlib.util
import os
import random

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import piragua
from piragua._src.formats import load_model, load_program
from piragua._src.inference.entries import CachedModel
from tests.formats.onnx.reading import model_of, noise, predicted, predictor_of
from tests.formats.onnx.test_readers import LOOP, SHAPE_ARITHMETIC

NETWORK = """g (float[N,20] x) => (float[N,16] y) <float half = {0.5}> {
    product = Gemm (x, w, b)
    normed = BatchNormalization (product, scale, b, mean, variance)
    y = Mul (normed, half)
}"""
X, W = noise(3, 20), noise(20, 16)


def network(w=W):
    ones = np.ones(16, np.float32)
    return model_of(NETWORK, w=w, b=ones * 0, scale=ones, mean=ones * 0, variance=ones)


def with_external_data(folder, location="data", **entries):
    model = network()
    (weight,) = (x for x in model.graph.initializer if x.name == "w")
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def assert_multiplies_by(w, path, is_compiled=False):
    (found,) = predicted(predictor_of(path, is_compiled), X)
    np.testing.assert_allclose(found, X @ w / 2, 1e-4, 1e-5)


@pytest.mark.parametrize(("file", "name"), [("m.json", "m.json"), ("m.onnx", "m"), ("m.onnx", "")])
def test_a_model_is_found_and_told_by_its_content(tmp_path, file, name):
    (tmp_path / file).write_bytes(network().SerializeToString())
    assert_multiplies_by(W, tmp_path / name)


def test_a_model_is_fine_tuned_and_saved_as_paddles(tmp_path):
    onnx.save(network(), tmp_path / "model.onnx")
    layer, x = piragua.jit.load(tmp_path / "model.onnx"), piragua.to_tensor(X)
    assert {p.name for p in layer.parameters() if not p.stop_gradient} == {"w", "b", "scale"}
    layer.train()
    before = (layer(x) ** 2).mean()
    before.backward()
    piragua.optimizer.SGD(0.1, layer.parameters()).step()
    after = layer(x)
    assert (after**2).mean() < before
    piragua.jit.save(layer, str(tmp_path / "tuned"))
    np.testing.assert_allclose(piragua.jit.load(tmp_path / "tuned")(x[:2]), after[:2], 1e-5, 1e-6)


def test_constant_nodes_are_the_weights_of_a_model_without_initializers():
    text = (
        "g (float[2] x) => (float[2] y) { w = Constant <value_floats=[1.,2.]> () y = Mul (x, w) }"
    )
    assert load_model(model_of(text).SerializeToString()).wanted["w"].is_trainable


def test_the_cache_notices_changed_external_data(tmp_path):
    path = with_external_data(tmp_path, offset=3)
    for w in (W, W, -W):
        (tmp_path / "data").write_bytes(b"abc" + w.tobytes())
        assert_multiplies_by(w, path, is_compiled=True)


def test_external_data_stays_inside_the_folder(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside"
    folder.mkdir()
    outside.write_bytes(W.tobytes())
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in ("../outside", "..\\outside", outside, "link", "up/outside"):
        with pytest.raises(ValueError, match="outside the model's folder"):
            load_model(with_external_data(folder, location))


def test_a_model_and_its_data_may_be_links_into_one_store(tmp_path):
    stored = with_external_data(tmp_path / "blobs")
    (tmp_path / "blobs" / "1234").write_bytes(W.tobytes())
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.onnx").symlink_to(stored)
    (snapshot / "data").symlink_to(tmp_path / "blobs" / "1234")
    assert_multiplies_by(W, snapshot / "model.onnx")


def test_bad_external_data_is_named(tmp_path):
    path = with_external_data(tmp_path)
    with pytest.raises(FileNotFoundError, match="external data 'data'"):
        load_program(path)
    with pytest.raises(ValueError, match="not a buffer"):
        load_program(path.read_bytes())
    (tmp_path / "data").write_bytes(W.tobytes()[:-4])
    with pytest.raises(ValueError, match="data: it is cut short"):
        load_program(path)
    with pytest.raises(ValueError, match="does not fit"):
        load_program(with_external_data(tmp_path, offset=-1))
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a plain file"):
        load_program(with_external_data(tmp_path, "pipe"))


def test_one_error_lists_all_that_is_not_read():
    text = """g (float[2] x, string[2] s) => (float[2] z) {
        y = own.Strange (x)
        z = Relu <odd=1> (y)
    }"""
    with pytest.raises(NotImplementedError, match=r"own.Strange;.*Relu.odd, tensors of string"):
        load_program(model_of(text).SerializeToString())


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    data = network().SerializeToString()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r"is an ONNX model.*piragua\[onnx\]"):
        load_program(data)


def test_nodes_may_come_in_any_order_but_not_in_a_cycle():
    text = """g (bool c, float[2] x) => (float[2] z) {
        z = If (c) <
            then_branch = a () => (float[2] r) { r = Neg (y) y = Abs (x) },
            else_branch = b () => (float[2] r) { r = Neg (late) }
        >
        late = Relu (x)
        y = Exp (z)
    }"""
    for condition, wanted in ((True, [-1, -2]), (False, [0, -2])):
        (found,) = predicted(predictor_of(model_of(text)), condition, np.float32([-1, 2]))
        assert found.tolist() == wanted
    with pytest.raises(ValueError, match="form a cycle"):
        predictor_of(model_of(text.replace("Relu (x)", "Relu (y)")))


def test_sparse_tensors_share_one_limit(monkeypatch):
    model = model_of("g (float[4] x) => (float[4] y) { y = Sum (x, a, b) }")
    for name, place in (("a", 1), ("b", 3)):
        values, places = from_array(np.float32([5]), name), from_array(np.array([place]))
        model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [4]))
    assert predicted(predictor_of(model), np.ones(4, np.float32))[0].tolist() == [1, 6, 1, 6]
    monkeypatch.setattr("piragua._src.formats.onnx.reader._MAX_DENSE_BYTES", 31)
    with pytest.raises(ValueError, match="sparse tensors come to more than"):
        predictor_of(model)


@pytest.mark.parametrize(
    ("setting", "node", "cause"),
    [
        ("float[100000000]", "Resize (x, , s)", "more than 65536 entries"),
        ("int64[K]", "Reshape (x, s)", "length is not fixed"),
        ("int64[K]", "Unsqueeze (x, s)", "length is not fixed"),
    ],
)
def test_a_setting_needs_a_fixed_and_modest_length(setting, node, cause):
    model = model_of(f"g (float[2] x, {setting} s) => (float[?] y) {{ y = {node} }}")
    with pytest.raises((ValueError, NotImplementedError), match=cause):
        predictor_of(model)


def test_nested_maps_are_not_unrolled():
    text = """g (float[20] x) => (float[?] y) {
        parts = SplitToSequence (x)
        rows = SequenceMap (parts) <body = outer (float[1] a) => (float[?] row) {
            cells = SequenceMap (parts) <body = inner (float[1] b) => (float[1] c) {c = Mul (a, b)}>
            row = ConcatFromSequence <axis=0> (cells)
        }>
        y = ConcatFromSequence <axis=0> (rows)
    }"""
    x, model = noise(20), model_of(text)
    np.testing.assert_allclose(predicted(predictor_of(model), x)[0], np.outer(x, x).ravel())
    assert len(list(load_program(model.SerializeToString()).block.walk())) < 20 * 20


def test_a_warm_predictor_holds_no_copy_of_the_file_and_outlives_it(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(network(), path)
    CachedModel(path, None)
    first, second = CachedModel(path, None), CachedModel(path, None)
    assert not first._text and not first._is_parsed
    with path.open("r+b") as stream:
        path.unlink()
        assert list(first.parsed().inputs) == ["x"]
        stream.write(network(-W).SerializeToString())
    with pytest.raises(ValueError, match="has changed"):
        second.parsed()


def test_a_function_cannot_call_itself_for_ever():
    text = """g (float[3] x) => (float[3] y) { y = own.F (x) }
    <domain: "own", opset_import: ["": 18, "own": 1]> F (a) => (b) { b = own.F (a) }"""
    with pytest.raises(ValueError, match="nested more than 32 deep"):
        load_program(model_of(text).SerializeToString())


def test_functions_cannot_expand_without_bound(monkeypatch):
    monkeypatch.setattr("piragua._src.formats.onnx.reader._MAX_EXPANDED", 100)
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    functions = (
        f"{header} F{n} (a) => (c) {{ b = own.F{n + 1} (a) c = own.F{n + 1} (b) }}"
        for n in range(25)
    )
    text = "g (float[3] x) => (float[3] y) { y = own.F0 (x) }" + "\n".join(functions)
    with pytest.raises(ValueError, match="too many nodes"):
        load_program(model_of(text).SerializeToString())


@pytest.mark.parametrize("text", [LOOP, SHAPE_ARITHMETIC, NETWORK], ids=["loop", "sizes", "layers"])
def test_a_damaged_file_loads_or_gets_a_clear_error(text, request):
    ones = np.ones(16, np.float32)
    weights = dict.fromkeys(["b", "scale", "mean", "variance"], ones) if text is NETWORK else {}
    data = model_of(text.replace("20", "1"), w=noise(1, 16)[:, : 16 if weights else 1], **weights)
    data, chance, refused = data.SerializeToString(), random.Random(0), 0
    for _ in range(150 if request.config.getoption("thorough") else 40):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.choice([0, 1, 2, 7, 127, 255])
        try:
            load_program(bytes(damaged))
        except (ValueError, NotImplementedError, TypeError, IndexError) as error:
            assert "cannot load" in str(error) or "in the op from" in str(error)
            refused += 1
    assert refused
