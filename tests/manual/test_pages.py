"""The manual's code runs, its links lead somewhere, and it lists every setting.

A page's Python blocks run in order, in a process of their own. One that needs a GPU or several
processes is left out by a line `<!-- not run: REASON -->` above it.
"""

import multiprocessing
import os
import re
from pathlib import Path

import numpy as np
import pytest

import piragua
from piragua._src.core import flags
from tests.manual import scenes

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
_BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\s*)?^```python\n(.*?)^```", re.DOTALL | re.M)


def blocks(name):
    """Return the code of each block, moved down to its line of the page."""
    text = PAGES[name].read_text("utf-8")
    found = (block for block in _BLOCK.finditer(text) if not block[1])
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in found]


def run_page(name, folder):
    os.chdir(folder)
    piragua.install_as_paddle()
    names = {"__name__": "manual", "paddle": piragua, "np": np}
    for number, block in enumerate(blocks(name)):
        file = folder / f"block_{number}.py"  # `to_static` reads a function's source
        file.write_text(block, "utf-8")
        names |= getattr(scenes, name, dict)()
        exec(compile(block, file, "exec"), names)


@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name)])
def test_code_runs(name, tmp_path):
    method = "fork" if hasattr(os, "fork") else "spawn"  # a fork need not import anything again
    process = multiprocessing.get_context(method).Process(target=run_page, args=(name, tmp_path))
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]


def test_settings_are_all_listed():
    sources = [path.read_text("utf-8") for path in Path(piragua.__file__).parent.rglob("*.py")]
    patterns = [
        r'(?:environ(?:\.\w+\(|\[)|getenv\(|getLogger\()\s*"([\w.]+)"',
        r"\b(PIRAGUA_[A-Z_]+)\b",
    ]
    used = {name for text in sources for pattern in patterns for name in re.findall(pattern, text)}
    used |= {f"FLAGS_{name}" for name in (*flags._HONOURED, *flags._FIXED)}
    listed = set(re.findall(r"`([\w.]+)`", PAGES["settings"].read_text("utf-8")))
    assert used <= listed, "add them to docs/settings.md"
    ours = {name for name in listed if name.startswith(("PIRAGUA_", "FLAGS_"))}
    assert ours <= used, "remove them from docs/settings.md"
