"""The NEON kernels against the reference, between guard pages, in an emulated ARM process."""

import contextlib
import mmap
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from piragua._src.codegen import machine, target
from tests.kernels.harness import Lowered, assert_same, on_reference_kernels
from tests.kernels.scenes import SCENES

NEON = target.TARGETS["neon"]
COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
BASE, SIZE = 1 << 36, 1 << 30  # of the shared memory, as the emulated process sees it

pytestmark = [
    pytest.mark.skipif("not config.getoption('thorough')", reason="runs with --thorough"),
    pytest.mark.skipif(
        not (shutil.which(COMPILER) and shutil.which(EMULATOR)),
        reason="needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user",
    ),
]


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


def build(launches, folder):
    names = [f"kernel{number}" for number in range(len(launches))]
    for name, launch in zip(names, launches, strict=True):
        source = launch.source(NEON).replace("@kernel(", f"@{name}(")
        (folder / f"{name}.o").write_bytes(machine.object_code(source, NEON))
    listed = ", ".join(names)
    (folder / "kernels.h").write_text(f"Kernel {listed}, *kernels[] = {{{listed}}};\n")
    sources = [Path(__file__).with_name("emulated.c"), *(f"{name}.o" for name in names)]
    flags = ["-static", "-I.", f"-DBASE={BASE}", f"-DSIZE={SIZE}"]
    subprocess.run([COMPILER, *flags, *sources, "-lm", "-o", "program"], cwd=folder, check=True)


@contextlib.contextmanager
def emulated(launches, folder):
    memory = np.memmap(folder / "memory", np.uint8, "w+", shape=SIZE)
    # One of the oldest 64-bit cores, so that a newer instruction is a crash.
    command = [EMULATOR, "-cpu", "cortex-a53", "./program", "memory"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as process:
        yield Emulated(process, np.asarray(memory), launches)
    (folder / "memory").unlink()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", SCENES)
def test_matches_the_reference(make, seed, tmp_path):
    generator = np.random.default_rng([seed, *b"neon"])
    scene = make(generator)
    inputs = [scene.draw(generator) for _ in range(2 if seed else 1)]
    shapes = scene.declared if seed else [x.shape for x in inputs[0]]
    lowered = Lowered.of(scene.function, shapes, NEON, scene.dtype, threads=1 + seed)
    launches = lowered.schedule.launches
    functions = [*launches, *(subroutine for x in launches for subroutine in x.subroutines)]
    build(functions, tmp_path)
    with emulated(functions, tmp_path) as host:
        for arrays in inputs:
            expected = on_reference_kernels(scene.function, arrays)
            assert_same(lowered.run(arrays, generator, host), expected)
