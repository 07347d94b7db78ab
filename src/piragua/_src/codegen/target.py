"""The machines that code is generated for."""

from __future__ import annotations

import functools
import math
import os
import pathlib
from typing import Any, NamedTuple

from piragua._src.core import ranks
from piragua._src.core.dtypes import DType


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

    @property
    def is_gpu(self) -> bool:
        """Whether it is one of those that `cuda` gives."""
        return self.device is not None

    @property
    def cache_budget(self) -> int:
        """How many bytes a kernel may expect to find again in the core's own cache."""
        return min(self.level2_bytes, 1 << 20) // 2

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
_AVX2 = {"avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}


@functools.cache
def available() -> dict[str, Target]:
    """Return the targets that this machine can run, the fastest first."""
    from llvmlite import binding

    triple = binding.get_process_triple()
    if triple.startswith("x86_64"):
        features = {name for name, present in binding.get_host_cpu_features().items() if present}
        needs = {"avx512": _AVX512, "avx2": _AVX2, "sse2": set()}
        names = [name for name, needed in needs.items() if needed <= features]
    else:
        names = ["neon"] if triple.startswith(("aarch64", "arm64")) else []
    found = {name: TARGETS[name]._replace(triple=triple, **_cache_sizes()) for name in names}
    if "avx512" in found:
        extras = tuple(sorted(features & {"avx512bf16", "avx512vnni"}))
        found["avx512"] = found["avx512"]._replace(extras=extras)
    return found


def host() -> Target | None:
    """Return the target that `PIRAGUA_ISA` names, or else the fastest, if there is any."""
    wanted = os.environ.get("PIRAGUA_ISA", "").strip().lower()
    if wanted and wanted not in available():
        choices = ", ".join(available())
        raise ValueError(f"PIRAGUA_ISA is {wanted!r}, but this machine runs only: {choices}")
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


def core_count() -> int:
    """Return how many threads can run at once, given the affinity and a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    root = pathlib.Path("/sys/fs/cgroup")
    quota = _first_words(root / "cpu.max") or [
        *_first_words(root / "cpu/cpu.cfs_quota_us"),
        *_first_words(root / "cpu/cpu.cfs_period_us"),
    ]
    if len(quota) == 2 and quota[0].isdigit():
        return min(cores or 1, math.ceil(int(quota[0]) / int(quota[1]) / ranks.local_size()))
    return cores or 1


def _first_words(path: pathlib.Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
