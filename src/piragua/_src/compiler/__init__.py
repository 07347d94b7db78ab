"""From a Program to native plans: simplify, cut into segments, fuse, and choose kernels."""

from piragua._src.compiler.compiled import Executable, compile
from piragua._src.compiler.options import Options

__all__ = ["Executable", "Options", "compile"]
