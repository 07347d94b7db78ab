"""What each page of the manual takes for granted: a function of its name returns those names.

It is called before each block, in a folder where it may make files.
"""

import argparse
import importlib
from pathlib import Path

import numpy as np

import piragua as paddle
from piragua.static import InputSpec


def _names_in(*modules):
    found = (vars(importlib.import_module(f"piragua._src.{name}")) for name in modules)
    return {name: value for names in found for name, value in names.items() if name[0] != "_"}


def _net():
    return paddle.nn.Sequential(paddle.nn.Linear(4, 3))


def _learner():
    net = _net()
    return {"net": net, "optimizer": paddle.optimizer.Adam(parameters=net.parameters())}


def architecture():
    return _names_in("ops.exponential", "ops.trigonometry")


def checkpoints():
    return _learner() | {"path": "run/all.pdparams", "argparse": argparse}


def compiler():
    names = _names_in("codegen.flow", "codegen.target", "kernels.views", "kernels.cpu.schedule")
    x, out = (names["View"].new(paddle.float32, (4, 20)) for _ in range(2))
    return names | {"schedule": names["CpuSchedule"](names["host"](), 1), "x": x, "out": out}


def data():
    return {"images": np.zeros((70, 8), "float32"), "labels": np.arange(70)}


def onnx():
    paddle.onnx.export(_net(), "encoder", [InputSpec([None, 4])])
    return {"net": _net()} | _names_in("formats.onnx.writers.elementwise")


def formats():
    names = _names_in("formats.rows", "formats.table.elementwise", "formats.table.reduction")
    del names["FORMS"]["elu"], names["FORMS"]["mean"]  # the page declares them
    return names


def inference():
    paddle.jit.save(paddle.nn.ReLU(), "model/inference", [InputSpec([None, 3, 48, None])])
    return {}


def quantization():
    samples = [paddle.randn([2, 4])]
    return {
        "model": _net(),
        "samples": samples,
        "input_spec": [InputSpec([None, 4])],
        "train": lambda model: model(samples[0]).sum().backward(),
    }


def training():
    x, y, loss = paddle.randn([6, 4]), paddle.arange(6) % 3, paddle.nn.CrossEntropyLoss()
    rows = paddle.io.TensorDataset([x, y.unsqueeze(1)])
    data = {"batches": [(x, y)], "train_set": rows, "test_set": rows}
    return _learner() | data | {"loss_of": loss, "criterion": loss}


def vision():
    from PIL import Image

    Path("photos/cats").mkdir(parents=True)
    Image.new("RGB", (40, 30)).save("photos/cats/one.png")
    return {}
