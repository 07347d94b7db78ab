"""Every op's test entry, written as ONNX, gives eager's results in ONNX Runtime."""

import numpy as np
import pytest

from piragua._src.formats.onnx.checking import Session, check_structure
from piragua._src.formats.onnx.saving import save_onnx
from tests.formats.entries import is_random
from tests.ops.harness import all_cases, assert_close, program_of, tensors_of

CASES = dict(all_cases())
REFUSED = set()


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


@pytest.mark.parametrize("name", CASES)
def test_entries(name, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # for speed
    case, path = CASES[name], tmp_path / "model.onnx"
    for function, arrays, expected in samples_of(case):
        for unknown_sizes in sorted({False, not case.fixed_sizes}):
            program = program_of(function, arrays, unknown_sizes)
            if not program.outputs() or any(map(is_random, program.block.walk())):
                continue
            save_onnx(program, path)
            check_structure(path)
            results = Session(path, 1)(dict(zip(program.inputs(), arrays, strict=True)))
            for result, wanted in zip(results, expected, strict=True):
                assert result.dtype == wanted.dtype
                assert_close(result, wanted, 2e-2 if wanted.dtype == "float16" else 1e-4)
