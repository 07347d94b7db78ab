"""The examples that download weights give what Transformers 5.27 on PyTorch 2.13 gave."""

import runpy
from pathlib import Path

import numpy as np

import piragua as paddle

EXAMPLES = Path(__file__).parents[2] / "examples"
COSINES = [
    [1.0, 0.74129, -0.03434, -0.0619],
    [0.74129, 1.0, 0.02189, -0.0185],
    [-0.03434, 0.02189, 1.0, 0.33775],
    [-0.0619, -0.0185, 0.33775, 1.0],
]
CONTINUATIONS = {
    ("A compiler is a program that", 20): (
        " compiles a program into a binary file. The compiler is a program that compiles a program"
        " into"
    ),
    ("Rain", 6): ", the first of the three",
    ("Thanks for reading!\n\nThe end.", 30): "\n\nAdvertisements",  # and then the end token
}


def test_similarity(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["similarity.py"])
    runpy.run_path(str(EXAMPLES / "similarity.py"), run_name="__main__")
    printed = [line.split()[:4] for line in capsys.readouterr().out.splitlines()]
    np.testing.assert_allclose(np.array(printed, float), COSINES, atol=1e-4)


def test_generation_is_one_exported_loop(tmp_path):
    example, path = runpy.run_path(str(EXAMPLES / "generate.py")), str(tmp_path / "gpt2")
    example["export"](path)
    exported = paddle.jit.load(path)
    assert str(exported.program()).count("pd_op.while") == 1
    for (prompt, tokens), rest in CONTINUATIONS.items():
        assert example["continued"](exported, prompt, tokens) == prompt + rest
