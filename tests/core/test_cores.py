"""The number of threads, on machines that are made of files."""

import os

import pytest

import piragua as p
from piragua._src.core import cores

V2 = "30 20 0:26 {root} {top}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 20 0:27 {root} {top}/v1 rw - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "32 20 0:28 / {top}/sets rw - cgroup cgroup rw,cpuset"


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """It has 8 cores of 2 hardware threads. A call writes more of its files."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        cores.recount()

    for name in ("OMP_NUM_THREADS", "PIRAGUA_NUM_THREADS", "PADDLE_LOCAL_SIZE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(cores, "_chosen", None)
    monkeypatch.setattr(cores, "_PROCESS", str(tmp_path))
    monkeypatch.setattr(cores, "_CPUS", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    write({f"cpu{n}/topology/thread_siblings_list": f"{n % 8},{n % 8 + 8}" for n in range(16)})
    yield write
    cores.recount()


@pytest.mark.parametrize(("allowed", "budget"), [(range(16), (8, 16)), ([0, 1, 8], (2, 3))])
def test_physical_cores_are_the_default_and_hardware_threads_the_limit(
    allowed, budget, monkeypatch
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed))
    assert cores.budget() == budget


@pytest.mark.parametrize(
    ("omp", "own", "expected"),
    [("3", "", 3), ("3,2", "", 3), ("3", "5", 5), ("x", "", 8), ("0", "", 8), ("", "99", 16)],
)
def test_variables_set_the_threads(omp, own, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    monkeypatch.setenv("PIRAGUA_NUM_THREADS", own)
    assert p.get_num_threads() == expected


def test_a_call_wins_over_the_variables_and_a_config_over_the_call(monkeypatch):
    monkeypatch.setenv("PIRAGUA_NUM_THREADS", "5")
    config = p.inference.Config()
    assert config.cpu_math_library_num_threads() == 5
    p.set_num_threads(2)
    assert p.get_num_threads() == config.cpu_math_library_num_threads() == 2
    for wanted, granted in (4, 4), (99, 16):
        config.set_cpu_math_library_num_threads(wanted)
        assert config.cpu_math_library_num_threads() == granted


@pytest.mark.parametrize("bad", [0, -1, 1.5, "many"])
def test_a_bad_number_is_refused(bad, monkeypatch):
    with pytest.raises(ValueError, match="the number of threads must be"):
        p.set_num_threads(bad)
    monkeypatch.setenv("PIRAGUA_NUM_THREADS", str(bad))
    with pytest.raises(ValueError, match="PIRAGUA_NUM_THREADS must be"):
        p.get_num_threads()


@pytest.mark.parametrize(
    ("cgroup", "root", "quotas", "expected"),
    [
        ("0::/a/b", "/", {"v2/a/b": 2.5}, 3),
        ("0::/a/b", "/", {"v2/a": 2, "v2/a/b": 6}, 2),
        ("0::/a/b", "/", {"v2/a/b": None, "v2/a/other": 1}, 8),
        ("0::/", "/", {"v2": 0.2}, 1),
        ("0::/../b", "/", {"v2": 4, "v2/b": 1}, 4),
        ("4:cpuset:/b\n3:cpu,cpuacct:/a/b", "/", {"v1/a": 5, "v1/a/b": None, "sets/a": 1}, 5),
        ("3:cpu,cpuacct:/docker/c/d", "/docker/c", {"v1": 6, "v1/d": 4}, 4),
        (r"3:cpu,cpuacct:/a\x2db/c", r"/a\134x2db", {"v1": 6, "v1/c": 4}, 4),
    ],
)
def test_the_tightest_quota_above_the_process_counts(
    cgroup, root, quotas, expected, machine, tmp_path
):
    mounts = "\n".join([V2, V1, CPUSET]).format(root=root, top=tmp_path)
    machine({"cgroup": cgroup, "mountinfo": mounts})
    for folder, cpus in quotas.items():
        if folder.startswith("v2"):
            machine({f"{folder}/cpu.max": f"{int(cpus * 1000) if cpus else 'max'} 1000"})
        else:
            machine({f"{folder}/cpu.cfs_quota_us": int(cpus * 1000) if cpus else -1})
            machine({f"{folder}/cpu.cfs_period_us": 1000})
    assert p.get_num_threads() == expected


def test_a_mount_of_another_cgroup_sets_no_limit(machine, tmp_path):
    own, other = V2.format(root="/", top=tmp_path), V2.format(root="/b", top=tmp_path / "b")
    machine({"cgroup": "0::/a", "mountinfo": f"{own}\n{other}"})
    machine({"v2/a/cpu.max": "6000 1000", "b/v2/cpu.max": "1000 1000"})
    assert p.get_num_threads() == 6


def test_ranks_share_a_quota(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLE_LOCAL_SIZE", "3")
    assert cores.budget() == (8, 16)
    mounts = V2.format(root="/", top=tmp_path)
    machine({"cgroup": "0::/", "mountinfo": mounts, "v2/cpu.max": "6000 1000"})
    assert cores.budget() == (2, 2)
