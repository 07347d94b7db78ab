"""With `--thorough`, the models that real Paddle saved in ../shared, through a GPU predictor."""

import pathlib

import numpy as np
import pytest

from piragua import inference

MODELS = pathlib.Path(__file__).parents[3] / "shared" / "fixtures" / "models"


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


@pytest.mark.parametrize("is_optimised", [False, True])
@pytest.mark.parametrize("name", sorted({path.parent.name for path in MODELS.glob("*/case*.npz")}))
def test_it_gives_paddles_outputs(name, is_optimised, cupy, request):
    if not request.config.getoption("thorough"):
        pytest.skip("it needs --thorough")
    check(MODELS / name, is_optimised)
