"""Where CuPy, NVRTC and cuBLAS are not as NumPy is, results are right all the same."""

import pathlib
import re
import threading

import numpy as np
import pytest
import scipy.special

import piragua as p
from piragua._src.codegen import nvrtc
from piragua._src.dispatch import devices
from piragua._src.ops import collectives
from piragua._src.runtime import cublas
from piragua._src.runtime import cuda as runtime
from tests.gpu import record
from tests.gpu.conftest import on_stand_in
from tests.gpu.standin import blas
from tests.kernels.harness import compiled


def test_send_gives_a_number(cupy):
    x = p.ones([2, 3]).cuda()
    assert collectives.send(x)._array.shape == ()
    assert collectives.recv(x * 0).tolist() == x.tolist()


@pytest.mark.parametrize("place", ["cpu", "gpu"])
def test_truncating_division_of_large_integers(cupy, place):
    big = 2**62 + 1
    x, y = (p.to_tensor(x, place=place) for x in ([big, -big, big, -6, -1], [5, 7, -3, 3, 2]))
    expected = [big // 5, -(big // 7), -(big // 3), -2, 0]
    assert p.divide(x, y, rounding_mode="trunc").tolist() == expected


@pytest.mark.parametrize("name", ["i0e", "i1e"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-13)])
def test_scaled_bessel_functions_never_overflow(cupy, name, dtype, tolerance):
    x = np.array([0, -2, 95, 599, 600, -714, 1e6, 1e38, np.inf, np.nan], dtype)
    found = getattr(p, name)(p.to_tensor(x, place="gpu")).numpy()
    np.testing.assert_allclose(found, getattr(scipy.special, name)(x), tolerance, strict=True)


def test_subnormal_numbers_are_kept_by_both_kinds_of_kernel(cupy):
    x = np.array([1e-40, -3e-42], "float32")
    on_gpu = p.to_tensor(x, place="gpu")
    for result in on_gpu + on_gpu, *compiled(lambda x: x + x, [-1])(on_gpu):
        np.testing.assert_array_equal(result.numpy(), x + x)


def test_products_of_halves_are_summed_in_float32(cupy):
    """Each half of the sum is more than float16 holds."""
    signs = p.to_tensor([[1.0] * 2048 + [-1.0] * 2048] * 2, "float16", "gpu")
    product = signs @ p.full([4096, 2], 64, "float16", device="gpu")
    assert product.tolist() == [[0, 0], [0, 0]]


@on_stand_in
def test_threads_share_one_handle_of_cublas(cupy):
    program, x, found = compiled(lambda x: x @ x @ x @ x, [3, 3]), p.eye(3).cuda(), []
    program(x)
    before = len(blas.handles)
    threads = [threading.Thread(target=lambda: found.extend(program(x))) for _ in range(4)]
    for thread in threads:
        thread.start()
        thread.join()
    assert [y.tolist() for y in found] == [x.tolist()] * 4 and len(blas.handles) == before


def test_a_length_that_cublas_would_cut_short_is_refused(cupy):
    operands = (cublas.Matrices(False, 0, 1, 0),) * 3
    with pytest.raises(ValueError, match="4294967297 is more than cuBLAS takes"):
        cublas.handle(0).multiply(operands, (1, 2**32 + 1, 1), 1, p.float32, 0, 0)


def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx(cupy, monkeypatch):
    monkeypatch.setattr(nvrtc, "capabilities", lambda: [75])
    monkeypatch.setattr(runtime, "_functions", {})
    assert nvrtc.architecture_for(75) == "sm_75" and nvrtc.architecture_for(130) == "compute_75"
    assert compiled(lambda x: x * x, [2])(p.full([2], 3.0).cuda())[0].tolist() == [9, 9]
    with pytest.raises(RuntimeError, match=r"capability 7\.0, but .* starts at 7\.5"):
        nvrtc.architecture_for(70)


def test_streams_overlap_the_default_one_and_share_no_numbers(cupy, monkeypatch):
    used, number_on = [], devices._number_on

    def watched(*args):
        used.append(number_on(*args))
        return used[-1]

    monkeypatch.setattr(devices, "_number_on", watched)
    x, stream = p.ones([2]).cuda(), p.device.cuda.Stream()
    p.device.synchronize("gpu")
    assert stream._stream.is_non_blocking
    for chosen in (None, stream, None):
        with p.device.stream_guard(chosen):
            assert (x * p.to_tensor(0.5, place="cpu")).tolist() == [0.5, 0.5]
    assert used[0] is used[2] is not used[1]


def test_the_stand_in_is_of_the_earliest_cupy_that_the_extras_allow():
    project = (pathlib.Path(__file__).parents[2] / "pyproject.toml").read_text()
    version = record.version().removesuffix(".0")
    assert re.findall(r'"cupy-cuda\d+x\S*>=(.*)"', project) == [version] * 2
