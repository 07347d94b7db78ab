"""Child processes, and the Python environments that they run in."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import platformdirs

HERE = Path(__file__).resolve().parent
CACHE = platformdirs.user_cache_path("piragua-benchmarks")

# Paddle imports setuptools, and paddle2onnx imports packaging, without declaring them.
PADDLE = ["paddlepaddle==3.3.1", "setuptools"]
PEERS = [*PADDLE, "onnxruntime", "openvino", "paddle2onnx==2.1.0", "packaging"]

# These would keep OpenBLAS off the host's best kernels, or make Paddle piragua.
_UNSET = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PIRAGUA_AS_PADDLE"}
_THREAD_COUNTS = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]


class CommandError(Exception):
    """A child process failed."""


def progress(message: str) -> None:
    """Say what is going on, apart from the results."""
    print(message, file=sys.stderr, flush=True)


def call(*command: object, threads: int | None = None) -> str:
    """Run a command and return its output. What it logs is shown only if it fails."""
    words = [str(word) for word in command]
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    environment["ORT_DISABLE_TELEMETRY"] = "1"
    if threads is not None:
        environment |= dict.fromkeys(_THREAD_COUNTS, str(threads))
    try:
        done = subprocess.run(
            words, env=environment, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise CommandError(f"cannot run {words[0]}: {error.strerror}") from None
    if done.returncode:
        log = done.stderr.strip().splitlines()[-15:]
        raise CommandError("\n".join([f"exit status {done.returncode}: {' '.join(words)}", *log]))
    return done.stdout


def make_venv(folder: Path) -> Path:
    """Make an empty environment with pip, and return its Python."""
    call(sys.executable, "-m", "venv", "--clear", folder)
    return _python_of(folder)


def peers_python() -> Path:
    """Return the Python of the peers' environment, which is set up on first use."""
    key = hashlib.sha256(repr([sys.version, PEERS]).encode()).hexdigest()[:8]
    folder = CACHE / f"peers-{key}"
    if not (folder / "complete").exists():
        progress(f"Installing the peers in {folder}")
        call(make_venv(folder), "-m", "pip", "install", *PEERS)
        (folder / "complete").touch()
    return _python_of(folder)


def _python_of(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
