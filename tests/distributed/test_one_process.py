"""`distributed` where there is one process."""

import pytest

import piragua
from piragua import distributed


def test_collectives_have_one_member():
    distributed.init_parallel_env()
    x, gathered = piragua.to_tensor([1.0, 2.0]), []
    distributed.all_reduce(x, distributed.ReduceOp.MAX)
    distributed.all_gather(gathered, x)
    x.zero_()
    assert [part.tolist() for part in gathered] == [[1, 2]]
    assert (distributed.get_rank(), distributed.ParallelEnv().nranks) == (0, 1)
    with pytest.raises(ValueError, match="src"):
        distributed.broadcast(x, 1)


def test_data_parallel_keeps_the_keys_of_its_layer():
    layer = piragua.nn.Linear(2, 2)
    wrapped = piragua.DataParallel(layer)
    assert list(wrapped.state_dict()) == ["weight", "bias"]
    assert wrapped(piragua.eye(2)).tolist() == layer.weight.tolist()


def test_several_processes_are_refused(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    for call in (distributed.init_parallel_env, lambda: piragua.DataParallel(piragua.nn.ReLU())):
        with pytest.raises(NotImplementedError, match="one process"):
            call()


def test_a_named_stream_of_random_numbers_is_apart_from_the_global_one():
    tracker = distributed.fleet.meta_parallel.get_rng_state_tracker()
    piragua.seed(5)
    expected = [piragua.rand([]).item() for _ in range(2)]
    before, found = piragua.get_rng_state(), []
    tracker.add("mine", 5)
    for _ in range(2):
        with tracker.rng_state("mine"):
            found.append(piragua.rand([]).item())
    tracker.reset()
    assert (found, piragua.get_rng_state()) == (expected, before)
