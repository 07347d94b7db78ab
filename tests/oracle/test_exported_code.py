"""What Paddle exports for ordinary code loads here, and gives what Paddle gave eagerly."""

import os
import subprocess

import numpy as np
import pytest

import piragua

# Statements over x [3, 4, 4], the indices i and the images m. The last is the result.
CODE = """
x[i, :, 1], x[:, i, i], x[i[:, None], :, i], x[x > 0], x[..., None, ::-1], x[: i[0]]
y = x * 1; y[:, i] = x[:, :2] * 3; y[y > 1] = 0; y[i] += 1; y[..., ::2] = x[..., 1::2]; y
assert x.abs().sum() > 0; x[0] + 1, x[1]
F.grid_sample(m, m.transpose([0, 2, 3, 1])[..., :2], "nearest", "reflection", False)
F.max_unpool2d(*F.max_pool2d(m, 2, return_mask=True), 2), F.adaptive_max_pool2d(m, 4)
F.fractional_max_pool2d(m, 3, random_u=0.3)
F.interpolate(m, [3, 3], mode="bilinear", antialias=True)
F.nll_loss(x[:2, 0], i), F.hsigmoid_loss(x[:2, 0], i, 4, x[0, :3])
F.ctc_loss(x[:, :2], P.ones([2, 1], "int32"), i + 2, i * 0 + 1)
P.median(x, 1), P.nanmedian(x, 1), P.median(x), P.median(x, -1, mode="min"), P.histogram(x, 4)
L.matrix_rank(x), L.matrix_rank(x, 0.9), L.matrix_rank(x, atol=0.9), L.eigvalsh(x)
L.lu_unpack(*L.lu(x)), L.lstsq(x[0], x[1])[0], L.cholesky_solve(x, P.eye(4) + x.tril(-1))
P.diagonal_scatter(x[0], x[0, 0]), P.logspace(0, 1, 4) * x, P.nn.clip.clip_by_norm(x, 1.0)
""".strip().splitlines()

HEAD = """
import sys, numpy as np, paddle as P, paddle.linalg as L, paddle.nn.functional as F

def export(function, prefix):
    inputs = np.load(f"{sys.argv[1]}/inputs.npz")
    np.savez(prefix, *[y.numpy() for y in function(*map(P.to_tensor, inputs.values()))[3:]])
    specs = [P.static.InputSpec([None, *x.shape[1:]], x.dtype.name) for x in inputs.values()]
    P.jit.save(function, prefix, specs)
"""
GENERATOR = np.random.default_rng(0)
INPUTS = {
    "x": GENERATOR.standard_normal((3, 4, 4), "float32"),
    "i": np.int64([1, 0]),
    "m": GENERATOR.standard_normal((2, 4, 6, 6), "float32"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, lines = tmp_path_factory.mktemp("exports"), [HEAD]
    for number, code in enumerate(CODE):
        *statements, result = code.split("; ")
        # Paddle refuses to export a function that leaves an input unused.
        body = [*statements, f"return P.utils.flatten([x * 2, i * 2, m * 2, {result}])"]
        lines += [f"def f{number}(x, i, m):", *(f"    {line}" for line in body)]
        lines.append(f"export(f{number}, sys.argv[1] + '/{number}')")
    (path / "exports.py").write_text("\n".join(lines))
    np.savez(path / "inputs", **INPUTS)
    subprocess.run([os.environ["PADDLE_PYTHON"], path / "exports.py", path], check=True)
    return path


@pytest.mark.parametrize("number", range(len(CODE)))
def test_export_gives_paddles_results(folder, number):
    results = piragua.jit.load(folder / str(number))(*INPUTS.values())[3:]
    with np.load(folder / f"{number}.npz") as expected:
        for result, wanted in zip(results, expected.values(), strict=True):
            np.testing.assert_allclose(result.numpy(), wanted, 1e-3, 1e-4, strict=True)
