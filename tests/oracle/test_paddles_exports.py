"""We run what real Paddle saves, and get its results."""

import os
import subprocess
from pathlib import Path

import numpy as np

from piragua._src.formats import load_program
from tests.formats.legacy import run


def test_the_rarer_ops_of_paddles_exports(tmp_path):
    script = Path(__file__).with_name("export_calls.py")
    subprocess.run([os.environ["PADDLE_PYTHON"], script, tmp_path], capture_output=True, check=True)
    paths = sorted(tmp_path.glob("*.npz"))
    assert len(paths) > 30
    for path in paths:
        with np.load(path) as arrays:
            x, *expected = arrays.values()
        results = run(load_program(path.with_suffix(".json")), x)
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, 1e-4, 1e-5, err_msg=path.stem, strict=True)
