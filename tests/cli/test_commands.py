"""What all commands share, and `doctor` and `cache`."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading

import pytest

from piragua._src.cli import _MODULES, models, output
from piragua._src.core import gpu
from tests.gpu import standin


def test_run_loads_no_other_command():
    code = (
        "import sys; from piragua._src.cli import commands; commands.get_command(None, 'run');"
        "print(*(x for x in sys.modules if '.cli.' in x or x in ('rich', 'llvmlite')))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert loaded.split() == ["piragua._src.cli.run"]


@pytest.mark.parametrize("name", _MODULES)
def test_help(cli, name):
    assert f"\n  {name} " in cli("--help") and "Options:" in cli(name, "-h")


def test_errors_take_one_line(cli, model, tmp_path, hostile):
    assert "no model at" in cli.error("inspect", tmp_path / "absent")
    assert cli.error("inspect", hostile).isprintable()
    assert "MODEL" in cli.error("inspect", status=2)
    assert "--htm" in cli.error("inspect", model, "--htm", status=2)
    assert "--nonsense" in cli.error("--nonsense", status=2)
    assert "nonsense" in cli.error("nonsense", status=2)
    (tmp_path / "model.json").write_text("version https://git-lfs.github.com/spec/v1")
    assert "Git LFS" in cli.error("inspect", tmp_path)
    for shape in ("1,a", "-1,3", "1,,3", "9" * 30, "1.5"):
        assert "--shape needs" in cli.error("inspect", model, f"--shape={shape}", status=2)
    assert "conv2d" in cli.error("inspect", model, "--shape", "1,2,4,4")


@pytest.mark.parametrize("name", ["inspect", "bench", "check"])
def test_an_input_of_another_shape_is_named(cli, model, name):
    assert "'image' is [3, 4, 4], not [-1, 3, -1, -1]" in cli.error(name, model, "--shape=3,4,4")


def test_convert(cli, model, tmp_path):
    file = cli.json("convert", model, tmp_path)["file"]
    assert cli.json("inspect", file)["parameters"]["elements"] == 57


def test_every_way_to_name_a_model(cli, model):
    for name in (model, model.parent, model.with_suffix(".json")):
        assert cli.json("inspect", name)["file"] == f"{model}.json"


@pytest.mark.parametrize("text", ["x=1,3,48", "x=1x3x48", "x=[1, 3, 48]", "x=(1,3,48,)"])
def test_shapes(text):
    assert models._parse_shape(text) == ("x", (1, 3, 48))


def test_amounts():
    amounts = [output.amount(n, "B") for n in (0, 999, 999_999, 4_686_884)]
    assert amounts == ["0 B", "999 B", "1 MB", "4.69 MB"]


@pytest.fixture
def hub(model):
    """Serve one repository as the Hugging Face Hub does, and note what is downloaded."""
    files = {"README.md": b"unwanted", "config.json": b"{}"}
    for suffix in (".json", ".pdiparams"):
        files[f"net{suffix}"] = files[f"small/other{suffix}"] = model.with_suffix(
            suffix
        ).read_bytes()
    commit, downloaded = "c" * 40, []
    oids = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.partition(f"/resolve/{commit}/")[2]
            tree = [
                {"type": "file", "path": x, "size": len(files[x]), "oid": oids[x]} for x in files
            ]
            info = {"id": "owner/net", "sha": commit, "siblings": [{"rfilename": x} for x in files]}
            body = files.get(name) or json.dumps(tree if "/tree/" in self.path else info).encode()
            self.send_response(200 if "owner/net" in self.path else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", oids.get(name, commit))
            self.end_headers()
            if self.command == "GET":
                downloaded.extend([name] if name else [])
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}", downloaded
        server.shutdown()


def test_repository(hub, tmp_path):
    # The library reads its settings once, so this needs a process of its own.
    endpoint, downloaded = hub
    env = {name: x for name, x in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    env |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
    code = """if True:
        from piragua._src.cli import models
        for name in ("", "@main/small", "/small/other", "/small/other.json"):
            print(len(models.load(f"hf://owner/net{name}").program().parameters))
        models.load("hf://owner/absent")
    """
    result = subprocess.run(
        [sys.executable, "-c", code], env=env | {"NO_PROXY": "*"}, capture_output=True, text=True
    )
    assert result.stdout.split() == ["8"] * 4, result.stderr
    assert "OSError: cannot download hf://owner/absent" in result.stderr
    assert "net.pdiparams" in downloaded and "README.md" not in downloaded


@pytest.mark.parametrize("name", ["hf://owner", "hf://owner/net/../x", "hf://owner/net//etc"])
def test_malformed_repository(cli, name):
    assert "not of the form" in cli.error("inspect", name)


def test_cache(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PIRAGUA_CACHE_DIR", str(tmp_path))
    folder = tmp_path / "kernels"
    assert cli.json("cache") == {
        "folder": str(tmp_path),
        "kernels": 0,
        "models": 0,
        "bytes": 0,
        "model_bytes": 0,
        "readable": True,
        "problem": None,
    }
    (folder / "a.o").write_bytes(bytes(1500))
    (folder / "notes.txt").touch()
    assert "1 (1.5 kB)" in cli("cache")
    assert cli.json("cache", "--clear")["kernels"] == 0 and os.listdir(folder) == ["notes.txt"]
    if os.name == "posix":
        folder.chmod(0o777)
        assert "another user" in cli("cache")
    monkeypatch.setenv("PIRAGUA_CACHE_DIR", "")
    assert cli.json("cache", "--clear")["problem"] == "PIRAGUA_CACHE_DIR names no folder"


def test_doctor(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    report = cli.json("doctor")
    assert report["target"] in report["targets"] and report["threads"] >= 1
    assert report["mpi"]["library"] is None and "`distributed`" in cli("doctor")
    monkeypatch.setenv("PIRAGUA_ISA", "mmx")
    assert "PIRAGUA_ISA is 'mmx'" in cli.error("doctor")


def test_doctor_tells_who_serves_paddle(tmp_path):
    (tmp_path / "paddle").mkdir()
    (tmp_path / "paddle/__init__.py").write_text("raise SystemExit(1)")
    code = """if True:
        import piragua
        from piragua._src.cli.doctor import _paddle
        print(_paddle()["served_by"])
        piragua.install_as_paddle()
        print(_paddle()["served_by"])
    """
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.split() == ["paddle", "run"]


def test_doctor_lists_gpus(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with standin.installed():
        devices = cli.json("doctor")["gpu"]["devices"]
        assert len(devices) == gpu.count() > 0
        assert f"{devices[0]['name']} (" in cli("doctor")
