"""The first seeds of every fuzzer. `python -m tests.fuzz` tries others."""

import pytest

from tests.fuzz import subjects

THOROUGH = 10  # how many times as many seeds `--thorough` tries


def pytest_generate_tests(metafunc):
    factor = THOROUGH if metafunc.config.getoption("thorough") else 1
    cases = [
        pytest.param(name, seed, id=f"{name}-{seed}")
        for name in subjects.NAMES
        for seed in range(subjects.load(name).QUICK * factor)
    ]
    metafunc.parametrize(("name", "seed"), cases)


def test_compiled_code_agrees_with_eager_code(name, seed):
    subjects.load(name).check(seed)
