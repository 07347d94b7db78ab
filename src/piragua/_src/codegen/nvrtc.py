"""From CUDA C to a GPU's machine code. That needs NVRTC, but no GPU."""

from __future__ import annotations

import hashlib
import importlib
from typing import Any

from piragua._src.codegen import cache


def is_installed() -> bool:
    """Tell whether NVRTC and its bindings can be loaded."""
    try:
        importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
    except (ImportError, RuntimeError):
        return False
    return True


def cubin(source: str, architecture: str) -> bytes:
    """Return `source` compiled for an architecture such as "sm_90", from the cache if it can.

    CuPy's own compiler would flush subnormal numbers to zero.
    """
    nvrtc = importlib.import_module("cuda.bindings.nvrtc")
    # As on a CPU, operators never fuse by themselves.
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17", b"--fmad=false"]
    key = hashlib.sha256(f"{nvrtc.nvrtcVersion()} {options} {source}".encode()).hexdigest()
    code = cache.KERNELS.read(key)
    if code is None:
        code = _compile(nvrtc, source, options)
        cache.KERNELS.write(key, code)
    return code


def _compile(nvrtc: Any, source: str, options: list[bytes]) -> bytes:
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC failed: {log[:-1].decode(errors='replace').strip()}")
        code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, code)
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
