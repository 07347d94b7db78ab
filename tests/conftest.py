"""Options and isolation for all tests."""

import os

import pytest

import piragua


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="try many samples, not a few")


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    os.environ.setdefault("PIRAGUA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def amp_on_cpu():
    piragua.set_flags({"FLAGS_amp_on_cpu": True})
    yield
    piragua.set_flags({"FLAGS_amp_on_cpu": False})
