"""Finding the op that first gives a NaN or an infinity."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

import piragua as paddle
from piragua.amp import debugging
from piragua.amp.debugging import DebugMode, TensorCheckerConfig
from piragua.nn import functional as F

X = np.array([-1.0, 4.0], "float32")


@pytest.fixture
def checking():
    paddle.set_flags({"FLAGS_check_nan_inf": 1})
    yield
    debugging.disable_tensor_checker()


def spoiled(x):
    roots = paddle.sqrt(x) * 2
    return roots.sum()


SQRT = rf"of sqrt, from .*test_debugging.py, line {inspect.getsourcelines(spoiled)[1] + 1}\b"


def test_calls_that_were_cached_or_compiled_are_checked_once_the_flag_is_set(request):
    compiled = paddle.jit.to_static(spoiled, full_graph=True)
    for function in (spoiled, spoiled, spoiled, compiled):
        assert function(paddle.to_tensor(X)).isnan()
    request.getfixturevalue("checking")
    for function in (spoiled, compiled):
        with pytest.raises(RuntimeError, match=rf"{SQRT}.*num_nan=1, num_inf=0"):
            function(paddle.to_tensor(X))
        assert function(paddle.to_tensor(X * X)) == 10
    paddle.set_flags({"FLAGS_check_nan_inf": False})
    assert compiled(paddle.to_tensor(X)).isnan()


def test_a_static_program_and_a_predictor_are_checked(checking, tmp_path):
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.static.Program()):
        x = paddle.static.data("x", [2])
        y = paddle.static.nn.cond(x.sum() > 0, lambda: spoiled(x), x.sum)
        with pytest.raises(FloatingPointError, match=SQRT):
            paddle.static.Executor().run(feed={"x": X}, fetch_list=[y])
        paddle.static.save_inference_model(str(tmp_path / "m"), [x], [y], None)
    predictor = paddle.inference.create_predictor(paddle.inference.Config(str(tmp_path), "m"))
    with pytest.raises(FloatingPointError, match="of sqrt"):
        predictor.run([paddle.to_tensor(X)])


@pytest.mark.parametrize("wrap", [lambda f: f, paddle.jit.to_static])
def test_a_gradient_names_the_line_of_its_forward_op(checking, wrap):
    total = wrap(spoiled)(paddle.to_tensor([0.0], stop_gradient=False))
    with pytest.raises(RuntimeError, match=SQRT.replace("sqrt", "sqrt_grad")):
        total.backward()


@pytest.mark.parametrize("wrap", [lambda f: f, paddle.jit.to_static])
def test_infinities_inside_a_function_are_no_finding(checking, wrap):
    def attend(x):
        return paddle.logsumexp(F.scaled_dot_product_attention(x, x, x, is_causal=True).tril())

    x = paddle.ones([1, 3, 1, 2]).requires_grad_()
    wrap(attend)(x).backward()
    assert x.grad.isfinite().all()


def test_an_optimizer_is_checked(checking):
    weight = paddle.create_parameter([1 << 15], "float32")
    (weight * 1e30).sum().backward()
    with pytest.raises(RuntimeError, match=r"test_debugging.*num_inf=32768"):
        paddle.optimizer.SGD(1e30, [weight]).step()


def test_a_config_chooses_ops_steps_and_a_log(checking, tmp_path):
    config = TensorCheckerConfig(
        True, DebugMode.CHECK_NAN_INF, str(tmp_path), ["elementwise_mul"], debug_step=[1, 3]
    )
    for _ in range(4):
        debugging.enable_tensor_checker(config)
        spoiled(paddle.to_tensor(X))
    (log,) = tmp_path.iterdir()
    first, second = log.read_text().splitlines()
    assert first == second and "of multiply" in first and "inputs was not finite" in first


def test_one_tensor_is_summarized(capsys):
    x = paddle.to_tensor([1.0, 0.0, float("inf"), -3.0, float("nan")])
    counts, values = debugging.check_numerics(x, "op", "x", DebugMode.CHECK_NAN_INF)
    assert counts.tolist() == [1, 1, 1] and "x of op" in capsys.readouterr().out
    np.testing.assert_equal(values.numpy(), [np.inf, -3, np.nan])
    for scale, lines in ((1, 0), (1e6, 1)):
        debugging.check_numerics(x[:2] * scale, "op", "x", DebugMode.CHECK_ALL_FOR_OVERFLOW)
        assert len(capsys.readouterr().out.splitlines()) == lines
    with pytest.raises(RuntimeError, match="NAN or INF in x of op"):
        debugging.check_numerics(x, "op", "x")


def test_one_layer_is_checked():
    class Roots(paddle.nn.Layer):
        @debugging.check_layer_numerics
        def forward(self, x):
            return spoiled(x)

    with pytest.raises(RuntimeError, match=SQRT):
        Roots()(paddle.to_tensor(X))
    assert spoiled(paddle.to_tensor(X)).isnan()
    with pytest.raises(RuntimeError, match=r"the gradient of the input of .*Roots.forward"):
        Roots()(paddle.zeros([1]).requires_grad_()).backward()


def test_ops_are_counted_by_dtype(capsys):
    x, half = paddle.ones([2]), paddle.ones([2], "float16")
    with debugging.collect_operator_stats():
        x + x, x + x, half + half
    assert capsys.readouterr().out.splitlines()[1].split() == ["add", "1", "0", "2", "0"]


def test_flags_are_read_from_the_environment():
    given = {"FLAGS_check_nan_inf": "true", "FLAGS_use_stride_kernel": "0"}
    command = [sys.executable, "-c", "import piragua as p; p.log(p.zeros([1]))"]
    said = subprocess.run(command, env=os.environ | given, capture_output=True, text=True).stderr
    assert "of log, from <string>, line 1" in said
    assert "FLAGS_use_stride_kernel can only be True" in said
