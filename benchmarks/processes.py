"""Child processes, and the Python environments that they run in."""

import contextlib
import hashlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

HERE = Path(__file__).resolve().parent
CACHE = platformdirs.user_cache_path("piragua-benchmarks")

# Paddle imports setuptools, and paddle2onnx imports packaging, without declaring them.
PADDLE = ["paddlepaddle==3.3.1", "setuptools"]
PEERS = [*PADDLE, "onnxruntime", "openvino", "paddle2onnx==2.1.0", "packaging"]
TORCH = ["torch==2.13.0", "numpy", "setuptools"]
RAPIDOCR = "rapidocr-paddle==1.4.5"

# These would keep an engine off the host's best kernels, slow its imports, or make Paddle piragua.
_UNSET = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE", "PIRAGUA_AS_PADDLE"}
_THREAD_COUNTS = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]


class CommandError(Exception):
    """A child process failed."""

    @property
    def reason(self) -> str:
        """The line of the log that is likeliest to name the cause."""
        lines = str(self).splitlines()
        return next((line for line in lines[::-1] if "Error" in line), lines[-1]).strip()[:200]


def progress(message: str) -> None:
    """Say what is going on, apart from the results."""
    print(message, file=sys.stderr, flush=True)


def _environment(threads: int | None, variables: dict[str, str]) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    environment["ORT_DISABLE_TELEMETRY"] = "1"
    if threads is not None:
        environment |= dict.fromkeys(_THREAD_COUNTS, str(threads))
    return environment | variables


def call(*command: object, threads: int | None = None, **variables: str) -> str:
    """Run a command and return its output. What it logs is shown only if it fails."""
    words, environment = [str(word) for word in command], _environment(threads, variables)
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


class Reply(NamedTuple):
    """What the last call returned, and how long each took."""

    result: Any
    seconds: list[float]


class Worker(contextlib.AbstractContextManager):
    """A process that calls `make()` once, and then times the function that it returned.

    It is stopped between requests, so that its idle threads cannot spin beside another engine's.
    """

    def __init__(self, python: object, make: Callable, threads: int, **variables: str) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [str(python), HERE / "worker.py"],
                env=_environment(threads, variables),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
            )
        except OSError as error:
            raise CommandError(f"cannot run {python}: {error.strerror}") from None
        self._send(make)

    def run(self, *arguments: object, repeats: int = 1, seconds: float = 0) -> Reply:
        """Make `repeats` calls, or fewer once they have taken `seconds`, but at least one."""
        self._process.send_signal(signal.SIGCONT)
        self._send((arguments, repeats, seconds))
        try:
            reply = Reply(*pickle.load(self._process.stdout))
        except EOFError:
            status = self._process.wait()
            self._log.seek(0)
            log = self._log.read().strip().splitlines()[-15:]
            raise CommandError("\n".join([f"exit status {status}", *log])) from None
        self._process.send_signal(signal.SIGSTOP)
        return reply

    def peak_megabytes(self) -> float:
        """Return the most memory that the process has held."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def _send(self, message: object) -> None:
        with contextlib.suppress(BrokenPipeError):  # the missing reply says why
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()


def make_venv(folder: Path) -> Path:
    """Make an empty environment with pip, and return its Python."""
    call(sys.executable, "-m", "venv", "--clear", folder)
    return folder / "bin/python"


def python_with(peers: list[str]) -> Path:
    """Return the Python of an environment with these packages, which is set up on first use."""
    key = hashlib.sha256(repr([sys.version, peers]).encode()).hexdigest()[:8]
    folder = CACHE / f"peers-{key}"
    if not (folder / "complete").exists():
        progress(f"Installing the peers in {folder}")
        call(make_venv(folder), "-m", "pip", "install", *peers)
        (folder / "complete").touch()
    return folder / "bin/python"


def libraries(
    name: str, python: object, pip: object, alone: list[str], with_needs: Sequence[str] = ()
) -> Path:
    """Return a folder of packages for `python`, which the Python `pip` installs on first use.

    What those in `alone` depend on is left out.
    """
    key = hashlib.sha256(repr([call(python, "-V"), [*alone, *with_needs]]).encode()).hexdigest()[:8]
    folder = CACHE / f"{name}-{key}"
    if not (folder / "complete").exists():
        progress(f"Installing {name} in {folder}")
        install = pip, "-m", "pip", "--python", python, "install", "--target", folder
        install += "--upgrade", "--no-compile"
        if with_needs:
            call(*install, *with_needs)
        if alone:
            call(*install, "--no-deps", "--ignore-requires-python", *alone)
        (folder / "complete").touch()
    return folder
