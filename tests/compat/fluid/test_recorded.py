"""Layers, control flow and optimizers give what Paddle 1.8.5 gave, under the same names."""

import json
from pathlib import Path

import numpy as np
import pytest

import piragua  # noqa: F401
from tests.compat.fluid import scripts

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())
QUICK = {"growing_cache", scripts.LAYERS[0]}


@pytest.mark.parametrize(
    "key", [x if x in QUICK else pytest.param(x, marks=pytest.mark.thorough) for x in scripts.KEYS]
)
def test_a_script_gives_what_was_recorded(key):
    found, wanted = scripts.run(key), RECORDED[key]
    assert {name: x[:3] for name, x in found.items()} == {name: x[:3] for name, x in wanted.items()}
    for name, summary in wanted.items():
        np.testing.assert_allclose(found[name][3], summary[3], 2e-3, 2e-4, err_msg=name)
