"""A compiled call follows all the Python state that it reads, and no other."""

import argparse
import collections
import contextlib
import dataclasses
import functools
import gc
import os
import sys
import types
import weakref

import numpy as np
import pytest

import piragua as paddle
from piragua import nn
from piragua.jit import to_static

pytestmark = pytest.mark.filterwarnings("error")
CASES = []
FACTOR = 1.0


def case(make):
    """`make` returns a function of a tensor, and something that changes what it gives."""
    CASES.append(make)
    return make


def setting(owner, name="weight"):
    return lambda: setattr(owner, name, 2.0)


@case
def namespace(_):
    options = argparse.Namespace(weight=1.0)
    return (lambda x: x * options.weight), setting(options)


@case
def inherited_class_attribute(_):
    class Base:
        weight = 1.0

    class Derived(Base):
        pass

    instance = Derived()
    return (lambda x: x * instance.weight), setting(Derived)


@case
def variable_of_a_module(patch):
    module = types.ModuleType("some_settings")
    module.weight = 1.0
    patch.setitem(sys.modules, module.__name__, module)

    def function(x):
        from some_settings import weight

        return x * weight

    return function, setting(module)


@case
def global_variable(patch):
    return (lambda x: x * FACTOR), lambda: patch.setitem(globals(), "FACTOR", 2.0)


@case
def default_argument(_):
    box = [1.0]
    return (lambda x, box=box: x * box[0]), lambda: box.__setitem__(0, 2.0)


@case
def slots_and_a_property(_):
    class Options:
        __slots__ = ("_weight",)

        @property
        def weight(self):
            return self._weight

    options = Options()
    options._weight = 1.0
    return (lambda x: x * options.weight), setting(options, "_weight")


@case
def dict_with_attributes(_):
    class Options(dict):
        def __getattr__(self, name):
            return self[name]

    options = Options(inner=Options(weight=1.0))
    return (lambda x: x * options.inner.weight), lambda: options["inner"].update(weight=2.0)


@case
def attribute_that_is_absent_at_first(_):
    options = types.SimpleNamespace()
    return (lambda x: x * getattr(options, "weight", 1.0)), setting(options)


@case
def operator_of_the_users(_):
    class Weight:
        weight = 1.0

        def __rmul__(self, x):
            return x * self.weight

    instance = Weight()
    return (lambda x: 1 * instance * x), setting(Weight)


@case
def function_without_source(_):
    names = {"options": types.SimpleNamespace(weights=[1.0])}
    exec("def function(x): return x * options.weights[0]", names)
    return names["function"], lambda: names["options"].weights.insert(0, 2.0)


@case
def generator(_):
    options = types.SimpleNamespace(weight=1.0)

    def weights():
        yield options.weight

    return (lambda x: x * next(weights())), setting(options)


@case
def context_manager(_):
    options = types.SimpleNamespace(weight=1.0)

    @contextlib.contextmanager
    def weighted():
        yield options.weight

    def function(x):
        with weighted() as weight:
            return x * weight

    return function, setting(options)


@case
def schedule(_):
    rate = paddle.optimizer.lr.ExponentialDecay(1.0, 0.5)
    return (lambda x: x * rate()), rate.step


@case
def view_of_an_array(_):
    table = np.ones((2, 3), "float32")
    return (lambda x: x * paddle.to_tensor(table[1])), lambda: table.fill(2)


@case
def element_of_an_array(_):
    table = np.ones(3)
    return (lambda x: x * float(table[1])), lambda: table.fill(2)


@case
def member_of_a_set(_):
    names = {"a"}
    return (lambda x: x * 2 if "b" in names else x), lambda: names.add("b")


@case
def length_of_a_queue(_):
    queue = collections.deque([0])
    return (lambda x: x * len(queue)), lambda: queue.append(0)


@case
def order_of_a_dict(_):
    weights = collections.OrderedDict(a=1.0, b=2.0)
    return (lambda x: x * next(iter(weights.values()))), lambda: weights.move_to_end("a")


@case
def list_inside_an_unpacked_pair(_):
    pairs = [[1.0, 0.0]]

    def function(x):
        for _, (weight, bias) in enumerate(pairs):
            x = x * weight + bias
        return x

    return function, lambda: pairs[0].__setitem__(1, 2.0)


@case
def record_that_a_library_reads(_):
    options = dataclasses.make_dataclass("Options", ["weight"])(1.0)
    return (lambda x: x * dataclasses.asdict(options)["weight"]), setting(options)


@case
def list_that_an_op_reads(_):
    repeats = [1]
    return (lambda x: paddle.tile(x, repeats)), lambda: repeats.__setitem__(0, 2)


@case
def tensor_that_is_an_operand_and_a_size(_):
    count = paddle.to_tensor([1])
    return (lambda x: paddle.tile(x, count) * count), lambda: count.fill_(2)


@case
def environment(patch):
    patch.delenv("SOME_WEIGHT", raising=False)
    return (lambda x: x * int(os.getenv("SOME_WEIGHT", 1))), lambda: patch.setenv(
        "SOME_WEIGHT", "2"
    )


@case
def cache(_):
    counts = iter([1.0, 2.0])

    @functools.cache
    def weight():
        return paddle.full([1], next(counts))

    return (lambda x: x * weight()), weight.cache_clear


@case
def setting_of_a_library_layer(_):
    net = nn.Sequential(nn.Sequential(nn.LeakyReLU(0.1)))
    return (lambda x: net(-x)), setting(net[0][0], "_negative_slope")


@case
def hook_of_a_layer(_):
    options, layer = types.SimpleNamespace(weight=1.0), nn.Identity()
    layer.register_forward_post_hook(lambda layer, x, y: y * options.weight)
    return (lambda x: layer(x)), setting(options)


@case
def patched_method(_):
    class Net(nn.Layer):
        def forward(self, x):
            return x

    net = Net()
    return (lambda x: net(x)), lambda: setattr(Net, "forward", lambda self, x: x * 2)


@case
def default_dtype(patch):
    from piragua._src.core import dtypes

    change = functools.partial(patch.setattr, dtypes, "_default", dtypes.float64)
    return (lambda x: paddle.full(x.shape, 0.1)), change


@pytest.mark.parametrize("make", CASES)
def test_a_change_is_followed(make, monkeypatch):
    function, change = make(monkeypatch)
    static, x = to_static(function), paddle.ones([3])
    before = [static(x).tolist() for _ in range(2)]
    assert before == [function(x).tolist()] * 2
    assert static.get_traced_count() == 1
    change()
    assert static(x).tolist() == function(x).tolist() != before[0]
    assert static.get_traced_count() == 2


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.vocabulary = {str(number): number for number in range(50_000)}
        self.history = [0] * 50_000
        self.linear = nn.Linear(2, 2)
        self.step, self.is_verbose = 0, False

    def forward(self, x, names):
        table = self.vocabulary
        if self.is_verbose:
            print(self.step)
        weights = sum(parameter.sum() for parameter in self.parameters())
        return self.linear(x) * table["2"] + len(table) + self.history[7] + weights + names["1"]


def test_what_is_not_read_has_no_guard():
    net, x = Tagger(), paddle.ones([2])
    static = to_static(net.forward)
    for step in range(3):
        net.step = net.history[8] = net.vocabulary["3"] = step
        assert static(x, net.vocabulary).allclose(net(x, net.vocabulary))
    assert static.get_traced_count() == 1
    assert len(static.concrete_program.guards) < 500
    net.vocabulary["2"] = 5
    assert static(x, net.vocabulary).allclose(net(x, net.vocabulary))


def test_an_attribute_of_an_argument_is_seen():
    static, x = to_static(lambda x: x * getattr(x, "weight", 1)), paddle.ones([1])
    assert static(x).item() == 1
    x.weight = 2
    assert static(x).item() == 2


def test_identity_of_tensors_is_seen():
    special = paddle.ones([1])
    static = to_static(lambda a, b: a + (a is b) + 2 * (b is special))
    x, y = paddle.zeros([1]), paddle.zeros([1])
    assert [static(x, b).item() for b in (y, x, special)] == [0, 1, 2]


def test_a_value_that_keeps_changing_stops_being_traced_until_it_settles():
    options = types.SimpleNamespace(weight=0)
    static, x = to_static(lambda x: x * len("a" * options.weight)), paddle.ones([1])
    with pytest.warns(UserWarning, match="keep changing"):
        for options.weight in range(24):
            assert static(x).item() == options.weight
    earlier = static.concrete_program
    for _ in range(130):
        assert static(x).item() == 23
    assert static.concrete_program is not earlier


def test_a_debuggers_hook_is_put_back():
    def hook(*_):
        return None

    before = sys.gettrace()
    sys.settrace(hook)
    try:
        to_static(lambda x: x + 1)(paddle.ones([1]))
        assert sys.gettrace() is hook
    finally:
        sys.settrace(before)


def test_a_module_that_is_first_imported_by_the_function_is_not_traced(tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text("import piragua\nTWO = piragua.full([1], 2.0)\n")
    monkeypatch.syspath_prepend(tmp_path)

    def function(x):
        import late_module

        return x * late_module.TWO

    try:
        assert to_static(function)(paddle.ones([1])).item() == 2
        assert sys.modules["late_module"].TWO.item() == 2
    finally:
        del sys.modules["late_module"]


def test_a_trace_keeps_no_value_that_it_only_replaced():
    state = types.SimpleNamespace(last=paddle.ones([1]), kept=[paddle.ones([1])])
    references = [weakref.ref(state.last), weakref.ref(state.kept[0])]

    def remember(x):
        state.last = x * 2
        state.kept.append(x * 3)

    static = to_static(remember)
    static(paddle.ones([1]))
    state.kept.clear()
    gc.collect()
    assert static.get_traced_count() == 1
    assert [reference() for reference in references] == [None, None]
