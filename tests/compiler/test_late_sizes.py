"""Sizes that the data decide, loops whose tensors grow and empty tensors stay inside one plan."""

import itertools

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import target
from piragua._src.control.arrays import tensor_array_to_tensor
from piragua._src.dispatch import wrap
from piragua._src.runtime import arena, tables
from piragua.static.nn import cond, while_loop
from tests.kernels.harness import (
    Lowered,
    assert_same,
    compiled,
    needs_guard_pages,
    on_reference_kernels,
)

WEIGHT = np.random.default_rng(0).normal(size=(4, 4)).astype("float32") / 2


def count_of(x):
    return (x[:, 0] > 0).astype("int64").sum()


def rows(count, total=6):
    """Return an input for which `count_of` is `count`."""
    x = np.random.default_rng(count).random((total, 4), "float32") + 0.1
    x[count:, 0] *= -1
    return x


def sliced(x):
    kept = p.tanh(x)[: count_of(x)]
    return [kept, F.softmax(kept @ p.to_tensor(WEIGHT)), p.concat([x * 2, kept + 1, x])]


def counted_twice(x):
    kept = x[: count_of(x)] - 0.5
    more = p.concat([kept, x])
    return [p.exp(more[: count_of(more)]).T, p.ones([count_of(x), 2])]


def branching(x):
    count = count_of(x)
    found = cond(count > 0, lambda: x[:count] - x[:count].mean(0), lambda: p.zeros([0, 4]))
    return [found, found * 2]


def growing(x):
    def step(i, cache, ids, last):
        cache = p.concat([cache, p.tanh(last @ p.to_tensor(WEIGHT)).unsqueeze(1)], 1)
        weights = F.softmax(last.unsqueeze(1) @ cache.transpose([0, 2, 1]))
        return [i + 1, cache, p.concat([ids, last[:, :1]], 1), (weights @ cache).squeeze(1) + x]

    start = [p.zeros([], "int64"), p.zeros([p.shape(x)[0], 0, 4]), x[:, :1], x]
    return while_loop(lambda i, *_: i < 3 * count_of(x), step, start)[1:]


def trading(x):
    def step(i, a, b):
        return [i + 1, p.concat([b, a[:1] + 1]), a[1:]]

    return while_loop(lambda i, *_: i < count_of(x), step, [p.zeros([], "int64"), x, x * 2])[1:]


def nested(x):
    def outer(i, log):
        def inner(j, part):
            return [j + 1, p.concat([part, x[j : j + 1] * 2])]

        part = while_loop(lambda j, _: j < i, inner, [p.zeros([], "int64"), x[:1]])[1]
        return [i + 1, p.concat([log, part + log.mean(0)])]

    return while_loop(lambda i, _: i < count_of(x), outer, [p.zeros([], "int64"), x])[1:]


def filling(x):
    def step(i, written, kept):
        before = kept.sum(0)
        written = p.slice_scatter(written, (x.sum(0) + before)[None], [0], [i], [i + 1], [1])
        return [i + 1, written, p.slice_scatter(kept, before[None], [0], [i], [i + 1], [1])]

    return while_loop(lambda i, *_: i < count_of(x), step, [p.zeros([], "int64"), x, x])[1:]


def logging(x):
    def step(i, log, doubles):
        last = p.tensor.array_read(log, -1) + p.tensor.array_read(log, i // 2)
        p.tensor.array_write(p.tanh(last), i + 1, log)
        p.tensor.array_write(last[:, 0] * 2, p.tensor.array_length(doubles), doubles)
        return [i + 1, log, doubles]

    start = [p.zeros([], "int64"), p.tensor.array_write(x, 0), p.tensor.create_array("float32")]
    _, log, doubles = while_loop(lambda i, *_: i <= count_of(x), step, start)
    return [*tensor_array_to_tensor(log, -1), *tensor_array_to_tensor(doubles, 1, use_stack=True)]


def padding(x):
    def step(i, padded):
        return [i + 1, p.concat([padded, ones])]

    ones = p.ones([p.shape(x)[0], 4])
    _, padded = while_loop(lambda i, _: i < count_of(x), step, [p.zeros([], "int64"), x])
    return [padded, p.cumsum(ones, 0)]


def growing_in_steps(x):
    def add(log):
        return p.concat([log, p.tanh(log[-1:] + log[:1])])

    def step(i, log, halfway):
        halfway = cond(i % 3 == 0, lambda: add(add(log)), lambda: log)
        log = cond(i % 2 == 0, lambda: add(halfway), lambda: p.concat([halfway, x[:1]]))
        _, log = while_loop(lambda j, _: j < i, lambda j, y: [j + 2, add(y)], [i * 0, add(log)])
        return [i + 1, add(log), halfway]

    return while_loop(lambda i, *_: i < count_of(x), step, [p.zeros([], "int64"), x, x])[1:]


def forking(x):
    def step(i, log, total):
        longer = p.concat([log, log[-1:] + 1])
        chosen = cond(i % 2 == 0, lambda: longer, lambda: p.concat([log, x * 2]))
        return [i + 1, chosen, total + longer[-1] * chosen[-1]]

    return while_loop(lambda i, *_: i < count_of(x), step, [p.zeros([], "int64"), x, x])[1:]


def written(x, i, row):
    return p.slice_scatter(x, row[None], [0], [i], [i + 1], [1])


def filling_in_branches(x):
    def step(i, a, b, c):
        row, before = a[0] + b[-1], c[::-1]
        a, old = cond(i % 2 == 0, lambda: [written(a, i, row), x], lambda: [a, a * 2])
        b, other = cond(i % 3 == 0, lambda: [written(b, i, row), b], lambda: [b, old])
        c = cond(i % 2 == 1, lambda: written(c, i, row), lambda: c)
        return [i + 1, a, b + other, c + before]

    return while_loop(lambda i, *_: i < count_of(x), step, [p.zeros([], "int64"), x, x, x])[1:]


FUNCTIONS = [logging, sliced, counted_twice, branching, growing, trading, nested, filling]
FUNCTIONS += [padding, growing_in_steps, forking, filling_in_branches]


@pytest.fixture
def slow_paths(caplog):
    """Return what tells whether a segment has run in pieces, or op by op."""
    caplog.set_level("DEBUG", "piragua.compile")
    return lambda: [x for x in ("in pieces", "interpreting") if x in caplog.text]


def assert_right(program, function, *arrays):
    results = [x.numpy() for x in program(*map(wrap, arrays))]
    assert_same(results, on_reference_kernels(function, arrays))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_one_plan_serves_every_count(function, slow_paths):
    program = compiled(function, [-1, 4], freeze_parameters=True)
    for count, total in (3, 6), (0, 6), (1, 6), (6, 6), (2, 2), (20, 40):
        arena.release()
        assert_right(program, function, rows(count, total))
    (segment,) = program.segments
    assert program.wiring and len(segment.plans) == 1 and not slow_paths()


@needs_guard_pages
@pytest.mark.parametrize(
    "function", [sliced, counted_twice, branching, trading, nested, filling, growing_in_steps]
)
def test_no_kernel_leaves_its_memory(function):
    lowered = Lowered.of(function, [[-1, 4]], target.host())
    for count in 0, 1, 5:
        results = lowered.run([x := rows(count)], np.random.default_rng(count))
        assert_same(results, on_reference_kernels(function, [x]))


def test_a_second_run_returns_to_python_only_for_its_outputs(monkeypatch):
    program, x, calls = compiled(growing, [-1, 4]), wrap(rows(30, 40)), []
    arena.release()
    program(x)
    execute = tables.execute
    monkeypatch.setattr(tables, "execute", lambda *args: calls.append(1) or execute(*args))
    program(x)
    assert len(calls) == 3


def test_a_cache_grows_where_it_lies():
    def copies(join):
        def function(x):
            step = lambda cache: [join(cache, p.tanh(x))]  # noqa: E731
            return while_loop(lambda cache: cache.sum() < 9, step, [x])

        kernels = Lowered.of(function, [[3, 4]], target.host()).kernels
        return kernels.count("elementwise") + kernels.count("interleave")

    appending = copies(lambda cache, new: p.concat([cache, new], 1))
    assert appending == copies(lambda cache, new: p.concat([new, cache], 1)) - 2


def test_a_variable_that_grows_in_branches_and_inner_loops_is_not_copied():
    def function(x):
        def add(log):
            return p.concat([log, x])

        def step(log):
            log = cond(log.sum() > 3, lambda: add(add(log)), lambda: log)
            return while_loop(lambda y: y.sum() < 5, lambda y: [add(y)], [add(log)])

        return while_loop(lambda log: log.sum() < 9, step, [x])

    # It is copied in and out, and so are four parts, and two conditions of each loop.
    assert Lowered.of(function, [[3, 4]], target.host()).kernels.count("elementwise") == 10


def test_a_variable_that_a_branch_writes_to_is_not_copied():
    def function(x):
        def step(y):
            return [cond(x.sum() > 3, lambda: written(y, 1, x[0]), lambda: y)]

        return while_loop(lambda y: y.sum() < 9, step, [x])

    # It is copied in, and so are the row and two conditions. One more is a comparison.
    assert Lowered.of(function, [[3, 4]], target.host()).kernels.count("elementwise") == 5


@pytest.mark.parametrize("operation", [p.reshape, p.expand])
def test_a_size_from_data_may_be_a_placeholder(operation, slow_paths):
    def function(x, shape):
        return operation(x.sum(0)[None, None] if operation is p.expand else x, shape) * 2

    program = compiled(lambda x, y: function(x + 1, y.astype("int64")), [-1, 4], [3])
    lengths = [-2, -1, 0, 1, 2, 4]
    options = itertools.product(lengths, lengths, [4] if operation is p.expand else lengths)
    valid, invalid = [], []
    for x, shape in itertools.product([rows(2, 2), rows(0, 0)], options):
        try:
            valid.append((x, shape, on_reference_kernels(function, [x + 1, np.array(shape)])))
        except ValueError:
            invalid.append((x, shape))
    for x, shape, expected in valid:
        assert_same([program(wrap(x), wrap(np.array(shape, "f")))[0].numpy()], expected)
        assert not (len(x) and slow_paths())
    for x, shape in invalid[::7]:
        with pytest.raises(ValueError):
            program(wrap(x), wrap(np.array(shape, "f")))


def test_an_empty_input_leaves_the_rest_native(slow_paths):
    def function(x, boxes):
        return [p.exp(x).sum(0), F.softmax(boxes @ p.to_tensor(WEIGHT)), p.concat([boxes + 1, x])]

    program = compiled(function, [-1, 4], [-1, 4])
    assert_right(program, function, rows(3), rows(0, 0))
    assert not slow_paths()


def test_a_late_size_that_broadcasts_runs_in_pieces(slow_paths):
    def function(x):
        return x[: count_of(x)] * x

    program = compiled(function, [-1, 4])
    assert_right(program, function, rows(6))
    assert not slow_paths()
    for _ in range(12):  # by the end, it no longer tries the whole
        assert_right(program, function, rows(1))
    assert_right(program, function, rows(6))
    assert "in pieces" in slow_paths() and not any(program.segments[0].plans.values())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[: count_of(x)] + x, "do not broadcast"),
        (lambda x: p.concat([x + 1, (x.T * 2)[:, : count_of(x)]]), "differ on an axis"),
        (lambda x: p.ones([count_of(x) - 5]) + 1, "negative"),
        (lambda x: x[: count_of(x) - 3].max(0), "empty|no elements"),
        (lambda x: p.gather(x[: count_of(x) - 3], p.zeros([1], "int64")), "range"),
        (lambda x: p.kthvalue(x, count_of(x) - 3)[0], "at least 1"),
    ],
)
def test_a_late_size_that_does_not_fit_is_the_usual_error(function, message):
    with pytest.raises((ValueError, IndexError), match=message):
        compiled(function, [-1, 4])(wrap(rows(3)))


@pytest.mark.parametrize("index", [0, 2])
def test_an_array_that_is_not_only_appended_to_runs_in_pieces(index, slow_paths):
    def function(x):
        log = p.tensor.array_write(x + 1, 0)
        p.tensor.array_write(x * 2, count_of(x), log)
        return tensor_array_to_tensor(log, 0)[0] + 1

    program = compiled(function, [-1, 4])
    assert_right(program, function, rows(1))
    assert not slow_paths()
    if index == 0:
        assert_right(program, function, rows(0))
    else:
        with pytest.raises(IndexError, match="nothing has been written at 1"):
            program(wrap(rows(2)))
    assert slow_paths() == ["in pieces"]


def test_a_size_that_no_memory_can_hold_is_an_error():
    program = compiled(lambda x: (p.ones([count_of(x) * 2**58]) * x[0, 0])[:2] + 1, [-1, 4])
    for count in 1, 6:
        with pytest.raises((MemoryError, ValueError)):
            program(wrap(rows(count)))


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, n: p.split(x, [n[0], n[1]], 1)[1], [1, -1], [[-2, 6], [5, -1], [-1, -1]]),
        (lambda x, n: p.narrow(x, 1, n[0], n[1]), [-3, 2], [[0, -1], [5, 0], [-6, 0]]),
        (lambda x, n: p.nn.functional.pad(x[0], n), [-1, 2], [[-5, 0]]),
        (lambda x, n: p.nn.functional.one_hot(x[0].astype("int64"), n[0]), [4, 0], [[0, 0]]),
    ],
)
def test_impossible_sizes_in_a_tensor_are_refused(function, good, bad):
    x, static = p.arange(12.0).reshape([3, 4]), p.jit.to_static(function, full_graph=True)
    assert static(x, p.to_tensor(good)).tolist() == function(x, p.to_tensor(good)).tolist()
    for sizes in bad:
        with pytest.raises((ValueError, IndexError)) as eager:
            function(x, p.to_tensor(sizes))
        with pytest.raises(eager.type):
            static(x, p.to_tensor(sizes))
