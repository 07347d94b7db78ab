"""Optimizers that are written with Paddle's hooks."""

import numpy as np
import pytest

import piragua as paddle
from piragua import optimizer, static
from tests.recorded.scenarios.optimizers import CASES, make_parameters, train


class Averaged(optimizer.Optimizer):
    """Steps along the sum of all gradients, divided by their number."""

    def _create_accumulators(self, block, parameters):
        assert isinstance(block, paddle.pir.Block)
        for param in parameters["params"] if isinstance(parameters, dict) else parameters:
            if param.name not in self._already_create_accumulator:
                self._add_accumulator("total", param)
                self._add_accumulator("count", param, "float32", shape=[1])
                self._already_create_accumulator.add(param.name)

    def _append_optimize_op(self, block, param_and_grad):
        pair = param_and_grad["params"] if isinstance(param_and_grad, dict) else param_and_grad
        total, count = (self._get_accumulator(name, pair[0]) for name in ("total", "count"))
        paddle.assign(total + pair[1], total)
        count[:] = count + 1
        pair[0].subtract_(self._create_param_lr(pair) * total / count)


def one(name):
    start = paddle.nn.initializer.Constant(1.0)
    with paddle.utils.unique_name.guard():
        return paddle.create_parameter([1], "float32", attr=paddle.ParamAttr(name, start))


def steps(own, weights, count):
    for _ in range(count):
        sum((x * x).sum() for x in weights).backward()
        own.step()
        own.clear_grad()
    return [x.item() for x in weights]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_hook_that_calls_its_base_changes_nothing(case):
    base, calls = getattr(optimizer, case[0]), []

    class Counting(base):
        def _append_optimize_op(self, block, param_and_grad):
            calls.append(param_and_grad)
            return super()._append_optimize_op(block, param_and_grad)

    def losses(kind):
        parameters = make_parameters(paddle)
        return train(paddle, parameters, kind(parameters=parameters, **case[1]), range(4))

    np.testing.assert_allclose(losses(Counting), losses(base), rtol=1e-5)
    assert calls


def test_hooks_get_clipped_and_decayed_gradients_group_by_group():
    a, b = one("hooked_a"), one("hooked_b")
    groups = [
        {"params": [a], "grad_clip": paddle.nn.ClipGradByValue(1.0)},
        {"params": [b], "learning_rate": 0.5, "weight_decay": 2.0},
    ]
    assert steps(Averaged(0.125, groups), [a, b], 1) == [0.875, 0.75]


def test_a_program_steps_as_eager_code_does():
    eager = one("hooked_eager")
    with paddle.pir_utils.IrGuard(), static.program_guard(static.Program(), static.Program()):
        weight = one("hooked_static")
        Averaged(0.125).minimize((weight * weight).sum())
        with static.scope_guard(static.Scope()):
            static.Executor().run(static.default_startup_program())
            found = [static.Executor().run(fetch_list=[weight])[0].item() for _ in range(3)]
    assert found[-1] == pytest.approx(steps(Averaged(0.125, [eager]), [eager], 3)[0])


@pytest.mark.parametrize("steps_before", [0, 1])
def test_own_accumulators_are_resumed(steps_before):
    weight = one("hooked_resumed")
    first, second = Averaged(0.125, [weight]), Averaged(0.125, [weight])
    steps(second, [weight], steps_before)
    (value,) = steps(first, [weight], 2)
    second.set_state_dict(first.state_dict())
    assert set(second.state_dict()) == {"hooked_resumed_total_0", "hooked_resumed_count_0"}
    expected = steps(first, [weight], 2)
    weight.set_value(np.float32([value]))
    assert steps(second, [weight], 2) == expected


def test_a_state_of_other_parameters_is_refused():
    weight = one("hooked_refused")
    own = Averaged(0.125, [weight])
    own.set_state_dict({"other_total_0": np.zeros(1, "float32")})
    with pytest.raises(ValueError, match="other_total_0, which fits no parameter"):
        steps(own, [weight], 1)
    with pytest.raises(NotImplementedError, match="_append_optimize_op or step"):
        steps(optimizer.Optimizer(0.1, [weight]), [weight], 1)


def test_a_setting_is_changed_through_its_attribute():
    weight = one("hooked_momentum")
    own = optimizer.Momentum(0.125, 0.9, [weight])
    steps(own, [weight], 1)
    own._momentum = 0.0
    assert steps(own, [weight], 1) == [0.75**2]
