"""Turns a Program into native code."""

from piragua._src.compiler.compiled import CompiledProgram

__all__ = ["CompiledProgram"]
