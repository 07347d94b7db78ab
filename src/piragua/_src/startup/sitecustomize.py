"""Serves `paddle` from the start of a Python whose parent asked for it, then steps aside.

`alias.pass_to_children` puts this folder first on PYTHONPATH. Every Python that inherits the
variable runs this file, however old it is, so the syntax here is that of Python 2.7 as well.
"""

import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]

# Another environment may have no piragua, or a real Paddle that it was started for.
if os.environ.get("PIRAGUA_AS_PADDLE") == os.path.realpath(sys.prefix):
    import importlib.util

    # By path, because importing it by name would import all of piragua.
    spec = importlib.util.spec_from_file_location(
        "piragua._src.alias", os.path.join(os.path.dirname(folder), "alias.py")
    )
    assert spec is not None and spec.loader is not None
    alias = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(alias)
    alias.install_finder()

# Run the `sitecustomize` that this one hides. If there is none, `site` expects the ImportError.
this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
