import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from piragua._src.codegen import cache, machine

SCRIPT = """
import logging, sys
import piragua
logging.getLogger("piragua.compile").addHandler(logging.StreamHandler(sys.stdout))
logging.getLogger("piragua.compile").setLevel("DEBUG")
print(piragua.jit.to_static(lambda x: x * 2 + 1)(piragua.ones([3])).tolist())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PIRAGUA_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def kernels_compiled():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stdout
    assert output.endswith("[3.0, 3.0, 3.0]\n")
    return output.count("compiling ")


def test_a_second_process_compiles_only_what_is_damaged(folder):
    assert kernels_compiled() > 1
    assert kernels_compiled() == 0
    entry = next(folder.iterdir())
    entry.write_bytes(entry.read_bytes()[:-40])
    assert kernels_compiled() == 1


def test_an_entry_under_another_name_is_not_used(folder):
    cache.KERNELS.write("a", b"code")
    assert cache.KERNELS.read("a") == b"code"
    (folder / "a.o").rename(folder / "b.o")
    assert cache.KERNELS.read("b") is None


@pytest.mark.skipif(os.name != "posix", reason="it needs file modes")
def test_a_folder_that_others_can_write_to_is_not_used(folder):
    cache.KERNELS.write("a", b"code")
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert cache.KERNELS.read("a") is None


@pytest.mark.parametrize("place", ["", os.devnull])
def test_it_works_without_a_cache(place, monkeypatch):
    monkeypatch.setenv("PIRAGUA_CACHE_DIR", place)
    assert kernels_compiled() > 1


def test_trimming_keeps_what_was_used_last(folder):
    for age, key in enumerate("abc"):
        cache.KERNELS.write(key, bytes(1000))
        os.utime(folder / f"{key}.o", (1000 - age, 1000 - age))
    cache.KERNELS.trim(2500)
    assert sorted(entry.stem for entry in folder.iterdir()) == ["a", "b"]


def test_processes_fill_one_cache_at_once(folder):
    with ThreadPoolExecutor(3) as threads:
        counts = list(threads.map(lambda _: kernels_compiled(), range(3)))
    assert max(counts) <= len(list(folder.iterdir())) <= sum(counts)
    assert kernels_compiled() == 0


@pytest.mark.skipif(os.name != "posix", reason="it needs the table of users")
def test_a_user_without_a_home_has_no_cache(monkeypatch):
    for name in ("PIRAGUA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert cache.root() is None
    monkeypatch.setenv("PIRAGUA_CACHE_DIR", "~/cache")
    assert cache.root() is None


def test_pythons_with_other_layouts_share_no_code(monkeypatch):
    version = machine.version.__wrapped__()
    monkeypatch.setattr(machine, "tuple", list, raising=False)
    assert machine.version.__wrapped__() != version


def test_a_copy_without_sources_trusts_no_stored_code(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_PACKAGE", str(tmp_path))
    assert cache.source_digest.__wrapped__("codegen") != cache.source_digest.__wrapped__("codegen")


def test_one_process_keeps_the_cache_within_its_limit(folder, monkeypatch):
    monkeypatch.setenv("PIRAGUA_CACHE_MB", "1")
    for number in range(300):
        cache.KERNELS.write(str(number), bytes(500))
        assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 1 << 16
    assert cache.KERNELS.read("299") == bytes(500)


def test_a_write_that_fails_leaves_nothing(folder):
    with pytest.raises(OSError, match="full"), cache.KERNELS.writing("a", 4) as stream:
        stream.write(b"co")
        raise OSError("the disk is full")
    assert not list(folder.iterdir())


def test_kernels_compile_while_python_is_ending(folder):
    script = (
        "import atexit, piragua as p\n"
        "static = p.jit.to_static(lambda x: (x @ x).sum(0).tanh().max())\n"
        "atexit.register(lambda: print(static(p.zeros([3, 3])).item()))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("0.0\n", "")
