"""Compiled Programs and eager ops on a GPU: what runs natively, graphs, and bad input."""

import logging
from unittest import mock

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.cli import commands
from piragua._src.codegen import nvrtc
from piragua._src.compiler import compile
from piragua._src.core import gpu
from piragua._src.core.errors import RangeError
from piragua._src.core.meta import Meta
from piragua._src.dispatch import devices, wrap
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from piragua._src.runtime import cuda as runtime
from tests.gpu.conftest import on_stand_in
from tests.gpu.standin import kernels
from tests.kernels.harness import compiled

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return p.to_tensor(RANDOM.normal(size=shape).astype("float32")).astype(dtype)


def assert_close(result, expected, tolerance=1e-4):
    assert result.is_cuda and result.dtype == expected.dtype
    result, expected = (x.astype("float32").numpy() for x in (result, expected))
    np.testing.assert_allclose(result, expected, 0, tolerance * np.abs(expected).max())


@pytest.fixture
def launched(cupy, monkeypatch, caplog):
    """The kernels of the plans that run. No segment may be left to the interpreter."""
    names, call = [], runtime.GpuPlan.__call__

    def counted(plan, *args):
        names.extend(plan.launches)
        return call(plan, *args)

    monkeypatch.setattr(runtime.GpuPlan, "__call__", counted)
    caplog.set_level(logging.DEBUG, "piragua.compile")
    yield names
    assert not [x for x in caplog.get_records("call") if "interpreting" in x.msg]


@pytest.fixture
def thorough(request):
    if not request.config.getoption("thorough"):
        pytest.skip("needs --thorough")


def block(x, w, b):
    return F.layer_norm(F.gelu(x @ w + b) + x, 8)


def test_a_new_size_or_a_strided_input_compiles_nothing(launched):
    program, w, b = compiled(block, [-1, 8], [8, 8], [8]), normal(8, 8), normal(8)
    counts = set()
    for rows in (3, 40, 1):
        x = normal(rows + 1, 9)
        (result,) = program(x.cuda()[1:, 1:], w.cuda(), b.cuda())
        assert_close(result, block(x[1:, 1:], w, b))
        counts.add(len(runtime._functions))
    assert len(counts) == 1 and launched == ["cublas", "reduce_rows"] * 3


@on_stand_in
def test_addresses_that_come_again_replay_a_graph(cupy, monkeypatch):
    program = compiled(lambda x, w, b: block(block(x, w, b), w, b), [-1, 8], [8, 8], [8])
    pool, empty = {}, cupy.empty  # as CuPy's pool does, it gives the same memory again
    monkeypatch.setattr(cupy, "empty", lambda *form: pool.setdefault(repr(form), empty(*form)))
    inputs, before = (
        [normal(5, 8).cuda(), normal(8, 8).cuda(), normal(8).cuda()],
        kernels.Graph.launches,
    )
    for _ in range(4):
        inputs[0][:] = normal(5, 8).cuda()
        x, w, b = (x.cpu() for x in inputs)
        assert_close(program(*inputs)[0], block(block(x, w, b), w, b))
    assert kernels.Graph.launches == before + 2
    other = normal(5, 8)
    assert_close(program(other.cuda(), *inputs[1:])[0], block(block(other, w, b), w, b))
    assert kernels.Graph.launches == before + 2


def test_bad_input_gets_the_usual_errors(cupy):
    metas = {"ids": Meta((-1,), p.int64), "table": Meta((-1, 4), p.float32)}
    program = compile(trace(lambda ids, table: [F.embedding(ids, table) + table], metas))
    table = normal(3, 4).cuda()
    assert_close(program(p.to_tensor([0, 1, 2]).cuda(), table)[0], 2 * table)
    for bad in (3, -1, 2**62, -(2**63)):
        with pytest.raises(RangeError):
            program(p.to_tensor([0, 1, bad]).cuda(), table)
    with pytest.raises(ValueError, match="broadcast"):
        program(p.to_tensor([0, 1]).cuda(), table)
    with pytest.raises(ValueError, match="cpu and gpu:0"):
        program(p.to_tensor([0, 1, 2]), table)


@on_stand_in
def test_one_program_serves_every_device(launched):
    inputs = normal(3, 8), normal(8, 8), normal(8)
    program = compiled(lambda x: block(x, *inputs[1:]), [-1, 8], freeze_parameters=True)
    for device in (1, 0):
        (result,) = program(inputs[0].cuda(device))
        assert result.place == p.CUDAPlace(device)
        assert_close(result, program(inputs[0])[0])


@on_stand_in
def test_a_strided_input_on_another_gpu_than_the_current_one(launched):
    x = normal(4, 6)
    (result,) = compiled(lambda x: x * x, [-1, 3])(x.cuda(1)[:, ::2])
    assert_close(result, (x * x)[:, ::2])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_sequence_softmax(launched, dtype):
    x = normal(5000, 1, dtype=dtype) * 30
    meta = x.meta._replace(lod=((0, 0, 1, 40, 40, 1000, 5000),))
    result = p.static.nn.sequence_softmax(wrap(x.cuda()._array, meta))
    assert result.meta == meta and launched == ["sequence_softmax"]
    assert_close(result, p.static.nn.sequence_softmax(wrap(x._array, meta)), 1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 5e-2)])
def test_large_eager_ops_and_their_gradients(thorough, launched, dtype, tolerance):
    def results(*given):
        x, w = inputs = [x.detach() for x in given]
        x.stop_gradient = w.stop_gradient = False
        y = F.avg_pool2d(F.conv2d(F.max_pool2d(x, 3, 1, 1), w, padding=1), 2)
        y = F.softmax(F.layer_norm(y @ y, 16))
        return [y, *p.grad((y * y).sum(), inputs)]

    inputs = normal(4, 8, 32, 32, dtype=dtype), normal(8, 8, 3, 3, dtype=dtype) / 16
    found = results(*(x.cuda() for x in inputs))
    assert {"cublas", "unfold", "pool", "pool_gradient", "reduce_rows"} <= set(launched)
    with using(tuned=False):
        for result, expected in zip(found, results(*inputs), strict=True):
            assert_close(result, expected, tolerance)


def test_what_first_ran_on_the_host_has_kernels_on_a_gpu_too(launched, monkeypatch):
    inputs, function = (normal(3, 8), normal(8, 8), normal(8)), p.jit.to_static(block)
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "loaded", None)
        expected = function(*inputs)
    assert_close(function(*(x.cuda() for x in inputs)), expected)
    assert launched == ["cublas", "reduce_rows"]


def test_a_layer_on_the_host_runs_there_while_a_gpu_is_current(cupy):
    layer, x = p.nn.SimpleRNN(128, 4), normal(4, 32, 128)
    results = []
    for device in ("cpu", "gpu"):  # the layer makes its first state there
        p.set_device(device)
        results.append(p.grad(layer(x)[0].sum(), layer.parameters())[1].numpy())
    np.testing.assert_array_equal(*results)


def test_a_compiled_program_brings_a_free_tensor_to_the_host(cupy):
    program, x = compiled(lambda a, b: a + b, [3], [3]), normal(3)
    assert program(x, devices.freed(x.cuda()))[0].tolist() == (2 * x).tolist()


def test_a_traced_training_step(thorough, launched):
    def losses(place):
        p.seed(0)
        net = p.nn.Sequential(
            *(p.nn.Embedding(9, 6), p.nn.Conv2D(2, 4, 3, padding=1), p.nn.BatchNorm2D(4)),
            *(p.nn.ReLU(), p.nn.MaxPool2D(2), p.nn.Flatten(), p.nn.Linear(24, 1)),
        ).to(place)
        optimizer = p.optimizer.Momentum(0.01, parameters=net.parameters())
        step = p.jit.to_static(lambda ids: (net(ids) ** 2).mean(), full_graph=True)
        for _ in range(3):
            (loss := step(p.to_tensor(np.arange(24).reshape(3, 2, 4) % 9, place=place))).backward()
            optimizer.step()
            optimizer.clear_grad()
            yield float(loss)

    np.testing.assert_allclose(list(losses("gpu")), list(losses("cpu")), 1e-3)
    assert {"gather", "scatter", "pool_gradient", "reduce_columns", "cublas"} <= set(launched)


@on_stand_in
def test_compiling_ahead_makes_the_sources_that_a_predictor_asks_for(thorough, cupy, tmp_path):
    net = p.nn.Sequential(p.nn.Conv2D(3, 4, 3), p.nn.AdaptiveAvgPool2D(1), p.nn.Softmax(1))
    p.jit.save(net, path := str(tmp_path / "net"), [p.static.InputSpec([None, 3, None, None])])
    commands(["compile", path, "--target=cuda:sm_80", f"--dump={tmp_path}"], standalone_mode=False)
    config = p.inference.Config(path)
    config.enable_use_gpu(0)
    runtime._functions.clear()
    with mock.patch.object(nvrtc, "compiled", wraps=nvrtc.compiled) as cubin:
        p.inference.create_predictor(config).run([normal(2, 3, 5, 6)])
    asked = {call.args for call in cubin.call_args_list}
    assert asked == {(file.read_text(), "sm_80") for file in tmp_path.glob("*.cu")} != set()


def test_attention_trains_as_it_does_on_the_host(launched, thorough):
    def attend(x):
        x = x + p.concat([-x[..., 4:], x[..., :4]], -1)
        return F.scaled_dot_product_attention(x, x[:, :, :2], x[:, :, 2:], None, 0.3, True)

    x, grads = normal(2, 9, 4, 8), []
    for function, source in (p.jit.to_static(attend, full_graph=True), x.cuda()), (attend, x):
        p.seed(0)
        source.stop_gradient = False
        grads += p.grad(function(source).square().sum(), source)
    assert_close(*grads)
    assert "cublas" in launched
