"""`piragua doctor --gpu`."""

import json
import sys

import pytest

import piragua as p
from piragua._src.cli import gpu_checks
from piragua._src.cli.gpu_checks import Check
from piragua._src.core import gpu
from tests.cli.conftest import Cli


@pytest.fixture
def cli(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    return Cli()


def test_a_sound_gpu_passes(cupy, cli, request):
    if not request.config.getoption("thorough"):
        pytest.skip("needs --thorough")
    checks = cli.json("doctor", "--gpu")["gpu"]["checks"]
    assert [x["problem"] for x in checks] == [None] * len(gpu_checks.CHECKS)


def test_each_fault_is_named_and_the_checks_go_on(cupy, cli, monkeypatch):
    def giving(on_gpu):
        return lambda: [p.to_tensor([1.0]) if p.get_device() == "cpu" else on_gpu()]

    checks = [
        Check("wrong", giving(lambda: p.to_tensor([1.5]))),
        Check("nan", giving(lambda: p.to_tensor([float("nan")]))),
        Check("broken", giving(lambda: 1 / 0)),
        Check("stray", giving(lambda: p.ones([1], device="cpu"))),
        Check("sound", giving(lambda: p.ones([1]))),
    ]
    monkeypatch.setattr(gpu_checks, "CHECKS", checks)
    result = cli("doctor", "--gpu", status=1)
    assert result.stderr == "Error: the GPU failed these checks: wrong, nan, broken, stray\n"
    assert "off by 0.5" in result.stdout and "ZeroDivisionError" in result.stdout
    report = json.loads(cli("doctor", "--gpu", "--json", status=1).stdout)
    assert [x["name"] for x in report["gpu"]["checks"] if not x["problem"]] == ["sound"]


def test_without_a_gpu_it_says_what_is_missing(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(gpu, "loaded", None)
    assert "piragua[cuda13]" in cli.error("doctor", "--gpu")
