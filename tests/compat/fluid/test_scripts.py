"""What a script for Paddle 1 does around its network: modes, feeding, saving and averaging."""

import pickle

import numpy as np
import pytest
from piragua.fluid import layers

import piragua
from piragua import fluid

ROWS = np.arange(6, dtype="float32").reshape(3, 2)


def started():
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor


def held(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def line():
    return layers.fc(layers.data("x", [2]), 1, param_attr=fluid.initializer.Constant(1.0))


def test_a_first_layer_without_tensors_starts_a_program():
    count = layers.increment(layers.fill_constant([1], "int64", 4))
    assert not piragua.in_dynamic_mode()
    assert ["%d" % started().run(fetch_list=[count])[0] for _ in range(2)] == ["5", "5"]  # noqa: UP031


def test_a_script_that_has_eager_tensors_stays_eager():
    total = layers.reduce_sum(piragua.ones([3]))
    assert (total + layers.ones([1], "float32")).tolist() == [4]


def test_only_programs_from_fluid_have_its_operators():
    assert fluid.data("mask", [None])
    with fluid.program_guard(fluid.Program()), pytest.raises(Exception, match="no value"):
        bool(piragua.static.data("mask", [1]))


def test_eval_turns_off_dropout_only_inside_the_guard():
    with fluid.dygraph.guard():
        x = fluid.dygraph.to_variable(np.ones(50, "float32"))
        assert layers.dropout(x, 0.5).min() == 0
        outer = fluid.dygraph.Sequential(fluid.dygraph.Sequential(fluid.dygraph.Layer()))
        assert (len(outer.sublayers(False)), len(outer.sublayers())) == (1, 2)
        outer.eval()
        assert float(layers.reduce_min(layers.dropout(x, 0.5)).numpy()) == 0.5
        assert type(pickle.loads(pickle.dumps(x[:1].numpy()))) is np.ndarray
    assert type(x[:1].numpy()) is np.ndarray


def test_a_feeder_makes_sequences_and_names_what_does_not_fit():
    feeder = fluid.DataFeeder(
        [layers.data("ids", [1], True, "int64", 1), layers.data("x", [2])], None
    )
    feed = feeder.feed([([1, 2], [0, 1]), ([3], [2, 3])])
    assert (feed["ids"].lod(), feed["ids"].shape()) == ([[0, 2, 3]], [3, 1])
    with pytest.raises(ValueError, match="'x' is"):
        feeder.feed([([1], 5)])


@pytest.mark.thorough
def test_a_reader_feeds_a_clone_until_it_ends():
    reader = layers.py_reader(2, [[-1, 2]], ["float32"])
    total = layers.reduce_sum(layers.read_file(reader))
    reader.decorate_tensor_provider(lambda: [[ROWS], [ROWS[:1].astype("float64")]])
    executor, clone = started(), fluid.default_main_program().clone(for_test=True)
    reader.start()
    assert [executor.run(clone, fetch_list=[total])[0][0] for _ in range(2)] == [15, 1]
    with pytest.raises(fluid.core.EOFException):
        executor.run(clone, fetch_list=[total])


@pytest.mark.thorough
def test_the_batches_of_several_places_run_as_one():
    x = fluid.data("x", [None, 2])
    loader = fluid.io.DataLoader.from_generator([x], 2)
    loader.set_sample_generator(lambda: zip(ROWS), 1, places=fluid.cpu_places(2))
    program = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel()
    assert [started().run(program, feed, [x])[0].tolist() for feed in loader()] == [
        [[0, 1], [2, 3]]
    ]


@pytest.mark.thorough
@pytest.mark.parametrize("filename", [None, "all"])
def test_a_checkpoint_resumes_the_weights_and_the_schedule(tmp_path, filename):
    rate = layers.piecewise_decay([2], [0.1, 0.5])
    fluid.optimizer.Momentum(rate, 0.9).minimize(layers.mean(line()))
    executor, test = started(), fluid.default_main_program().clone(for_test=True)
    executor.run(feed={"x": ROWS})
    fluid.io.save_persistables(executor, tmp_path, filename=filename)
    executor.run(feed={"x": ROWS})
    later = held("fc_0.w_0")
    started()
    fluid.io.load_persistables(executor, tmp_path, fluid.default_startup_program(), filename)
    executor.run(test, {"x": ROWS})
    rates = [executor.run(feed={"x": ROWS}, fetch_list=[rate])[0][0]]
    np.testing.assert_array_equal(held("fc_0.w_0"), later)
    rates.append(executor.run(feed={"x": ROWS}, fetch_list=[rate])[0][0])
    np.testing.assert_allclose(rates, [0.1, 0.5])


def test_a_checkpoint_that_lacks_a_variable_changes_nothing(tmp_path):
    line()
    fluid.io.save_params(executor := started(), tmp_path)
    (tmp_path / "fc_0.b_0").unlink()
    fluid.global_scope().find_var("fc_0.w_0").get_tensor().set(np.zeros((2, 1), "float32"))
    with pytest.raises(FileNotFoundError, match=r"fc_0\.b_0"):
        fluid.io.load_params(executor, tmp_path)
    assert not held("fc_0.w_0").any()


@pytest.mark.parametrize("filename", [None, "params"])
def test_a_model_for_inference_loads_again(tmp_path, filename):
    guess, executor = layers.dropout(line(), 0.5), started()
    fluid.io.save_inference_model(tmp_path, ["x"], [guess], executor, params_filename=filename)
    with fluid.scope_guard(fluid.Scope()):
        program, names, results = fluid.io.load_inference_model(tmp_path, executor, None, filename)
        assert executor.run(program, {names[0]: ROWS}, results)[0].tolist() == [[0.5], [2.5], [4.5]]


@pytest.mark.thorough
def test_a_model_average_covers_the_last_window_and_the_present_one():
    fluid.optimizer.SGD(1.0).minimize(layers.mean(line()))
    average, executor = fluid.optimizer.ModelAverage(1.0, 2, 2), started()
    for _ in range(5):
        executor.run(feed={"x": ROWS})
    with average.apply(executor):
        assert held("fc_0.b_0").tolist() == [-4]
    assert held("fc_0.b_0").tolist() == [-5]


@pytest.mark.thorough
def test_a_test_clone_of_a_loop_drops_nothing():
    rnn, steps = layers.StaticRNN(), layers.data("x", [2])
    with rnn.step():
        rnn.step_output(layers.dropout(rnn.step_input(layers.unsqueeze(steps, 1)), 0.5))
    clone = fluid.default_main_program().clone(for_test=True)
    np.testing.assert_array_equal(started().run(clone, {"x": ROWS}, [rnn()])[0][:, 0], ROWS / 2)


def test_dygraph_resumes_its_layer_and_its_schedule(tmp_path):
    def made():
        with fluid.unique_name.guard():
            layer, rate = fluid.dygraph.Linear(2, 1), fluid.dygraph.PiecewiseDecay([1], [1, 2], 0)
            return layer, fluid.optimizer.Momentum(rate, 0.5, layer.parameters())

    def step(layer, optimizer):
        loss = layers.mean(layer(fluid.dygraph.to_variable(ROWS)))
        loss.backward()
        optimizer.minimize(loss)
        layer.clear_gradients()

    with fluid.dygraph.guard():
        step(*(first := made()))
        for part in first:
            fluid.save_dygraph(part.state_dict(), str(tmp_path / "m"))
        for part, state in zip(second := made(), fluid.load_dygraph(tmp_path / "m"), strict=True):
            part.set_dict(state)
        step(*second)
        assert (second[0].bias.item(), second[1].current_step_lr()) == (-4, 2)


def test_metrics_add_up_and_reset():
    chances, labels = np.array([[0.9, 0.1], [0.4, 0.6], [0.6, 0.4], [0.2, 0.8]]), [0, 0, 1, 1]
    area, both = fluid.metrics.Auc("auc"), fluid.metrics.CompositeMetric()
    both.add_metric(fluid.metrics.Precision())
    both.add_metric(fluid.metrics.Recall())
    area.update(chances, labels)
    both.update(chances[:, 1] + 0.2, labels)
    assert (area.eval(), both.eval()) == (0.75, [2 / 3, 1])
    area.reset()
    assert area.eval() == 0


@pytest.mark.thorough
def test_a_data_set_feeds_lines_of_slots(tmp_path, capsys):
    ids, x = layers.data("ids", [1], True, "int64", 1), layers.data("x", [2])
    total = layers.sequence_pool(layers.cast(ids, "float32"), "sum") + x
    (tmp_path / "part").write_text("2 1 2 2 0.5 1\n1 7 2 0 0\n")
    dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
    dataset.set_use_var([ids, x])
    dataset.set_filelist([tmp_path / "part"])
    dataset.load_into_memory()
    started().train_from_dataset(None, dataset, None, 1, False, [total], ["total"], 1)
    assert capsys.readouterr().out == "total [[3.5 4. ]\n [7.  7. ]]\n"
    (tmp_path / "part").write_text("2 1 2 2 0.5\n")
    with pytest.raises(ValueError, match="lacks values for x"):
        dataset.load_into_memory()


@pytest.mark.thorough
def test_the_profiler_times_a_block(capsys):
    with fluid.dygraph.guard(), fluid.profiler.profiler("CPU"):
        layers.tanh(layers.ones([2], "float32"))
    assert "tanh" in capsys.readouterr().out


@pytest.mark.thorough
def test_a_network_that_is_built_twice_is_fetched_by_the_first_ones_names():
    def built(program, is_training):
        with fluid.program_guard(program), fluid.unique_name.guard():
            guess = layers.dropout(line(), 0.5) if is_training else line()
            return layers.mean(guess) * 2

    loss, _ = built(fluid.Program(), True), built(test := fluid.Program(), False)
    assert [x[0] for x in started().run(test, {"x": ROWS}, [loss, loss.name])] == [10, 10]


def test_a_helper_makes_parameters_and_runs_ops_of_training():
    with fluid.dygraph.guard():
        x, helper = (
            fluid.dygraph.to_variable(ROWS - 2),
            fluid.layer_helper.LayerHelper("own", act="relu"),
        )
        assert helper.append_activation(helper.append_bias_op(x))[:, 1].tolist() == [0, 1, 3]
        helper = fluid.dygraph.Layer()._helper
        cost = helper.create_variable_for_type_inference("float32")
        inputs = {"Emission": x[None] * 0, "Transition": layers.zeros([4, 2], "float32")}
        inputs |= {
            "Label": layers.zeros([1, 3], "int64"),
            "Length": [layers.ones([1], "int64") * 3],
        }
        helper.append_op("linear_chain_crf", inputs, {"LogLikelihood": cost})
        assert cost.item() == pytest.approx(np.log(8))


@pytest.mark.thorough
def test_tokens_may_be_fewer_than_declared():
    vectors = layers.embedding(layers.data("ids", [8, 1], dtype="int64"), [5, 2])
    assert (vectors.shape, layers.fc(vectors, 3).shape) == ([-1, 8, 2], [-1, 3])
    feed, rows = {"ids": np.ones((2, 4, 1), "int64")}, layers.reshape(vectors, [0, 0, 1, 2])
    assert started().run(feed=feed, fetch_list=[rows])[0].shape == (2, 4, 1, 2)


@pytest.mark.thorough
def test_a_clone_goes_on_from_the_variables_of_its_source():
    x = layers.data("x", [2])
    with fluid.program_guard(clone := fluid.default_main_program().clone()):
        total = layers.reduce_sum(layers.reshape(x, [0, 1, 2])) + x * 2 + layers.layer_norm(x)
    np.testing.assert_allclose(started().run(clone, {"x": ROWS}, [total])[0][0], [14, 18], 1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(("width", "columns"), [(128, 1), (1, 128)])
def test_a_product_keeps_its_sequences_beside_an_array_of_mixed_ones(width, columns):
    x, start = layers.data("x", [width], lod_level=1), layers.zeros([1], "int64")
    mixed = layers.array_write(
        x, start + 1, layers.array_write(layers.ones([1, width], "float32"), start)
    )
    sums = layers.sequence_pool(layers.mul(x, layers.ones([width, columns], "float32")), "sum")
    feed = {"x": fluid.create_lod_tensor(np.ones((3, width), "float32"), [[1, 2]], None)}
    assert started().run(None, feed, [sums, mixed])[0][:, 0].tolist() == [width, 2 * width]
