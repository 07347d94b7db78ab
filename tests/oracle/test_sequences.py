"""Real Paddle runs our exports of recurrences and of beam search."""

import numpy as np

import piragua as paddle
from piragua.static import InputSpec
from tests.nn.test_sequences import MAKERS, SPECS, Padded
from tests.oracle.test_saved_models import faults_in_paddle
from tests.recorded.scenarios._nets import normal
from tests.recorded.scenarios.recurrent import beam_search_of


def test_paddle_runs_the_loops(tmp_path):
    decoder, samples = beam_search_of(paddle, "GRUCell"), []

    def search(first):
        return [paddle.nn.dynamic_decode(decoder, first, 5)[0]]

    batch = [normal(3, 4, 2), np.array([4, 1, 2])]
    jobs = {name: (Padded(make()), SPECS, batch) for name, make in MAKERS.items()}
    jobs["search"] = search, [InputSpec([None, 4])], [normal(3, 4)]
    for name, (function, specs, inputs) in jobs.items():
        results = [y.numpy() for y in function(*map(paddle.to_tensor, inputs))]
        named = [InputSpec(spec.shape, spec.dtype, f"x{n}") for n, spec in enumerate(specs)]
        paddle.jit.save(paddle.jit.to_static(function), str(tmp_path / name), named)
        samples.append((tmp_path / name, {f"x{n}": x for n, x in enumerate(inputs)}, results))
    # With oneDNN, the layers give other values; docs/formats.md warns of that.
    assert faults_in_paddle(samples, ["plain"]) == {}
