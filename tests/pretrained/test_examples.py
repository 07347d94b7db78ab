"""The examples that download weights give what Transformers 5.27 on PyTorch 2.13 gave."""

import runpy
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"
COSINES = [
    [1.0, 0.74129, -0.03434, -0.0619],
    [0.74129, 1.0, 0.02189, -0.0185],
    [-0.03434, 0.02189, 1.0, 0.33775],
    [-0.0619, -0.0185, 0.33775, 1.0],
]
QUESTION = "What is the capital of France?"
ANSWER = "The capital of France is Paris. Paris is a city located in the northern part"


def test_similarity(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["similarity.py"])
    runpy.run_path(str(EXAMPLES / "similarity.py"), run_name="__main__")
    printed = [line.split()[:4] for line in capsys.readouterr().out.splitlines()]
    np.testing.assert_allclose(np.array(printed, float), COSINES, atol=1e-4)


def test_generation(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["generate.py", QUESTION, "--tokens", "16"])
    runpy.run_path(str(EXAMPLES / "generate.py"), run_name="__main__")
    assert capsys.readouterr().out == ANSWER + "\n"
