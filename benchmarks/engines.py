"""How each engine loads a model. A run takes its inputs in the order of their names."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

Run = Callable[..., list[np.ndarray]]


def paddle_files(folder: Path) -> tuple[str, str]:
    """Return the paths of a model's program and weights."""
    program = folder / "model.json"
    if not program.exists():
        program = folder / "model.pdmodel"
    return str(program), str(folder / "model.pdiparams")


def _paddle(package: str, folder: Path, threads: int, precision: str, *, onednn: bool) -> Run:
    inference = importlib.import_module(f"{package}.inference")
    files = paddle_files(folder)
    config = inference.Config(*files if Path(files[0]).exists() else [str(folder / "model.onnx")])
    config.disable_gpu()
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    if onednn:
        config.enable_mkldnn()
    else:
        config.disable_mkldnn()
    if precision != "float32":
        getattr(config, f"enable_mkldnn_{precision}")()
    predictor = inference.create_predictor(config)
    sources = [predictor.get_input_handle(name) for name in sorted(predictor.get_input_names())]
    results = [predictor.get_output_handle(name) for name in predictor.get_output_names()]

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        for source, array in zip(sources, arrays, strict=True):
            source.copy_from_cpu(array)
        predictor.run()
        return [result.copy_to_cpu() for result in results]

    return run


def _onnxruntime(folder: Path, threads: int, precision: str) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # In int8 this fusion makes a Gemm that runs in floats, where a MatMul would not.
    disabled = ["MatMulAddFusion"] if precision == "int8" else []
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", options, ["CPUExecutionProvider"], disabled_optimizers=disabled
    )
    names = sorted(source.name for source in session.get_inputs())
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def _openvino(folder: Path, threads: int, precision: str) -> Run:
    sys.modules["openvino_telemetry"] = None  # so that nothing is reported to its maker
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        # The default is bfloat16 where the CPU has it, even for the floats of an int8 model.
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    source = folder / "model.onnx"
    if not source.exists():  # it reads Paddle's legacy format too
        source = folder / "model.pdmodel"
    model = openvino.Core().compile_model(source, "CPU", settings)
    request = model.create_infer_request()
    sources = sorted(model.inputs, key=lambda source: source.node.friendly_name)

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        return list(request.infer(dict(zip(sources, arrays, strict=True))).values())

    return run


@dataclass(frozen=True)
class Engine:
    """A column's title, and the function from a folder, a thread count and a precision to a run."""

    title: str
    load: Callable[[Path, int, str], Run]
    precisions: tuple[str, ...]
    avx2: dict[str, str] | None = None  # the variables that hold it to AVX2, if any can


PRECISIONS = ("float32", "bfloat16", "int8")
# From oneDNN's "CPU Dispatcher Control" and OpenVINO's "Max ISA cap". ONNX Runtime has no such
# switch, and Paddle has none for its own kernels, which with oneDNN do little of the work.
_ONEDNN_AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}

ENGINES = {
    "piragua": Engine(
        "piragua", partial(_paddle, "piragua", onednn=True), PRECISIONS, {"PIRAGUA_ISA": "avx2"}
    ),
    "paddle": Engine("Paddle", partial(_paddle, "paddle", onednn=False), ("float32",)),
    "paddle-onednn": Engine(
        "Paddle, oneDNN", partial(_paddle, "paddle", onednn=True), ("float32", "int8"), _ONEDNN_AVX2
    ),
    "onnxruntime": Engine("ONNX Runtime", _onnxruntime, ("float32", "int8")),
    "openvino": Engine(
        "OpenVINO", _openvino, PRECISIONS, _ONEDNN_AVX2 | {"OV_CPU_MAX_ISA": "AVX2"}
    ),
}
