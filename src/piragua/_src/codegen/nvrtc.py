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


def capabilities() -> list[int]:
    """Return the compute capabilities that NVRTC knows, such as 90."""
    return list(importlib.import_module("cuda.bindings.nvrtc").nvrtcGetSupportedArchs()[1])


def architecture_for(capability: int) -> str:
    """Return what to compile for. A GPU that is newer than NVRTC gets PTX, for its driver."""
    known = capabilities()
    if capability in known:
        return f"sm_{capability}"
    if capability < min(known):
        raise RuntimeError(
            f"this GPU has compute capability {capability / 10}, but the installed NVRTC starts at "
            f"{min(known) / 10}: CUDA 12, in 'piragua[cuda]', serves older GPUs than CUDA 13"
        )
    return f"compute_{max(x for x in known if x < capability)}"


def compiled(source: str, architecture: str) -> bytes:
    """Return machine code for such as "sm_90" or PTX for "compute_90", from the cache if it can."""
    nvrtc = importlib.import_module("cuda.bindings.nvrtc")
    # As on a CPU, operators never fuse by themselves.
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17", b"--fmad=false"]
    key = hashlib.sha256(f"{nvrtc.nvrtcVersion()} {options} {source}".encode()).hexdigest()
    code = cache.KERNELS.read(key)
    if code is None:
        code = _compile(nvrtc, source, options, architecture.startswith("compute_"))
        cache.KERNELS.write(key, code)
    return code


def _compile(nvrtc: Any, source: str, options: list[bytes], is_ptx: bool) -> bytes:
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC failed: {log[:-1].decode(errors='replace').strip()}")
        if is_ptx:  # it ends with the zero that the driver needs
            code = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
            nvrtc.nvrtcGetPTX(program, code)
        else:
            code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
            nvrtc.nvrtcGetCUBIN(program, code)
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
