"""From a Program to native plans: simplify, cut into segments, fuse, and choose kernels."""

from piragua._src.compiler.compiled import CompiledProgram

__all__ = ["CompiledProgram"]
