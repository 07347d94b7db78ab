"""From a Program to native plans: simplify, cut into segments, fuse, and choose kernels."""

from piragua._src.compiler.compiled import compile, uncompiled
from piragua._src.compiler.options import Options
from piragua._src.runtime.executable import Executable

__all__ = ["Executable", "Options", "compile", "uncompiled"]
