"""`piragua convert --weights`, and the quantizer behind it."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import piragua as p
from piragua._src import formats
from piragua._src.cli.convert import convert
from piragua._src.compiler import Options, backends, compile, passes
from piragua._src.dispatch import structure
from piragua._src.dispatch.tracer import trace
from piragua._src.kernels.constants import Widened
from piragua._src.quantization.weights import WeightQuantizer, quantized
from piragua.static import InputSpec
from tests.kernels.harness import thorough


class Decoder(p.nn.Layer):
    """Its table is also its last weight, and its other weights are used in a loop."""

    def __init__(self):
        super().__init__()
        self.table, self.up = p.nn.Embedding(90, 64), p.nn.Linear(64, 100)
        self.down = self.create_parameter([64, 100])
        self.small = p.nn.Linear(64, 8)

    def forward(self, ids, count):
        x = self.table(ids)
        for _ in range(count):
            x = x + self.up(x).tanh() @ self.down.T
        return p.matmul(x, self.table.weight, transpose_y=True), self.small(x)


def run(*args):
    return CliRunner().invoke(convert, list(map(str, args)))


def saved(folder, dtype="float32"):
    p.seed(0)
    model = Decoder().to(dtype=dtype)
    p.jit.save(model, str(folder / "exact"), [InputSpec([None], "int64"), InputSpec([], "int64")])
    return model


@pytest.mark.parametrize(
    ("dtype", "grid", "error", "bits"),
    [
        pytest.param("float32", "int8", 0.02, 8, marks=thorough),
        pytest.param("float32", "int4", 0.2, 4, marks=thorough),
        ("bfloat16", "int4", 0.2, 4),
    ],
)
def test_a_converted_model_is_small_and_close_and_stays_narrow(dtype, grid, error, bits, tmp_path):
    model = saved(tmp_path, dtype)
    report = run(tmp_path / "exact", tmp_path / "new", "--weights", grid, "--json")
    weights = model.table.weight, model.up.weight, model.down
    assert sorted(json.loads(report.output)["quantized"]) == sorted(x.name for x in weights)
    program = formats.load_program(tmp_path / "new")
    codes = [x.size for x in program.parameters.values() if x.dtype is p.int8]
    assert sorted(codes) == sorted([90 * 64, *[6400 * bits // 8] * 2])

    inputs = p.to_tensor([3, 89, 0]), p.to_tensor(2)
    options = Options(freeze_parameters=True)
    executable = compile(formats.load_program(tmp_path / "new"), options=options)
    exact, result = (x[0].astype("float32") for x in (model(*inputs), executable(*inputs)))
    assert 0 < (result - exact).norm() < error * exact.norm()
    passes.run_passes(program, backends.for_device(None), options)
    ops = [op for op in program.block.walk() if op.results]
    large = [op for op in ops if op.results[0].meta.dtype is p.float32 and not op.symbols]
    large = [op for op in large if isinstance(n := op.results[0].meta.numel, int) and n > 4096]
    assert all(op.definition is structure.constant for op in large)
    assert [type(op.attrs["value"]) for op in large] == [Widened] * 3


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("shape", "group"), [((96, 96), 32), ((75, 75), 25), ((64, 64), 64)])
def test_searched_scales_beat_those_of_the_largest_weight(shape, group, axis):
    matrix = np.random.default_rng(0).standard_normal(shape, np.float32)
    matrix[:group, 0] = matrix[0, :group] = 0
    restored = quantized(matrix, axis, 4, group).values().numpy()
    groups = np.moveaxis(matrix, axis, -1).reshape(-1, group)
    steps = np.abs(groups).max(1, keepdims=True) / 7 + 1e-30
    plain_error = np.linalg.norm(np.rint(groups / steps) * steps - groups)
    assert np.linalg.norm(restored - matrix) < 0.9 * plain_error
    assert not restored[matrix == 0].any()


@pytest.mark.parametrize("transpose_x", [False, True])
def test_inputs_with_large_weights_do_not_drown_the_others(transpose_x):
    p.seed(0)
    sizes = p.where(p.arange(96) % 32 == 0, 30.0, 1.0).astype("float32").reshape([96, 1])
    weight, x = p.randn([96, 64]) * sizes, p.randn([96, 5]) / sizes
    x = x if transpose_x else x.T
    program = trace(lambda x: [p.matmul(x, weight, transpose_x)], {"x": x.meta})
    (result,), exact = compile(WeightQuantizer(4)(program))(x), p.matmul(x, weight, transpose_x)
    assert 0 < (result - exact).norm() < 0.12 * exact.norm()


def test_refusals(tmp_path):
    saved(tmp_path)
    exact, new = tmp_path / "exact", tmp_path / "new"
    assert "not int8, int4 or a file" in run(exact, new, "--weights", "int2").output
    assert "at most one" in run(exact, new, "--weights=int8", "--weights=int4").output
    assert "exact weights" in run(exact, exact, "--weights=int8").output
    p.jit.save(p.nn.Linear(2, 3), str(exact), [InputSpec([None, 2])])
    assert "no matmul with a large weight" in run(exact, new, "--weights=int8").output
    assert not list(tmp_path.glob("new*"))
