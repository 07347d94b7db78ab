"""`piragua predict`, `bench` and `check`."""

import json

import numpy as np
import pytest

import piragua as paddle
from piragua._src.cli import check
from piragua._src.compiler import passes
from piragua._src.dispatch import OPS
from piragua._src.ir.rewriter import pattern
from piragua.static import InputSpec


@pytest.fixture
def files(arrays, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in arrays.items():
        np.save(name, array)
    np.save("wide", np.asfortranarray(arrays["image"].astype(">f8")))
    np.savez_compressed("named", shift=arrays["shift"], image=arrays["image"])
    np.savez("ordered", *arrays.values())


@pytest.mark.parametrize(
    "given",
    ["image.npy shift.npy", "shift=shift.npy wide.npy", "named.npz", "ordered.npz"],
)
def test_predict(cli, model, net, arrays, files, given):
    expected = net(*map(paddle.to_tensor, arrays.values()))
    printed = cli.json("predict", model, *given.split())["outputs"]
    cli("predict", model, *given.split(), "-o", "out.npz")
    with np.load("out.npz") as saved:
        for each, tensor in zip(printed, expected, strict=True):
            np.testing.assert_allclose(each["values"], tensor.numpy(), atol=1e-5)
            np.testing.assert_array_equal(saved[each["name"]], each["values"])


def test_predict_refuses_bad_inputs_and_loses_nothing(cli, model, files, tmp_path):
    np.save("pixels", np.zeros((1, 3, 2, 2), "uint8"))
    np.save("objects", np.array([{}]))
    np.save("flat", np.zeros(3, "float32"))
    (tmp_path / "text.npy").write_text("1 2 3")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "named.npz").read_bytes()[:100])
    for given, cause in {
        "absent.npy": "absent.npy",
        "text.npy": "neither a .npy nor a .npz",
        "cut.npz": "cannot load cut.npz: File is not a zip",
        "objects.npy": "Object arrays",
        "pixels.npy shift.npy": "must be float32, not uint8",
        "flat.npy shift.npy": "must have 4 axes",
        "picture=image.npy": "no input 'picture'",
        "named.npz shift=shift.npy": "given twice",
        "named.npz shift.npy": "3 inputs are given",
        "image=named.npz": "holds 2 arrays",
    }.items():
        assert cause in cli.error("predict", model, *given.split())
    assert "['shift']" in cli.error("predict", model, "image.npy", status=2)
    assert "2 outputs" in cli.error("predict", model, "named.npz", "-o", "flat.npy", status=2)
    assert np.load("flat.npy").shape == (3,)


def test_json_holds_numbers_that_are_not_finite(cli, tmp_path):
    function = paddle.jit.to_static(lambda x: x)
    paddle.jit.save(function, str(tmp_path / "model"), [InputSpec([3])])
    np.save(tmp_path / "x", [np.nan, -np.inf, 1])
    (output,) = cli.json("predict", tmp_path, tmp_path / "x.npy")["outputs"]
    assert output["values"] == ["nan", "-inf", 1]


def test_bench_counts_the_work_of_each_kernel(cli, model, tmp_path):
    options = "--shape", "2,3,4,6", "--runs", 3, "--threads", 1
    report = cli.json("bench", model, *options, "--trace", tmp_path / "trace.json")
    assert (report["runs"], report["threads"]) == (3, 1)
    kernels = {kernel["ops"][0]: kernel for kernel in report["kernels"] if kernel["ops"]}
    convolution = kernels["conv2d"]
    assert convolution["ops"] == ["conv2d", "add", "tanh"] and convolution["shape"] == [2, 4, 4, 6]
    assert convolution["flops"] == 2 * 48 * 3 * 4
    assert convolution["bytes"] == 4 * (48 * 3 + 12 + 4 + 48 * 4)
    assert convolution["share_of_peak"] > 0 and kernels["cast"]["kernel"] == "reference"
    outside = {x["ops"][0]: x["calls"] for x in report["kernels"] if x["kernel"] == "reference"}
    assert outside and {name: x["calls"] for name, x in report["interpreted"].items()} == outside
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [event["args"].get("ops") or [event["name"]] for event in events]
    assert names.index(convolution["ops"]) < names.index(["cast"])
    assert "more" in cli("bench", model, *options, "--top", 1)
    assert "give --shape" in cli.error("bench", model, status=2)


@pytest.mark.parametrize("rows", [1, 40])
def test_bench_counts_a_product_once_whichever_kernel_serves_its_rows(cli, tmp_path, rows):
    paddle.jit.save(paddle.nn.Linear(512, 512), str(tmp_path / "model"), [InputSpec([None, 512])])
    report = cli.json("bench", tmp_path, "--shape", f"{rows},512", "--runs", 1)
    assert [kernel["flops"] for kernel in report["kernels"]] == [2 * rows * 512 * 512]


def test_bench_counts_the_trips_of_a_loop(cli, looping, tmp_path):
    np.save(tmp_path / "x", np.array([0, 1, 1, 2], "float32"))
    kernels = cli.json("bench", looping, tmp_path / "x.npy", "--runs", 1)["kernels"]
    assert [x["calls"] for x in kernels if x["ops"] in (["subtract"], ["scale"], ["add"])] == [3]


def test_check_names_the_op_that_a_faulty_pass_changed(cli, model, monkeypatch):
    assert cli.json("check", model, "--shape", "2,3,4,6")["agrees"]
    faulty = pattern(OPS["pd_op.tanh"])(lambda op, build: op.operands[0])
    monkeypatch.setattr(passes, "_FOLDING", [faulty, *passes._FOLDING])
    result = cli("check", model, "--shape", "2,3,4,6", "--json", status=1)
    first = json.loads(result.stdout)["first_to_differ"]
    assert first["op"] == "tanh" and first["location"].endswith("(tanh)")
    assert "the first op that differs is tanh" in result.stderr


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, 4.0], [2.0, 4.0], 0.25),
        ([np.nan, np.inf, 0.0], [np.nan, np.inf, 0.0], 0),
        ([np.nan], [1.0], np.inf),
        ([1.0], [np.nan], np.inf),
        ([-np.inf], [np.inf], np.inf),
        ([2**60], [2**60 + 1], np.inf),
        ([1.0, 1.0], [1.0], np.inf),
        ([], [], 0),
    ],
)
def test_error(actual, expected, error):
    assert check._error(np.array(actual), np.array(expected)) == error
