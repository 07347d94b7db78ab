"""The checks on two "machines": network namespaces that a veth pair joins, over TCP.

It needs root and `ip`, and runs only when it is named, as `.ci/slow` does.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.distributed.checks import CHECKS
from tests.distributed.mpi.test_jobs import MPIEXEC, run

ADDRESSES = ("192.0.2.1", "192.0.2.2")  # they exist only inside the namespaces


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def machines():
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("making network namespaces needs root and iproute2")
    names = [f"piragua-{os.getpid()}-{number}" for number in (0, 1)]
    with contextlib.ExitStack() as undo:
        for name in names:
            try:
                ip("netns", "add", name)
            except subprocess.CalledProcessError as error:
                pytest.skip(f"no network namespace can be made: {error.stderr}")
            undo.callback(ip, "netns", "delete", name)
        peer = ["peer", "name", "eth0", "netns", names[1]]
        ip("-n", names[0], "link", "add", "eth0", "type", "veth", *peer)
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            ip("-n", name, "link", "set", "eth0", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield names


def test_four_ranks_on_two_machines(machines, tmp_path):
    remote = tmp_path / "rsh"  # takes a host and a command, as ssh does
    remote.write_text(f'#!/bin/sh\nshift\nexec ip netns exec {machines[1]} sh -c "$*"\n')
    remote.chmod(0o755)
    first = ["ip", "netns", "exec", machines[0]]
    hosts = ["-hosts", ",".join(ADDRESSES), "-localhost", ADDRESSES[0], "-ppn", "2", "-n", "4"]
    over_tcp = ["-genv", "UCX_TLS", "tcp", "-genv", "FI_PROVIDER", "tcp"]
    starter = [MPIEXEC, "-launcher", "rsh", "-launcher-exec", remote, *hosts, *over_tcp]
    checks = [sys.executable, "-m", "tests.distributed.checks", tmp_path / "4"]
    output, status = run(*first, *starter, *checks, timeout=300)
    assert status == 0, output
    assert re.findall(r"passed (\w+) on 4", output) == list(CHECKS)
    assert int(run(*first, "cat", "/sys/class/net/eth0/statistics/rx_bytes")[0]) > 10_000_000
