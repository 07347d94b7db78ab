"""The `footprint` suite: import time and installed size, each in a new environment."""

import argparse
import statistics
import tempfile
from pathlib import Path

from processes import HERE, PADDLE, call, make_venv, progress
from table import Table

# For each column: the module to import, and what to install.
FRAMEWORKS = {"piragua": ("piragua", [HERE.parent]), "Paddle": ("paddle", PADDLE)}
RATIO = "piragua ÷ Paddle"

TIMED_IMPORT = (
    "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
)


def measure(options: argparse.Namespace) -> Table:
    """Install this checkout and Paddle side by side, and measure both."""
    pythons, megabytes = {}, {}
    samples: dict[str, list[float]] = {title: [] for title in FRAMEWORKS}
    with tempfile.TemporaryDirectory() as scratch:
        for title, (module, requirements) in FRAMEWORKS.items():
            progress(f"Installing {title} in a new environment")
            folder = Path(scratch, module)
            pythons[title] = make_venv(folder)
            empty = _size(folder)
            # pip compiles the bytecode, so that the timed imports do not. With -I, nothing on
            # PYTHONPATH counts as installed or is imported instead.
            call(pythons[title], "-I", "-m", "pip", "install", "--compile", *requirements)
            megabytes[title] = (_size(folder) - empty) / 1e6
        for _ in range(1 + options.rounds):
            for title, (module, _) in FRAMEWORKS.items():
                source = TIMED_IMPORT.format(module)
                output = call(pythons[title], "-I", "-c", source, threads=options.threads)
                samples[title].append(1000 * float(output.split()[-1]))
    # The first round only brings the files into memory.
    milliseconds = {title: statistics.median(times[1:]) for title, times in samples.items()}
    rows = {"Import, median ms": milliseconds, "Installed with dependencies, MB": megabytes}
    for row in rows.values():
        row[RATIO] = row["piragua"] / row["Paddle"]
    return Table("Footprint", [*FRAMEWORKS, RATIO], rows)


def _size(folder: Path) -> int:
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return sum(path.stat().st_size for path in files)
