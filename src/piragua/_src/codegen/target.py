"""The machines that code is generated for."""

from __future__ import annotations

import ctypes
import functools
import os
import pathlib
import sys
from typing import Any, NamedTuple

from piragua._src.codegen import protection
from piragua._src.core.dtypes import DType
from piragua._src.core.numpy_versions import extension_module


class Target(NamedTuple):
    """An instruction set, and the sizes that kernels take their tiles from."""

    name: str
    triple: str
    cpu: str  # LLVM's name for the oldest processor that has the instructions
    vector_bytes: int
    registers: int
    level2_bytes: int = 512 << 10
    extras: tuple[str, ...] = ()  # the dot products of narrow numbers that it has
    device: int | None = None  # the number of a GPU
    has_fast_division: bool = False  # whether 64-bit integers divide about as fast as 32-bit ones

    @property
    def is_gpu(self) -> bool:
        """Whether it is one of those that `cuda` gives."""
        return self.device is not None

    @property
    def converts_float16(self) -> bool:
        """Whether it has instructions that convert float16 to float32 and back."""
        return self.name != "sse2"

    @property
    def cache_budget(self) -> int:
        """How many bytes a kernel may expect to find again in the core's own cache."""
        return min(self.level2_bytes, 1 << 20) // 2

    @property
    def precisions(self) -> frozenset[str]:
        """Those of "bfloat16" and "int8" that it has dot products for."""
        return frozenset(_DOT_PRODUCTS[self.name][extra] for extra in self.extras)

    def lanes(self, dtype: DType) -> int:
        """Return how many elements a vector holds. Narrow types count as 32 bits."""
        return self.vector_bytes // max(dtype.itemsize, 4)


TARGETS = {
    target.name: target
    for target in (
        Target("avx512", "x86_64-unknown-linux-gnu", "x86-64-v4", 64, 32),
        Target("avx2", "x86_64-unknown-linux-gnu", "x86-64-v3", 32, 16),
        Target("sse2", "x86_64-unknown-linux-gnu", "x86-64", 16, 16),
        Target("neon", "aarch64-unknown-linux-gnu", "generic", 16, 32),
    )
}
# For each target, LLVM's names of its optional dot products, and what they multiply.
_DOT_PRODUCTS = {
    "avx512": {
        "avx512bf16": "bfloat16",
        "avx512vnni": "int8",
        "amx-bf16": "bfloat16",
        "amx-int8": "int8",
    },
    "avx2": {"avxvnni": "int8"},
    "neon": {"bf16": "bfloat16", "dotprod": "int8", "i8mm": "int8"},
}
# Where Linux tells of those on ARM: the key of `getauxval`, and the bit.
_ARM_CAPABILITIES = {"dotprod": (16, 20), "i8mm": (26, 13), "bf16": (26, 14)}
_AVX2 = {"avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_LINUX_NAMES = {
    "abm": "lzcnt",
    "bmi1": "bmi",
    "amx_bf16": "amx-bf16",
    "amx_int8": "amx-int8",
    "avx512_bf16": "avx512bf16",
    "avx512_vnni": "avx512vnni",
    "avx_vnni": "avxvnni",
    "sha_ni": "sha",
}


@functools.cache
def available() -> dict[str, Target]:
    """Return the targets that this machine can run, the fastest first."""
    triple, features = _as_linux_tells() or _as_llvm_tells()
    if triple.startswith("x86_64"):
        needs = {"avx512": _AVX512, "avx2": _AVX2, "sse2": set()}
        names = [name for name, needed in needs.items() if needed <= features]
    else:
        names = ["neon"] if triple.startswith(("aarch64", "arm64")) else []
    if not (features >= _DOT_PRODUCTS["avx512"].keys() and _is_granted_amx()):
        features = features - {"amx-bf16", "amx-int8"}
    # Ice Lake brought both the SHA instructions and the fast divider. Every Zen has both too.
    traits = {"triple": triple, "has_fast_division": "sha" in features, **_cache_sizes()}
    extras = {name: sorted(features.intersection(_DOT_PRODUCTS.get(name, ()))) for name in names}
    return {name: TARGETS[name]._replace(extras=tuple(extras[name]), **traits) for name in names}


def _is_granted_amx() -> bool:
    """Ask Linux to let this process, and its forks, use the matrix registers."""
    arch_prctl, request_permission, tile_data = map(ctypes.c_long, (158, 0x1023, 18))
    if sys.platform != "linux":
        return False
    return bool(ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data) == 0)


def _as_llvm_tells() -> tuple[str, set[str]]:
    """Return this process's triple, and the processor's features."""
    from llvmlite import binding

    triple = binding.get_process_triple()
    if triple.startswith("aarch64") and sys.platform == "linux":
        return triple, _arm_features()
    features = binding.get_host_cpu_features() if triple.startswith("x86_64") else {}
    return triple, {name for name, is_present in features.items() if is_present}


def _arm_features() -> set[str]:
    read = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return {name for name, (key, bit) in _ARM_CAPABILITIES.items() if read(key) >> bit & 1}


def _as_linux_tells() -> tuple[str, set[str]] | None:
    """Do as `_as_llvm_tells` on x86-64 Linux, without the time that loading LLVM takes."""
    if sys.platform != "linux" or os.uname().machine != "x86_64" or sys.maxsize < 1 << 32:
        return None
    try:
        with open("/proc/cpuinfo") as file:
            line = next(line for line in file if line.startswith("flags"))
        seen = extension_module().__cpu_features__
    except (AttributeError, OSError, StopIteration):
        return None
    features = {_LINUX_NAMES.get(name, name) for name in line.split()[2:]}
    # Under an emulator the file tells of the real processor. NumPy has asked the emulated one.
    if any((name.lower() in features) != seen.get(name) for name in ("AVX2", "AVX512F")):
        return None
    return TARGETS["sse2"].triple, features


def host() -> Target | None:
    """Return the target that `PIRAGUA_ISA` names, or else the fastest, if code can run here."""
    wanted = os.environ.get("PIRAGUA_ISA", "").strip().lower()
    if wanted and wanted not in available():
        choices = ", ".join(available())
        raise ValueError(f"PIRAGUA_ISA is {wanted!r}, but this machine runs only: {choices}")
    if not protection.lets_code_run():
        return None
    return available()[wanted] if wanted else next(iter(available().values()), None)


def cuda(device: int = 0) -> Target:
    """Return an NVIDIA GPU. They all get the same source, which is compiled when it is loaded."""
    return Target("cuda", "nvptx64-nvidia-cuda", "", 16, 255, device=device)


def plainest() -> Target:
    """Return the target for code that does not use vectors."""
    return list(available().values())[-1]


def _cache_sizes() -> dict[str, Any]:
    found = {}
    for folder in pathlib.Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        level, size = (_first_words(folder / name) for name in ("level", "size"))
        if level == ["2"] and size:
            found["level2_bytes"] = int(size[0].removesuffix("K")) << 10
    return found


def _first_words(path: pathlib.Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
