"""`piragua compile` makes what a predictor would, without running it."""

import json
import subprocess
import sys

import numpy as np
import pytest

from piragua._src.codegen import nvrtc
from tests.formats.legacy import tagger


def test_a_cpu_target_leaves_a_predictor_nothing_to_compile(model, tmp_path, monkeypatch):
    def report(*words):
        command = [sys.executable, "-m", "piragua", *words, "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    monkeypatch.setenv("PIRAGUA_CACHE_DIR", str(tmp_path / "cache"))
    count = report("compile", model, "--threads=2", "--dump=.")["kernels"]
    sources, cached = sorted(tmp_path.glob("0*.ll")), set(tmp_path.rglob("*.o"))
    assert len(sources) == count > 0 and "define i64 @kernel" in sources[0].read_text()
    np.savez(tmp_path / "x.npz", np.ones([2, 3, 5, 4]), np.ones(5))
    report("predict", model, "x.npz", "--threads=2")
    assert set(tmp_path.rglob("*.o")) == cached != set()


def test_cuda_sources_need_neither_a_gpu_nor_nvrtc(cli, model, tmp_path, monkeypatch):
    monkeypatch.setattr(nvrtc, "is_installed", lambda: False)
    assert "piragua[nvrtc]" in cli.error("compile", model, "--target", "cuda:sm_90")
    report = cli.json("compile", model, "--target", "CUDA:SM_90", "--dump", tmp_path / "new")
    texts = [path.read_text() for path in (tmp_path / "new").glob("*.cu")]
    assert len(texts) == report["kernels"] > 0 and not report["compiled"]
    for text in texts:
        assert "__global__" in text and not any(x in text for x in ("#include", "image", "shift"))


@pytest.mark.skipif(not nvrtc.is_installed(), reason="needs the extra nvrtc")
def test_an_architecture_that_nvrtc_does_not_know(cli, model):
    assert "sm_11" in cli.error("compile", model, "--target", "cuda:sm_11")


@pytest.mark.parametrize("wanted", ["cuda", "cuda:90", "cuda:sm_90 -G", "tpu"])
def test_bad_targets(cli, model, wanted):
    assert "cuda:sm_90" in cli.error("compile", model, "--target", wanted, status=2)


def test_a_model_with_sequences(cli, tmp_path):
    tagger().save(tmp_path)
    assert cli.json("check", tmp_path, "--shape", "5,1")["agrees"]
    assert cli.json("inspect", tmp_path)["interpreted"] == {}
    cli("compile", tmp_path, "--dump", tmp_path / "cpu")
    names = {path.stem[4:] for path in (tmp_path / "cpu").glob("0*.ll")}
    assert {"gru", "lstm", "viterbi", "sequence_pool"} <= names


def test_a_model_with_sequences_for_a_gpu(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(nvrtc, "is_installed", lambda: False)
    tagger().save(tmp_path)
    cli("compile", tmp_path, "--target", "cuda:sm_90", "--dump", tmp_path / "gpu")
    names = {path.stem[4:] for path in (tmp_path / "gpu").glob("*.cu")}
    assert {"row_owners", "sequence_pool"} <= names
