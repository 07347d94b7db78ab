"""Small ONNX models from text, and their results here and in ONNX Runtime."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

from piragua import inference


def model_of(text: str, opset: int = 18, **weights: Any) -> onnx.ModelProto:
    """Return the model of a graph, and of any functions in the domain `own` after it."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def predictor_of(model: onnx.ModelProto | Path, is_compiled: bool = False) -> Any:
    config = inference.Config(str(model)) if isinstance(model, Path) else inference.Config()
    if not isinstance(model, Path):
        config.set_model_buffer(model.SerializeToString(), model.ByteSize(), b"", 0)
    config.switch_ir_optim(is_compiled)
    return inference.create_predictor(config)


def predicted(predictor: Any, *inputs: Any) -> list[np.ndarray]:
    for name, x in zip(predictor.get_input_names(), inputs, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(np.asarray(x))
    predictor.run()
    return [predictor.get_output_handle(x).copy_to_cpu() for x in predictor.get_output_names()]


def assert_agrees(model: onnx.ModelProto, *runs: list[Any], is_compiled: bool = False) -> None:
    """Check that one predictor gives what ONNX Runtime does, for each list of inputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    predictor = predictor_of(model, is_compiled)
    for inputs in runs:
        feed = dict(zip(predictor.get_input_names(), map(np.asarray, inputs), strict=True))
        for found, wanted in zip(
            predicted(predictor, *inputs), session.run(None, feed), strict=True
        ):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(found, wanted, 1e-4, 1e-5)
