"""How many threads this process should use: what it was told, within what the system gives it."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from piragua._src.core import ranks
from piragua._src.core.errors import require, require_count
from piragua._src.core.process_state import side_effect, state_query

__all__ = ["get_num_threads", "set_num_threads"]

_VARIABLE = "PIRAGUA_NUM_THREADS"
_PROCESS, _CPUS = "/proc/self", "/sys/devices/system/cpu"
_chosen: int | None = None  # by `set_num_threads`


class Budget(NamedTuple):
    """Numbers of threads, the caller included."""

    default: int  # for all work that has no setting of its own, together
    most: int  # that can run at once, and so the limit on every setting

    def granted(self, wanted: int | None) -> int:
        """Return how many threads work gets that asks for `wanted`, or for nothing."""
        return min(wanted or self.default, self.most)


@functools.cache
def budget() -> Budget:
    """Return this process's budget, which is worked out on first use."""
    most = min(len(_allowed_cpus()), _quota())
    return Budget(min(_chosen or _from_environment() or core_count(), most), most)


def recount() -> None:
    """Have the next use of the budget read the affinity, the quota and the variables again."""
    budget.cache_clear()


if hasattr(os, "register_at_fork"):  # a server's worker may be given other cores
    os.register_at_fork(after_in_child=recount)


@side_effect
def set_num_threads(count: int) -> None:
    """Have generated code use at most `count` threads, in this process and those that it forks.

    Call it early: code that is compiled already keeps its work cut for the earlier number.
    """
    global _chosen
    _chosen = require_count("the number of threads", count)
    recount()


@state_query
def get_num_threads() -> int:
    """Return how many threads generated code uses, unless a predictor has its own setting."""
    return budget().default


def _from_environment() -> int | None:
    if text := os.environ.get(_VARIABLE, "").strip():
        require(text.isdecimal() and int(text) > 0, _VARIABLE, text, "a whole number from 1")
        return int(text)
    # OpenMP has a number for each level of nesting, and ignores what it cannot read.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else None


def core_count() -> int:
    """Return how many physical cores the affinity and the quota leave to this process."""
    # The hardware threads of a core share its vector units, which one of them keeps busy.
    cores = {
        _text(_CPUS, f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in _allowed_cpus()
    }
    return min(len(cores), _quota())


def _allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _quota() -> int:
    """Return how many CPUs' time the tightest cgroup allows, shared among a machine's ranks."""
    cpus = float(len(_allowed_cpus()) * ranks.local_size())
    for folder in _cgroups():
        words = _text(folder, "cpu.max").split() or [
            _text(folder, f"cpu.cfs_{name}_us") for name in ("quota", "period")
        ]
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            cpus = min(cpus, int(words[0]) / int(words[1]))
    return math.ceil(cpus / ranks.local_size())


def _cgroups() -> Iterator[str]:
    """Yield the folders of this process's cgroup and its parents, in either version's hierarchy."""
    paths = {}  # by the type of the file system
    for line in _text(_PROCESS, "cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            paths["cgroup2"] = path
        elif "cpu" in controllers.split(","):
            paths["cgroup"] = path
    for kind, path in paths.items():
        mounts = [(place, os.path.relpath(path, root).split("/")) for root, place in _mounts(kind)]
        above = [mount for mount in mounts if ".." not in (*mount[1], *path.split("/"))]
        if not above:  # a namespace hides the way there, and only a mount's top can be seen
            yield from (place for place, _ in mounts)
        for place, levels in above:
            yield from (os.path.join(place, *levels[:depth]) for depth in range(len(levels) + 1))


def _mounts(kind: str) -> Iterator[tuple[str, str]]:
    """Yield the cgroup at which each mount of a hierarchy starts, and the folder where it lies."""
    for line in _text(_PROCESS, "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        options = system.rpartition(" ")[2].split(",")
        if system.partition(" ")[0] == kind and (kind == "cgroup2" or "cpu" in options):
            root, place = map(_unescaped, mount.split()[3:5])
            yield root, place


def _unescaped(path: str) -> str:
    """Linux writes spaces and backslashes in octal, and systemd's names have the latter."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _text(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""
