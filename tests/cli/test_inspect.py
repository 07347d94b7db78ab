"""`piragua inspect`."""

import json
import pickle
import re
import shutil

import numpy as np
import pytest

import piragua as paddle


def test_summary(cli, model):
    report = cli.json("inspect", model, "--shape", "2,3,4,6")
    assert report["format"] == "PIR JSON, version 4"
    ends = [(x["name"], x["dtype"], x["shape"]) for x in report["inputs"]]
    assert ends == [("image", "float32", [2, 3, 4, 6]), ("shift", "float32", [5])]
    assert [(x["dtype"], x["shape"]) for x in report["outputs"]] == [
        ("float32", [2, 5]),
        ("int64", [2, 5]),
    ]
    assert report["parameters"] == {"tensors": 8, "elements": 57, "bytes": 228}
    assert report["flops"] == 2 * (2 * 4 * 6 * 3 * 4 + 2 * 4 * 5)
    assert report["ops"]["conv2d"] == report["ops"]["tanh"] == 1
    assert report["interpreted"]["cast"] == 2 and "conv2d" not in report["interpreted"]
    assert cli.json("inspect", model)["flops"] is None
    text = cli("inspect", model)
    assert re.search(r"^input +image +float32 +\[-1, 3, -1, -1\]$", text, re.MULTILINE)


def test_unsupported_ops_are_listed_with_the_rest(cli, model, tmp_path):
    text = model.with_suffix(".json").read_text().replace('"1.tanh"', '"1.novelty"')
    (tmp_path / "model.json").write_text(text)
    result = cli("inspect", tmp_path, "--json", status=1)
    report = json.loads(result.stdout)
    assert report["unsupported"] == ["novelty"] and report["parameters"]["elements"] == 57
    assert "novelty" in cli.error("inspect", tmp_path)


def test_program_before_and_after_each_pass(cli, model):
    loaded = cli("inspect", model, "--ir")
    assert "builtin.parameter" in loaded and cli.json("inspect", model, "--ir") == {"ir": loaded}
    assert cli("inspect", model, "--before", "freeze") == loaded
    frozen = cli("inspect", model, "--after", "freeze")
    assert "builtin.parameter" not in frozen and "pd_op.batch_norm" in frozen
    assert cli("inspect", model, "--before", "decompose") == frozen
    assert "pd_op.sqrt" in cli("inspect", model, "--before", "fold")
    assert "pd_op.sqrt" not in cli("inspect", model, "--after", "fold")
    names = cli.error("inspect", model, "--after", "int8", status=2).split("only: ")[1].split(", ")
    assert all(name in " ".join(cli("inspect", "-h").split()).replace("- ", "-") for name in names)


def test_names_stay_text(cli, looping, tmp_path):
    summary = cli("inspect", looping, "--html", tmp_path / "graph.html")
    assert r"[red]\x1b]0;x\x07\x9b\n</script>" in summary
    for text in (summary, cli("inspect", looping, "--ir"), cli("inspect", looping, "--json")):
        assert text.replace("\n", "").isprintable()
    page = (tmp_path / "graph.html").read_text("utf-8")
    assert page.count("</script>") == 2 and "<img" not in page and "<!--" not in page


def test_page_tells_which_ops_are_fused(cli, model, tmp_path):
    cli("inspect", model, "--html", tmp_path / "graph.html")
    page = (tmp_path / "graph.html").read_text("utf-8")
    view = json.loads(re.search('"application/json">(.*?)</script>', page)[1])["views"]["Compiled"]
    groups = [[view["ops"][n]["name"] for n in kernel["ops"]] for kernel in view["kernels"]]
    assert ["conv2d", "add", "tanh"] in groups and ["matmul", "add", "add"] in groups
    assert "cast" in [op["name"] for op in view["ops"] if "native" not in op]


@pytest.mark.parametrize("options", [{}, {"protocol": 2}, {"safetensors": True}])
def test_checkpoint(cli, net, tmp_path, options):
    paddle.save(net.state_dict(), str(tmp_path / "net.pdparams"), **options)
    shutil.move(tmp_path / "net.pdparams", tmp_path / "RENAMED")
    report = cli.json("inspect", tmp_path / "RENAMED")
    shapes = {name: list(x.shape) for name, x in net.state_dict().items()}
    assert {entry["name"]: entry["shape"] for entry in report["entries"]} == shapes
    assert "checkpoint" in cli.error("inspect", tmp_path / "RENAMED", "--ir", status=2)


def test_sharded_checkpoint(cli, tmp_path):
    paddle.distributed.save_state_dict({"net": {"w": paddle.ones([2, 3])}, "step": 7}, tmp_path)
    assert cli.json("inspect", tmp_path)["entries"] == [
        {"name": "net.w", "dtype": "float32", "shape": [2, 3], "bytes": 24},
        {"name": "step", "value": "7"},
    ]


def test_weights_are_named_by_their_program(cli, model):
    assert cli.json("inspect", model.with_suffix(".pdiparams"))["parameters"]["elements"] == 57


def test_checkpoint_with_shared_and_circular_parts(cli, tmp_path):
    shared = [np.zeros(3, "float32")]
    for _ in range(25):
        shared = [shared, shared]
    state = {"epoch": 7, "shared": shared}
    state["itself"] = state
    (tmp_path / "state").write_bytes(pickle.dumps(state))
    report = cli.json("inspect", tmp_path / "state")
    assert report["parameters"]["elements"] == 3
    assert report["entries"][0] == {"name": "epoch", "value": "7"}
