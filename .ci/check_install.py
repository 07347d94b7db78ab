"""Checks an installed piragua. Run it with `piragua run`, in an environment that has no extras."""

import importlib
import importlib.metadata
import pkgutil
import sys
from pathlib import Path

import paddle

assert paddle.__name__ == "piragua"
assert Path(paddle.__file__).is_relative_to(sys.prefix), paddle.__file__

files = {str(file) for file in importlib.metadata.files("piragua")}
assert "piragua/py.typed" in files
# A top-level `paddle` would overwrite the real one. `..` leads to the console script.
folders = {file.split("/")[0] for file in files if ".dist-info/" not in file}
assert folders - {"__pycache__"} == {"piragua", "_piragua_launcher.py", ".."}, folders

public = [name for _, name, _ in pkgutil.iter_modules(paddle.__path__) if not name.startswith("_")]
for name in public:
    importlib.import_module(f"paddle.{name}")
print(f"imported paddle and {len(public)} public modules from {sys.prefix}")
