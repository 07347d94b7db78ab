"""Corners of Python in which a compiled call must still do what the plain function does."""

import contextlib
import copy
import enum
import functools
import io
import math
import operator
import os
import pickle
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import piragua as paddle
from piragua import nn
from piragua.jit import to_static
from piragua.static import InputSpec

pytestmark = pytest.mark.filterwarnings("ignore:to_static")
ANY_LENGTH = [InputSpec([None])]


def sample():
    return paddle.to_tensor([1.0, 2.0, 3.0])


def plain(v):
    if isinstance(v, paddle.Tensor):
        return ("Tensor", np.round(v.numpy().astype(float), 3).tolist())
    if isinstance(v, np.ndarray):
        return ("array", v.tolist())
    if isinstance(v, dict):
        return (type(v).__name__, {k: plain(x) for k, x in v.items()})
    if isinstance(v, (list, tuple)):
        return (type(v).__name__, [plain(x) for x in v])
    return (type(v).__name__, v)


def agree(f, change=None, **options):
    """`f` compiled equals `f`, before and after `change`."""
    plain_f = f.forward if isinstance(f, nn.Layer) else f
    g = to_static(plain_f, **options)
    for step in (None, change):
        if step:
            step()
        for x in (sample(), -sample()):
            want, got = (plain(plain_f(x)), plain(g(x)))
            assert want == got, f"eager {want}, compiled {got}"


def compiles(f, call=lambda g, i: g(sample()), calls=3, **options):
    g = to_static(f, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for i in range(calls):
            call(g, i)


def grown(x):
    held = [x]
    while x.abs().sum() < 20:
        x = x * 2
        held.append(x)
    return held


def test_subclass_dropout():

    class D(nn.Dropout):
        pass

    d = D(0.0)
    agree(lambda x: d(x), lambda: setattr(d, "p", 1.0))


def test_subclass_conv():

    class C(nn.Conv2D):
        def forward(self, x):
            return super().forward(x)

    c = C(1, 1, 1)
    agree(lambda x: c(x.reshape([1, 1, 1, 3])), lambda: setattr(c, "_stride", [2, 2]))


def test_subclass_unbound_forward():

    class B(nn.BatchNorm1D):
        def forward(self, x):
            return nn.BatchNorm1D.forward(self, x)

    b = B(1, momentum=1.0)
    agree(lambda x: b(x[:, None]), lambda: setattr(b, "_use_global_stats", True))


class Scaling(nn.Layer):
    def __init__(self):
        super().__init__()
        self.k = 2

    def forward(self, x):
        return x * self.k


def test_layer_attrgetter():
    held = Scaling()
    agree(lambda x: x * operator.attrgetter("k")(held), lambda: setattr(held, "k", 3))


def test_layer_reduce_getattr():
    held = Scaling()
    agree(lambda x: x * functools.reduce(getattr, ["k"], held), lambda: setattr(held, "k", 3))


def test_layer_deepcopy():
    held = Scaling()
    agree(lambda x: copy.deepcopy(held)(x), lambda: setattr(held, "k", 3))


def test_size_times_list():
    agree(lambda x: paddle.to_tensor([1.0] * x.shape[0]), input_spec=ANY_LENGTH)


def test_size_times_list_no_spec():
    agree(lambda x: paddle.to_tensor([7] * len(x[x > -9])))


def test_size_negative_power():

    def f(x):
        for i in range(x.shape[0]):
            x = x + 2 ** (-i)
        return x

    agree(f, input_spec=ANY_LENGTH)


def test_size_in_set():
    agree(lambda x: x * len({x.shape[0], (x * 2).shape[0]}), input_spec=ANY_LENGTH)


def test_size_tuple_in_set():
    agree(lambda x: x * 2 if tuple(x.shape) in {(3,)} else x, input_spec=ANY_LENGTH)


def test_size_isinstance_full_graph():
    agree(
        lambda x: x * 2 if isinstance(x.shape[0], int) else x,
        input_spec=ANY_LENGTH,
        full_graph=True,
    )


def test_size_prod_type():
    agree(lambda x: math.prod(x.shape), input_spec=ANY_LENGTH)


def test_size_is_tensor():
    agree(lambda x: paddle.is_tensor(x.shape[0]), input_spec=ANY_LENGTH)


def test_size_empty_range():
    agree(lambda x: x * 2 if range(x.shape[0] - 3) else x, input_spec=ANY_LENGTH)


def test_int_overflow():

    def f(x):
        h = 1
        while x.abs().sum() < 10000.0:
            x = x * 2
            h *= 1000003
        return h

    agree(f)


def test_grown_star():
    agree(lambda x: paddle.stack([*grown(x), x]))


def test_grown_tuple_len():
    agree(lambda x: x * len(tuple(grown(x))))


def test_grown_filter():
    agree(lambda x: x * len([1 for t in grown(x) if t is not None]))


def test_grown_bool():

    def f(x):
        held = []
        if x.sum() > 0:
            held.append(x)
        return (bool(held), held == [])

    agree(f)


def test_grown_in_record():
    assert isinstance(
        to_static(lambda x: SimpleNamespace(l=grown(x)))(sample()).l[0], paddle.Tensor
    )


def test_grown_reduce():
    agree(lambda x: functools.reduce(operator.add, grown(x)))


def test_grown_item_write():

    def f(x):
        held = grown(x * 1)
        held[0][0] = 0.0
        return paddle.stack(held)

    agree(f)


def test_grown_written_after_append():

    def f(x):
        held, y = ([], x * 1)
        while y.abs().sum() < 20:
            y.scale_(2.0)
            held.append(y)
        return paddle.stack(held)

    agree(f)


def test_branch_picks_list():

    def f(x):
        a, b = ([x], [x * 2])
        c = a if x.sum() > 0 else b
        c[0] = x * 10
        return a[0] + b[0]

    agree(f)


def test_branch_picks_object():
    a, b = (SimpleNamespace(w=sample(), n=0), SimpleNamespace(w=sample(), n=0))

    def f(x):
        e = a if x.sum() > 0 else b
        e.n += 1
        return x * e.w

    to_static(f)(sample())
    assert a.n == 1, a.n


def test_branch_list_or_tuple():
    agree(lambda x: [x, x] if x.sum() > 0 else (x, x * 2))


def test_branch_int_or_float():
    agree(lambda x: 1 if x.sum() > 0 else 2.5)


def test_branch_number_or_tensor():
    agree(lambda x: max(x.sum(), 0))


def test_branch_array():
    agree(lambda x: np.ones(2) if x.sum() > 0 else np.zeros(2))


def test_decorator_sees_keywords():

    def deco(g):

        @functools.wraps(g)
        def w(*a, **k):
            return g(*a, **k) * k.get("scale", 1)

        return w

    f = deco(lambda x, scale=1: x + 1)
    assert plain(to_static(f)(sample(), scale=3)) == plain(f(sample(), scale=3))


def test_same_tensor_with_spec():
    f, x = (lambda q, k: q * 5 if q is k else q + k, sample())
    assert plain(to_static(f, input_spec=ANY_LENGTH * 2)(x, x)) == plain(f(x, x))


def test_fed_identity():
    state = SimpleNamespace(last=None)

    def f(x):
        if state.last is x:
            return x * 5
        state.last = x
        return x * 2

    g = to_static(f)
    for _ in range(4):
        g(x := sample())
    assert plain(g(x)) == plain(x * 5)


def test_dict_subclass_attribute():

    class B(dict):
        pass

    g = to_static(lambda b: b["x"] * b.k)
    for k in (2, 3):
        b = B(x=sample())
        b.k = k
        assert plain(g(b)) == plain(sample() * k)


def test_list_argument_identity():
    state, held = (SimpleNamespace(), [1])

    def f(x, held):
        state.l = held
        return x * 2

    to_static(f)(sample(), held)
    assert state.l is held


def test_array_argument_written():

    def f(x, a):
        a[0] = 7
        return x

    a = np.ones(3, "float32")
    to_static(f)(sample(), a)
    assert a[0] == 7


def test_parameter_argument():
    w = nn.Linear(2, 2).weight
    s = {w}

    def f(p):
        return (p.persistable, type(p).__name__, p in s)

    assert to_static(f)(w) == f(w), to_static(f)(w)


def test_is_leaf():
    x = sample()
    x.stop_gradient = False
    assert not to_static(lambda t: t.is_leaf)(x * 2)


def test_dunder_class():
    agree(lambda x: x.__class__ is paddle.Tensor)


def test_sum_of_generator():

    def parts(x):
        y = x * 1
        for _ in range(3):
            yield y.scale_(2.0)

    agree(lambda x: sum(parts(x)))


def test_any_short_circuit():
    state = SimpleNamespace(n=0)

    def test(t):
        state.n += 1
        return t > 0

    to_static(lambda x: any(test(t) for t in x))(sample())
    assert state.n == 1, state.n


def test_tensor_deepcopy():
    s = sample()
    agree(lambda x: x * copy.deepcopy(s), lambda: s.fill_(5.0))


def test_write_before_raise_is_lost():
    b = paddle.zeros([1])

    def f(x):
        b.add_(paddle.ones([1]))
        if x.sum() < 0:
            raise ValueError
        return x

    with contextlib.suppress(ValueError):
        to_static(f)(-sample())
    assert b.item() == 1


def test_print_of_changed_object():
    d = nn.Dropout(0.1)

    def f(x):
        d.p = 0.2
        print(d)
        d.p = 0.3
        return x

    with contextlib.redirect_stdout(io.StringIO()) as out:
        to_static(f)(sample())
    assert "0.2" in out.getvalue(), out.getvalue()


def test_match_value_pattern():
    C = SimpleNamespace(A=1)

    def f(x):
        match 1:
            case C.A:
                return x * 2
        return x

    agree(f, lambda: setattr(C, "A", 2))


def test_attribute_of_static_function():

    @to_static
    def f(x):
        f.calls += 1
        return x * f.k

    f.calls, f.k = (0, 2)
    f(sample())
    f.k = 3
    assert plain(f(sample())) == plain(sample() * 3) and f.calls == 2


def test_enum_attribute():

    class M(enum.Enum):
        A = 1

    M.A.k = 2
    agree(lambda x: x * M.A.k, lambda: setattr(M.A, "k", 3))


def test_defaults_replaced():

    def g(x, k=2):
        return x * k

    agree(lambda x: g(x), lambda: setattr(g, "__defaults__", (5,)))


def test_class_replaced():

    class A:
        k = 2

    class B:
        k = 3

    a = A()
    agree(lambda x: x * a.k, lambda: setattr(a, "__class__", B))


def test_returned_array_view():
    a = np.ones(3)
    v = to_static(lambda x: (x, a[:2]))(sample())[1]
    a[0] = 5
    assert v[0] == 5


@to_static
def top(x):
    return x * 2


def test_compiles_with_attribute_set_on_both_sides():

    class L(nn.Layer):
        def forward(self, x):
            if x.sum() > 0:
                self.y = x * 2
            else:
                self.y = x * 3
            return self.y

    compiles(L())


def test_compiles_with_version_info():
    compiles(lambda x: x * 2 if sys.version_info >= (3, 8) else x)


def test_compiles_with_os_path():
    compiles(lambda x: x * len(os.path.basename("a/b")))


def test_compiles_with_many_layer_arguments():
    ls = [nn.ReLU() for _ in range(24)]
    compiles(lambda x, held: held(x), lambda g, i: g(sample(), ls[i % 24]), 48)


def test_compiles_with_lstm_state_tuple():

    class L(nn.Layer):
        def __init__(self):
            super().__init__()
            self.c, self.h = (nn.LSTMCell(3, 2), None)

        def forward(self, x):
            y, h = self.c(x[None], self.h)
            self.h = tuple(t.detach() for t in h)
            return y

    compiles(L(), calls=24)


def test_compiles_with_hook_writes_list():
    out, held = ([None], nn.Sequential(nn.ReLU()))

    def hook(m, i, state):
        out[0] = state

    held[0].register_forward_post_hook(hook)
    compiles(held, calls=24)


def test_a_size_that_is_zero_cannot_divide():
    with pytest.raises(ZeroDivisionError):
        to_static(lambda x: 1 / (x.shape[0] - 3), ANY_LENGTH)(sample())


def test_a_patched_method_of_tensors(monkeypatch):
    def patch(factor):
        monkeypatch.setattr(paddle.Tensor, "scaled", lambda x: x * factor, raising=False)

    patch(2)
    agree(lambda x: x.scaled(), lambda: patch(3))


def test_a_result_hides_no_tensor_of_the_tracing():
    x = sample()
    assert to_static(lambda x: functools.partial(paddle.add, x * 2))(x)(x).tolist() == [3, 6, 9]
    assert to_static(lambda x: (x * 2).sum)(x)().item() == 12
    assert x[to_static(lambda x: slice(0, x.argmax()))(x)].tolist() == [1, 2]
    assert next(iter(to_static(lambda x: {x: 1})(x))) is x


def test_owners_without_attributes_of_their_own():
    class Slotted:
        __slots__ = ()

        @to_static
        def double(self, x):
            return x * 2

        @classmethod
        @to_static
        def triple(cls, x):
            return x * 3

    assert Slotted().double(sample()).sum() == 12 and Slotted.triple(sample()).sum() == 18


def test_a_tuple_with_a_constructor_of_its_own():
    class Two(tuple):
        def __new__(cls, first, second):
            return super().__new__(cls, (first, second))

    assert to_static(lambda two: two[0] * two[1])(Two(sample(), 2)).sum() == 12


def test_an_error_with_a_constructor_of_its_own():
    class RangeError(Exception):
        def __init__(self, low, high):
            super().__init__(f"from {low} to {high}")

    def checked(x):
        print(end="")
        if x.sum() < 0:
            raise RangeError(1, 2)
        return x

    with pytest.raises(RangeError, match="from 1 to 2"):
        to_static(checked)(-sample())


def test_a_decorated_function_is_pickled_by_its_name():
    assert pickle.loads(pickle.dumps(top)) is top


def test_a_refusal_shows_the_statement_that_a_tensor_decides():
    def optional(x):
        found = {}
        if x.sum() > 0:
            found["a"] = x * 2
        return found.get("a", x)

    with pytest.raises(TypeError, match=r"line \d+: if x.sum"):
        to_static(optional, full_graph=True)(sample())


def test_only_the_part_of_an_array_that_is_read_is_guarded():
    table = np.ones((200, 100), "float32")
    static = to_static(lambda x: x + paddle.to_tensor(table[0, :3]))
    static(sample())
    assert len(static.concrete_program.guards) < 100


def test_a_cached_function_of_an_unknown_size_is_traced():
    @functools.lru_cache
    def as_column(shape):
        return [shape[0], 1]

    compiles(lambda x: x.reshape(as_column(tuple(x.shape))), input_spec=ANY_LENGTH)


def test_a_try_whose_handler_no_run_can_need_is_traced():
    class OwnError(RuntimeError):
        pass

    def guarded(x):
        with contextlib.suppress(OwnError):
            x = paddle.gather(x, x.argsort())
        with contextlib.suppress(Exception):
            x[1:] = 0.5
        return x

    compiles(guarded)


def test_a_layer_that_grows_a_table_is_exported(tmp_path):
    class Table(nn.Layer):
        def __init__(self):
            super().__init__()
            self.length, self.table = 2, paddle.arange(2.0)

        def forward(self, x):
            if len(x) > self.length:
                self.length, self.table = len(x), paddle.arange(len(x), dtype="float32")
            return x + self.table[: len(x)]

    paddle.jit.save(Table(), tmp_path / "model", ANY_LENGTH)
    loaded = paddle.jit.load(tmp_path / "model")
    assert [loaded(paddle.ones([n])).tolist() for n in (1, 3)] == [[1], [1, 2, 3]]
