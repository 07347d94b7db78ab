"""Wrote the files beside it, with release bcfa5dc. They are format version 1: never rewrite them.

`expected.json` holds what that release computed after it had saved. Run it in an empty folder.
"""

import argparse
import collections
import json
from pathlib import Path

import numpy as np

import piragua as paddle

DTYPES = (
    *("bool", "uint8", "int8", "int16", "int32", "int64", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64"),
)
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
VALUES = [[0, 1, 2], [3, 4, 6]]
X = np.float32([[1, -2, 3], [0.5, 0.25, -1]])
OPTIMIZERS = ("Momentum", "Adagrad", "Adadelta", "RMSProp", "Adam", "AdamW", "Adamax", "Lamb")


def tensors(dtypes):
    return {dtype: paddle.to_tensor(VALUES).astype(dtype) for dtype in dtypes}


def linear(dtype="float32"):
    with paddle.utils.unique_name.guard():
        layer = paddle.nn.Linear(3, 2)
    layer.set_state_dict({"weight": np.float32(VALUES).T / 4, "bias": np.float32([1, -1])})
    return layer.to(dtype=dtype)


def optimizer_for(name, layer):
    schedule = paddle.optimizer.lr.StepDecay(0.1, step_size=1, gamma=0.5)
    options = {"multi_precision": True} if layer.weight.dtype == paddle.bfloat16 else {}
    kind = getattr(paddle.optimizer, name)
    return kind(schedule, parameters=layer.parameters(), **options)


def step(layer, optimizer):
    layer(paddle.to_tensor(X).astype(layer.weight.dtype)).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()
    optimizer._learning_rate.step()
    return layer.weight.astype("float32").tolist()


class Looping(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = linear()

    def forward(self, x):
        y = self.linear(x)
        if x.sum() > 0:  # noqa: SIM108
            y = y + 1
        else:
            y = y - 1
        while y.abs().max() < 100:
            y = y * 2
        return y

    @paddle.jit.to_static(input_spec=[paddle.static.InputSpec([None, 3])], full_graph=True)
    def embed(self, x):
        return self.linear(x)


def static_training():
    program, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.utils.unique_name.guard(), paddle.static.program_guard(program, startup):
        x = paddle.static.data("x", [None, 3])
        start = paddle.nn.initializer.Constant(0.5)
        y = x * paddle.create_parameter([3], "float32", name="w", default_initializer=start)
        loss = y.square().sum()
        paddle.optimizer.Adam(0.1).minimize(loss)
    executor = paddle.static.Executor()
    executor.run(startup)
    return executor, program, x, y, loss


def write_checkpoints():
    for protocol in (2, 4):
        paddle.save(tensors((*DTYPES, "complex128")), f"protocol{protocol}.pdparams", protocol)
    paddle.save(tensors(DTYPES + FLOAT8), "all.safetensors", safetensors=True)
    paddle.save(tensors(FLOAT8), "float8.pdparams")
    paddle.save(tensors(["bfloat16"])["bfloat16"], "record.pdtensor", use_binary_format=True)
    plain = [1, 2.5, "text", b"bytes", None, {3}, np.arange(2), np.float32(4), paddle.bfloat16]
    nested = {"model": collections.OrderedDict(tensors(["bfloat16", "int64"])), "plain": plain}
    paddle.save({**nested, "args": argparse.Namespace(rate=0.5)}, "nested.pdparams")


def write_training(expected):
    for name, dtype in [*((name, "float32") for name in OPTIMIZERS), ("AdamW", "bfloat16")]:
        layer = linear(dtype)
        optimizer = optimizer_for(name, layer)
        step(layer, optimizer)
        step(layer, optimizer)
        state = {"model": layer.state_dict(), "optimizer": optimizer.state_dict()}
        paddle.save(state, f"optimizers/{name}-{dtype}.pdopt")
        if name == "AdamW":
            state = {**state, "optimizer": optimizer, "step": 2}
            is_half = dtype == "bfloat16"
            paddle.distributed.save_state_dict(state, f"sharded-{dtype}", safetensors=is_half)
        expected[f"{name}-{dtype}"] = step(layer, optimizer)


def write_generators(expected):
    paddle.seed(7)
    np.random.seed(7)
    paddle.rand([3])
    paddle.save({"paddle": paddle.get_rng_state(), "numpy": np.random.get_state()}, "random.pdopt")
    expected["draws"] = [paddle.rand([3]).tolist(), paddle.randn([3]).tolist()]
    expected["numpy"] = np.random.rand()


def write_models(expected):
    spec = paddle.static.InputSpec
    paddle.jit.save(Looping(), "looping/model", [spec([None, 3])])
    paddle.jit.save(linear("bfloat16"), "bfloat16/model", [spec([None, 3], "bfloat16")])
    nn = paddle.nn
    layers = nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.ReLU(), nn.AdaptiveAvgPool2D(1), nn.Flatten()
    network = nn.Sequential(*layers).eval()
    paddle.jit.save(network, "convolution/model", [spec([None, 1, None, None])])
    expected["convolution"] = network(paddle.arange(40.0).reshape([2, 1, 4, 5]).sin()).tolist()

    paddle.enable_static()
    executor, program, x, y, loss = static_training()
    paddle.static.save_inference_model("static/inference", [x], [y], executor, program=program)
    executor.run(program, {"x": X}, [loss])
    paddle.static.save(program, "static/training")
    expected["static"] = [float(executor.run(program, {"x": X}, [loss])[0]) for _ in range(3)]


def write_own_row():
    rank = paddle.distributed.init_parallel_env().rank
    row = paddle.to_tensor([VALUES[rank]]).astype("bfloat16")
    block = paddle.distributed.ShardedWeight("w", row, (1, 3), (2, 3), (rank, 0))
    paddle.distributed.save_state_dict({"w": block}, "sharded-two-ranks")


if __name__ == "__main__":
    if paddle.distributed.is_available():
        paddle.distributed.spawn(write_own_row, nprocs=2)
    results = {}
    write_checkpoints()
    for write in (write_training, write_generators, write_models):
        write(results)
    Path("expected.json").write_text(json.dumps(results) + "\n")
