"""The `paddle` name. Installing it changes a whole process, so each test starts its own."""

import os
import shutil
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import pytest

from piragua._src import alias

INSTALL = "import piragua\npiragua.install_as_paddle()\n"

# A small package around the real alias, with the shapes of module that Paddle has.
STAND_IN = {
    "__init__.py": "from piragua._src.alias import install_as_paddle",
    "_src/__init__.py": "",
    "nn/__init__.py": "",
    "nn/layer.py": "class Linear: pass",
    "amp/__init__.py": "from piragua.amp.auto_cast import auto_cast",
    "amp/auto_cast.py": "def auto_cast(): return 'called'\nstate = 1",
    "launch/__init__.py": "",
    "launch/__main__.py": "import sys\nprint(__name__, sys.argv[1:])",
    "broken.py": "import a_missing_dependency",
    "slow.py": "import time\ntime.sleep(0.05)\nready = True",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def library(tmp_path):
    """A folder for PYTHONPATH that holds a piragua and an installed Paddle."""
    folder = tmp_path / "library"
    write(folder / "piragua", STAND_IN)
    write(folder, {"paddle/__init__.py": "", "paddle/fluid.py": "", "paddleocr.py": ""})
    source = Path(alias.__file__)
    shutil.copy(source, folder / "piragua/_src")
    shutil.copytree(source.with_name("startup"), folder / "piragua/_src/startup")
    return folder


@pytest.fixture
def python(tmp_path, library):
    """Run a script that must succeed quietly, and return its output."""

    def run(source, prelude=INSTALL):
        script = tmp_path / "script.py"
        script.write_text(prelude + textwrap.dedent(source))
        environment = os.environ | {"PYTHONPATH": str(library), "PIRAGUA_AS_PADDLE": ""}
        done = subprocess.run(
            [sys.executable, script], env=environment, capture_output=True, text=True, timeout=60
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


def child(*arguments, executable=sys.executable):
    """The source of a script that starts another Python."""
    return f"import subprocess\nsubprocess.run({[str(executable), *arguments]!r}, check=True)"


def test_the_real_package_installs_itself():
    source = INSTALL + "import paddle\nassert paddle is piragua"
    assert subprocess.run([sys.executable, "-c", source]).returncode == 0


def test_both_names_give_one_undamaged_module(python):
    python("""
        import importlib, sys
        import paddle.nn.layer
        import piragua.nn.layer
        for name in ["", ".nn", ".nn.layer"]:
            module = sys.modules["paddle" + name]
            assert module is sys.modules["piragua" + name]
            assert module.__name__ == module.__spec__.name == "piragua" + name
            assert module.__loader__ is module.__spec__.loader
            assert module.__package__ == module.__spec__.parent
        assert importlib.reload(paddle.nn) is piragua.nn
    """)


def test_finding_paddle_imports_nothing(python, library):
    probe = """if True:
        import importlib.util, sys
        spec = importlib.util.find_spec("paddle")
        print(spec.name, spec.has_location, spec.origin, {"paddle", "piragua"} & set(sys.modules))
    """
    assert python(child("-c", probe)) == f"paddle True {library / 'piragua/__init__.py'} set()"


@pytest.mark.parametrize(
    ("module", "missing"),
    [
        ("paddle.fluid", "paddle.fluid"),  # which the installed Paddle has
        ("paddle.nn.absent.deeper", "paddle.nn.absent"),
        ("paddle.broken", "a_missing_dependency"),
    ],
)
def test_an_import_error_names_what_is_missing(python, module, missing):
    output = python(f"""
        try:
            import {module}
        except ModuleNotFoundError as error:
            print(error.name, error)
    """)
    assert output == f"{missing} No module named '{missing}'"


def test_a_missing_submodule_has_no_spec(python):
    assert python("import importlib.util as u\nprint(u.find_spec('paddle.fluid'))") == "None"


def test_names_that_only_begin_with_paddle_are_left_alone(python):
    assert python("import paddleocr\nprint(paddleocr.__name__)") == "paddleocr"


@pytest.mark.parametrize("first", ["", "import piragua.amp", "import paddle.amp"])
def test_a_submodule_does_not_replace_the_function_of_its_name(python, first):
    output = python(f"""
        {first}
        from paddle.amp.auto_cast import state
        print(state, piragua.amp.auto_cast())
    """)
    assert output == "1 called"


def test_threads_that_import_at_once_all_get_the_finished_module(python):
    output = python("""
        from concurrent.futures import ThreadPoolExecutor
        def load(_):
            from paddle.slow import ready
            return ready
        print(sum(ThreadPoolExecutor(4).map(load, range(4))))
    """)
    assert output == "4"


def test_pickles_that_name_paddle_load(python):
    output = python(r"import pickle; print(pickle.loads(b'cpaddle.nn.layer\nLinear\n.'))")
    assert output == "<class 'piragua.nn.layer.Linear'>"


def test_a_paddle_module_runs_as_main(python):
    assert python(child("-m", "paddle.launch", "x")) == "__main__ ['x']"


def test_it_refuses_once_the_real_paddle_is_imported(python):
    source = """
        import os, paddle, piragua
        before = dict(os.environ)
        try:
            piragua.install_as_paddle()
        except RuntimeError as error:
            print(error)
        import paddle.fluid
        assert dict(os.environ) == before
    """
    assert "is already imported" in python(source, prelude="")


def test_installing_again_changes_nothing(python):
    python("""
        import os, sys, paddle
        before = dict(os.environ), list(sys.meta_path)
        piragua.install_as_paddle()
        assert (dict(os.environ), sys.meta_path) == before
    """)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_children_inherit_it(python, method):
    source = f"""
        import multiprocessing
        def report():
            import paddle
            print(paddle.__name__)
        if __name__ == "__main__":
            import piragua
            piragua.install_as_paddle()
            process = multiprocessing.get_context("{method}").Process(target=report)
            process.start()
            process.join()
    """
    assert python(source, prelude="") == "piragua"


def test_grandchildren_inherit_it(python):
    assert python(child("-c", child("-c", "import paddle; print(paddle.__name__)"))) == "piragua"


def test_a_child_runs_the_users_own_sitecustomize(python, library):
    write(library, {"sitecustomize.py": "import os\nprocess = os.getpid()"})
    probe = (
        "import os, paddle, sitecustomize as s; print(paddle.__name__, s.process == os.getpid())"
    )
    assert python(child("-c", probe)) == "piragua True"


def test_a_child_of_another_environment_keeps_its_own_paddle(python, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    probe = "import paddle; print(paddle.__name__)"
    assert python(child("-c", probe, executable=tmp_path / "other/bin/python")) == "paddle"


def test_a_child_that_lost_piragua_does_not_fall_back_on_paddle(python):
    probe = """if True:
        import sys
        sys.modules["piragua"] = None
        try:
            import paddle
        except ModuleNotFoundError as error:
            print(error.name)
    """
    assert python(child("-c", probe)) == "piragua"


@pytest.mark.parametrize(("inherited", "kept"), [("", []), (f"a{os.pathsep}", ["a", ""])])
def test_pythonpath_keeps_its_meaning(monkeypatch, inherited, kept):
    monkeypatch.setattr(os, "environ", {"PYTHONPATH": inherited})
    alias.pass_to_children()
    assert os.environ["PYTHONPATH"].split(os.pathsep)[1:] == kept
