"""`piragua convert MODEL NEW.onnx`, and the other commands on such a file."""

import shutil

import huggingface_hub
import onnx
import pytest

import piragua as paddle
from piragua._src.formats.onnx import checking
from piragua.static import InputSpec


@pytest.fixture
def saved(tmp_path):
    net = paddle.nn.Sequential(paddle.nn.Linear(256, 256), paddle.nn.ReLU())
    paddle.jit.save(net, tmp_path / "net", [InputSpec([None, None, 256], name="x")])
    return tmp_path / "net"


def test_it_checks_the_file_in_onnx_runtime(cli, saved, tmp_path):
    report = cli.json("convert", saved, tmp_path / "new.onnx", "--opset", 17, "--shape", "2,3,256")
    assert report["check"] == "ONNX Runtime gives the same outputs on x [2, 3, 256]"
    assert report["opset"] == onnx.load(report["file"]).opset_import[0].version == 17
    assert "same outputs on x [1, 64, 256]" in cli("convert", report["file"], tmp_path / "b.onnx")
    assert "replace the model" in cli.error("convert", report["file"], report["file"])


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_quantized_weights_stay_small(cli, saved, tmp_path, weights):
    assert "same outputs" in cli("convert", saved, tmp_path / "new.onnx", "--weights", weights)
    assert (tmp_path / "new.onnx").stat().st_size < 256 * 256 * 1.5


def test_other_outputs_are_an_error(cli, saved, tmp_path, monkeypatch):
    run = checking.Session.__call__
    monkeypatch.setattr(checking.Session, "__call__", lambda *args: [run(*args)[0] + 1])
    assert "differs in 16384 of 16384" in cli.error("convert", saved, tmp_path / "new.onnx")
    assert "not checked" in cli("convert", saved, tmp_path / "new.onnx", "--no-check")


def test_its_options_are_refused_for_another_format(cli, saved, tmp_path):
    assert "NEW.onnx" in cli.error("convert", saved, tmp_path / "new", "--opset", 17, status=2)


@pytest.fixture
def exported(tmp_path):
    paddle.onnx.export(paddle.nn.Linear(4, 3), tmp_path / "net", [InputSpec([None, 4], name="x")])
    return tmp_path / "net.onnx"


def test_commands_take_it_under_any_name(cli, exported, tmp_path):
    renamed = exported.rename(tmp_path / "net.bin")
    assert "ONNX, opset 20" in cli("inspect", renamed)
    cli("check", renamed)
    cli("convert", renamed, tmp_path / "new")
    assert paddle.jit.load(tmp_path / "new")(paddle.ones([2, 4])).shape == [2, 3]


@pytest.mark.parametrize("inner", ["", "/net", "/net.onnx"])
def test_a_repository_may_hold_only_onnx(cli, exported, tmp_path, monkeypatch, inner):
    def download(name, revision, **patterns):
        (folder := tmp_path / "snapshot").mkdir(exist_ok=True)
        if any(huggingface_hub.utils.filter_repo_objects([exported.name], **patterns)):
            shutil.copy(exported, folder)
        return folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert "ONNX, opset 20" in cli("inspect", f"hf://owner/net{inner}")
