"""Large models load in little more memory than their files, and long ones in proportional time."""

import subprocess
import sys
import time

import numpy as np
import pytest

import piragua
from piragua._src.formats import load_program, save_program
from tests.formats.legacy import Legacy


def filled(*shape):
    return np.broadcast_to(np.float32(1e-4), shape)


def products(count, width):
    model = Legacy()
    model.feed("x", [-1, width])
    for n in range(count):
        model.weight(f"w{n}", filled(width, width))
        model.op("matmul_v2", "x", X="x", Y=f"w{n}")
    return model, f"np.ones((2, {width}), 'float32')"


def convolutions():
    """These are 1x1, since Winograd's method enlarges the weights of a 3x3 one."""
    model, slots = Legacy(), {slot: slot for slot in ("Scale", "Bias", "Mean", "Variance")}
    model.feed("x", [-1, 2048, 2, 2])
    for name in slots:
        model.weight(name, filled(2048))
    for n in range(64):
        model.weight(f"w{n}", filled(2048, 2048, 1, 1))
        model.op("conv2d", {"Output": "x"}, Input="x", Filter=f"w{n}")
        model.op("batch_norm", {"Y": "x"}, X="x", is_test=True, **slots)
    return model, "np.ones((1, 2048, 2, 2), 'float32')"


def table():
    model = Legacy()
    model.feed("ids", [-1], "int64")
    model.weight("w", filled(1 << 20, 256))
    model.op("lookup_table_v2", "x", Ids="ids", W="w")
    return model, "np.arange(5)"


MODELS = {
    "many products": lambda: products(64, 2048),
    "one product": lambda: products(1, 16384),
    "convolutions": convolutions,
    "table": table,
}
DOORS = {
    "predictor": """
config = paddle.inference.Config(f"{prefix}.pdmodel", f"{prefix}.pdiparams")
paddle.inference.create_predictor(config).run([paddle.to_tensor(x)])
""",
    "jit": "layer = paddle.jit.load(prefix); layer.eval(); layer(paddle.to_tensor(x))",
    "executor": """
paddle.enable_static()
executor = paddle.static.Executor()
program, (name,), fetches = paddle.static.load_inference_model(prefix, executor)
executor.run(program, {name: x}, fetches)
""",
    "weights": "paddle.load(prefix)",
}
MEASURED = """
import re, sys, numpy as np, piragua as paddle
prefix, x = sys.argv[1], {}
{}
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def peak_bytes(code, prefix, x="None"):
    """Return the most that a process held, with the interpreter and the compiler."""
    command = [sys.executable, "-c", MEASURED.format(x, code), prefix]
    return 1024 * int(subprocess.check_output(command))


@pytest.fixture(scope="module", params=MODELS)
def saved(request, tmp_path_factory):
    model, x = MODELS[request.param]()
    _, weights = model.fetch("x").save(tmp_path_factory.mktemp("large"))
    yield weights, x
    weights.unlink()


@pytest.mark.parametrize("door", DOORS)
def test_a_gigabyte_loads_and_runs_in_little_more(saved, door):
    weights, x = saved
    assert peak_bytes(DOORS[door], weights.with_suffix(""), x) / weights.stat().st_size < 1.3


@pytest.mark.parametrize(
    ("count", "options"), [(1, {}), (64, {}), (64, {"protocol": 2}), (1, {"safetensors": True})]
)
def test_a_checkpoint_of_a_gigabyte_loads_in_little_more(count, options, tmp_path):
    path = tmp_path / "large.pdparams"
    piragua.save(
        {f"w{n}": piragua.zeros([(1 << 28) // count]) for n in range(count)}, path, **options
    )
    ratio = peak_bytes("paddle.load(prefix)", path) / path.stat().st_size
    path.unlink()
    assert ratio < 1.3


def chain(count):
    model = Legacy()
    model.feed("x", [-1, 4])
    for n in range(count // 4):
        model.weight(f"w{n}", filled(4))
        model.op("elementwise_add", "y", X="x", Y=f"w{n}")
        model.op("tanh", "y", X="y")
        model.op("reshape2", "y", X="y", shape=[-1, 4])
        model.op("elementwise_mul", "x", X="x", Y="y")
    return model.fetch("x")


def predictor(prefix):
    return piragua.inference.create_predictor(piragua.inference.Config(str(prefix.parent)))


@pytest.mark.parametrize("load", [piragua.jit.load, predictor])
@pytest.mark.parametrize("suffix", ["pdmodel", "json"])
def test_time_is_in_proportion_to_length(load, suffix, tmp_path):
    def seconds_per_op(count):
        prefix = tmp_path / str(count) / "model"
        if suffix == "json":
            save_program(load_program(*chain(count).content()), prefix)
        else:
            chain(count).save(prefix.parent)
        start = time.process_time()
        load(prefix)
        return (time.process_time() - start) / count

    seconds_per_op(100)
    assert seconds_per_op(50_000) < 2 * seconds_per_op(5_000)
