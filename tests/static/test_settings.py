"""Static mode in threads, the seeds of Programs, and options."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import piragua
from piragua import static
from piragua._src.dispatch.tracer import Tracer
from piragua.nn import functional as F


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_a_thread_starts_in_the_mode_that_was_chosen_last(main):
    assert in_a_thread(lambda: piragua.ones([1]).block.program) is main
    with piragua.base.dygraph.guard():
        assert in_a_thread(piragua.in_dynamic_mode)
    in_a_thread(piragua.disable_static)
    assert not piragua.in_dynamic_mode()
    assert not in_a_thread(piragua.in_dynamic_mode)


def test_a_running_thread_keeps_its_mode():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(piragua.in_dynamic_mode).result()
        piragua.enable_static()
        try:
            assert pool.submit(piragua.in_dynamic_mode).result()
        finally:
            piragua.disable_static()


def test_a_worker_follows_the_default_program(main):
    def owner():
        return piragua.ones([1]).block.program

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(owner).result() is main
        with static.program_guard(other := static.Program()):
            assert pool.submit(owner).result() is other
        assert pool.submit(owner).result() is main


def test_threads_build_their_own_programs_at_once(main):
    inside = threading.Barrier(2, timeout=30)

    def build(_):
        with static.program_guard(own := static.Program(), startup := static.Program()):
            inside.wait()
            y = static.nn.fc(static.data("x", [1, 2]), 1)
            inside.wait()
        return y.block.program is own, len(startup.initial)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(build, range(2))) == [(True, 2)] * 2
    assert main.num_ops() == 0


def test_a_trace_in_one_thread_leaves_others_eager():
    with Tracer().active():
        assert in_a_thread(lambda: piragua.ones([1]).item()) == 1


def seeded_runs(seed, is_cloned=False):
    program, startup, scope = static.Program(), static.Program(), static.Scope()
    program.random_seed = startup.random_seed = seed
    with static.program_guard(program, startup):
        x = piragua.ones([1, 64])
        layers = [static.nn.fc(x, 64, weight_attr=a) for a in (None, static.WeightNormParamAttr())]
        draws = [*layers, F.dropout(x), F.dropout(x), piragua.randn([1, 64])]
    program = program.clone() if is_cloned else program
    static.Executor().run(startup, scope=scope)
    return np.array([static.Executor().run(program, {}, draws, scope=scope) for _ in range(2)])


def test_a_seed_fixes_all_that_a_program_draws(main):
    first, second = runs = seeded_runs(3)
    assert_array_equal(seeded_runs(3), runs)
    assert_array_equal(seeded_runs(3, is_cloned=True), runs)
    assert (seeded_runs(4) != runs).any(-1).all()
    assert (first[2:] != second[2:]).any(-1).all()  # each run drops out anew
    assert len(np.unique(first, axis=0)) == len(first)


def test_running_a_seeded_program_leaves_the_global_generator_alone(main, run):
    main.random_seed = 3
    draw, before = piragua.rand([2]), piragua.get_rng_state()
    run(draw)
    assert piragua.get_rng_state() == before
    with pytest.raises(ValueError, match="random_seed must be an integer"):
        main.random_seed = 0.5


def test_a_normalised_weight_starts_as_its_direction(run):
    attr = static.WeightNormParamAttr(dim=1, name="w")
    weight = static.nn.fc(piragua.eye(3), 2, weight_attr=attr)
    static.Executor().run(static.default_startup_program())
    assert_allclose(*run(weight, "w_v"), rtol=1e-5)


def test_append_backward_covers_what_is_marked_persistable(run):
    marked, plain = static.data("marked", [1]), static.data("plain", [1])
    marked.stop_gradient = plain.stop_gradient = False
    marked.persistable = True
    ((tensor, _),) = static.append_backward((marked * plain).sum())
    assert tensor is marked
    assert_array_equal(run("marked@GRAD", marked=[2], plain=[5]), [[5]])


def test_every_tensor_is_a_variable(main):
    with piragua.base.dygraph.guard():
        assert isinstance(piragua.ones([1]), static.Variable)
    assert isinstance(piragua.ones([1]), static.Variable)
    assert not isinstance(np.ones(1), static.Variable)


REFUSED = {
    "checkpoints": lambda x, ids: static.append_backward(x.sum(), checkpoints=[x]),
    "topk": lambda x, ids: static.auc(x, ids, topk=2),
    "slide_steps": lambda x, ids: static.auc(x, ids, slide_steps=0),
    "is_distributed": lambda x, ids: static.nn.embedding(ids, [4, 2], is_distributed=True),
    "padding": lambda x, ids: static.nn.sequence_conv(x, 2, padding=False),
    "legacy_format": lambda x, ids: static.serialize_program(x, x, legacy_format=True),
    "skip_prune_program": lambda x, ids: static.normalize_program(
        x.block.program, x, x, skip_prune_program=True
    ),
}


@pytest.mark.parametrize("option", REFUSED)
def test_an_option_that_would_do_nothing_is_refused(main, option):
    with pytest.raises(NotImplementedError, match=option):
        REFUSED[option](static.data("x", [2, 2]), static.data("ids", [2, 1], "int64"))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_sparse_table_lets_lazy_adam_leave_unused_rows(run, is_sparse):
    ids = static.data("ids", [1], "int64")
    loss = static.nn.embedding(ids, [2, 1], is_sparse, param_attr="table").sum()
    piragua.optimizer.Adam(0.1, lazy_mode=True).minimize(loss)
    before, after = (run("table", ids=[row])[0][0] for row in (0, 1))
    assert (before == after) == is_sparse


def test_a_scope_can_share_the_memory_of_an_array():
    array, held = np.zeros(2, "float32"), static.Scope().var("x").get_tensor()
    held.set(array, None, zero_copy=True)
    array[0] = 1
    assert_array_equal(held, [1, 0])


def test_a_helper_makes_a_result_without_a_gradient_on_request():
    helper = piragua.base.layer_helper.LayerHelper("relu")
    x = piragua.to_tensor([1.0], stop_gradient=False)
    for stop_gradient in (False, True):
        out = helper.create_variable_for_type_inference(x.dtype, stop_gradient)
        helper.append_op("relu", {"X": x}, {"Out": out})
        assert out.stop_gradient == stop_gradient
