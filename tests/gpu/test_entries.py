"""Every op's entry on a GPU, beside the CPU. Without `--thorough`, only a sample of its calls."""

import zlib

import numpy as np
import pytest

import piragua
from piragua._src.autograd.engine import gradients
from piragua._src.core import dtypes, gpu
from piragua._src.dispatch import devices, wrap
from tests.ops.harness import TOLERANCES, all_cases, assert_close

CASES = [(name, case) for name, case in all_cases() if "fp8" not in name]  # CuPy has no float8
# These make tensors on the current device: they are factories, or their entries call one.
MAKERS = ("creation.", "beam_paths", "batch_norm", "largest_singular_value_is_one")


def variants(case):
    for call in case.samples:
        yield call, call.arrays, None
        if any(array.dtype == float for array in call.arrays):
            for name in case.dtypes:
                dtype = dtypes.as_dtype(name).numpy
                yield call, [x.astype(dtype) if x.dtype == float else x for x in call.arrays], name


def on_device(array, device):
    """Return a tensor that has the strides of `array`, as far as their order and signs go."""
    if device is None or array.flags.c_contiguous:
        return wrap(gpu.moved(array, device))
    flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)
    return wrap(gpu.moved(array[flips].T.copy(), device).T[flips])


def outcome(case, call, arrays, device):
    """Return the results, and the gradients of a fixed weighting of them."""
    inputs = [on_device(array, device) for array in arrays]
    wanted = [x for x in inputs if x.dtype.kind in "fc" and case.gradients]
    for x in wanted:
        x.stop_gradient = False
    results = call(case.function, inputs)
    outputs = [y for y in results if not y.stop_gradient]
    weights = [np.cos(np.arange(y.meta.numel)).reshape(y.shape) for y in outputs]
    seeds = [piragua.to_tensor(w, y.dtype, y.place) for w, y in zip(weights, outputs, strict=True)]
    grads = gradients(outputs, wanted, seeds) if outputs else []
    return results, [grad for grad in grads if grad is not None]


def check(case, call, arrays, dtype, device):
    with devices.using(None):
        expected, expected_grads = outcome(case, call, arrays, None)
    results, grads = outcome(case, call, arrays, device)
    for result, wanted in zip(results, expected, strict=True):
        assert result.meta == wanted.meta
        assert (result._array.shape, result._array.dtype) == (wanted.meta.shape, wanted.dtype.numpy)
        assert devices.device_of(result) == device or result._is_free or not arrays
        assert_close(gpu.to_host(result._array), wanted, TOLERANCES.get(dtype))
    is_smooth = all(map(np.all, call(case.smooth_where, arrays))) if case.smooth_where else True
    for grad, wanted in zip(grads, expected_grads, strict=True):
        assert grad.meta == wanted.meta
        if is_smooth and dtype is None and all(np.isfinite(x).all() for x in arrays):
            assert_close(gpu.to_host(grad._array), wanted, TOLERANCES.get(grad.dtype.label, 1e-7))


def runs(name, case):
    """Yield the current device, the operands' device, and a variant."""
    for variant in variants(case):
        yield "gpu:0", 0, variant
        if not any(maker in name for maker in MAKERS):
            # What a function makes for itself must follow its operands.
            yield "cpu", gpu.count() - 1, variant


@pytest.mark.parametrize(("name", "case"), CASES, ids=[name for name, _ in CASES])
def test_entry(name, case, cupy, request):
    chosen = list(runs(name, case))
    if not request.config.getoption("thorough"):
        chosen = [chosen[zlib.crc32(name.encode()) % len(chosen)]]
    for current, device, variant in chosen:
        piragua.set_device(current)
        check(case, *variant, device)
