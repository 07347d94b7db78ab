"""ONNX files. This module needs no `onnx` package; call `require_onnx` before importing others."""

import importlib.util


def require_onnx(purpose: str) -> None:
    """Raise an error that says what to install, if `onnx` is not there to serve `purpose`."""
    if importlib.util.find_spec("onnx") is None:
        message = f"{purpose} needs the package onnx: pip install 'piragua[onnx]'"
        raise ModuleNotFoundError(message, name="onnx")
