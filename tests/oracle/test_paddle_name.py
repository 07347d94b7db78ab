"""piragua in an environment that has the real Paddle too."""

import os
import subprocess

import pytest

import piragua


@pytest.fixture
def python(tmp_path):
    """Run Paddle's Python in a folder from which it can import piragua."""
    (tmp_path / "piragua").symlink_to(piragua.__path__[0])

    def run(source):
        command = [os.environ["PADDLE_PYTHON"], "-c", source]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_piragua_wins_when_it_is_asked_first(python):
    done = python("import piragua as p; p.install_as_paddle(); import paddle; print(paddle is p)")
    assert done.stdout == "True\n", done.stderr


def test_it_refuses_when_paddle_was_first(python):
    done = python("import paddle, piragua; piragua.install_as_paddle()")
    assert done.stderr.splitlines()[-1].startswith("RuntimeError: piragua cannot stand in")
