"""`recompute`, and the named streams of random numbers that it restores."""

import tracemalloc

import pytest

import piragua
from piragua import nn
from piragua.distributed import fleet

recompute, tracker = fleet.utils.recompute, fleet.meta_parallel.get_rng_state_tracker()


def call(function, *args, **kwargs):
    return function(*args, **kwargs)


def test_gradients_of_every_order_see_the_same_random_numbers():
    def gradients(run):
        piragua.seed(1)
        tracker.reset()
        tracker.add("mine", 2)
        layer, x = nn.Linear(8, 8), piragua.rand([4, 8])

        def inner(x, *, scales):
            with tracker.rng_state("mine"):
                x = nn.functional.dropout(x)
            return nn.functional.dropout(layer(x)).tanh() * scales[0]

        loss = run(lambda x: run(inner, x, scales=[layer.bias + 1]).exp(), x).sum()
        (first,) = piragua.grad(loss, layer.weight, create_graph=True)
        (first**2).sum().backward()
        return [x.tolist() for x in (first, layer.weight.grad, layer.bias.grad, piragua.rand([]))]

    assert gradients(recompute) == gradients(call)
    tracker.reset()


def test_it_keeps_only_the_arguments():
    layers, x = nn.Sequential(*(nn.Tanh() for _ in range(16))), piragua.ones([50_000])
    x.stop_gradient = False

    def held(run):
        tracemalloc.start()
        y = run(x)
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return round(size / 200_000), piragua.grad(y, x)[0][0].item()

    held(layers)
    plain, again = held(layers), held(lambda x: recompute(layers, x))
    parts = held(lambda x: fleet.recompute.recompute_sequential({"segments": 4}, layers, x))
    assert (plain[0], again[0]) == (16, 1) and 1 < parts[0] < 8
    assert plain[1] == again[1] == parts[1]


def test_a_function_that_changes_is_refused():
    x, steps = piragua.ones([2]), [piragua.exp]
    x.stop_gradient = False
    y = recompute(lambda x: steps[0](x), x)
    steps[0] = lambda x: x.exp().exp()
    with pytest.raises(RuntimeError, match="something else"):
        y.backward()


def test_a_named_stream_of_random_numbers_is_apart_from_the_global_one():
    piragua.seed(5)
    expected = [piragua.rand([]).item() for _ in range(2)]
    before, found = piragua.get_rng_state(), []
    tracker.add("mine", 5)
    for _ in range(2):
        with tracker.rng_state("mine"):
            found.append(piragua.rand([]).item())
    tracker.reset()
    assert (found, piragua.get_rng_state()) == (expected, before)
