"""The kernels on rows and offsets, beside the reference kernels and the loops that define them."""

import numpy as np
import pytest

import piragua as paddle
from piragua._src.codegen import target
from piragua._src.compiler import compile
from piragua._src.control.sequences import ragged_gru, ragged_lstm, ragged_viterbi
from piragua._src.dispatch import wrap
from piragua._src.dispatch.tracer import trace
from piragua._src.ops import ragged
from tests.kernels.harness import (
    Lowered,
    assert_same,
    each_target,
    needs_guard_pages,
    on_reference_kernels,
)

pytestmark = needs_guard_pages
LENGTHS = [1], [0, 3, 0, 0, 17, 1, 0], [5] * 7, [*range(6)] * 20
BAD_OFFSETS = [0, 7], [0, 3], [1, 6], [-9, 6], [0, 4, 2, 6], [0, 1 << 62, 6], [0, -(1 << 62), 6]


def offsets_of(lengths):
    return np.cumsum([0, *lengths])


def weight(*shape, dtype="float32"):
    return paddle.to_tensor(np.random.default_rng(shape).normal(0, 0.3, shape).astype(dtype))


def lowered(function, width, isa=None, dtype="float32", threads=2):
    machine = target.TARGETS[isa] if isa else target.host()
    return Lowered.of(function, [[-1, width], [-1]], machine, [dtype, "int64"], threads)


def check(function, plan, width, dtype="float32", lengths=LENGTHS, spoil=False):
    generator = np.random.default_rng(0)
    for each in lengths:
        x = generator.normal(size=(sum(each), width)).astype(dtype)
        if spoil:
            x += generator.choice([0, np.nan, np.inf, -np.inf], x.shape, p=[0.97, *[0.01] * 3])
        arrays = [x, offsets_of(each)]
        assert_same(plan.run(arrays, generator), on_reference_kernels(function, arrays), 1e-5)


def pools(x, offsets):
    return [ragged.ragged_pool(x, offsets, kind, 7.0) * 2 for kind in ragged.POOLS]


def owners(x, offsets):
    rows, count = x.meta.shape[0], offsets.meta.shape[0] - 1
    return ragged.row_owners(offsets, rows), ragged.checked_offsets(offsets, rows, count) + 1


def gru(width, is_reverse=False, dtype="float32"):
    weights = weight(width, 2 * width, dtype=dtype), weight(width, width, dtype=dtype)

    def function(x, offsets):
        first = ragged.ragged_pool(x[:, :width], offsets, "LAST", 0.0) if is_reverse else None
        return ragged_gru(x, offsets, first, *weights, "tanh", "sigmoid", is_reverse, is_reverse)

    return function


def lstm(width, state_width=None):
    def function(x, offsets):
        if state_width is None:
            operands = None, None, weight(width, 4 * width), None, None
            return ragged_lstm(x, offsets, *operands, "sigmoid", "tanh", "tanh", "", 0, 0, False)
        firsts = [ragged.ragged_pool(x[:, :n], offsets, "MAX", 0.0) for n in (state_width, width)]
        weights = weight(state_width, 4 * width), weight(3, width), weight(width, state_width)
        activations = "sigmoid", "relu", "gelu", "tanh"
        return ragged_lstm(x, offsets, *firsts, *weights, *activations, 0.9, 0.5, True)

    return function


def viterbi(tags):
    """Rounding makes paths of equal scores."""
    return lambda x, offsets: ragged_viterbi(
        x.round(), offsets, (weight(tags + 2, tags) * 3).round()
    )


@each_target
@pytest.mark.parametrize(("declared", "width"), [(1, 1), (-1, 300)])
def test_pools(isa, declared, width):
    plan = lowered(pools, declared, isa)
    assert plan.kernels == ["sequence_pool"] * len(ragged.POOLS)
    check(pools, plan, width, lengths=[*LENGTHS, [9000, 2]] if width == 1 else LENGTHS, spoil=True)


@each_target
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softmax(isa, dtype):
    plan = lowered(ragged.ragged_softmax, 1, isa, dtype)
    assert plan.kernels == ["sequence_softmax"]
    check(ragged.ragged_softmax, plan, 1, dtype, [*LENGTHS, [9000, 2]])
    check(ragged.ragged_softmax, plan, 1, dtype, spoil=True)


@each_target
def test_owners(isa):
    check(owners, lowered(owners, 1, isa), 1)


@pytest.mark.parametrize("width", [1, 3])
def test_a_long_sum_keeps_its_digits(width):
    def total(x, offsets):
        return ragged.ragged_pool(x, offsets, "AVERAGE", 0.0)

    arrays = [np.full((1 << 18, width), 0.1, "float32"), offsets_of([1 << 18])]
    np.testing.assert_allclose(
        lowered(total, width).run(arrays, np.random.default_rng(0)), 0.1, 2e-5
    )


@each_target
@pytest.mark.parametrize(
    ("function", "width", "kernel"),
    [(gru(19, True), 57, "gru"), (lstm(21, 5), 84, "lstm"), (viterbi(19), 19, "viterbi")],
)
def test_recurrences(isa, function, width, kernel):
    plan = lowered(function, width, isa)
    assert kernel in plan.kernels
    check(function, plan, width, spoil=kernel == "viterbi")


def test_plain_recurrences():
    check(lstm(32), lowered(lstm(32), 128), 128)
    function = gru(1, dtype="float64")
    check(function, lowered(function, 3, dtype="float64"), 3, "float64")


def test_a_state_does_not_depend_on_the_threads_or_on_other_sequences():
    generator, lengths = np.random.default_rng(0), LENGTHS[-1]
    arrays = [generator.normal(size=(sum(lengths), 120)).astype("float32"), offsets_of(lengths)]
    plans = [lowered(gru(40), 120, threads=threads) for threads in (1, 64)]
    together, apart = (plan.run(arrays, generator)[0] for plan in plans)
    (alone,) = plans[0].run([arrays[0][-5:], offsets_of([5])], generator)
    assert (together == apart).all() and (together[-5:] == alone).all()


@pytest.mark.parametrize(
    ("function", "width"),
    [(pools, 1), (ragged.ragged_softmax, 1), (owners, 1), (gru(40), 120), (viterbi(19), 19)],
)
def test_bad_offsets_stay_in_bounds_and_are_refused(function, width):
    generator, x = np.random.default_rng(0), np.ones((6, width), "float32")
    metas = {"x": wrap(x).meta, "offsets": wrap(offsets_of([6])).meta._replace(shape=(-1,))}
    executable = compile(trace(lambda *xs: paddle.utils.flatten(function(*xs)), metas))
    plan = lowered(function, width)
    for offsets in map(np.array, BAD_OFFSETS):
        plan.run([x, offsets], generator)
        with pytest.raises(ValueError, match="must rise from 0 to 6"):
            executable(wrap(x), wrap(offsets))
    with pytest.raises(ValueError, match="must rise from 0 to 6"):
        executable(wrap(x), wrap(offsets_of([])))
