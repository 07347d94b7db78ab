"""Options and isolation for all tests."""

import gc
import multiprocessing
import os
import zlib

import numpy as np
import pytest

import piragua
from piragua._src.codegen import target
from piragua._src.core.numpy_versions import IS_NUMPY_1

os.environ["PIRAGUA_CHECK_COMPILER"] = "1"


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="try many samples, not a few")


def pytest_configure(config):
    config.addinivalue_line("markers", "each_target: a case gets one `isa`, or all if thorough")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("each_target"):
        metafunc.parametrize("isa", target.available())


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        items[:] = [x for x in items if not x.get_closest_marker("each_target") or has_turn(x)]


def has_turn(item):
    """Whether this is the one target that its case gets. The cases spread over all targets."""
    isa, names = item.callspec.params["isa"], list(target.available())
    case = item.name.replace(isa, "", 1)
    return isa == names[zlib.crc32(case.encode()) % len(names)]


def pytest_collection_finish():
    gc.freeze()  # or every full collection of garbage walks all the tests


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent  # which the workers share
    os.environ.setdefault("PIRAGUA_CACHE_DIR", str(folder / "kernel-cache"))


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


def _assert_allclose(actual, desired, *args, strict=False, **kwargs):
    """NumPy 2's function, for the run on NumPy 1.26."""
    forms = [(np.shape(x), np.asarray(x).dtype) for x in (actual, desired)] if strict else []
    assert forms[:1] == forms[1:]
    _LENIENT_ALLCLOSE(actual, desired, *args, **kwargs)


if IS_NUMPY_1:
    _LENIENT_ALLCLOSE, np.testing.assert_allclose = np.testing.assert_allclose, _assert_allclose
