"""Jobs of several ranks on real MPI. They run only when this folder is named, as `.ci/run` does."""

import os
import re
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from tests.distributed.checks import CHECKS

pytest.importorskip("mpi4py")

ROOT, TRAIN = Path(__file__).parents[3], Path(__file__).with_name("train.py")
MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")
RUN = [sys.executable, "-m", "piragua", "run"]
LAUNCH = [*RUN, "-m", "paddle.distributed.launch", "--nproc_per_node", "2"]
PLAIN = [MPIEXEC, "-n", "2", *RUN]


def run(*command, cwd=ROOT, timeout=60):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=cwd, text=True, **pipes) as job:
        try:
            return job.communicate(timeout=timeout)[0], job.returncode
        finally:
            job.terminate()


def test_two_and_four_ranks_pass_every_check(tmp_path):
    for count in ("2", "4"):
        checks = [sys.executable, "-m", "tests.distributed.checks", tmp_path / count]
        output, status = run(MPIEXEC, "-n", count, *checks, timeout=600)
        assert status == 0, output
        assert re.findall(rf"passed (\w+) on {count}", output) == list(CHECKS)
    CHECKS["checkpoints_of_any_number_of_ranks_resume"](tmp_path / "1")


@pytest.mark.parametrize("count", ["2", "3"])
def test_tensors_on_a_stand_in_gpu_go_through_nccl(tmp_path, count):
    checks = [sys.executable, "-m", "tests.distributed.mpi.nccl", tmp_path / count]
    output, status = run(MPIEXEC, "-n", count, *checks, timeout=300)
    assert status == 0 and "NCCL saw every kind of call" in output, output


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def train(starter, folder, *fault):
    output, status = run(*starter, TRAIN, folder, *fault, cwd=folder)
    pids = (folder / "pids").read_text().split()
    for _ in range(50):
        time.sleep(0.1 * any(map(is_running, pids)))
    assert not any(map(is_running, pids))
    assert bool(status) == bool(fault), output
    return output


def test_a_job_that_is_killed_goes_on_with_the_same_curve(tmp_path):
    (whole := tmp_path / "whole").mkdir()
    output = train(PLAIN, whole)
    cores = [set(line.split(", ")) for line in re.findall(r"cores \[(.+)]", output)]
    assert len(cores) == 2 and all(cores)
    assert cores[0].isdisjoint(cores[1]) or len(os.sched_getaffinity(0)) == 1

    assert "Rank 1 was killed by SIGKILL" in train(LAUNCH, tmp_path, "kill")
    assert re.findall(r"loss (\d \d)", train(LAUNCH, tmp_path)) == ["0 3", "0 4", "0 5"]
    logs = [(tmp_path / f"log/workerlog.{rank}").read_text() for rank in (0, 1)]
    curves = [sorted(re.findall(r"loss \d \d [\d.e-]+", text)) for text in ("".join(logs), output)]
    assert curves[0] == curves[1] and len(curves[0]) == 12


@pytest.mark.parametrize(
    ("starter", "fault", "message"),
    [
        (LAUNCH, "raise", "ValueError: in step 3"),
        (LAUNCH, "early", "ValueError: before joining"),
        (PLAIN, "raise", "ValueError: in step 3"),
        (PLAIN, "early", "ValueError: before joining"),
        (PLAIN, "exit", "rank 1 has exited"),
    ],
)
def test_a_fault_ends_the_job(starter, fault, message, tmp_path):
    assert message in train(starter, tmp_path, fault)


def test_spawn_gives_results_and_errors(tmp_path):
    (tmp_path / "main.py").write_text("""
import paddle, paddle.distributed as dist

def work(divisor):
    x = paddle.to_tensor(1 / (dist.get_rank() - divisor))
    dist.all_reduce(x)
    return x.item()

if __name__ == "__main__":
    print([results.get() for results in dist.spawn(work, (-1,), nprocs=2).return_queues])
    dist.spawn(work, (1,), nprocs=2)
""")
    output, status = run(*RUN, "main.py", cwd=tmp_path)
    assert status == 1 and "[1.5, 1.5]" in output
    assert re.search(r"(?s)RuntimeError: spawn.*rank 1 raised.*ZeroDivisionError", output)
