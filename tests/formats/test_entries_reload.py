"""Every op's test entry gives the same results after it is saved and loaded.

Only a thorough run, such as `.ci/run` makes of this file, takes all entries.
"""

import pytest

from piragua._src.formats import load_program
from piragua._src.runtime.interpreter import Interpreter
from tests.formats.entries import saved_samples
from tests.ops.harness import all_cases, assert_close, tensors_of


def pytest_generate_tests(metafunc):
    cases = all_cases()[:: 1 if metafunc.config.getoption("thorough") else 4]
    metafunc.parametrize("case", [pytest.param(case, id=name) for name, case in cases])


@pytest.mark.filterwarnings("ignore:only piragua can load")
def test_reloaded_programs_match_eager(case, tmp_path, monkeypatch, request):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # for speed
    most = 3 if request.config.getoption("thorough") else 1
    for prefix, arrays, expected in saved_samples(case, tmp_path, most):
        results = Interpreter(load_program(prefix))(*tensors_of(arrays))
        for result, wanted in zip(results, expected, strict=True):
            assert result.dtype is wanted.dtype
            assert_close(result, wanted)
