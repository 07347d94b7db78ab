"""`launch`: starts a script as several ranks through `mpiexec`, and keeps their logs."""

from __future__ import annotations

import argparse
import functools
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from pathlib import Path

from piragua._src.core import ranks
from piragua._src.core.errors import require_count
from piragua._src.distributed.environment import keep_to_share

_CLUSTER = "for several machines, run this command under mpiexec or srun"
_TAIL_BYTES = 8000


def mpiexec(count: int) -> list[str]:
    """Return the words that make a command run as `count` ranks."""
    if count == 1:
        return []
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if not (program := shutil.which("mpiexec", path=folders)):
        raise RuntimeError("several processes need MPI: pip install 'piragua[distributed]'")
    return [program, "-n", str(count)]


def select_gpu(devices: Sequence[str]) -> None:
    """Give this rank its own among `devices`, if there are any."""
    if devices:
        os.environ["FLAGS_selected_gpus"] = devices[ranks.local_rank() % len(devices)]  # noqa: SIM112


def gpu_list(text: str) -> list[str]:
    """Return the numbers in a list such as "0,1"."""
    return [str(int(part)) for part in text.split(",") if part.strip()]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "paddle.distributed.launch",
        description=f"Run a script as several ranks; {_CLUSTER}.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--nproc_per_node", type=int, help="how many ranks; by default one for each of --devices")
    add("--devices", "--gpus", type=gpu_list, default=[], help="the GPU of each rank, as in 0,1")
    add("--log_dir", type=Path, default="log", help="the folder of the files workerlog.RANK")
    add("--log_overwrite", choices=["True", "False"], default="False", help="or else append")
    add("--run_mode", choices=["collective"], help=argparse.SUPPRESS)
    for name in ("--nnodes", "--ips", "--master", "--rank", "--job_id", "--log_level"):
        add(name, help=argparse.SUPPRESS)  # on one machine they change nothing
    add("script", help="a Python file, or a program")
    add("arguments", nargs=argparse.REMAINDER, help="the script's")
    return parser


def launch() -> None:
    """Run the command line of `python -m paddle.distributed.launch`."""
    parser = _parser()
    options = parser.parse_args()
    is_python = options.script.lower().endswith((".py", ".pyc", ".pyz"))
    if not (os.path.isfile(options.script) if is_python else shutil.which(options.script)):
        parser.error(f"there is no script {options.script}")
    if not ranks.launchers_variables():
        if options.nnodes not in (None, "1") or "," in (options.ips or ""):
            parser.error(f"--nnodes and --ips are not supported: {_CLUSTER}")
        count = options.nproc_per_node
        count = max(len(options.devices), 1) if count is None else count
        try:
            starter = mpiexec(require_count("--nproc_per_node", count))
        except (RuntimeError, ValueError) as error:
            parser.error(str(error))
        if starter:
            again = [sys.executable, "-m", "piragua.distributed.launch", *sys.argv[1:]]
            os.execve(starter[0], starter + again, os.environ | {"PIRAGUA_UNBOUND": "1"})
        os.environ.update(PADDLE_TRAINER_ID="0", PADDLE_TRAINERS_NUM="1", PADDLE_LOCAL_RANK="0")
    if os.environ.pop("PIRAGUA_UNBOUND", None):  # another launcher may have divided the cores
        keep_to_share(ranks.local_rank(), ranks.local_size())
    select_gpu(options.devices)
    command = [*([sys.executable, "-u"] if is_python else []), options.script, *options.arguments]
    log = options.log_dir / f"workerlog.{ranks.rank()}"
    _supervise(command, log, "wb" if options.log_overwrite == "True" else "ab")


def _pass_on(child: subprocess.Popen[bytes], number: int, frame: object) -> None:
    # `mpiexec` signals a rank's whole process group, and so does a terminal on Ctrl-C.
    if number != signal.SIGINT and "PMI_RANK" not in os.environ:
        child.send_signal(number)


def _supervise(command: Sequence[str], path: Path, mode: str) -> None:
    """Run one rank and keep its log. Show that of rank 0, and the end of one that fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as log, path.open("rb") as written:
        written.seek(start := log.tell())
        # MPI reaches its launcher through a descriptor that the rank inherits.
        child = subprocess.Popen(command, stdout=log, stderr=log, close_fds=False)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, functools.partial(_pass_on, child))
        is_running = True
        while is_running:
            time.sleep(0.1)
            is_running = child.poll() is None
            if ranks.rank() == 0:
                sys.stdout.buffer.write(written.read())
                sys.stdout.flush()
        if not (status := child.returncode):
            return
        if ranks.rank():
            written.seek(max(start, path.stat().st_size - _TAIL_BYTES))
            sys.stderr.buffer.write(written.read())
    how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
    print(f"Rank {ranks.rank()} {how}; its log is {path}", file=sys.stderr, flush=True)
    if ranks.world_size() > 1:
        ranks.abort()
    sys.exit(status if status > 0 else 128 - status)
