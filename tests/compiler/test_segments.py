import gc
import tracemalloc

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.compiler import Options, compile
from piragua._src.core.meta import Meta
from piragua._src.dispatch import structure, wrap
from piragua._src.dispatch.tracer import trace
from tests.kernels.harness import assert_same, compiled, on_reference_kernels


def test_other_ops_run_between_as_few_segments_as_can_be():
    def cumsum(x):
        return p.cumsum(x.astype("complex64")).astype("float32")  # there is no code for complex64

    def function(x):
        first, second = cumsum(x + 1), cumsum(x * 2)
        return first - second + cumsum(x)

    program = compiled(function, [-1])
    assert len(program.segments) == 2
    assert program(p.to_tensor([1.0, 2.0, 3.0]))[0].tolist() == [1, 2, 3]


def test_an_unknown_size_may_broadcast_or_be_zero():
    program = compiled(lambda x, y: x * y + 1, [-1, -1], [-1, -1])
    for shapes in [((2, 3), (2, 3)), ((2, 1), (1, 3)), ((0, 3), (1, 3))]:
        x, y = (np.arange(np.prod(shape), dtype="f").reshape(shape) for shape in shapes)
        np.testing.assert_array_equal(program(*map(p.to_tensor, (x, y)))[0].numpy(), x * y + 1)
    assert len(program.segments[0].plans) == 4


def test_sizes_may_come_from_data():
    def function(x):
        count = (x > 0).sum()
        return p.ones([count]) * 2 + x[:count], x[x > 0] * 3

    results = compiled(function, [-1])(p.to_tensor([1.0, -2.0, 3.0]))
    assert [result.tolist() for result in results] == [[3, 0], [3, 9]]


def test_writing_to_a_result_does_not_change_the_next():
    weight = p.to_tensor([1.0, 2.0])
    program = compiled(lambda x: [weight * 2, x + weight], [2], freeze_parameters=True)
    for _ in range(2):
        results = program(p.zeros([2]))
        assert [result.tolist() for result in results] == [[2, 4], [1, 2]]
        for result in results:
            result.zero_()


def test_a_parameter_that_is_not_frozen_is_read_by_each_run():
    layer = p.nn.Linear(3, 2, bias_attr=False)
    program = compiled(layer, [-1, 3])
    program(p.ones([1, 3]))
    layer.weight.set_value(p.full([3, 2], 2.0))
    assert program(p.ones([1, 3]))[0].tolist() == [[6, 6]]


def test_packed_weights_replace_the_originals_and_still_serve_the_interpreter():
    tracemalloc.start()
    layers = p.nn.Sequential(*(p.nn.Linear(500, 500) for _ in range(16)))
    x, size = p.randn([2, 500]), 16 * 500 * 500 * 4
    expected = layers(x).numpy()
    source = trace(lambda x, y: [layers(x) + y], dict.fromkeys("xy", Meta((-1, 500), p.float32)))
    for name, tensor in source.parameters.items():  # as a loaded model's, they have no other owner
        source.parameters[name] = wrap(vars(tensor).pop("_array").copy())  # not the pool's
    gc.disable()
    try:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        program = compile(source, options=Options(freeze_parameters=True, takes_parameters=True))
        np.testing.assert_allclose(program(x, x * 0)[0].numpy(), expected, atol=1e-4)
        assert tracemalloc.get_traced_memory()[1] - before < size * 0.7
    finally:
        gc.enable()
        tracemalloc.stop()
    (segment,) = program.segments
    segment.plans = dict.fromkeys(segment.plans)
    np.testing.assert_allclose(program(x, x * 0)[0].numpy(), expected, atol=1e-4)


def test_an_empty_cache_needs_no_other_plan(caplog):
    program = compiled(lambda past, new: p.concat([past, new], 1).mean(1), [2, -1, 3], [2, -1, 3])
    with caplog.at_level("DEBUG", "piragua.compile"):
        assert program(p.ones([2, 0, 3]), p.ones([2, 1, 3]))[0].tolist() == [[1] * 3] * 2
    assert "interpreting" not in caplog.text


@pytest.mark.parametrize("step", [lambda x, w: x @ w * 0.5, lambda x, w: x @ w.T])
def test_a_weight_that_many_steps_share_is_held_once(step):
    weight = p.nn.Linear(8, 8).weight
    program = compiled(
        lambda x: step(step(step(x, weight), weight), weight), [2, 8], freeze_parameters=True
    )
    held = [op for op in program.segments[0].body.block.ops if op.definition is structure.constant]
    assert [op.result.meta.shape for op in held].count((8, 8)) == 1


@pytest.mark.parametrize(
    ("convolve", "shape"), [(F.conv2d, [4, 2049, 3, 3]), (F.conv2d_transpose, [2049, 4, 3, 3])]
)
def test_a_convolution_of_very_many_channels_is_native(convolve, shape):
    x, weight = p.randn([1, 2049, 3, 3]), p.randn(shape)
    program = compiled(convolve, x.shape, shape)
    expected = on_reference_kernels(convolve, [x.numpy(), weight.numpy()])
    assert_same([program(x, weight)[0].numpy()], expected)
    (segment,) = program.segments
    assert all(segment.plans.values())


def test_the_average_of_a_large_window_keeps_its_digits():
    program = compiled(lambda x: F.avg_pool2d(x, 512), [1, 1, 512, 512])
    assert program(p.full([1, 1, 512, 512], 0.3))[0].item() == pytest.approx(0.3, rel=2e-5)


@pytest.mark.parametrize("one", [slice(1), slice(-1, None), slice(2, 3)])
def test_a_slice_of_one_broadcasts_natively(one, caplog):
    program = compiled(lambda x: x - x[one], [-1])
    x = np.arange(4, dtype="float32")
    with caplog.at_level("DEBUG", "piragua.compile"):
        assert program(wrap(x))[0].tolist() == (x - x[one]).tolist()
    assert "interpreting" not in caplog.text
    assert program(wrap(x[:1]))[0].tolist() == (x[:1] - x[:1][one]).tolist()


def test_a_size_may_come_of_a_long_chain_of_others():
    def shorten(x):
        for _ in range(130):
            x = x[1:]
        return x + 1

    assert compiled(shorten, [-1])(p.arange(132.0))[0].tolist() == [131, 132]


@pytest.mark.skipif(np.__version__.startswith("2.1."), reason="it has no shortcut to sqrt")
def test_the_power_of_one_half_is_that_of_eager_mode():
    x = p.to_tensor([-np.inf, -1, 0, 4, np.inf])
    np.testing.assert_array_equal(compiled(lambda x: x**0.5, [5])(x)[0].numpy(), (x**0.5).numpy())
