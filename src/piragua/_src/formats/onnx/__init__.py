"""ONNX files. This module needs no `onnx` package; call `require_onnx` before importing others."""

import importlib.util
import re


def is_onnx(head: bytes) -> bool:
    """Tell by its first bytes whether a file is ONNX: a version, and another field of a model."""
    return re.match(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]", head) is not None


def require_onnx(purpose: str) -> None:
    """Raise an error that says what to install, if `onnx` is not there to serve `purpose`."""
    if importlib.util.find_spec("onnx") is None:
        message = f"{purpose} needs the package onnx: pip install 'piragua[onnx]'"
        raise ModuleNotFoundError(message, name="onnx")
