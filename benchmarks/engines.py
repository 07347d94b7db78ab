"""How each engine loads a model. Every run takes a NumPy array and returns NumPy arrays."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

Run = Callable[[np.ndarray], list[np.ndarray]]


def paddle_files(folder: Path) -> tuple[str, str]:
    """Return the paths of a model's program and weights."""
    program = folder / "model.json"
    if not program.exists():
        program = folder / "model.pdmodel"
    return str(program), str(folder / "model.pdiparams")


def _paddle(package: str, folder: Path, threads: int, *, onednn: bool) -> Run:
    inference = importlib.import_module(f"{package}.inference")
    config = inference.Config(*paddle_files(folder))
    config.disable_gpu()
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    if onednn:
        config.enable_mkldnn()
    else:
        config.disable_mkldnn()
    predictor = inference.create_predictor(config)
    [source] = map(predictor.get_input_handle, predictor.get_input_names())
    results = [predictor.get_output_handle(name) for name in predictor.get_output_names()]

    def run(array: np.ndarray) -> list[np.ndarray]:
        source.copy_from_cpu(array)
        predictor.run()
        return [result.copy_to_cpu() for result in results]

    return run


def _onnxruntime(folder: Path, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    [source] = session.get_inputs()
    return lambda array: session.run(None, {source.name: array})


def _openvino(folder: Path, threads: int) -> Run:
    sys.modules["openvino_telemetry"] = None  # so that nothing is reported to its maker
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bfloat16 where the CPU has it
        "PERFORMANCE_HINT": "LATENCY",
    }
    model = openvino.Core().compile_model(folder / "model.onnx", "CPU", settings)
    request = model.create_infer_request()
    return lambda array: list(request.infer([array]).values())


@dataclass(frozen=True)
class Engine:
    """A column's title, and the function from a model's folder and a thread count to a run."""

    title: str
    load: Callable[[Path, int], Run]


ENGINES = {
    "piragua": Engine("piragua", partial(_paddle, "piragua", onednn=True)),
    "paddle": Engine("Paddle", partial(_paddle, "paddle", onednn=False)),
    "paddle-onednn": Engine("Paddle, oneDNN", partial(_paddle, "paddle", onednn=True)),
    "onnxruntime": Engine("ONNX Runtime", _onnxruntime),
    "openvino": Engine("OpenVINO", _openvino),
}
