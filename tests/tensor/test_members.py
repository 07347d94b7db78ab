"""What is attached to `Tensor`, and the stub that lists it."""

import ast
import copy
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import piragua as paddle
from piragua._src.core.meta import Meta
from piragua._src.core.numpy_versions import IS_NUMPY_1
from piragua._src.dispatch.tracer import Tracer, declare_input
from piragua._src.tensor import names
from tests.tensor import stub


@pytest.mark.parametrize(
    ("path", "make"), [(stub.PATH, stub.stub_text), (stub.LATE_PATH, stub.late_text)]
)
def test_the_stub_is_current(path, make):
    held, wanted = (ast.dump(ast.parse(text)) for text in (path.read_text(), make()))
    is_current = held == wanted
    assert is_current, "run: python -m tests.tensor.stub"


def test_importing_loads_only_numpy():
    source = "import numpy, sys; old = {*sys.modules}; import piragua; print(*{*sys.modules} - old)"
    loaded = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names <= {"piragua", "numpy"}


def test_a_function_is_a_method_and_has_an_in_place_form():
    x = paddle.to_tensor([1.0, 4.0])
    assert paddle.Tensor.sqrt is paddle.sqrt
    assert x.sqrt_() is x and paddle.neg_(x) is x
    assert x.tolist() == [-1, -2]
    assert [name for name in names.IN_PLACE if not hasattr(paddle.Tensor, f"{name}_")] == []


def test_in_place_forms_write_through_views_and_keep_the_shape():
    x = paddle.zeros([2, 2])
    x[0].add_(paddle.ones([2]))
    assert x.tolist() == [[1, 1], [0, 0]]
    with pytest.raises(ValueError, match="broadcast"):
        x[0].add_(x)
    assert x.tolist() == [[1, 1], [0, 0]]


def test_a_running_sum_in_place_keeps_the_dtype():
    x = paddle.to_tensor([1, 2], "int32")
    assert (x.cumsum_(0).dtype, x.tolist()) == (paddle.int32, [1, 3])


def test_augmented_assignment_rebinds():
    x = before = paddle.ones([1])
    x += 1
    assert (before.item(), x.item()) == (1, 2)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_copy_has_its_own_memory_and_is_off_the_tape(duplicate, dtype):
    x = paddle.to_tensor([1.0, 2.0], dtype, stop_gradient=False) * 2
    x.note = "kept"
    twin = duplicate(x)
    assert (twin.dtype, twin.note, twin.stop_gradient, twin.is_leaf) == (
        x.dtype,
        "kept",
        False,
        True,
    )
    twin.data.zero_()
    assert (x.tolist(), twin.tolist(), x.inplace_version) == ([2, 4], [0, 0], 0)


def test_a_deep_copy_keeps_the_class_and_takes_a_new_name():
    weight = paddle.create_parameter([2], "float32")
    first, second = copy.deepcopy([weight, weight])
    assert first is second and type(first) is type(weight) and first.name != weight.name


def test_from_numpy_shares_memory_and_numpy_copies():
    array = np.zeros(3, "float32")
    x = paddle.from_numpy(array)
    array[0] = 1
    x.numpy()[1] = 1
    assert x.tolist() == [1, 0, 0]


@pytest.mark.parametrize("export", [lambda x: x, paddle.to_dlpack])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_dlpack_shares_memory(export, dtype):
    x = paddle.zeros([2, 3], dtype)
    shared = paddle.from_dlpack(export(x.T))
    shared.fill_(1)
    assert shared.dtype is x.dtype and shared.shape == [3, 2] and x.tolist() == [[1] * 3] * 2


@pytest.mark.skipif(IS_NUMPY_1, reason="it exports no read-only array")
def test_dlpack_leaves_read_only_memory_alone():
    array = np.zeros(2, "float32")
    array.flags.writeable = False
    paddle.from_dlpack(array).fill_(1)
    assert array.tolist() == [0, 0]


def test_dlpack_with_numpy_and_with_a_used_capsule():
    x = paddle.ones([2])
    assert np.from_dlpack(x).ctypes.data == x.data_ptr()
    capsule = paddle.to_dlpack(x)
    paddle.from_dlpack(capsule)
    with pytest.raises(ValueError, match="used already"):
        paddle.from_dlpack(capsule)


def test_data_can_be_assigned_and_keeps_a_parameter_trainable():
    weight, new = paddle.ones([2], requires_grad=True), paddle.ones([3])
    weight.sum().backward()
    weight.data = new
    (weight * 2).sum().backward()
    assert weight.data_ptr() == new.data_ptr() and weight.grad.tolist() == [2, 2, 2]


def test_set_refuses_a_view_past_the_memory():
    with pytest.raises((ValueError, IndexError)):
        paddle.ones([1]).set_(paddle.ones([4]), [3], [2])


def test_size():
    shape = paddle.ones([2, 3]).shape
    assert shape == [2, 3] and shape == (2, 3) and shape.numel() == 6
    assert all(type(x) is paddle.Size for x in (shape[:1], shape + shape, shape * 2))


@pytest.mark.parametrize("as_tensors", [False, True])
def test_an_unknown_size_is_minus_one_or_a_tensor(as_tensors):
    tracer = Tracer()
    tracer.sizes_as_tensors = as_tensors
    with tracer.active():
        x = declare_input("x", Meta((-1, 3), paddle.float32))
        rows, columns = x.shape
        assert columns == 3
        if as_tensors:
            assert paddle.zeros([rows]).meta.shape == x.meta.shape[:1]
        else:
            assert rows == -1
        with pytest.raises(TypeError, match="no value"):
            x.numpy()


@pytest.mark.parametrize(
    ("fill", "quartiles"),
    [
        (lambda x: x.uniform_(2, 6), [3, 4, 5]),
        (lambda x: x.normal_(1, 2), [-0.349, 1, 2.349]),
        (lambda x: x.log_normal_(0, 1), [0.509, 1, 1.963]),
        (lambda x: x.exponential_(2), np.log([4 / 3, 2, 4]) / 2),
        (lambda x: x.cauchy_(1, 2), [-1, 1, 3]),
        (lambda x: x.geometric_(0.5), np.log2([4 / 3, 2, 4])),
        (lambda x: x.bernoulli_(0.4), [0, 0, 1]),
        (lambda x: x.random_(3, 6), [3, 4, 5]),
    ],
)
def test_random_fills_have_their_distributions(fill, quartiles):
    paddle.seed(0)
    x = paddle.zeros([40_000])
    assert fill(x) is x and x.dtype is paddle.float32
    np.testing.assert_allclose(np.quantile(x.numpy(), [0.25, 0.5, 0.75]), quartiles, atol=0.08)


def test_editors_see_every_public_submodule():
    for init in Path(paddle.__file__).parent.glob("[!_]*/__init__.py"):
        for found in pkgutil.iter_modules([str(init.parent)]):
            assert f"import {found.name} as {found.name}" in init.read_text(), init
