"""Gathers and scatters against the reference kernels, between guard pages."""

import zlib

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import machine, target
from piragua._src.dispatch.state import using
from piragua._src.kernels.schedule import Launch
from piragua._src.ops.gather import fold_at, gather_at, gather_slices, scatter_at, take_along
from tests.kernels.harness import Lowered, each_target, needs_guard_pages, on_reference_kernels

CASES = {}


class Draw:
    """Whole numbers, whose sums are exact in any order, and indices."""

    def __init__(self, generator):
        self.generator = generator

    def size(self, longest=40):
        return int(self.generator.integers(2, longest))

    def pick(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def data(self, *shape, dtype="float32"):
        return self.generator.integers(-3, 4, shape).astype(dtype)

    def index(self, length, *shape, dtype="int64"):
        return self.generator.integers(-length, length, shape).astype(dtype)


def case(function):
    CASES[function.__name__] = function


def put(x, indices, value, axis, reduce):
    op = scatter_at if reduce in ("assign", "add") else fold_at
    return op(x, indices, value, axis, reduce)


@case
def rows_with_an_epilogue(d):
    n, m, dtype = d.size(), d.pick(3, 37, 4500), d.pick("float32", "float64", "int16")
    arrays = d.data(n, m, dtype=dtype), d.index(n, 2, 3, dtype="int32"), d.data(m, dtype=dtype)
    return lambda x, i, bias: gather_slices(x, i, 0) + bias, arrays


@case
def elements_of_the_last_axis(d):
    n, dtype = d.size(), d.pick("float32", "int64", "bool")
    arrays = d.data(3, n, dtype=dtype), d.index(n, d.pick(5, 37, 4500))
    return lambda x, i: [gather_slices(x, i, 1), gather_slices(x.T, i, 0)], arrays


@case
def indices_that_broadcast(d):
    n, m, k = d.size(), d.size(), d.size()
    arrays = d.data(2, n, m, 3), d.index(n, k, 1), d.index(m, 19, dtype="int32")
    return lambda x, i, j: [gather_at(x, [i, j], 1), gather_at(x[..., 0], [i, j], 1)], arrays


@case
def along_each_axis(d):
    n, m = d.size(), d.size()
    arrays = d.data(n, m), d.index(n, 5, m), d.index(m, n, 21), d.index(n, 4, 1)
    return lambda x, i, j, k: [take_along(x, *at) for at in [(i, 0), (j, 1), (k, 0)]], arrays


@case
def scattered_rows(d):
    n, m, k = d.size(), d.pick(3, 37, 200, 1100), d.pick(7, 600)
    reduce, dtype = d.pick("assign", "add", "amax"), d.pick("float32", "int64", "uint8")
    arrays = d.data(n, m, dtype=dtype), d.index(n, k), d.data(k, m, dtype=dtype)
    return lambda x, i, v: [put(x, [i], v, 0, reduce), put(x + x, [i], v[0, 0], 0, reduce)], arrays


@case
def scattered_middle_axes(d):
    n, m, reduce = d.size(), d.size(), d.pick("assign", "add", "amin")
    arrays = d.data(3, n, m, 5), d.index(n, 6, 1), d.index(m, 9), d.data(3, 6, 9, 5)
    return lambda x, i, j, v: put(x, [i, j], v, 1, reduce), arrays


@case
def scattered_elements(d):
    n, k, reduce = d.pick(5, 600_000), d.size(300), d.pick("assign", "add", "multiply")
    arrays = d.data(n, dtype="int64"), d.index(n, k), d.data(k, dtype="int64")
    return lambda x, i, v: put(x, [p.concat([i, i])], p.concat([v, v + 1]), 0, reduce), arrays


@case
def put_along_each_axis(d):
    n, m, reduce = d.size(), d.size(70), d.pick("assign", "add", "amax", "mean")

    def function(x, i, j, v):
        return [p.put_along_axis(x, at, v, axis, reduce, False) for axis, at in enumerate([i, j])]

    return function, (d.data(n, m), d.index(n, n, m), d.index(m, n, m), d.data(n, m))


@case
def messages_along_edges(d):
    n, m, k, reduce = d.size(), d.pick(1, 37), d.size(600), d.pick("sum", "mean", "max")
    arrays = d.data(n, m), abs(d.index(n - 1, k)), abs(d.index(n - 1, k))
    return lambda x, i, j: p.geometric.send_u_recv(x, i, j, reduce), arrays


@case
def one_hot(d):
    return lambda x: F.one_hot(x, 11), (abs(d.index(10, 3, d.size())),)


@case
def nonzero(d):
    shape, dtype = d.pick([d.size(9000)], [3, d.size(), 70]), d.pick("bool", "float32", "int64")
    return lambda x: [p.nonzero(x), p.nonzero(x.T), p.nonzero(x != x)], (
        d.data(*shape, dtype=dtype),
    )


@case
def masks_that_may_be_empty(d):
    def function(x, v):
        return [y for m in (x > 0, x > 9) for y in (x[m], p.masked_scatter(x, m, v))]

    return function, (d.data(5, n := d.size()), d.data(5 * n))


@case
def repeats(d):
    arrays = d.data(n := d.size(), 3), abs(d.index(d.pick(1, 20), n, dtype="int32"))
    return lambda x, counts: p.repeat_interleave(x, counts, 0), arrays


@needs_guard_pages
@each_target
@pytest.mark.parametrize("name", CASES)
def test_matches_the_reference(name, isa, request):
    for seed in range(16 if request.config.getoption("thorough") else 2):
        generator = np.random.default_rng([seed, zlib.crc32(f"{name}{isa}".encode())])
        function, arrays = CASES[name](draw := Draw(generator))
        shapes = [[n if seed % 2 or n == 1 else -1 for n in x.shape] for x in arrays]
        kinds, threads = [x.dtype.name for x in arrays], draw.pick(1, 2, 3, 8, 64)
        lowered = Lowered.of(function, shapes, target.available()[isa], kinds, threads)
        expected = on_reference_kernels(function, arrays)
        for result, wanted in zip(lowered.run(arrays, generator), expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)


BAD_CALLS = {
    "rows": lambda x, i: gather_slices(x, i[:, 0], 0),
    "elements": lambda x, i: take_along(x, i, 0),
    "scattered rows": lambda x, i: scatter_at(x, [i[:, 0]], x, 0, "add"),
    "scattered elements": lambda x, i: p.put_along_axis(x, i, x, 1),
    "one_hot": lambda x, i: F.one_hot(i[:, 0], 150),
}


@needs_guard_pages
@pytest.mark.parametrize("name", BAD_CALLS)
def test_a_bad_index_stays_in_bounds_and_gives_the_usual_error(name):
    function, generator = BAD_CALLS[name], np.random.default_rng(0)
    x, index = np.ones((150, 150), np.float32), np.zeros((150, 150), np.int64)
    lowered = Lowered.of(function, [x.shape] * 2, target.host(), ["float32", "int64"])
    for bad in (150, -151, 2**63 - 1, -(2**63)):
        index[-1, 0] = bad
        lowered.run([x, index], generator)
        with using(tuned=False), pytest.raises(IndexError) as expected:
            function(p.to_tensor(x), p.to_tensor(index))
        with pytest.raises(IndexError) as raised:
            function(p.to_tensor(x), p.to_tensor(index))
        assert str(raised.value) == str(expected.value)


@needs_guard_pages
def test_sums_do_not_depend_on_the_threads():
    generator = np.random.default_rng(0)
    values = generator.normal(size=(700, 40)).astype(np.float32)
    arrays = np.zeros((30, 40), np.float32), generator.integers(0, 30, 700), values
    expected = arrays[0].copy()
    np.add.at(expected, *arrays[1:])  # one by one, in order
    shapes, kinds = [x.shape for x in arrays], [x.dtype.name for x in arrays]
    for threads in (1, 5):
        lowered = Lowered.of(
            lambda x, i, v: p.index_add(x, i, 0, v), shapes, target.host(), kinds, threads
        )
        np.testing.assert_array_equal(lowered.run(arrays, generator)[0], expected)


def test_messages_are_never_stored():
    shapes, kinds = [[-1, 64], [-1], [-1]], ["float32", "int64", "int64"]
    kernels = Lowered.of(p.geometric.send_u_recv, shapes, target.host(), kinds).kernels
    assert "scatter_rows" in kernels and "gather" not in kernels


@needs_guard_pages
def test_a_loop_scatters_into_its_variable_only_if_nothing_else_reads_it():
    def function(x, index):
        def step(i, own, shared, total):
            at, row = index[i : i + 1], total[:1] + 1
            written = p.index_add(shared, at, 0, row)
            return [i + 1, p.index_add(own, at, 0, row), written, total + shared]

        start = [p.zeros([], "int64"), x, x, x]
        return [x * 1, *p.static.nn.while_loop(lambda i, *_: i < 4, step, start)[1:]]

    arrays = np.arange(12, dtype="float32").reshape(4, 3), np.array([2, 0, 2, -1])
    lowered = Lowered.of(function, [[4, 3], [4]], target.host(), ["float32", "int64"])
    results = lowered.run(arrays, np.random.default_rng(0))
    np.testing.assert_array_equal(results, on_reference_kernels(function, arrays))


@needs_guard_pages
def test_sums_of_bfloat16_are_rounded_once():
    values = p.ones([600, 3], "bfloat16")._array  # 256 + 1 is 256 in bfloat16
    arrays, kinds = (values[:2], np.zeros(600, np.int64), values), ["bfloat16", "int64", "bfloat16"]
    shapes = [x.shape for x in arrays]
    lowered = Lowered.of(lambda x, i, v: p.index_add(x, i, 0, v), shapes, target.host(), kinds)
    assert lowered.run(arrays, np.random.default_rng(0))[0][:, 0].tolist() == [600, 1]


def test_neon_comes_from_the_same_generators():
    def function(x, index):
        found = p.nonzero(x), p.median(x, 1), p.cumsum(x, 0), p.searchsorted(x, x)
        return [*found, p.topk(x, 3)[0], p.index_add(x, index, 0, x)]

    neon = target.TARGETS["neon"]
    steps = Lowered.of(function, [[-1, -1], [-1]], neon, ["float32", "int64"]).schedule.launches
    launches = [step for step in steps if isinstance(step, Launch)]
    assert ".4s" in "".join(machine.assembly(launch.source(neon), neon) for launch in launches)
