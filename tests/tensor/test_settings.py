"""Devices, flags, the default dtype and readers."""

import pytest

import piragua as paddle


def test_the_cpu_is_the_only_device():
    assert paddle.set_device("cpu") == paddle.CPUPlace() and paddle.device.get_device() == "cpu"
    x = paddle.ones([1])
    for ask in (lambda: paddle.set_device("gpu:0"), lambda: paddle.CUDAPlace(0), x.cuda):
        with pytest.raises(ValueError, match="not available"):
            ask()


def test_device_names():
    device = paddle.device("cuda:1")
    assert (device, device.type, device.index) == ("cuda:1", "cuda", 1)
    with pytest.raises(ValueError, match="not a device"):
        paddle.device("toaster")


def test_flags_change_together_or_not_at_all():
    before = paddle.get_flags("FLAGS_benchmark")
    with pytest.raises(ValueError, match="FLAGS_nothing"):
        paddle.set_flags({"FLAGS_benchmark": True, "FLAGS_nothing": 1})
    with pytest.raises(NotImplementedError, match="set_to_1d"):
        paddle.set_flags({"FLAGS_benchmark": True, "FLAGS_set_to_1d": True})
    assert paddle.get_flags(["FLAGS_benchmark"]) == before
    paddle.set_flags({"FLAGS_benchmark": True})
    assert paddle.get_flags("FLAGS_benchmark") == {"FLAGS_benchmark": True}
    paddle.set_flags(before)


def test_the_default_dtype_decides_python_floats():
    paddle.set_default_dtype("float64")
    try:
        assert paddle.to_tensor(0.1).dtype is paddle.float64
    finally:
        paddle.set_default_dtype("float32")
    with pytest.raises(TypeError, match="float type"):
        paddle.set_default_dtype("int32")


def test_the_version_is_paddles():
    version = paddle.version
    assert paddle.__version__ == f"{version.major}.{version.minor}.{version.patch}" == "3.3.1"


@pytest.mark.parametrize(("drop_last", "rest"), [(False, [[2]]), (True, [])])
def test_batch(drop_last, rest):
    assert list(paddle.batch(lambda: range(3), 2, drop_last)()) == [[0, 1], *rest]


def test_both_questions_about_distributed_training_have_one_answer():
    assert paddle.is_compiled_with_distribute() is paddle.distributed.is_available()


def test_a_stream_guard_can_be_entered_inside_itself():
    before, guard = (
        paddle.device.current_stream(),
        paddle.device.stream_guard(paddle.device.Stream()),
    )
    with guard, guard:
        assert paddle.device.current_stream() is guard.stream
    assert paddle.device.current_stream() is before
