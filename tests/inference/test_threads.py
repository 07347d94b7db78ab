"""One predictor in several threads. Each thread is an executor, so a test sets the order."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import piragua as p
from piragua import inference
from piragua._src.inference.exchange import Exchange
from piragua.static import InputSpec


@pytest.fixture(scope="module", params=[False, True], ids=["op_by_op", "compiled"])
def model(request, tmp_path_factory):
    prefix = str(tmp_path_factory.mktemp("threads") / "m")
    specs = [InputSpec([None], name="x"), InputSpec([1], name="y")]
    p.jit.save(p.jit.to_static(lambda x, y: x + y, specs), prefix)
    config = inference.Config(prefix)
    config.switch_ir_optim(request.param)
    return inference.create_predictor(config)


def step(predictor, word):
    """Do "run", feed as in "x=3", or check as in "out=3". An `x` of 3 has 3 elements."""
    name, _, number = word.partition("=")
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    if name == "run":
        predictor.run()
    elif name == "out":
        assert set(output.copy_to_cpu()) == {int(number)}
    elif name == "length":
        assert output.shape() == [int(number)]
    else:
        length = int(number) if name == "x" else 1
        predictor.get_input_handle(name).reshape([length])
        predictor.get_input_handle(name).copy_from_cpu(np.full(length, int(number), "float32"))


STORIES = {
    "requests in step": "a x=1 y=10; b x=2 y=20; a run; b run; a length=1 out=11; b out=22",
    "a second request": "a x=1 y=10 run out=11 x=3; b x=2 y=20 run; a run out=13; b out=22",
    "an input for all": "a y=10; b x=1; c x=2; b run; c run; a y=20; b out=11 x=3 run out=23",
    "runs repeated": "a x=1 y=10; b x=2 y=20; a run run out=11; b run; a run out=11; b out=22",
    "copies repeated": "a x=1 y=10 run; b x=2 y=20 run; a out=11 out=11; b out=22; a out=11",
    "a shape after a copy": "a x=1 y=10 run out=11; b x=2 y=20 run; a length=1",
    "a pipeline": "a x=1 y=10; b run; c out=11; a x=2; b run; c length=2 out=12; a out=12",
    "the feeder warms up": "a x=1 y=10 run x=2; b run; a length=2 out=12",
    "the runner warms up": "a x=1 y=10 run out=11; b x=2; a run out=12 run out=12; b out=12",
    "the fetcher warms up": "a x=1 y=10 run out=11; b x=2 run; a out=12 length=2",
    "each input from a thread": "a x=1 y=10 run; b y=20; a x=2 run out=22",
    "roles that rotate": "a x=1 y=10; b run; c out=11 x=2; a run; b out=12 x=3; c run; a out=13",
    "two threads fetch": "a x=1 y=10 run out=11; b x=2 run; c out=12; a out=12",
    "a runner fetches later": "a x=1 y=10 run; b out=11 x=2 run; a length=2 out=12",
}


@pytest.mark.parametrize("story", STORIES)
def test_each_thread_meets_the_data_that_is_meant_for_it(model, story):
    predictor, threads = model.clone(), {name: ThreadPoolExecutor(1) for name in "abc"}
    for turn in STORIES[story].split(";"):
        name, *words = turn.split()
        for word in words:
            threads[name].submit(step, predictor, word).result()
    for thread in threads.values():
        thread.shutdown()


@pytest.mark.parametrize(
    "story",
    [
        "a x=1 begin end out=1; b x=2 begin end; a out=1; c x=3 begin end; b out=2",
        "a x=1; b begin end; c x=3; a begin end out=1",
        "a x=1; b begin end; a out=1",
    ],
    ids=["copies repeated", "another forgets to feed", "a pipeline"],
)
def test_threads_do_not_disturb_each_other_once_runs_have_overlapped(story):
    exchange, threads = Exchange(1, np.copy), {name: ThreadPoolExecutor(1) for name in "abc"}
    running = {}

    def step(thread, word):
        name, _, number = word.partition("=")
        if name == "x":
            exchange.feed(0, number)
        elif name == "begin":
            running[thread] = exchange.begin_run()
        elif name == "end":
            exchange.end_run(running.pop(thread))
        else:
            assert exchange.fetch(0) == number

    for turn in f"a x=8 begin; b x=9 begin end; a end; {story}".split(";"):
        name, *words = turn.split()
        for word in words:
            threads[name].submit(step, name, word).result()
    for thread in threads.values():
        thread.shutdown()


def test_many_requests_at_once(model):
    def request(number):
        for word in f"x={number} y={number} run length={number} out={2 * number}".split():
            step(model, word)
        (result,) = model.run([p.ones([number]), p.full([1], number, "float32")])
        assert result.tolist() == [number + 1] * number

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(request, range(1, 120)))


def test_an_output_cannot_be_fed(model):
    with pytest.raises(ValueError, match="copy_from_cpu is for inputs"):
        model.get_output_handle(model.get_output_names()[0]).copy_from_cpu(np.ones(1))


@pytest.mark.parametrize("step", [1, -1])
def test_large_arrays_are_copied_whole_and_stay_the_callers(model, step):
    predictor, x = model.clone(), np.arange(300_001, dtype="float32")[::step]
    predictor.get_input_handle("x").copy_from_cpu(x)
    predictor.get_input_handle("y").copy_from_cpu(np.ones(1, "float32"))
    expected, x[:] = x + 1, 0
    predictor.run()
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    first = output.copy_to_cpu()
    output.copy_to_cpu()[:] = 0
    predictor.run()
    assert np.array_equal(first, expected) and np.array_equal(output.copy_to_cpu(), expected)
