"""Options and isolation for all tests."""

import multiprocessing
import os

import pytest

import piragua

os.environ["PIRAGUA_CHECK_COMPILER"] = "1"


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="try many samples, not a few")


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    os.environ.setdefault("PIRAGUA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def nothing_left_in_the_working_folder(request):
    def listed():  # the tools keep their caches under the other names
        names = os.listdir(request.config.invocation_params.dir)
        return {name for name in names if not name.startswith((".", "__"))}

    before = listed()
    yield
    assert not listed() - before, "a test wrote into the working folder, and not into tmp_path"


@pytest.fixture
def fork():
    """For datasets that hold lambdas, which the default start method of Python 3.14 pickles."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork" if hasattr(os, "fork") else before, force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@pytest.fixture
def amp_on_cpu():
    piragua.set_flags({"FLAGS_amp_on_cpu": True})
    yield
    piragua.set_flags({"FLAGS_amp_on_cpu": False})
