"""`spawn`: calls a function in each rank of a new job."""

from __future__ import annotations

import atexit
import multiprocessing.spawn
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from piragua._src.core import ranks
from piragua._src.core.cores import core_count
from piragua._src.core.errors import require, require_count
from piragua._src.distributed.environment import init_parallel_env
from piragua._src.distributed.launching import gpu_list, mpiexec, select_gpu


class Job:
    """The ranks that `spawn` started. After `join`, `return_queues` hold what each returned."""

    def __init__(self, count: int, task: bytes) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="piragua-spawn-")
        Path(self._folder.name, "task").write_bytes(task)
        code = f"from {__name__} import run_spawned; run_spawned()"
        command = [*mpiexec(count), sys.executable, "-c", code, self._folder.name]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        self.return_queues = [queue.SimpleQueue[Any]() for _ in range(count)]

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the ranks, and tell whether they have ended. If one failed, raise its error."""
        try:
            status = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        except BaseException:
            self.process.terminate()
            raise
        if (folder := Path(self._folder.name)).exists():
            with self._folder:
                if status:
                    errors = sorted(folder.glob("*.error"), key=os.path.getmtime)
                    cause = errors[0].read_text("utf-8") if errors else "a rank died"
                    raise RuntimeError(f"spawn: the job ended with the status {status}: {cause}")
                for rank, results in enumerate(self.return_queues):
                    results.put(pickle.loads((folder / f"{rank}.result").read_bytes()))
        return True


def spawn(
    func: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = -1,
    join: bool = True,
    daemon: bool = False,
    *,
    gpus: str = "",
    backend: str | None = None,
    start_method: str | None = "spawn",
) -> Job:
    """Call `func(*args)` in `nprocs` new processes: by default one for each of `gpus`, or core.

    They import the main module again, so it must call this under `if __name__ == "__main__"`.
    With `daemon`, they end when this process does.
    """
    require(start_method in (None, "spawn"), "start_method", start_method, "'spawn'")
    if "PIRAGUA_SPAWNED" in os.environ or ranks.launchers_variables():
        raise RuntimeError('spawn: this is a rank already; is `if __name__ == "__main__"` missing?')
    count = len(gpu_list(gpus)) or core_count() if nprocs == -1 else require_count("nprocs", nprocs)
    setting = multiprocessing.spawn.get_preparation_data("rank")
    del setting["authkey"]
    job = Job(count, pickle.dumps((setting, gpu_list(gpus), pickle.dumps((func, args)))))
    atexit.register(job.process.terminate if daemon else job.join)
    if join:
        job.join()
    return job


def _called(func: Callable[..., Any], args: Sequence[Any]) -> Any:
    """A failure by `sys.exit` becomes an error, or the rank would wait for the others to end."""
    try:
        return func(*args)
    except SystemExit as stop:
        if stop.code:
            raise RuntimeError(f"it called sys.exit({stop.code!r})") from stop


def run_spawned() -> None:
    """Be one of the ranks of `spawn`."""
    os.environ["PIRAGUA_SPAWNED"], folder = "1", Path(sys.argv[1])
    setting, devices, call = pickle.loads((folder / "task").read_bytes())
    select_gpu(devices)
    result = None
    try:
        init_parallel_env()
        multiprocessing.spawn.prepare(setting)
        func, args = pickle.loads(call)
        result = _called(func, args)
    except Exception:
        report = f"rank {ranks.rank()} raised\n{traceback.format_exc()}"
        (folder / f"{ranks.rank()}.error").write_text(report, "utf-8")
        raise
    finally:
        (folder / f"{ranks.rank()}.result").write_bytes(pickle.dumps(result))
