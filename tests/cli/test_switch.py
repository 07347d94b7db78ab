"""`piragua enable` and `disable`, in an environment that is made for the test."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import piragua

PROBE = """
import importlib.metadata, importlib.util, sys
assert importlib.util.find_spec("paddle").has_location and "numpy" not in sys.modules
import paddle
assert "paddlepaddle" not in [found.name for found in importlib.metadata.distributions(path=[])]
print(paddle.__name__, paddle.__name__ == "piragua" and importlib.metadata.version("PaddlePaddle"))
"""


def test_the_switch_holds_for_every_later_python(tmp_path):
    venv.create(tmp_path, symlinks=os.name != "nt")
    folders = sysconfig.get_paths(vars={"base": tmp_path, "platbase": tmp_path})
    packages = Path(folders["purelib"])
    (packages / "paddle.py").touch()
    borrowed = packages / "_borrowed.pth"
    borrowed.write_text(f"{Path(piragua.__file__).parents[1]}\n{sysconfig.get_path('purelib')}\n")

    def python(*arguments):
        command = [Path(folders["scripts"], Path(sys.executable).name), "-I", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    assert "now gives piragua" in python("-m", "piragua", "enable")
    assert python("-c", PROBE) == "piragua 3.3.1"
    away = borrowed.rename(packages / "uninstalled")
    assert python("-c", PROBE) == "paddle False"
    away.rename(borrowed)
    python("-m", "piragua", "disable")
    assert python("-c", PROBE) == "paddle False"
