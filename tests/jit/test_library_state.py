"""Our own functions that keep state, or have effects, do in each call what they do eagerly."""

import os
import types
import warnings

import numpy as np
import pytest

import piragua as paddle
import piragua.distributed as dist
from piragua import nn
from piragua._src.nn import initializers
from piragua._src.tensor import printing
from piragua.distribution import Normal, kl_divergence, register_kl
from piragua.jit import to_static
from piragua.static import InputSpec
from piragua.utils import unique_name

pytestmark = pytest.mark.filterwarnings("ignore:to_static")
both_modes = pytest.mark.parametrize("full_graph", [False, True])
ZERO = nn.initializer.Constant(0.0)


@pytest.fixture(autouse=True)
def private_settings(monkeypatch):
    monkeypatch.setattr(printing, "_options", dict(printing._options))
    monkeypatch.setattr(initializers, "global_initializers", {False: None, True: None})


def new_world():
    layer = nn.Linear(2, 2)
    schedule = paddle.optimizer.lr.StepDecay(1.0, 1, 0.5)
    return types.SimpleNamespace(
        layer=layer,
        schedule=schedule,
        loud=paddle.optimizer.lr.StepDecay(1.0, 1, 0.5, verbose=True),
        optimizer=paddle.optimizer.SGD(0.5, layer.parameters()),
        metric=paddle.metric.Precision(),
        scope=paddle.static.Scope(),
        packed=[],
    )


def state_of(world):
    return (
        world.layer.weight.tolist(),
        world.layer.training,
        world.schedule(),
        world.optimizer.get_lr(),
        world.metric.tp,
        world.scope.local_var_names(),
        len(world.packed),
        dict(printing._options),
        dict(initializers.global_initializers),
        paddle.get_rng_state(),
        paddle.get_default_dtype(),
        paddle.static.default_main_program().random_seed,
    )


def reset(world):
    paddle.set_printoptions(precision=8)
    nn.initializer.set_global_initializer(None)
    paddle.set_default_dtype("float32")
    paddle.static.default_main_program().random_seed = 0
    world.layer.train()
    world.optimizer.set_lr(0.5)
    world.scope.erase(["v"])


def filled(initializer, x):
    result = x * 1
    initializer(result)
    return result + 1


def with_hooks(world, x):
    def pack(tensor):
        world.packed.append(None)
        return tensor

    with paddle.autograd.saved_tensors_hooks(pack, lambda tensor: tensor):
        return world.layer(x).exp()


@paddle.utils.deprecated(level=1)
def outdated(x):
    return x + 1


CALLS = [
    lambda w, x: unique_name.generate("stem"),
    lambda w, x: paddle.set_printoptions(precision=3),
    lambda w, x: nn.initializer.set_global_initializer(ZERO),
    lambda w, x: paddle.set_default_dtype("float64"),
    lambda w, x: paddle.seed(3).initial_seed(),
    lambda w, x: setattr(paddle.static.default_main_program(), "random_seed", 5),
    lambda w, x: paddle.version.show(),
    lambda w, x: (w.schedule.step(), x * w.schedule()),
    lambda w, x: w.loud.step(0),
    lambda w, x: w.optimizer.set_lr(0.25),
    lambda w, x: w.metric.update(np.ones(1), np.ones(1)),
    lambda w, x: w.layer.eval() is None,
    lambda w, x: w.scope.var("v") is None,
    lambda w, x: filled(nn.initializer.Normal(), x),
    lambda w, x: filled(nn.initializer.Orthogonal(), x),
    lambda w, x: (nn.initializer.Uniform()(w.layer.weight), w.layer(x)),
    lambda w, x: (nn.init.trunc_normal_(w.layer.weight), paddle.rand([2])),
    lambda w, x: outdated(x),
    with_hooks,
]


def plain(value):
    if isinstance(value, tuple):
        return list(map(plain, value))
    return value.numpy().round(4).tolist() if isinstance(value, paddle.Tensor) else value


def history(function, capsys):
    steps = []
    with unique_name.guard():
        paddle.seed(0)
        world = new_world()
        capsys.readouterr()
        for _ in range(3):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", FutureWarning)
                result = function(world, paddle.ones([2, 2]))
            steps.append((plain(result), state_of(world), capsys.readouterr().out, len(caught)))
            reset(world)
    return steps


@both_modes
@pytest.mark.parametrize("function", CALLS)
def test_each_call_has_the_effects_of_an_eager_one(function, full_graph, capsys):
    assert history(to_static(function, full_graph=full_graph), capsys) == history(function, capsys)


@pytest.mark.filterwarnings("error:to_static")
@pytest.mark.parametrize(
    ("query", "variable"),
    [
        (dist.get_rank, "PADDLE_TRAINER_ID"),
        (dist.get_world_size, "PADDLE_TRAINERS_NUM"),
        (lambda: dist.ParallelEnv().local_rank, "PADDLE_TRAINER_ID"),
        (lambda: len(paddle.static.cpu_places()), "CPU_NUM"),
    ],
)
def test_what_the_environment_tells_is_guarded(query, variable, monkeypatch):
    static = to_static(lambda x: x * query())
    for value in ("2", "3", "2"):
        monkeypatch.setitem(os.environ, variable, value)
        assert static(paddle.ones([1])).item() == int(value)
    assert static.get_traced_count() == 2


@pytest.mark.filterwarnings("error:to_static")
def test_the_global_scope_is_guarded():
    static = to_static(lambda x: x * len(paddle.static.global_scope().local_var_names()))
    for count in (1, 2):
        with paddle.static.scope_guard(paddle.static.Scope()):
            for number in range(count):
                paddle.static.global_scope().var(f"v{number}")
            assert static(paddle.ones([1])).item() == count


@pytest.mark.filterwarnings("error:to_static")
def test_a_divergence_that_is_registered_later_is_used():
    class Mine(Normal):
        pass

    static = to_static(lambda x: kl_divergence(Mine(x, x), Mine(x, x)))
    assert static(paddle.ones([1])).item() == 0
    register_kl(Mine, Mine)(lambda p, q: p.loc + 6)
    assert static(paddle.ones([1])).item() == 7


def test_a_saved_initializer_draws_in_each_run(tmp_path):
    def noise(x):
        return filled(nn.initializer.Normal(), x)

    paddle.jit.save(noise, tmp_path / "noise", [InputSpec([8])])
    loaded, x = paddle.jit.load(tmp_path / "noise"), paddle.ones([8])
    assert loaded(x).tolist() != loaded(x).tolist()
