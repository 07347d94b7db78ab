"""Runs ARM kernels between guard pages, in an emulated process."""

import contextlib
import mmap
import shutil
import subprocess
from pathlib import Path

import numpy as np

from piragua._src.codegen import machine
from piragua._src.kernels.schedule import Launch

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
BASE, SIZE = 1 << 36, 1 << 30  # of the shared memory, as the emulated process sees it


def is_installed():
    return bool(shutil.which(COMPILER) and shutil.which(EMULATOR))


class Emulated:
    """Stands in for the harness's `ThisProcess`. Only the pages of buffers can be touched."""

    def __init__(self, process, memory, launches):
        self.process, self.memory, self.used = process, memory, 0
        self.numbers = {id(launch): number for number, launch in enumerate(launches)}

    def fenced(self, count, dtype, at_end):
        size, page = count * dtype.itemsize, mmap.PAGESIZE
        start, inner = self.used + page, -(-size // page) * page
        self.used = start + inner
        print("open", BASE + start, inner, file=self.process.stdin)
        array = self.memory[start + (inner - size if at_end else 0) :][:size]
        array[:] = 0xFF
        return array.view(dtype)

    def address(self, array):
        return BASE + array.ctypes.data - self.memory.ctypes.data

    def address_of(self, subroutine, _):
        print("where", self.numbers[id(subroutine)], file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def call(self, launch, _, *arguments):
        print("call", self.numbers[id(launch)], *arguments, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n", f"{launch.name} crashed"


def launches_of(schedule):
    """Return all that has code: the launches, and the subroutines that they call."""
    launches = [step for step in schedule.launches if isinstance(step, Launch)]
    return [*launches, *(subroutine for x in launches for subroutine in x.subroutines)]


def build(launches, target, folder):
    names = [f"kernel{number}" for number in range(len(launches))]
    for name, launch in zip(names, launches, strict=True):
        source = launch.source(target).replace("@kernel(", f"@{name}(")
        (folder / f"{name}.o").write_bytes(machine.object_code(source, target))
    listed = ", ".join(names)
    (folder / "kernels.h").write_text(f"Kernel {listed}, *kernels[] = {{{listed}}};\n")
    sources = [Path(__file__).with_name("emulated.c"), *(f"{name}.o" for name in names)]
    flags = ["-static", "-I.", f"-DBASE={BASE}", f"-DSIZE={SIZE}"]
    subprocess.run([COMPILER, *flags, *sources, "-lm", "-o", "program"], cwd=folder, check=True)


@contextlib.contextmanager
def emulated(schedule, folder, cpu):
    """Give the host for a schedule's launches. An instruction that `cpu` lacks is a crash."""
    launches = launches_of(schedule)
    build(launches, schedule.target, folder)
    memory = np.memmap(folder / "memory", np.uint8, "w+", shape=SIZE)
    command = [EMULATOR, "-cpu", cpu, "./program", "memory"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as process:
        yield Emulated(process, np.asarray(memory), launches)
    (folder / "memory").unlink()
