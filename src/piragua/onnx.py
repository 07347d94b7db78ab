"""Writes models as ONNX files."""

from piragua._src.jit.onnx import export as export

__all__ = ["export"]
