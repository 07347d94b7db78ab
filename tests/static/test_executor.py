import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import piragua
from piragua import static
from piragua.nn import functional as F

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
Y = X @ np.array([[1.0], [-2.0], [0.5]], "float32") + 3


def start():
    static.Executor().run(static.default_startup_program())


def regression():
    x, y = static.data("x", [None, 3]), static.data("y", [None, 1])
    guess = static.nn.fc(x, 1, weight_attr="w", bias_attr="b")
    return guess, ((guess - y) ** 2).mean()


def test_a_run_needs_only_the_inputs_of_what_it_fetches(run):
    x, y = static.data("x", [None, 3]), static.data("y", [2], "int64")
    doubled, shifted = x * 2, y + 1
    assert_array_equal(run(doubled, x=X)[0], X * 2)
    assert_array_equal(run(shifted.name, "y", y=[4, 5]), [[5, 6], [4, 5]])
    with pytest.raises(ValueError, match=r"lacks the inputs \['y'\]"):
        run(shifted, x=X)


def test_a_program_can_grow_between_runs(run):
    x = static.data("x", [None, 3])
    y = x + 1
    assert_allclose(run(y, x=X)[0], X + 1)
    y.scale_(2)
    assert_allclose(run(y, x=X[:1])[0], (X[:1] + 1) * 2)


def test_what_is_fetched_shares_no_memory(run):
    x, fed = static.data("x", [None, 3]), X.copy()
    first, second = run(x, x, x=fed)
    first[:] = 0
    assert_array_equal([fed, second], [X, X])


@pytest.mark.parametrize(
    ("fed", "kind", "words"),
    [
        (X.astype(float), TypeError, "'x' must be float32, not float64"),
        (X.T, ValueError, "'x' must have the shape"),
        ("text", TypeError, "input 'x'"),
    ],
)
def test_a_wrong_feed_is_refused(run, fed, kind, words):
    with pytest.raises(kind, match=words):
        run(static.data("x", [None, 3]) * 2, x=fed)


def test_a_wrong_fetch_is_refused(run):
    with static.program_guard(static.Program()):
        stranger = static.data("x", [1])
    for wanted, words in ((stranger, "not in this Program"), ("nil", "nothing called"), (3, "int")):
        with pytest.raises(ValueError, match=words):
            run(wanted)


def test_a_run_time_error_shows_the_line(run):
    x, y = static.data("x", [None]), static.data("y", [None])
    total = x + y
    line = test_a_run_time_error_shows_the_line.__code__.co_firstlineno + 2
    with pytest.raises(ValueError, match=rf"(?s)broadcast.*test_executor.py, line {line}$"):
        run(total, x=X[0], y=X[:, 0])


def test_training_converges_and_startup_starts_it_again(run):
    _, loss = regression()
    ops, _ = piragua.optimizer.Adam(0.3).minimize(loss)
    piragua.seed(0)
    start()
    losses = [run(loss, ops, x=X, y=Y)[0] for _ in range(120)]
    assert losses[-1] < 1e-3
    assert_allclose(static.global_scope().find_var("b").get_tensor(), [3], atol=0.05)
    piragua.seed(0)
    start()
    assert [run(loss, x=X, y=Y)[0] for _ in range(3)] == losses[:3]


def test_a_schedule_changes_the_rate_between_runs(run):
    weight = static.create_parameter([1], "float32", is_bias=True)
    schedule = piragua.optimizer.lr.StepDecay(1.0, 1, 0.5)
    piragua.optimizer.SGD(schedule).minimize(weight.sum())
    seen = []
    for _ in range(3):
        seen += run(weight)[0].tolist()
        schedule.step()
    assert seen == [-1, -1.5, -1.75]


def test_scopes_train_apart(run):
    _, loss = regression()
    piragua.optimizer.Momentum(0.1).minimize(loss)
    runs = []
    for scope in (static.Scope(), static.Scope(), static.global_scope()):
        with static.scope_guard(scope):
            piragua.seed(0)
            start()
            runs.append([run(loss, x=X, y=Y)[0] for _ in range(3)])
    assert runs[0] == runs[1] == runs[2] and runs[0][2] < runs[0][0]


def test_programs_share_parameters_by_name(run):
    guess, _ = regression()
    start()
    with static.program_guard(other := static.Program(), static.Program()):
        twin, _ = regression()
    static.global_scope().find_var("b").get_tensor().set(np.float32([5]), piragua.CPUPlace())
    assert_array_equal(run(guess, x=X), run(twin, program=other, x=X))
    assert run(twin, program=other, x=X * 0)[0][0] == 5


def test_set_value_acts_at_once(main, run):
    counter = static.create_global_var([1], 0, "int64", persistable=True)
    counter.add_(piragua.ones([1], "int64"))
    counter.set_value(np.array([10]))
    assert [run(counter)[0] for _ in range(2)] == [11, 12]
    with pytest.raises(ValueError, match="must be int64"):
        main.set_state_dict({counter.name: np.zeros(2)})
    assert static.Executor().run(fetch_list=[counter], use_prune=True)[0] == 13
    assert main.state_dict()[counter.name].item() == 12


@pytest.mark.parametrize("after_minimize", [False, True])
def test_a_clone_for_testing_neither_learns_nor_drops_out(main, run, after_minimize):
    x = static.data("x", [None, 3])
    normed = static.nn.batch_norm(x, momentum=0.5, moving_mean_name="mean")
    out = F.dropout(normed, 0.5, mode="downscale_in_infer")
    clone = None if after_minimize else main.clone().clone(for_test=True)
    piragua.optimizer.SGD(0.0).minimize(out.sum())
    clone = clone or main.clone(for_test=True)
    assert (run(out, x=X)[0] == 0).any()
    mean, variance = X.mean(0) / 2, X.var(0) / 2 + 0.5
    for fetched in (out, out.name):
        expected = (X - mean) / np.sqrt(variance + 1e-5) / 2
        assert_allclose(run(fetched, program=clone, x=X)[0], expected, atol=1e-5)
    assert "random" not in str(clone) and "set_parameter" not in str(clone)


def test_append_backward(run):
    guess, loss = regression()
    pairs = static.append_backward(loss)
    assert [parameter.name for parameter, _ in pairs] == ["w", "b"]
    guessed, by_weight, by_bias = run(guess, pairs[0][1], "b@GRAD", x=X, y=Y)
    assert_allclose(by_weight, X.T @ (guessed - Y) / 4, 1e-5)
    assert_allclose(by_bias, [2 * (guessed - Y).mean()], 1e-5)
    assert [x.name for x, _ in static.append_backward(loss, no_grad_set={"w"})] == ["b"]
    assert static.append_backward(loss, ["w"], {guess}) == []


def test_gradients_of_gradients(run):
    x, unused = static.data("x", [None, 3]), static.data("unused", [1])
    x.stop_gradient = unused.stop_gradient = False
    first, nothing = static.gradients(x**3, [x, unused], [x])
    assert nothing is None
    assert_allclose(run(first, *static.gradients(first, x), x=X), [3 * X**3, 9 * X**2], 1e-5)


def test_an_array_is_fetched_as_a_list(run):
    x = static.data("x", [None, 3])
    array = piragua.tensor.create_array("float32", [x])
    array.append(x[:1])
    assert [part.shape for part in run(array, x=X)[0]] == [(8, 3), (1, 3)]


def test_a_moving_average_is_applied_and_restored(main, run):
    weight = static.create_parameter([1], "float32", is_bias=True)
    piragua.optimizer.SGD(1.0).minimize(-weight.sum())
    average = static.ExponentialMovingAverage(0.5)
    average.update()
    run(), run()
    with average.apply(static.Executor()):
        assert_allclose(weight.numpy(), [(0.25 * 1 + 0.5 * 2) / 0.75])
    assert weight.item() == 2


def test_labels_may_lack_their_last_axis(run):
    assert run(static.data("y", [None, 1]) + 0, y=Y[:, 0])[0].shape == (8, 1)


def test_the_tensor_module_is_also_a_function():
    assert piragua.tensor.add(piragua.tensor([1], "int32"), 2).tolist() == [3]


def test_a_clone_for_testing_reaches_into_loops(main, run):
    def body(i, v):
        return i + 1, F.dropout(static.nn.batch_norm(v, epsilon=3.0))

    variables = [piragua.zeros([], "int64"), static.data("x", [None, 3])]
    _, y = static.nn.while_loop(lambda i, _: i < 2, body, variables)
    clone = main.clone(for_test=True)
    for _ in range(2):
        assert_allclose(run(y, program=clone, x=X)[0], X / 4, 1e-6)


def test_each_run_of_a_startup_program_draws_from_the_current_seed(run):
    weight = piragua.nn.Linear(3, 4).weight
    drawn = []
    for seed in (1, 2, 1):
        piragua.seed(seed)
        start()
        drawn += run(weight * 1)
    assert_array_equal(drawn[0], drawn[2])
    assert (drawn[0] != drawn[1]).all()


def test_a_startup_program_runs_the_last_initializer_of_a_parameter(run):
    weight = piragua.nn.Linear(3, 4).weight
    piragua.nn.initializer.Constant(7)(weight)
    start()
    assert_array_equal(run(weight * 1)[0], np.full((3, 4), 7))


def test_the_tensor_class_makes_an_eager_tensor_in_static_mode(run):
    x, offsets = static.data("x", [2]), piragua.Tensor(np.float32([1, 2]))
    assert_array_equal(offsets.numpy(), [1, 2])
    assert_array_equal(run(x + offsets, x=np.float32([1, 1]))[0], [2, 3])


def test_a_tensor_of_a_branch_cannot_be_an_output_of_a_model(main):
    x, inner = static.data("x", [1]), []
    static.nn.cond(x > 0, lambda: inner.append(x + 1))
    with pytest.raises(ValueError, match="inside a loop or a branch"):
        static.serialize_program([x], inner)
