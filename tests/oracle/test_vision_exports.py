"""Our export of each vision model runs in real Paddle, and in ONNX Runtime after paddle2onnx."""

import os
import subprocess

import numpy as np
import pytest

import piragua
from piragua.static import InputSpec
from tests.oracle.vision_models import CASES, weights_for

RUN = """
import sys, numpy as np, onnxruntime, paddle, paddle2onnx

prefix = sys.argv[1]
files, images = (f"{prefix}.json", f"{prefix}.pdiparams"), np.load(f"{prefix}.npy")
predictor = paddle.inference.create_predictor(paddle.inference.Config(*files))
np.savez(f"{prefix}.predictor", *[y.numpy() for y in predictor.run([paddle.to_tensor(images)])])
outputs = paddle.utils.flatten(paddle.jit.load(prefix)(paddle.to_tensor(images)))
np.savez(f"{prefix}.layer", *[y.numpy() for y in outputs])
paddle2onnx.export(*files, f"{prefix}.onnx", optimize_tool="None")
session = onnxruntime.InferenceSession(f"{prefix}.onnx")
np.savez(f"{prefix}.runtime", *session.run(None, {"images": images}))
"""


@pytest.mark.parametrize("label", CASES)
def test_export_gives_our_results(label, tmp_path):
    name, options, side = CASES[label]
    model, prefix = getattr(piragua.vision.models, name)(**options), tmp_path / "model"
    model.set_state_dict({key: weights_for(key, x.shape) for key, x in model.state_dict().items()})
    model.eval()
    shape = (1 if name == "LeNet" else 3, side, side)
    images = np.random.default_rng(0).normal(size=(2, *shape)).astype("float32")
    np.save(prefix, images)
    with piragua.no_grad():
        expected = [y.numpy() for y in piragua.utils.flatten(model(piragua.to_tensor(images)))]
    piragua.jit.save(model, prefix, [InputSpec([None, *shape], name="images")])
    subprocess.run([os.environ["PADDLE_PYTHON"], "-c", RUN, prefix], check=True)
    for way in ("predictor", "layer", "runtime"):
        with np.load(f"{prefix}.{way}.npz") as results:
            for result, wanted in zip(results.values(), expected, strict=True):
                np.testing.assert_allclose(result, wanted, 0, 1e-4 * abs(wanted).max(), err_msg=way)
    for file in tmp_path.iterdir():  # together the models take gigabytes
        file.unlink()
