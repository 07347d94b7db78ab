"""Modules and graphs for the stand-in. A kernel's own source runs, compiled by g++."""

import ctypes
import functools
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
import threading

import pytest

_HERE = pathlib.Path(__file__).parent
# A vector at a bad address, an overflow or a long shift ends the process, as a guard page does.
_CHECKS = ["-fsanitize=alignment,signed-integer-overflow,shift,integer-divide-by-zero"]
_CHECKS += ["-fsanitize-undefined-trap-on-error", "-fno-strict-aliasing", "-ffp-contract=off"]
_INSTRUCTIONS = {
    "cvt.f32.f16": "y = bits<_Float16>(x)",
    "cvt.rn.f16.f32": "y = bits<f16>(_Float16(x))",
}
_MATH = r"\b(?:a?(?:sin|cos|tan)h?|exp|expm1|log(?:1p|2|10)?|erfc?|pow|sqrt|hypot|fmod|fma|fabs"
_MATH += r"|nextafter|floor|ceil|trunc|rint|copysign)f?\("
_lock = threading.Lock()  # the fibers are global
captures = {}  # the work that each capturing stream has got, by its address


def _library(text, *options, mode=ctypes.RTLD_LOCAL):
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-std=c++17", "-w", "-pipe", "-shared", "-fPIC", *options, "-xc++", "-"]
        subprocess.run([*command, "-o", f"{folder}/code.so"], input=text, text=True, check=True)
        return ctypes.CDLL(f"{folder}/code.so", mode)


@functools.cache
def _threads():
    if sys.platform != "linux" or shutil.which("g++") is None:
        pytest.skip("running CUDA C on the CPU needs Linux and g++")
    for name in ("libm.so.6", "libgcc_s.so.1"):  # kernels link with nothing, which is quicker
        ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    text = (_HERE / "threads.cpp").read_text()
    launch = _library(text, "-O1", "-U_FORTIFY_SOURCE", mode=ctypes.RTLD_GLOBAL).launch
    launch.restype = ctypes.c_bool
    return launch


def queue(stream, work):
    """Do `work` now, unless the stream with this address is capturing."""
    assert stream in captures or not captures, "work went past the capturing stream"
    captures[stream].append(work) if stream in captures else work()


def capabilities():
    """Stands in for NVRTC, as `compiled` does."""
    return [75, 80, 86, 89, 90]


def compiled(source, architecture):
    if int(architecture.partition("_")[2]) not in capabilities():
        raise RuntimeError("NVRTC failed: invalid value for --gpu-architecture")
    return f"{architecture} {source}".encode()


class Module:
    def load(self, cubin):
        assert type(cubin) is bytes
        kind, number, self._source = re.split("[_ ]", cubin.decode(), maxsplit=2)
        made_for, own = int(number), int(sys.modules["cupy"].cuda.Device().compute_capability)
        # Machine code runs within its generation, and PTX on any later GPU too.
        if made_for > own or (kind == "sm" and made_for // 10 != own // 10):
            raise RuntimeError("CUDA_ERROR_NO_BINARY_FOR_GPU")

    def get_function(self, name):
        return Function(self._source, name)


class Function:
    waiting = []  # noqa: RUF012 (they are compiled together, which is quicker)

    def __init__(self, source, name):
        self._launch, self._waits = _threads(), "__syncthreads" in source or "__shfl" in source
        head = re.search(rf"__launch_bounds__\((\d+)\) {name}\((.*?)\)", source, re.DOTALL)
        self._most, self._count = int(head[1]), len(head[2].split(","))
        source = re.sub(r'asm\("(\S+) [^)]*\)[^)]*\)\)', lambda x: _INSTRUCTIONS[x[1]], source)
        source = re.sub(_MATH, r"__builtin_\g<0>", source).replace('extern "C"', "static")
        listed = ", ".join(f"a[{n}]" for n in range(self._count))
        self._name = f"entry{id(self)}"
        entry = f'extern "C" void {self._name}(Argument *a) {{ {name}({listed}); }}'
        self._text = f"namespace of_{self._name} {{\n{source}{entry}\n}}\n"
        self.waiting.append(self)

    @classmethod
    def _compile_waiting(cls):
        if cls.waiting:
            text = (_HERE / "device.h").read_text() + "".join(x._text for x in cls.waiting)
            library = _library(text, "-O0", "-nostdlib", "-Wl,-Bsymbolic", *_CHECKS)
            for function in cls.waiting:
                function._entry = library[function._name]
            cls.waiting.clear()

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        assert type(grid) is tuple and type(block) is tuple and len(args) == self._count
        assert grid[0] < 2**31 and block[0] <= self._most and all(type(x) is int for x in args)
        values = (ctypes.c_int64 * len(args))(*args)

        def work():
            with _lock:
                self._compile_waiting()
                ended = self._launch(self._entry, values, max(grid[0], 1), block[0], self._waits)
            assert ended, "a thread waits for one that never comes"

        queue(stream.ptr, work)


class Graph:
    made = launches = 0  # of all graphs

    def __init__(self, works):
        Graph.made += 1
        self._works = works

    def launch(self, stream=None):
        Graph.launches += 1
        for work in self._works:
            work()


class Capturing:
    """The methods of a stream that make graphs."""

    def begin_capture(self, mode=None):
        if self.ptr in (0, 1):
            raise RuntimeError("cannot capture on the default (legacy) stream")
        captures[self.ptr] = []

    def end_capture(self):
        return Graph(captures.pop(self.ptr))
