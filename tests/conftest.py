"""Options and isolation for all tests."""

import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="compile every sample, not a few")


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    os.environ.setdefault("PIRAGUA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
