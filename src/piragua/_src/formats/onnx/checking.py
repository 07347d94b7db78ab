"""Checks a file that was written: by ONNX's checker, and against the model in ONNX Runtime."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from piragua._src.dispatch import Array

TOLERANCE = 1e-3  # as a share of an output's largest value


def check_structure(path: str | os.PathLike[str]) -> None:
    """Raise ValueError unless the file is valid, with types and shapes that agree."""
    try:
        onnx.checker.check_model(os.fspath(path), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(f"{path} fails ONNX's checker: {error!s:.600}") from None


def has_runtime() -> bool:
    """Tell whether ONNX Runtime is installed."""
    return importlib.util.find_spec("onnxruntime") is not None


class Session:
    """A file, loaded by ONNX Runtime for the CPU. What that refuses is a ValueError."""

    def __init__(self, path: str | os.PathLike[str], threads: int = 0) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        # Its int8 kernels round the biases too, and without VNNI their sums saturate.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        providers = ["CPUExecutionProvider"]
        try:
            self._session = onnxruntime.InferenceSession(os.fspath(path), options, providers)
        except Exception as error:  # its errors have no base class of their own
            raise ValueError(f"ONNX Runtime cannot load {path}: {error!s:.600}") from None
        self._path = path

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Return the outputs, in order."""
        try:
            return self._session.run(None, {k: np.asarray(x, order="C") for k, x in inputs.items()})
        except Exception as error:
            raise ValueError(f"ONNX Runtime cannot run {self._path}: {error!s:.600}") from None


def differences(names: Sequence[str], found: Sequence[Array], right: Sequence[Array]) -> list[str]:
    """Say how each output differs that does, by more than rounding explains."""
    lines = []
    for name, a, b in zip(names, found, right, strict=True):
        if a.shape != b.shape:
            lines.append(f"{name} has the shape {list(a.shape)}, not {list(b.shape)}")
            continue
        largest = np.abs(b[np.isfinite(b)]).max(initial=0) if b.dtype.kind == "f" else 0
        margin = largest * (20 * TOLERANCE if b.dtype == np.float16 else TOLERANCE)
        if count := np.count_nonzero(~np.isclose(a, b, 0, margin, equal_nan=True)):
            lines.append(f"{name} differs in {count} of {b.size} elements")
    return lines
