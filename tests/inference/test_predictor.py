import gc
import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import piragua
from piragua import fluid, inference, static
from tests.formats.legacy import WEIGHT, Legacy, dense, dense_result

X = np.arange(12, dtype="float32").reshape(4, 3)


@pytest.fixture(params=[False, True], ids=["op_by_op", "compiled"])
def predictor_of(request, tmp_path):
    def create(model):
        config = inference.Config(*model.save(tmp_path / "model"))
        config.switch_ir_optim(request.param)
        return inference.create_predictor(config)

    return create


def predict(predictor, x):
    predictor.get_input_handle("x").copy_from_cpu(x)
    assert predictor.run() is None
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def test_handles_copy_and_stay_valid(predictor_of):
    predictor = predictor_of(dense())
    assert (predictor.get_input_names(), predictor.get_output_names()) == (["x"], ["y"])
    source, result = predictor.get_input_handle("x"), predictor.get_output_handle("y")
    for rows in (X, X[::2, ::-1], X[:0], X.astype(">f4")):
        given = rows.copy()
        source.copy_from_cpu(given)
        given[...] = 0
        predictor.run()
        predictor.try_shrink_memory()
        result.copy_to_cpu()[...] = -1
        assert_allclose(result.copy_to_cpu(), dense_result(rows))
        assert (result.shape(), result.type()) == ([len(rows), 2], inference.DataType.FLOAT32)


def test_run_takes_and_gives_tensors(predictor_of):
    (y,) = predictor_of(dense()).run([piragua.to_tensor(X)])
    assert_allclose(y.numpy(), dense_result(X))


@pytest.mark.parametrize("stays_open", [False, os.name != "nt"])
def test_sizes_may_differ_from_the_declared_even_once_the_files_are_gone(
    predictor_of, tmp_path, monkeypatch, stays_open
):
    monkeypatch.setattr("piragua._src.formats.weights.CAN_STAY_OPEN", stays_open)
    predictor = predictor_of(dense(shape=(1, 3)))
    shutil.rmtree(tmp_path / "model")
    for x in (X[:1], X, X.reshape(2, 2, 3)):
        assert_allclose(predict(predictor, x), dense_result(x))


def test_weights_that_were_overwritten_are_never_mixed_in(predictor_of, tmp_path):
    predictor = predictor_of(dense(shape=(1, 3)))
    (tmp_path / "model/model.pdiparams").write_bytes(dense(weight=-WEIGHT).content()[1] + b"\0")
    for x in (X[:1], X):
        assert_allclose(predict(predictor, x), dense_result(x))


def test_clones_run_side_by_side_and_outlive_the_first(predictor_of):
    first = predictor_of(dense())
    clones, inputs = [first.clone() for _ in range(4)], [X + n for n in range(4)]
    del first
    gc.collect()
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(predict, clones, inputs)), list(map(dense_result, inputs)))


def test_mistakes_are_named_and_the_predictor_goes_on(predictor_of):
    predictor = predictor_of(dense())
    with pytest.raises(ValueError, match="'x' has no data"):
        predictor.run()
    with pytest.raises(RuntimeError, match="run the predictor first"):
        predictor.get_output_handle("y").copy_to_cpu()
    with pytest.raises(ValueError, match=r"its inputs are \['x'\]"):
        predictor.get_input_handle("image")
    with pytest.raises(ValueError, match="must be float32, not float64"):
        predict(predictor, X.astype(float))
    with pytest.raises(ValueError, match="matmul"):
        predict(predictor, X.T)
    assert_allclose(predict(predictor, X), dense_result(X))


def test_every_way_to_name_a_model(tmp_path):
    dense().save(tmp_path)
    program, weights = dense().content()
    in_memory = inference.Config()
    with pytest.raises(ValueError, match="names no model"):
        inference.create_predictor(in_memory)
    in_memory.set_model_buffer(program, len(program), weights, len(weights))
    named = [[tmp_path], [tmp_path / "model"], [tmp_path, "model"], [in_memory]]
    for config in (inference.Config(*arguments) for arguments in named):
        assert_allclose(predict(inference.PredictorPool(config, 2).retrieve(1), X), dense_result(X))


def test_the_predictor_of_paddle_1_carries_sequences(tmp_path):
    model = Legacy()
    model.feed("x", [-1, 3], lod_level=1)
    model.op("sequence_reverse", {"Y": "y"}, X="x")
    model.fetch("y").save(tmp_path)
    predictor = fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig(tmp_path))
    x = fluid.core.PaddleTensor(X.ravel())
    x.shape, x.lod = [4, 3], [[0, 1, 4]]
    (y,) = predictor.run([x])
    assert (y.lod, y.data.float_data()) == (x.lod, X[[0, 3, 2, 1]].ravel().tolist())
    x.lod = [[0, 5]]
    with pytest.raises(ValueError, match="must rise from 0 to 4"):
        predictor.run([x])


def test_a_static_program_is_saved_for_testing_and_loads_again(tmp_path):
    piragua.enable_static()
    try:
        with static.program_guard(static.Program(), static.Program()):
            x, label = static.data("x", [None, 3]), static.data("label", [None, 2])
            layer, executor = piragua.nn.Linear(3, 2), static.Executor()
            y = piragua.nn.functional.dropout(layer(x))
            loss = (y - label).mean()
            executor.run(static.default_startup_program())
            static.save_inference_model(tmp_path / "m", [x], [y], executor)
            with pytest.raises(ValueError, match=r"also depend on \['label'\]"):
                static.save_inference_model(tmp_path / "m", [x], [loss], executor)
            text = static.serialize_program([x], [y])
            weights = static.serialize_persistables([x], [y], executor)
        with static.scope_guard(static.Scope()):
            restored = static.deserialize_program(text)
            with pytest.raises(ValueError, match="no value for the parameter"):
                executor.run(restored, {"x": X}, ["fetch_name_0"])
            static.deserialize_persistables(restored, weights, executor)
            (again,) = executor.run(restored, {"x": X}, ["fetch_name_0"])
        program, names, outputs = static.load_inference_model(tmp_path / "m", executor)
        (found,) = executor.run(program, {names[0]: X}, outputs)
    finally:
        piragua.disable_static()
    expected = X @ layer.weight.numpy() + layer.bias.numpy()
    assert_allclose([found, again], [expected] * 2, 1e-5)
    assert_allclose(
        predict(inference.create_predictor(inference.Config(tmp_path)), X), expected, 1e-5
    )


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 flushes them")
def test_subnormal_weights_count_as_zero_in_a_predictor_and_nowhere_else(tmp_path):
    layer = piragua.nn.Conv2D(16, 16, 1, bias_attr=False)
    layer.weight.set_value(np.full((16, 16, 1, 1), 1e-39, "float32"))
    x = np.full((1, 16, 64, 64), 1e30, "float32")
    piragua.jit.save(layer, tmp_path / "m", [static.InputSpec(x.shape, name="x")])
    config = inference.Config(str(tmp_path / "m.json"), str(tmp_path / "m.pdiparams"))
    assert not predict(inference.create_predictor(config), x).any()
    for call in (layer, piragua.jit.to_static(layer.forward)):  # on the same threads
        assert_allclose(call(piragua.to_tensor(x)).numpy(), 16e-9, rtol=1e-4)
