"""Models that real Paddle has fused or translated give the results of the models they came from."""

import os
import subprocess
from pathlib import Path

import numpy as np

from piragua._src.formats import load_model
from tests.formats.legacy import run
from tests.formats.rows.cases import PADDLE_1
from tests.formats.rows.recording import CASES
from tests.formats.rows.test_rows import check_program, inputs_of

ROOT = Path(__file__).parents[2]
FUSED = (
    *("fused_conv2d", "conv2d_transpose_bias", "fused_matmul", "fc"),
    *("fused_elementwise_add", "fused_elementwise_div", "fused_softplus"),
)
# The translation drops an attribute of these, or their passing on of a LoD.
CHANGED_BY_TRANSLATION = {"matmul.0", "uniform_random.0", "pad.0", "reduce_sum.0"}


def in_paddle(module, folder):
    command = os.environ["PADDLE_PYTHON"], "-m", f"tests.oracle.{module}", folder
    subprocess.run(command, cwd=ROOT, capture_output=True, check=True)


def test_models_saved_after_the_predictors_passes(tmp_path):
    in_paddle("optimised_models", tmp_path)
    met = set()
    for path in sorted(tmp_path.glob("*/results.npz")):
        with np.load(path) as arrays:
            x, *expected = arrays.values()
        model = load_model(path.with_name("_optimized"))
        met.update(model.op_names)
        for result, wanted in zip(run(model.program(), x), expected, strict=True):
            np.testing.assert_allclose(result, wanted, 1e-4, 1e-4, err_msg=str(path), strict=True)
    assert met >= set(FUSED)
    assert met >= {f"onednn_op.{name}" for name in (*FUSED, "fused_conv3d", "fused_transpose")}


def test_legacy_ops_that_paddle_has_translated(tmp_path):
    in_paddle("translate_rows", tmp_path)
    paths, faults = sorted(tmp_path.glob("*.json")), []
    assert len(paths) > 100
    for path in paths:
        if CASES[path.stem].version == PADDLE_1 or path.stem in CHANGED_BY_TRANSLATION:
            continue
        inputs = inputs_of(CASES[path.stem])
        metas = {key: x.meta._replace(lod=(None,) * len(x.meta.lod)) for key, x in inputs.items()}
        try:
            check_program(path.stem, load_model(path).program(metas))
        except (AssertionError, ValueError, TypeError, NotImplementedError) as error:
            faults.append(f"{path.stem}: {error}")
    assert not faults, "\n".join(faults)
