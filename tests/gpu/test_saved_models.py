"""With `--thorough`, saved models through a GPU predictor.

Those that real Paddle saved are in ../shared, or in the folder that PIRAGUA_GPU_MODELS names.
"""

import os
import pathlib

import numpy as np
import pytest

import piragua
from piragua import inference
from tests.gpu.conftest import IS_REAL

NAMED = os.environ.get("PIRAGUA_GPU_MODELS")
MODELS = pathlib.Path(NAMED or pathlib.Path(__file__).parents[3] / "shared/fixtures/models")
NAMES = sorted({path.parent.name for path in MODELS.glob("*/case*.npz")})
ZOO = "resnet18 resnext50_32x4d mobilenet_v2 mobilenet_v3_small shufflenet_v2_x0_5 squeezenet1_1"


@pytest.fixture(autouse=True)
def thorough(request):
    if not request.config.getoption("thorough"):
        pytest.skip("it needs --thorough")


def check(folder, is_optimised):
    config = inference.Config(str(folder))
    config.enable_use_gpu(100)
    config.switch_ir_optim(is_optimised)
    predictor = inference.create_predictor(config)
    for case in map(np.load, sorted(folder.glob("case*.npz"))):
        for number, name in enumerate(predictor.get_input_names()):
            handle = predictor.get_input_handle(name)
            handle.copy_from_cpu(case[f"in{number}"])
            if f"in{number}_lod" in case:
                handle.set_lod([case[f"in{number}_lod"].tolist()])
        predictor.run()
        for number, name in enumerate(predictor.get_output_names()):
            found = predictor.get_output_handle(name).copy_to_cpu()
            np.testing.assert_allclose(found, case[f"out{number}"], 1e-3, 1e-4, strict=True)


def test_there_are_models_from_paddle():
    if not (NAMED or MODELS.is_dir()):
        pytest.skip("no model that Paddle saved was run: set PIRAGUA_GPU_MODELS to their folder")
    assert NAMES, f"{MODELS} has no folder with a model and its cases"


@pytest.mark.parametrize("is_optimised", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_it_gives_paddles_outputs(name, is_optimised, cupy):
    check(MODELS / name, is_optimised)


@pytest.mark.parametrize("name", ["LeNet", *(ZOO.split() if IS_REAL else ())])
def test_a_model_of_the_zoo_gives_the_cpus_outputs(name, cupy, tmp_path):
    piragua.seed(0)
    net, path = getattr(piragua.vision.models, name)().eval(), str(tmp_path / "net")
    images = piragua.randn([2, 1, 28, 28] if name == "LeNet" else [2, 3, 96, 96])
    piragua.jit.save(net, path, [piragua.static.InputSpec([None, *images.shape[1:]])])
    config = inference.Config(path)
    config.enable_use_gpu(100)
    (found,), expected = inference.create_predictor(config).run([images]), net(images).numpy()
    assert found.is_cuda
    np.testing.assert_allclose(found.numpy(), expected, 0, 1e-3 * np.abs(expected).max())
