"""The parts of a Llama layer besides attention compile to few kernels."""

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.autograd.engine import gradients
from piragua._src.codegen import target
from piragua._src.compiler.attention import with_blocked_attention
from piragua._src.runtime.interpreter import Interpreter
from tests.kernels.harness import Lowered, assert_same, needs_guard_pages, on_reference_kernels
from tests.ops.harness import assert_close, program_of, tensors_of

pytestmark = needs_guard_pages
WIDTH, HALF = 44, 22


def halves(x, cos, sin):
    return x * cos + p.concat([-x[..., HALF:], x[..., :HALF]], -1) * sin


def chunks(x, cos, sin):
    first, second = p.chunk(x.transpose([0, 2, 1, 3]), 2, -1)
    return p.concat([second * -1, first], -1)


def neighbours(x, cos, sin):
    return x * cos + p.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.meta.shape) * sin


def unbound(x, cos, sin):
    real, imaginary = x.reshape([*x.meta.shape[:-1], HALF, 2]).unbind(-1)
    return x * cos + p.stack([-imaginary, real], -1).flatten(3) * sin


def turned(first, second, cos, sin):
    cos, sin = cos[..., :HALF], sin[..., :HALF]
    return [first * cos - sin * second, first * sin + second * cos]


def halves_by_angles(x, cos, sin):
    return p.concat(turned(x[..., :HALF], x[..., HALF:], cos, sin), -1)


def neighbours_by_angles(x, cos, sin):
    return p.stack(turned(x[..., ::2], x[..., 1::2], cos, sin), -1).flatten(-2)


ROTATIONS = halves, chunks, neighbours, unbound, halves_by_angles, neighbours_by_angles
LOOK_ALIKES = {
    "the other way": lambda x, *_: p.concat([x[..., HALF:], -x[..., :HALF]], -1),
    "no swap": lambda x, *_: p.concat([-x[..., :HALF], x[..., HALF:]], -1),
    "other rows": lambda x, *_: p.concat([-x[::-1, ..., HALF:], x[..., :HALF]], -1),
    "neighbours as halves": lambda x, *_: p.concat([-x[..., 1::2], x[..., ::2]], -1),
    "halves as neighbours": lambda x, *_: p.stack([-x[..., HALF:], x[..., :HALF]], -1).flatten(3),
    "swapped": lambda x, *angles: p.concat(turned(x[..., HALF:], x[..., :HALF], *angles), -1),
}


def arrays_of(generator):
    shapes = (2, 5, 3, WIDTH), (1, 5, 1, WIDTH), (1, 5, 1, WIDTH)
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize("function", ROTATIONS)
def test_a_rotation_is_one_pass(function, request):
    generator, machines = np.random.default_rng(0), list(target.available().values())
    arrays, shapes = arrays_of(generator), [(-1, -1, 3, WIDTH), *[(1, -1, 1, WIDTH)] * 2]
    for machine in machines if request.config.getoption("--thorough") else machines[:1]:
        lowered = Lowered.of(function, shapes, machine)
        has_tables = function in (halves_by_angles, neighbours_by_angles)  # all layers share them
        assert lowered.kernels[-1 if has_tables else 0 :] == ["quarter_turn"]
        assert_same(lowered.run(arrays, generator), on_reference_kernels(function, arrays), 1e-6)


@pytest.mark.parametrize("function", [*ROTATIONS, *LOOK_ALIKES.values()])
def test_results_and_gradients_stay(function):
    def results(call):
        tensors = tensors_of(arrays)
        for x in tensors:
            x.stop_gradient = False
        (y,) = call(*tensors)
        return [y, *(x for x in gradients([y.sin().sum()], tensors) if x is not None)]

    arrays = arrays_of(np.random.default_rng(0))
    program = with_blocked_attention(program_of(lambda *xs: [function(*xs)], arrays))
    labels = [op.definition.label for op in program.block.ops]
    assert ("quarter_turn" in labels) == (function in ROTATIONS)
    expected = results(lambda *xs: [function(*xs)])
    for found, wanted in zip(results(Interpreter(program)), expected, strict=True):
        assert_close(found, wanted, 1e-4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_rms_norm_and_a_gated_mlp(dtype):
    def normalised(x, residual, weight):
        wide = (x + residual).astype("float32")
        wide = p.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5) * wide
        return x + residual, wide.astype(dtype) * weight

    gate, up, down = (p.ones([32, 32]) * n for n in (1, 2, 3))
    shapes, machine = [(2, 9, 32), (2, 9, 32), (32,)], target.host()
    assert len(Lowered.of(normalised, shapes, machine, dtype).kernels) == 1
    mlp = Lowered.of(lambda x: x + (F.silu(x @ gate) * (x @ up)) @ down, shapes[:1], machine)
    assert len(mlp.kernels) == 3
