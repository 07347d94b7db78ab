"""The vision models have Paddle's weights, by name and shape, and give its outputs."""

import os
import pickle
import subprocess

import numpy as np
import pytest

import piragua
from tests.oracle import vision_models


@pytest.fixture(scope="module")
def paddles(tmp_path_factory):
    path = tmp_path_factory.mktemp("vision") / "outcomes"
    subprocess.run([os.environ["PADDLE_PYTHON"], vision_models.__file__, path], check=True)
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("label", vision_models.CASES)
def test_model_matches_paddle(label, paddles):
    layout, spreads, outputs = vision_models.outcome(piragua, *vision_models.CASES[label])
    assert layout == paddles[label][0]
    np.testing.assert_allclose(spreads, paddles[label][1], rtol=0.25)
    for output, wanted in zip(outputs, paddles[label][2], strict=True):
        assert output.shape == wanted.shape
        np.testing.assert_allclose(output, wanted, atol=1e-4 * abs(wanted).max())
