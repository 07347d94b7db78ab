"""The release of Paddle that piragua stands in for, and what it was built with."""

from piragua import __git_commit__
from piragua import __version__ as full_version
from piragua._src.core import gpu as _gpu
from piragua._src.core.process_state import side_effect

major, minor, patch = full_version.split(".")
rc = "0"
is_tagged = True
commit = __git_commit__
with_mkl = "OFF"
# Paddle spells a missing library as the text "False".
cuda_version = cudnn_version = cinn_version = xpu_xre_version = "False"
nccl_version = "0"


def cuda() -> str:
    """Return the version of CUDA, or "False"."""
    if not _gpu.count():
        return cuda_version
    number = _gpu.usable().cuda.runtime.runtimeGetVersion()
    return f"{number // 1000}.{number % 1000 // 10}"


def cudnn() -> str:
    """Return the version of cuDNN, or "False"."""
    return cudnn_version


def cinn() -> str:
    """Return the version of CINN, or "False"."""
    return cinn_version


def xpu() -> str:
    """Return the version of the XPU runtime, or "False"."""
    return xpu_xre_version


def nccl() -> str:
    """Return the version of NCCL, or "0"."""
    return nccl_version


def mkl() -> str:
    """Tell whether MKL is used: "ON" or "OFF"."""
    return with_mkl


@side_effect
def show() -> None:
    """Print the version, and those of the libraries."""
    numbers = {"full_version": full_version, "major": major, "minor": minor, "patch": patch}
    libraries = {library.__name__: library() for library in (cuda, cudnn, nccl, xpu, cinn)}
    for name, value in (numbers | {"rc": rc} | libraries).items():
        print(f"{name}: {value}")
