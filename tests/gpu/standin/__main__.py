"""Runs a script or a module on the stand-in: `python -m tests.gpu.standin [-m] NAME ARGUMENT...`"""

import runpy
import sys

from tests.gpu import standin

if __name__ == "__main__":
    is_module = sys.argv[1] == "-m"
    del sys.argv[: 1 + is_module]
    with standin.installed():
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
