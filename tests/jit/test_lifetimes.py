"""What is compiled is bounded, and goes with what it was compiled for."""

import gc
import weakref

import pytest

import piragua as paddle
from piragua._src.compiler import runner, splitting
from piragua._src.core.lru import LruCache
from piragua._src.jit import cache
from piragua.jit import to_static


@pytest.fixture
def executables(monkeypatch):
    """Return the living executables of calls. Only counting references frees one."""
    alive, compile = weakref.WeakSet(), runner.compile

    def watched(*args, **kwargs):
        executable = compile(*args, **kwargs)
        alive.add(executable)
        return executable

    for module in (runner, splitting):
        monkeypatch.setattr(module, "compile", watched)
    gc.disable()
    yield alive
    gc.enable()


def scaled(x, factor):
    return x * factor


def test_a_function_frees_its_executables_at_once(executables):
    static = to_static(scaled)
    for length in (1, 2, 3):
        static(paddle.ones([length], requires_grad=True), length / 2).sum().backward()
        static(paddle.ones([length]), length / 2)
    assert len(executables) == 6
    del static
    assert not executables


@pytest.mark.filterwarnings("ignore:to_static")
def test_an_eager_function_frees_those_of_its_callees(executables):
    static = to_static(lambda x: scaled(x, x.item()))
    static(paddle.ones([1]))
    assert len(executables) == 1
    del static
    assert not executables


def test_a_loaded_model_frees_its_executables_at_once(executables, tmp_path):
    paddle.jit.save(paddle.nn.Linear(2, 2), tmp_path / "model", [paddle.ones([1, 2])])
    loaded = paddle.jit.load(tmp_path / "model")
    loaded(paddle.ones([3, 2])).sum().backward()
    assert len(executables) == 2
    del loaded
    assert not executables


def test_a_layer_is_collected_with_its_executables(executables):
    net = to_static(paddle.nn.Linear(2, 2))
    net(paddle.ones([1, 2]))
    weight = weakref.ref(net.weight)
    del net
    gc.collect()
    assert not executables and weight() is None


def test_the_trace_that_was_used_longest_ago_is_evicted(executables, monkeypatch):
    monkeypatch.setattr(cache, "MAX_SIGNATURES", 2)
    static, x = to_static(lambda x, name: x + len(name)), paddle.ones([1])
    static(x, "a")
    first = static.concrete_program
    for name in ("bb", "a", "ccc", "a"):
        static(x, name)
    assert static.concrete_program is first
    assert static.get_traced_count() == len(executables) == 2


def test_a_cache_drops_one_item_at_a_time():
    items = LruCache(2)
    items["a"], items["b"] = 1, 2
    assert items.get("a") == 1
    items["c"] = 3
    assert list(items) == ["a", "c"] and items.get("b") is None
