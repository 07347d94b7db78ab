"""All that the stand-in offers is in real CuPy, which imports without a driver.

The other tests can call nothing else, so this checks every name and keyword that they reach.
"""

import importlib
import inspect
import types

import pytest

import piragua
from tests.gpu import record, standin

cupy = pytest.importorskip("cupy")
# The stand-in keeps these in `cupy.cuda`, to offer them elsewhere or to build its classes from.
PARTS = ("CUDARuntimeError", "Capturing", "empty_pinned", "get_default_memory_pool")
PARTS = tuple(f"cupy.cuda.{name}" for name in PARTS)


def table(lines):
    return {name: details for name, *details in map(str.split, lines)}


def test_the_recording_holds():
    real = table(record.lines())
    for name, details in table(record.recorded()).items():
        assert set(details) <= set(real.get(name, ())), name


def offered(path, ours, theirs):
    """Yield each public name that the stand-in defines, with its own object and CuPy's."""
    for name, value in vars(ours).items():
        is_public = not name.startswith("_") or name.startswith(("__array_", "__cuda", "__dlpack"))
        is_import = isinstance(value, types.ModuleType) or not getattr(
            value, "__module__", "tests."
        ).startswith("tests.")
        if is_public and (isinstance(value, types.SimpleNamespace) or not is_import):
            found = getattr(theirs, name, None)
            yield f"{path}.{name}", value, found
            if isinstance(value, (type, types.SimpleNamespace)):
                yield from offered(f"{path}.{name}", value, found)


def test_the_written_parts_have_cupys_names_and_parameters():
    recorded = table(record.recorded())
    wrong = []
    for path in ("cupy", "cupy.cuda", "cupyx"):
        for name, ours, theirs in offered(
            path, standin.MODULES[path], importlib.import_module(path)
        ):
            if theirs is None:
                wrong.append(name)
            elif name not in recorded and (inspect.isroutine(ours) or inspect.isclass(ours)):
                ours = getattr(ours, "__func__", ours)
                mine, real = (record.parameters(function) for function in (ours, theirs))
                is_open = real is None or mine is None or {"*args", "kwargs"} & {*real, *mine}
                if not is_open and [n for n in mine if n != "cls"] != real[: len(mine)]:
                    wrong.append((name, mine, real))
    assert [name for name in wrong if not str(name).startswith(PARTS)] == []


@pytest.mark.skipif(piragua.is_compiled_with_cuda(), reason="there is a GPU")
def test_without_a_driver_the_error_says_so():
    with pytest.raises(ValueError, match="GPU or its driver is not available: cudaError"):
        piragua.set_device("gpu")
