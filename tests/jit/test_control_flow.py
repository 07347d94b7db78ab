"""Each function must give, as one Program, the results and gradients that it gives eagerly."""

import dataclasses
import functools

import numpy as np
import pytest

import piragua as paddle
from piragua._src.core.trees import leaves
from piragua.jit import to_static
from piragua.static import InputSpec

FUNCTIONS = []


def listed(function):
    FUNCTIONS.append(function)
    return function


@listed
def elif_chain(x):
    if x.sum() > 20:
        y = x * 2
    elif x.sum() > 0:
        scale = 3
        y = x * x * scale
    else:
        y = -x
    return y


@listed
def early_returns(x):
    if x.sum() < 0:
        return x * x, 1
    y = x + 1
    if y.sum() > 20:
        if y[0] > 5:
            return y * 3, 2
        y = y * y
    return y.sin(), 3


@listed
def shrinking(x):
    trips = 0
    while (x * x).sum() > 1:
        x = x * 0.5
        trips += 1
    return x, trips


@listed
def endless_with_return(x):
    while True:
        x = x * 0.7
        if x.abs().sum() < 1:
            return x * 2


@listed
def break_continue_and_else(x):
    total = 0.0
    for item in x:
        if item < 0:
            continue
        if item > 8:
            break
        total += item * item
    else:
        total = total - 100
    return total


@listed
def range_ended_by_a_tensor(x):
    for step in range(1000):  # noqa: B007
        x = x * 0.5
        if x.abs().max() < 0.1:
            break
    return x, step


@listed
def range_that_indexes_python_values(x):
    steps = [paddle.tanh, paddle.sin, paddle.square]
    for number in range(3):
        x = steps[number](x)
        if x.sum() < 0:
            break
    return x


@listed
def nested_loops_with_return(x):
    total = paddle.zeros([], x.dtype)
    for row in range(len(x)):
        for column in range(row, -1, -1):
            total = total + x[row] * x[column]
            if total > 50:
                return total * 2
    return total


@listed
def logic(x):
    big, positive = x.sum() > 20, x.min() > 0
    y = x * 2 if big and not positive else x * x
    if -1 < x[0] < 1 or big:
        y = y + 1
    return y, big or positive, all(item > 0 for item in (x[0], x[-1]))


@listed
def short_circuit_guards_an_index(x):
    place = paddle.zeros([], "int64")
    while place < x.shape[0] and x[place] > 0:
        place += 1
    return x * place.astype(x.dtype)


@listed
def growing_lists(x):
    kept, sums = [], [x[0]]
    for place, item in enumerate(x):
        kept.append(item.reshape([1]) * (place + 1))
        if item > 0:
            sums += [sums[-1] + item]
    return paddle.concat(kept), paddle.stack(sums, axis=0), len(sums), sum(sums)


def _push_if_positive(items, item):
    if item > 0:
        items.append(item * item)


@listed
def list_grown_by_a_callee_and_returned(x):
    items = []
    _push_if_positive(items, x[0])
    _push_if_positive(items, x[-1])
    return {"items": items}


@listed
def state_that_starts_as_none(x):
    state = None
    for item in reversed(x):
        state = item + 5 if state is None else state * 0.5 + item
    return state


@listed
def containers_written_in_place(x):
    pair, table = [x, x * 2], {"count": 0}
    while pair[0].abs().sum() > 1:
        pair[0] = pair[0] / 3
        table["count"] += 1
    return pair, table


@listed
def tensor_written_in_place(x):
    out = paddle.zeros_like(x)
    for place, (a, b) in enumerate(zip(x, x * 2)):  # noqa: B905
        out[place] = max(a, b)
    return out


@listed
def closures_and_callees(x):
    factor = 1.0

    def double_if(condition):
        nonlocal factor
        if condition:
            factor = factor * 2

    double_if(x[0] > 0)
    double_if(x.sum() > 20)
    return functools.partial(elif_chain)(x) * factor


@dataclasses.dataclass
class Pair:
    low: object
    high: object


@listed
def records(x):
    pair = Pair(x, x * 2) if x.sum() > 0 else Pair(x * 3, x)
    if x[0] > 1:
        pair.high = pair.high * x
    return pair.low + pair.high


@listed
def unused_variables_may_disagree(x):
    if x.sum() > 0:
        scratch = x.sum()
        x = x * scratch
    else:
        scratch = "negative"
    scratch = 2
    return x * scratch


@paddle.no_grad()
def _sign_of_sum(x):
    if x.sum() > 0:
        return paddle.ones_like(x)
    return -paddle.ones_like(x)


@listed
def decorated_callee_and_try(x):
    try:
        y = x * _sign_of_sum(x)
        if y[0] > 1:
            return y * y
    except KeyError:
        y = x
    else:
        y = y + 1
    return y


@listed
def tensor_picks_from_a_list(x):
    return [x, x * x, -x][(x > 0).sum() % 3]


@listed
def shapes_compared(x):
    y = x * x
    assert y.shape == x.shape, f"{y.shape} and {len(x)} differ"
    if x.shape != [3] and len(x) not in {1, 2}:
        y = y + 1
    return y


@listed
def regions_after_a_variable_of_two_kinds(x):
    scratch = x
    if x[0] > 0:
        scratch = None
    if x[-1] > 0:
        scratch = x * 2
        x = scratch + 1
    return x


def outcome(function, values):
    x = paddle.to_tensor(values, "float64", stop_gradient=False)
    results = leaves(function(x))
    taped = [y for y in results if isinstance(y, paddle.Tensor) and not y.stop_gradient]
    if taped:
        sum((y * (n + 2)).sum() for n, y in enumerate(taped)).backward()
    grad = np.zeros(len(values)) if x.grad is None else x.grad
    return [np.asarray(y) for y in (*results, grad)]


@pytest.mark.parametrize("length", [3, None])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_matches_eager(function, length):
    static = to_static(function, [InputSpec([length], "float64")], full_graph=True)
    samples = [[1.5, -2, 3], [-1, -2, -3], [9, 10, 11], [0.2, 0.1, 0.3], [3, -1, 30]]
    for values in samples + ([] if length else [[2.0], [1, 2, 3, -4, 5]]):
        for got, expected in zip(outcome(static, values), outcome(function, values), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-6)
    assert static.get_traced_count() == 1


def test_a_while_is_one_region():
    static = to_static(shrinking, [InputSpec([2])])
    assert str(static.concrete_program.main_program).count("pd_op.while") == 1


def test_assert_raise_and_print_happen_in_each_run(capsys):
    @to_static(input_spec=[InputSpec([None])], full_graph=True)
    def checked(x):
        assert x.min() >= 0, "negative"
        if len(x) > 2:
            raise KeyError("too long")
        if x.sum() > 5:
            print("large", x.sum())
        return x + 1

    assert checked(paddle.to_tensor([1.0])).tolist() == [2]
    assert capsys.readouterr().out == ""
    checked(paddle.to_tensor([3.0, 4.0]))
    assert "7." in capsys.readouterr().out
    with pytest.raises(AssertionError, match="negative"):
        checked(paddle.to_tensor([-1.0]))
    with pytest.raises(KeyError, match="too long"):
        checked(paddle.ones([3]))


def test_a_variable_of_two_kinds_is_an_error_where_it_is_used():
    def optional(x):
        y = None
        if x.sum() > 0:
            y = x
        return x if y is None else y * 2

    with pytest.raises(TypeError, match=r"(?s)`y` is a float32 tensor.*or None.*if y is None"):
        to_static(optional, full_graph=True)(paddle.ones([1]))


def test_python_semantics_survive_the_rewriting():
    class Base:
        def scale(self):
            return 2

    class Derived(Base):
        __offset = 1

        def scale(self, *, extra=0):
            found: list = []
            if (count := extra + 3) > 2:
                import math as library

                found = [library.floor(n / 2) for n in range(count) if n]
                count = super().scale()
            while (count := count - 1) > -2:
                found.append(count)
            match found:
                case [_, *rest]:
                    return sum(rest) + self.__offset + 10
            return None

    static = to_static(lambda x: x * Derived().scale(extra=1), full_graph=True)
    assert static(paddle.ones([1])).item() == Derived().scale(extra=1)
