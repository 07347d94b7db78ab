"""A large model's step is one native call, and gives what the rules do op by op."""

import numpy as np
import pytest

import piragua as paddle
from piragua import nn
from piragua._src.compiler import eager
from piragua._src.dispatch import cache, wrap
from piragua._src.dispatch.state import using
from piragua._src.runtime import tables
from tests.recorded.scenarios.optimizers import CASES

SHAPES = (90, 100), (7,), (1,), (4, 3, 2, 2), (7,)
CLIPS = {
    "global": nn.ClipGradByGlobalNorm(2.0),
    "norm": nn.ClipGradByNorm(2.0),
    "value": nn.ClipGradByValue(0.5, -0.1),
}


@pytest.fixture
def native_calls(monkeypatch):
    calls = []
    for name in ("execute", "execute_steps"):

        def noting(*args, name=name, run=getattr(tables, name)):  # noqa: B008
            calls.append(name)
            return run(*args)

        monkeypatch.setattr(tables, name, noting)
    return calls


def parameters_of(shapes=SHAPES, dtype="float32"):
    generator, found = np.random.default_rng(0), []
    with paddle.utils.unique_name.guard():
        for shape in shapes:
            found.append(paddle.create_parameter(list(shape), dtype))
            found[-1].set_value(paddle.to_tensor(generator.normal(size=shape), dtype))
    return found


def give_gradients(parameters, seed):
    """One of them lies in another order than its parameter."""
    generator = np.random.default_rng(seed)
    for param in parameters:
        values = generator.normal(size=param.shape).astype(param.dtype.numpy)
        param._grad = wrap(np.asfortranarray(values) if param.ndim == 4 else values)


def trained(name, settings, dtype="float32", before_step=lambda parameters: None):
    parameters = parameters_of(dtype=dtype)
    parameters[1].need_clip, parameters[1].optimize_attr = False, {"learning_rate": 0.5}
    optimizer = getattr(paddle.optimizer, name)(parameters=parameters, **settings)
    for seed in range(3):
        give_gradients(parameters, seed)
        before_step(parameters)
        optimizer.step()
    state = optimizer.state_dict()
    kept = *state.pop("master_weights", {}).values(), *state.values()
    return [x.astype("float64").numpy() for x in (*parameters, *kept)]


def check(*args, tolerance=2e-5, **kwargs):
    results = trained(*args, **kwargs)
    with using(tuned=False):
        expected = trained(*args, **kwargs)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, tolerance, tolerance)


@pytest.mark.parametrize("name", CASES)
def test_each_rule(name, native_calls, request):
    if not request.config.getoption("thorough") and name not in ("ASGD", "Lamb", "RMSProp"):
        pytest.skip("only with --thorough")
    check(*CASES[name])
    assert name == "ASGD" or native_calls == ["execute_steps"] * 3


@pytest.mark.parametrize("clip", CLIPS.values(), ids=CLIPS)
def test_clipping_and_decay_share_the_call(clip, native_calls):
    check("Momentum", {"grad_clip": clip, "weight_decay": 0.1, "learning_rate": 0.1})
    assert native_calls == ["execute_steps"] * 3


def test_a_master_and_its_parameter_share_the_call(native_calls):
    def lay_out_alike(parameters):
        parameters[3]._grad = wrap(parameters[3]._grad._array.copy("C"))

    settings = {"multi_precision": True, "grad_clip": CLIPS["global"], "learning_rate": 0.1}
    check("AdamW", settings, "bfloat16", lay_out_alike, tolerance=2**-7)
    assert native_calls == ["execute_steps"] * 3


def test_a_cleared_gradient_and_read_only_memory():
    def disturb(parameters):
        parameters[3].clear_gradient()
        parameters[0]._array.flags.writeable = False

    check("Momentum", {"grad_clip": CLIPS["global"], "weight_decay": 0.1}, before_step=disturb)


def test_a_users_clipping_is_called():
    class Silencing(nn.ClipGradByGlobalNorm):
        def _dygraph_clip(self, params_grads):
            return [(param, 0 * grad) for param, grad in params_grads]

    first, *_ = trained("SGD", {"grad_clip": Silencing(1.0)})
    assert np.array_equal(first, parameters_of()[0].numpy())


def test_more_parameters_and_shapes_make_no_more_programs(monkeypatch):
    traced, make = [], eager._traced
    monkeypatch.setattr(eager, "_traced", lambda *args: traced.append(args) or make(*args))
    cache.clear()
    parameters = parameters_of([(n, 2 * n + 1, 3)[: 1 + n % 3] for n in range(2, 60)])
    give_gradients(parameters, 0)
    paddle.optimizer.AdamW(parameters=parameters, grad_clip=CLIPS["global"]).step()
    assert len(traced) == 2


@pytest.mark.parametrize("clip", [nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])
def test_clipping_in_place_leaves_the_tape_its_values(clip, native_calls):
    parameters = parameters_of([(300, 300), (7,), (4, 3, 2, 2)])
    give_gradients(parameters, 0)
    before = [x.grad.numpy() for x in parameters]
    weight = paddle.ones([7], requires_grad=True)
    product = weight * parameters[1].grad
    native_calls.clear()
    clip(parameters, 0.5)
    assert set(native_calls) == {"execute_steps"}
    norm = np.sqrt(sum(np.square(x, dtype=float).sum() for x in before))
    for param, old in zip(parameters, before, strict=True):
        expected = old * 0.5 / norm if clip is nn.utils.clip_grad_norm_ else old.clip(-0.5, 0.5)
        np.testing.assert_allclose(param.grad.numpy(), expected, rtol=1e-5)
    product.sum().backward()
    assert np.array_equal(weight.grad.numpy(), before[1])
