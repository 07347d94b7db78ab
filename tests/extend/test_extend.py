from pathlib import Path

import numpy as np
import pytest

import piragua
from piragua import extend
from piragua._src.compiler import compile
from piragua._src.dispatch import OPS, cache
from piragua._src.dispatch.kernels import Kernel
from piragua._src.ir.parser import parse_program
from piragua._src.ir.printer import print_program
from piragua.extend import scalar
from tests.ops.harness import assert_close, program_of, tensors_of

X = np.array([[-1.5, 0.25, 2.0], [0.5, -0.75, 1.0]], "float32")


@pytest.fixture(autouse=True)
def _restore_ops():
    before = {name: (op, list(op.kernels)) for name, op in OPS.items()}
    yield
    for name in [name for name in OPS if name.startswith("custom_op.") and name not in before]:
        del OPS[name]
    for op, kernels in before.values():
        op.kernels[:] = kernels
    cache.clear()


@extend.elementwise
def damped(x, y, rate=1):
    return scalar.where(x > 0, x * scalar.exp(-rate * y), scalar.sqrt(4.0) * x)


def test_the_manual_lists_every_scalar_function():
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    assert all(f"`{name}`" in page for name in dir(scalar) if not name.startswith("_"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_an_op_agrees_in_every_mode(dtype):
    arrays = [X.astype(dtype), X[0].astype(dtype)]
    expected = np.where(X > 0, X * np.exp(-0.5 * X[0].astype(float)), 2 * X)
    program = program_of(lambda x, y: [damped(x, y, rate=0.5)], arrays, unknown_sizes=True)
    text = print_program(program)
    assert f"custom_op.{__name__}.damped" in text
    results = [
        damped(*tensors_of(arrays), 0.5),
        damped(*tensors_of(arrays, stop_gradient=False), rate=0.5),
        *compile(parse_program(text, OPS))(*tensors_of(arrays)),
    ]
    for result in results:
        assert result.dtype.label == dtype
        assert_close(result, expected)


@pytest.mark.parametrize("name", [name for name in dir(scalar) if not name.startswith("_")])
def test_each_scalar_function_gives_the_builtin_op_and_its_gradient(name):
    def applied(function):
        extra = {"where": lambda x: (x > 1, x, 0.5), "maximum": lambda x: (x, 1)}
        extra["minimum"] = extra["maximum"]
        return lambda x: function(*extra.get(name, lambda x: (x,))(x))

    ours, builtin = (
        extend.elementwise(applied(getattr(scalar, name))),
        applied(OPS[f"pd_op.{name}"]),
    )
    (x,) = tensors_of([abs(X)], stop_gradient=False)
    assert_close(ours(x.detach()), builtin(x))
    assert_close(piragua.grad(ours(x), x)[0], piragua.grad(builtin(x), x)[0])


def test_derived_gradients_have_any_order():
    x, y = tensors_of([abs(X), X], stop_gradient=False)
    (slope,) = piragua.grad(damped(x, y, 2), y, create_graph=True)
    assert_close(piragua.grad(slope, y)[0], 4 * abs(X) * np.exp(-2 * X))


@pytest.mark.parametrize("stop_gradient", [True, False])
def test_an_unused_operand_still_broadcasts_and_the_result_is_new(stop_gradient):
    second = extend.elementwise(lambda x, y: y)
    x, y = tensors_of([X, X[0]], stop_gradient)
    assert_close(second(x, y), np.broadcast_to(X[0], X.shape))
    assert not np.shares_memory(second(y, x)._array, X)


def test_a_given_gradient_is_summed_to_each_operand():
    product = extend.elementwise(lambda x, y: x * y, gradient=lambda grad, x, y: (None, 3 * grad))
    x, y = tensors_of([X, X[0]], stop_gradient=False)
    product(x, y).backward()
    assert_close(y.grad, np.full(3, 6.0))
    wrong = extend.elementwise(lambda x, y: x * y, gradient=lambda grad, x, y: grad)
    with pytest.raises(TypeError, match="for each of x, y"):
        wrong(x, y).backward()


def test_a_name_of_ours_is_not_replaced():
    @extend.elementwise
    def add(x, y):
        return x - y

    (x,) = tensors_of([X])
    assert_close(add(x, x), 0 * X)
    assert_close(x + x, 2 * X)


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (np.exp, "Python function"),
        (lambda *xs: xs[0], "plain one"),
        (lambda x, out: x, "reserved"),
        (lambda x, table=[]: x, "as its default"),
        (lambda level=1: level, "without a default"),
    ],
)
def test_unfit_functions_are_refused(function, match):
    with pytest.raises(TypeError, match=match):
        extend.elementwise(function)


def test_a_kernel_serves_its_dtype_in_every_mode():
    leaky_relu = piragua.nn.functional.leaky_relu
    x, wide = tensors_of([X, X.astype(float)])
    leaky_relu(x)  # the earlier choice of kernel must be forgotten

    @extend.register_kernel(leaky_relu, backend="cpu", dtype="float32")
    def _(x, negative_slope):
        return x + negative_slope

    leaky_relu.op.register(Kernel(lambda x, slope: np.where(x < 0, x * slope, x)))  # as ours are
    assert_close(leaky_relu(x, 0.5), X + 0.5)
    assert_close(leaky_relu(wide, 0.5), np.maximum(X, X / 2))
    program = program_of(lambda x: [leaky_relu(x * 2, 0.5) + 1], [X])
    assert_close(compile(program)(x)[0], 2 * X + 1.5)


@pytest.mark.parametrize("name", ["layer_norm", "group_norm"])
def test_a_kernel_gets_a_float_that_changes_from_call_to_call(name):
    @extend.register_kernel(f"pd_op.{name}", backend="cpu", dtype="float32")
    def _(x, weight, bias, epsilon, **others):
        return x + epsilon

    def normalised(x, epsilon):
        if name == "layer_norm":
            return piragua.nn.functional.layer_norm(x, [2], epsilon=epsilon)
        return piragua.nn.functional.group_norm(x, 2, epsilon)

    static, large = piragua.jit.to_static(normalised), piragua.ones([4096, 4, 2])
    for epsilon in (0.25, 0.5, 0.75):
        assert normalised(large, epsilon).mean().item() == 1 + epsilon
        assert static(large, epsilon).mean().item() == 1 + epsilon


def test_a_kernel_cannot_harm_its_operands():
    register = extend.register_kernel("pd_op.sin", backend="cpu", dtype=piragua.float32)
    (x,) = tensors_of([X.copy()])
    register(lambda x: x)
    assert not np.shares_memory(piragua.sin(x)._array, x._array)
    for kernel, kind, match in [
        (lambda x: np.sin(x, out=x), ValueError, "read-only"),
        (lambda x: x[0], RuntimeError, "gave shape"),
        (lambda x: None, TypeError, "returned None"),
    ]:
        register(kernel)
        with pytest.raises(kind, match=match):
            piragua.sin(x)
    assert_close(x, X)


@pytest.mark.parametrize(
    ("op", "backend", "dtype", "match"),
    [
        ("pd_op.missing", "cpu", "float32", "not a primitive"),
        (piragua.lerp, "cpu", "float32", "'lerp' is not a primitive"),
        ("pd_op.reshape", "cpu", "float32", "computes nothing"),
        (piragua.sin, "tpu", "float32", "backend"),
        (piragua.sin, "cpu", "bool", "dtype is bool"),
    ],
)
def test_a_kernel_that_could_never_run_is_refused(op, backend, dtype, match):
    with pytest.raises((ValueError, TypeError), match=match):
        extend.register_kernel(op, backend=backend, dtype=dtype)
