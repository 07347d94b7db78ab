"""What a save does to permissions, pipes, devices and the drafts of other saves."""

import concurrent.futures
import os
import stat
import subprocess
import sys
import time

import pytest

import piragua as paddle
from piragua._src.formats import drafts
from piragua._src.formats.files import replacing

pytestmark = pytest.mark.skipif(os.name == "nt", reason="these are POSIX's files")

WRITER = """
import pathlib, sys
from piragua._src.formats.files import replacing
with replacing(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


def permissions(status):
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


@pytest.mark.parametrize("mode", [0o600, 0o666, 0o640])
def test_the_draft_has_the_permissions_of_the_file_from_the_start(mode, tmp_path):
    (path := tmp_path / "m").touch()
    path.chmod(mode)
    os.chown(path, *((12, 34) if os.getuid() == 0 else (-1, max(os.getgroups(), default=-1))))
    before = permissions(path.stat())
    with replacing(path) as (stream,):
        assert permissions(os.fstat(stream.fileno())) == before
    assert permissions(path.stat()) == before


def test_a_new_file_follows_the_umask(tmp_path):
    (tmp_path / "plain").touch()
    paddle.save([1], tmp_path / "m")
    assert permissions((tmp_path / "m").stat()) == permissions((tmp_path / "plain").stat())


@pytest.mark.skipif(os.name == "nt" or os.getuid() != 0, reason="it gives a file to any group")
def test_a_group_that_cannot_be_kept_hands_its_rights_to_no_other(tmp_path, monkeypatch):
    (path := tmp_path / "m").touch(0o640)
    os.chown(path, -1, 34)
    monkeypatch.setattr(os, "fchown", lambda *args: None)
    paddle.save([1], path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    paddle.save([1], tmp_path / "m")
    monkeypatch.setattr(os, "access", lambda *args: False)  # root may write to any file
    with pytest.raises(PermissionError, match="read-only"):
        paddle.save([2], tmp_path / "m")
    assert paddle.load(tmp_path / "m") == [1]


def test_a_checkpoint_passes_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        reading = pool.submit(paddle.load, pipe)
        paddle.save({"w": paddle.arange(50_000)}, pipe)
        assert reading.result()["w"].tolist() == list(range(50_000))
    assert pipe.is_fifo() and os.listdir(tmp_path) == ["pipe"]


def test_a_terminal_and_a_descriptor_are_written_to(tmp_path):
    for near, far in (os.openpty(), os.pipe()):
        with replacing(type(tmp_path)(f"/dev/fd/{far}")) as (stream,):
            stream.write(b"data")
        assert os.read(near, 9) == b"data"
        os.close(near)
        os.close(far)


def test_only_the_drafts_of_dead_processes_are_cleared_away(tmp_path):
    (tmp_path / ".other.tmp").touch()
    command, pipe = [sys.executable, "-c", WRITER, tmp_path / "theirs"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as writer:
        writer.stdout.readline()
        with replacing(tmp_path / "slow"):
            paddle.save([1], tmp_path / "m")
            assert len(list(tmp_path.glob(".piragua-*"))) == 2
        writer.kill()
    paddle.save([1], tmp_path / "m")
    assert sorted(os.listdir(tmp_path)) == [".other.tmp", "m", "slow"]


def test_another_machines_draft_stays_until_it_has_long_been_idle(tmp_path, monkeypatch):
    monkeypatch.setattr(drafts, "_machine", lambda: "1" * 8)
    (draft := tmp_path / f".piragua-{'2' * 8}-{'3' * 16}.tmp").touch()
    paddle.save([1], tmp_path / "m")
    assert draft.exists()
    os.utime(draft, (0, time.time() - 2 * 24 * 3600))
    paddle.save([1], tmp_path / "m")
    assert not draft.exists()
