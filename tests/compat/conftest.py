import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: a test that runs only with --thorough")


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not item.config.getoption("thorough"):
        pytest.skip("it compiles Programs or starts processes; pass --thorough")
