"""Ways to run a function of arrays on generated code."""

import numpy as np

from piragua._src.codegen import target
from piragua._src.compiler import Options, compile
from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import wrap
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from tests.kernels.harness import Lowered, as_list


def pick(generator, *choices):
    return choices[generator.integers(len(choices))]


def machines():
    """Return this machine's targets. Without AVX-512, LLVM makes its vectors of narrower ones."""
    found = list(target.available().values())
    if "avx512" not in target.available():
        found.append(found[0]._replace(vector_bytes=64, registers=32))
    return found


def on_numpy(function, arrays):
    with using(tuned=False), np.errstate(all="ignore"):
        return [x._array for x in as_list(function(*map(wrap, arrays)))]


def as_program(function, arrays, shapes, threads):
    """Return what a compiled call gives, with the interpreter for all that has no kernel."""
    pairs = enumerate(zip(shapes, arrays, strict=True))
    metas = {str(n): Meta(tuple(shape), dtypes.as_dtype(x.dtype)) for n, (shape, x) in pairs}
    program = trace(lambda *tensors: as_list(function(*tensors)), metas)
    compiled = compile(program, options=Options(threads=threads, freeze_parameters=True))
    return [x._array for x in compiled(*map(wrap, arrays))]


def between_guard_pages(function, arrays, shapes, machine, generator):
    """Return what the kernels give, or None if the function needs the interpreter too."""
    threads = pick(generator, 1, 2, 3, 8, 64)
    try:
        lowered = Lowered.of(function, shapes, machine, [x.dtype for x in arrays], threads)
    except NotImplementedError:
        return None
    size = lowered.evaluator(arrays)
    if not all(size(condition) >= 0 for condition in lowered.conditions):
        return None
    return lowered.run(arrays, generator)
