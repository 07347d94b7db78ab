"""`piragua run`, side by side with `python`."""

import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from piragua._src.cli import commands

PYTHON = [sys.executable]
PIRAGUA_RUN = [sys.executable, "-c", "from _piragua_launcher import main; main()", "run"]

DESCRIBE = """
import atexit, pickle, sys
class Point: pass
atexit.register(print, "at exit")
print(sys.argv, sys.path, sys.flags, sys.warnoptions, sorted(globals()))
print(__name__, globals().get("__file__"), __spec__ and __spec__.name, __package__)
print(type(pickle.loads(pickle.dumps(Point()))), sys.modules.get("sitecustomize"))
print({"click", "numpy", "paddle", "piragua"} & set(sys.modules))
"""

FILES = {
    "tools/describe.py": DESCRIBE,
    "tools/__main__.py": DESCRIBE,
    "fails.py": "def fail():\n    raise ValueError('no good')\nfail()",
    "invalid.py": "def (",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


def outcome(command):
    done = subprocess.run(command, input=DESCRIBE, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("status", "arguments"),
    [
        (0, ["tools/describe.py", "--help", "-I", "--", "", "two words", "*", "--version"]),
        (0, ["-m", "tools.describe", "-E", "-h"]),
        (0, ["-Omtools", "--help"]),
        (0, ["-W", "ignore::ImportWarning", "-c", DESCRIBE, "-S"]),
        (0, ["--", "tools", "-I"]),
        (0, ["-", "-I"]),
        (0, []),
        (1, ["fails.py"]),
        (1, ["invalid.py"]),
        (1, ["-m", "absent"]),
        (2, ["absent.py"]),
        (7, ["-c", "raise SystemExit(7)"]),
    ],
)
def test_it_behaves_as_python(status, arguments):
    expected = outcome([*PYTHON, *arguments])
    assert expected[0] == status
    assert outcome([*PIRAGUA_RUN, *arguments]) == expected


def test_ctrl_c_ends_it_as_it_ends_python():
    source = f"import os, time; os.killpg(0, {signal.SIGINT:d}); time.sleep(60)"

    def interrupted(command):
        done = subprocess.run(
            [*command, "-c", source],
            capture_output=True,
            text=True,
            start_new_session=True,  # so that the signal reaches this command alone
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        return done.returncode, done.stderr.count("File "), done.stderr.splitlines()[-1]

    expected = (-signal.SIGINT, 1, "KeyboardInterrupt")
    assert interrupted(PIRAGUA_RUN) == interrupted(PYTHON) == expected


def test_paddle_is_piragua():
    source = "import paddle, piragua; print(paddle is piragua)"
    assert outcome([*PIRAGUA_RUN, "-c", source]) == (0, "True\n", "")


@pytest.mark.parametrize(
    ("flag", "arguments"),
    [
        ("-I", ["-I", "fails.py"]),
        ("-E", ["-uEm", "tools"]),
        ("-S", ["-X", "dev", "-Wignore", "--check-hash-based-pycs", "never", "-S", "fails.py"]),
    ],
)
def test_options_that_would_lose_the_alias_are_refused(flag, arguments):
    status, _, errors = outcome([*PIRAGUA_RUN, *arguments])
    assert status == 2
    assert f"option {flag} turns off" in errors


def test_help_is_ours_when_it_comes_first():
    assert "served by piragua" in outcome([*PIRAGUA_RUN, "--help"])[1]


def test_version_is_the_distributions_and_not_paddles(tmp_path, monkeypatch):
    metadata = tmp_path / "piragua-9.8.7.dist-info/METADATA"
    metadata.parent.mkdir()
    metadata.write_text("Name: piragua\nVersion: 9.8.7\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert CliRunner().invoke(commands, ["--version"]).output == "piragua 9.8.7\n"


def test_the_launcher_leaves_the_package_to_the_python_that_it_becomes():
    command = [sys.executable, "-X", "importtime", *PIRAGUA_RUN[1:], "-c", "print(1)"]
    status, printed, imported = outcome(command)
    assert (status, printed) == (0, "1\n")
    assert "launching" in imported and "numpy" not in imported and "click" not in imported


def test_the_launcher_refuses_in_one_line_what_it_cannot_serve():
    status, _, message = outcome([*PIRAGUA_RUN, "-I", "-c", "pass"])
    assert status == 2 and "-I turns off" in message
