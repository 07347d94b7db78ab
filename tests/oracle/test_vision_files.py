"""Detection ops that Paddle saved, in either format, give what Paddle recorded for them."""

import os
import subprocess

import numpy as np
import pytest

from piragua._src.core import trees
from piragua._src.formats import load_program
from piragua._src.runtime.interpreter import Interpreter
from tests.ops.harness import tensors_of
from tests.recorded.recording import recorded
from tests.recorded.scenarios.detection import CALLS

EXPORT = """
import sys, paddle
from tests.recorded.scenarios.detection import CALLS, Inputs

paddle.enable_static()
for name in sys.argv[2:]:
    with paddle.static.program_guard(paddle.static.Program()):
        x = paddle.static.data("x", [1])
        results = paddle.utils.flatten([x + 1, CALLS[name](paddle.vision.ops, Inputs(paddle))])
        results = [result for result in results if result is not None]
        prefix, executor = f"{sys.argv[1]}/{name}", paddle.static.Executor()
        paddle.static.save_inference_model(prefix, [x], results, executor)
"""


@pytest.fixture(scope="module", params=["1", "0"], ids=["json", "pdmodel"])
def folder(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("detection")
    command = [os.environ["PADDLE_PYTHON"], "-c", EXPORT, path, *CALLS]
    subprocess.run(command, env=os.environ | {"FLAGS_enable_pir_api": request.param}, check=True)
    return path


@pytest.mark.parametrize("name", CALLS)
def test_saved_op_gives_paddles_values(folder, name):
    if name == "psroi_pool" and (folder / f"{name}.pdmodel").exists():
        pytest.skip("Paddle leaves boxes_num out of this file")
    _, *results = Interpreter(load_program(folder / name))(*tensors_of([np.zeros(1, "float32")]))
    expected = [x for x in trees.leaves(recorded("detection")[f"ops[{name}]"][0]) if x is not None]
    found = np.concatenate([result.numpy().ravel() for result in results])
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
