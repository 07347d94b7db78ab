"""Every op's test entry, written as ONNX, gives eager's results in ONNX Runtime."""

import fnmatch
import itertools

import numpy as np

from piragua._src.formats.onnx.checking import Session, check_structure
from piragua._src.formats.onnx.saving import save_onnx
from tests.formats.entries import is_random
from tests.ops.harness import all_cases, assert_close, program_of, tensors_of

CASES = dict(all_cases())
# docs/onnx.md lists these too.
REFUSED = """
    collectives.* sequences.* window_gradients.* quantile_derivatives.* beams.beam_paths
    detection.spread_regions losses.ctc_loss losses.rnnt_loss losses.path_shares linalg.cofactors
    linalg.slogdet linalg.matrix_exp linalg.cholesky linalg.*qr linalg.lu_factors linalg.eig*
    linalg.svd* linalg.pinv linalg.matrix_rank linalg.*lstsq linalg.norm linalg.cond rounding.gcd
    rounding.lcm rounding.nextafter transcendental.erfinv transcendental.*gamma*
    transcendental.i[01]* views.view views.combinations rounding.frexp
"""
SAMPLE_STEP = 16  # without --thorough, one entry in so many is tried, on its first sample


def is_plain(arrays):
    return all(x.size and x.dtype.kind != "c" and np.isfinite(x).all() for x in arrays)


def samples_of(case):
    for call in case.samples:
        arrays = call.arrays
        if "float32" in case.dtypes:
            arrays = [x.astype("float32") if x.dtype == "float64" else x for x in arrays]

        def function(*tensors, call=call):
            return call(case.function, tensors)

        expected = [x._array for x in function(*tensors_of(arrays))]
        if is_plain(arrays) and all(x.dtype.kind != "c" for x in expected):
            yield function, arrays, expected


def pytest_generate_tests(metafunc):
    metafunc.parametrize(
        "name", list(CASES)[:: 1 if metafunc.config.option.thorough else SAMPLE_STEP]
    )


def test_entries_match_eager(name, tmp_path, monkeypatch, request):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # for speed
    case, path = CASES[name], tmp_path / "model.onnx"
    most = None if request.config.option.thorough else 1
    for function, arrays, expected in itertools.islice(samples_of(case), most):
        for unknown_sizes in sorted({False, not case.fixed_sizes}):
            program = program_of(function, arrays, unknown_sizes)
            if not program.outputs() or any(map(is_random, program.block.walk())):
                continue
            try:
                save_onnx(program, path)
            except NotImplementedError:
                if any(fnmatch.fnmatch(name, pattern) for pattern in REFUSED.split()):
                    continue
                raise
            check_structure(path)
            results = Session(path, 1)(dict(zip(program.inputs(), arrays, strict=True)))
            for result, wanted in zip(results, expected, strict=True):
                assert result.dtype == wanted.dtype
                assert_close(result, wanted, 2e-2 if wanted.dtype == "float16" else 1e-4)
