"""This process's place among those that train together, as a launcher states it."""

from __future__ import annotations

import os
import signal
import sys
from typing import Any

# What MPICH's, Open MPI's and Slurm's launchers call each of Paddle's variables.
_SOURCES = {
    "PADDLE_TRAINERS_NUM PADDLE_GLOBAL_SIZE": "PMI_SIZE OMPI_COMM_WORLD_SIZE SLURM_STEP_NUM_TASKS",
    "PADDLE_TRAINER_ID PADDLE_GLOBAL_RANK": "PMI_RANK OMPI_COMM_WORLD_RANK SLURM_PROCID",
    "PADDLE_LOCAL_RANK PADDLE_RANK_IN_NODE": (
        "MPI_LOCALRANKID OMPI_COMM_WORLD_LOCAL_RANK SLURM_LOCALID"
    ),
    "PADDLE_LOCAL_SIZE": "MPI_LOCALNRANKS OMPI_COMM_WORLD_LOCAL_SIZE",
}


def rank() -> int:
    """Return the number of this process, from 0."""
    return int(os.environ.get("PADDLE_TRAINER_ID") or 0)


def world_size() -> int:
    """Return the number of processes."""
    return int(os.environ.get("PADDLE_TRAINERS_NUM") or 1)


def local_rank() -> int:
    """Return the number of this process on its machine."""
    return int(os.environ.get("PADDLE_LOCAL_RANK") or 0)


def local_size() -> int:
    """Return the number of processes on this machine."""
    return int(os.environ.get("PADDLE_LOCAL_SIZE") or 1)


def own_gpu(count: int) -> int:
    """Return the GPU that was chosen for this process, or else its turn among `count`."""
    selected = os.environ.get("FLAGS_selected_gpus", "").partition(",")[0]  # noqa: SIM112
    return int(selected or local_rank() % count)


def launchers_variables() -> dict[str, str]:
    """Return Paddle's variables if an MPI launcher started several processes, or else none."""
    found = {
        name: os.environ[source]
        for names, sources in _SOURCES.items()
        for source in reversed(sources.split())  # Slurm's are stale where it started `mpiexec`
        for name in names.split()
        if source in os.environ
    }
    return found if found.get("PADDLE_TRAINERS_NUM", "1") != "1" else {}


def follow_launcher() -> None:
    """Under an MPI launcher, set Paddle's variables, and let an uncaught error end the job."""
    if variables := launchers_variables():
        os.environ.update(variables)
        # The rank's own children inherit the variables, and their errors are their parent's affair.
        if os.environ.setdefault("PIRAGUA_RANK_PID", str(os.getpid())) == str(os.getpid()):
            end_job_on_error()


def abort() -> None:
    """End this rank and its children by a signal: MPICH overlooks an exit from before joining."""
    is_leader = os.getpgrp() == os.getpid()  # launchers give each rank a process group
    (os.killpg if is_leader else os.kill)(os.getpid(), signal.SIGKILL)


def end_job_on_error() -> None:
    """Make an uncaught error end this process at once, in a way that the launcher notices."""
    show = sys.excepthook

    def hook(*error: Any) -> None:
        try:
            print(f"Rank {rank()} failed:", file=sys.stderr)
            show(*error)
            sys.stderr.flush()
            sys.stdout.flush()
        finally:
            if "mpi4py.MPI" not in sys.modules:
                abort()
            os._exit(1)  # Python's own way out would wait for the other ranks

    if getattr(show, "__code__", None) is not hook.__code__:
        sys.excepthook = hook
