"""Places, moving tensors, streams, memory figures and sharing with other libraries."""

import copy
import gc
import pickle
import sys
import threading
import types

import numpy as np
import pytest

import piragua as pg
from piragua._src.core import gpu
from piragua._src.dispatch import dispatcher
from tests.gpu.conftest import on_stand_in

GPU = "Place(gpu:0)"


def where(*tensors):
    (place,) = {str(x.place) for x in tensors}
    return place


@pytest.mark.parametrize(
    "ask",
    [
        lambda: pg.set_device("gpu"),
        lambda: pg.CUDAPlace(0),
        lambda: pg.CUDAPinnedPlace(),
        lambda: pg.ones([1]).cuda(),
        lambda: pg.to_tensor([1], place="gpu:0"),
        lambda: pg.nn.Linear(1, 1).to("gpu"),
        lambda: pg.inference.Config().enable_use_gpu(100),
        lambda: pg.device.cuda.memory_allocated(),
    ],
)
@pytest.mark.parametrize("missing", ["extra", "driver"])
def test_asking_for_a_gpu_says_what_is_missing(ask, missing, monkeypatch):
    def refuse():
        raise RuntimeError("cudaErrorInsufficientDriver")

    runtime = types.SimpleNamespace(getDeviceCount=refuse)
    module = types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))
    monkeypatch.setitem(sys.modules, "cupy", None if missing == "extra" else module)
    monkeypatch.setattr(gpu, "loaded", None)
    with pytest.raises(ValueError, match=r"piragua\[cuda\]" if missing == "extra" else "driver"):
        ask()
    assert not pg.is_compiled_with_cuda()
    assert (pg.device.cuda.device_count(), pg.get_device()) == (0, "cpu")


def test_choosing_a_device(cupy):
    assert pg.is_compiled_with_cuda()
    assert pg.device.get_available_device()[0] == "gpu:0"
    assert pg.version.cuda().startswith(f"{cupy.cuda.runtime.runtimeGetVersion() // 1000}.")
    assert pg.get_device() == "cpu"
    assert pg.set_device("GPU") == pg.CUDAPlace(0)
    assert (pg.get_device(), pg.get_default_device()) == ("gpu:0", "cuda:0")
    made = [pg.ones([2]), pg.to_tensor([1.0]), pg.rand([2]), pg.arange(3), pg.Tensor([1.0])]
    thread = threading.Thread(target=lambda: made.append(pg.zeros([1])))
    thread.start()
    thread.join()
    assert where(*made, pg.nn.Linear(2, 2).weight) == GPU
    with pg.device.device_guard("cpu"):
        assert where(pg.ones([2]), pg.to_tensor(made[0])) == "Place(cpu)"
    assert where(pg.ones([2])) == GPU
    assert where(pg.ones([2], device="cpu"), pg.to_tensor([1], place=pg.CPUPlace())) == "Place(cpu)"
    for name in ("gpu:99", "gpu:-1", "gpu:x", "xpu", "tpu:0"):
        with pytest.raises(ValueError, match="not available"):
            pg.set_device(name)
    assert pg.get_device() == "gpu:0"


def test_moving_passes_gradients(cupy):
    x = pg.to_tensor([1.0, 2.0], stop_gradient=False)
    y = x.cuda()
    assert (y.cuda() is y, y.is_cuda, y.get_device(), y.device) == (True, True, 0, "cuda:0")
    assert where(y, x.to("gpu"), x.to(y), pg.ones_like(y), pg.rand_like(y), y.new_ones([1])) == GPU
    (y * y).cpu().sum().backward()
    assert (where(x.grad), x.grad.tolist()) == ("Place(cpu)", [2, 4])


def test_tensors_on_two_devices_are_refused(cupy):
    x = pg.ones([2]).cuda()
    for other in (pg.ones([2]), pg.to_tensor([1.0, 2.0]), x.cpu(), pg.ones([2]) * 2):
        with pytest.raises(ValueError, match="add: the tensors are on cpu and gpu:0"):
            x + other
    with pytest.raises(ValueError, match="cpu and gpu:0"):
        pg.nn.Linear(2, 2)(x)
    assert (x * pg.to_tensor(2.0) + np.ones(2, "float32")).tolist() == [3, 3]


@on_stand_in
def test_two_gpus(cupy):
    first, second = pg.ones([2]).cuda(0), pg.ones([2]).cuda(1)
    with pytest.raises(ValueError, match="gpu:0 and gpu:1"):
        first + second
    second[0] = 5
    second.add_(first.cuda(1))
    assert (where(second * 2, copy.deepcopy(second)), second.tolist()) == ("Place(gpu:1)", [6, 2])


def test_reading_and_printing(cupy):
    x = pg.to_tensor([[1.5, 2.0]], place="gpu")
    assert repr(x) == repr(x.cpu()).replace("Place(cpu)", GPU)
    assert np.array_equal(x.numpy(), np.asarray(x, "float64"))
    assert (x.item(1), float(x[0, 0]), f"{x.sum():.1f}", bool(x.any())) == (2, 1.5, "3.5", True)
    assert x.astype("bfloat16").numpy().tolist() == [[0x3FC0, 0x4000]]
    assert pg.zeros(x.astype("int64")[0]).shape == [1, 2]
    assert (x.T.strides, x.data_ptr() + 4) == ([1, 2], x[0, 1].data_ptr())
    assert pickle.loads(pickle.dumps(x)).tolist() == x.tolist()
    with pytest.raises(TypeError, match="float8_e5m2 is not supported on a GPU"):
        x.astype("float8_e5m2")


def test_writing_keeps_the_device_and_views(cupy):
    x = pg.zeros([2, 3], device="gpu")
    row = x[1]
    x.set_value(np.ones((2, 3), "float32"))
    x[[1, 1], [0, 0]] = pg.to_tensor([7.0, 8.0])
    row[1:] = np.array([2, 3])
    x[x == 1] = 0
    assert (where(x), x.tolist()) == (GPU, [[0, 0, 0], [8, 2, 3]])
    assert where(x.uniform_(), x.copy_(pg.ones([2, 3])), x.zero_()) == GPU
    host = pg.ones([2])
    host.data = host.data.cuda()
    assert where(host) == GPU


@pytest.mark.parametrize(
    ("kind", "sizes"), [("Conv2D", (2, 2, 1)), ("LayerNorm", (2,)), ("GroupNorm", (1, 2))]
)
def test_a_layer_makes_all_its_parameters_on_its_device(cupy, kind, sizes):
    for device, place in (("gpu", GPU), ("cpu", "Place(cpu)")):
        layer = getattr(pg.nn, kind)(*sizes, device=device)
        assert where(layer.weight, layer.bias) == place


def test_a_write_may_overlap_what_it_reads(cupy):
    x = pg.arange(4, device="gpu")
    x[1:] = x[:-1]
    x[1:].copy_(x[:-1])
    assert x.tolist() == [0, 0, 0, 1]


def test_a_dataset_may_hold_tensors_of_the_gpu(cupy):
    pg.disable_static(pg.CUDAPlace(0))
    ((batch,),) = pg.io.DataLoader(pg.io.TensorDataset([pg.eye(2)]), batch_size=2)
    assert (where(batch), batch.tolist()) == (GPU, [[1, 0], [0, 1]])


@pytest.mark.parametrize(
    "call",
    [
        lambda x, bad: x[bad],
        lambda x, bad: x.__setitem__(bad, 1.0),
        lambda x, bad: pg.gather(x, bad),
        lambda x, bad: pg.scatter(x, bad, x[:1], overwrite=False),
        lambda x, bad: pg.nn.functional.embedding(bad, x),
        lambda x, bad: pg.nn.functional.one_hot(bad, 3),
        lambda x, bad: pg.nn.functional.cross_entropy(x[:1], bad),
        lambda x, bad: pg.nn.functional.gather_tree(*[bad.reshape([1, 1, 1]).tile([2, 1, 1])] * 2),
    ],
)
def test_indices_are_checked_though_cupy_would_wrap_them(call, cupy):
    pg.set_device("gpu")
    with pytest.raises((IndexError, ValueError), match=r"7|below 3|between 0 and 1"):
        call(pg.ones([3, 2]), pg.to_tensor([7]))


def test_pinned_memory(cupy):
    x = pg.to_tensor([1.0, 2.0]).pin_memory()
    made = pg.to_tensor([1.0], place=pg.CUDAPinnedPlace()), pg.ones([1], pin_memory=True)
    assert where(x, *made) == "Place(gpu_pinned)"
    assert x.pin_memory() is x
    assert where(x.cpu()) == "Place(cpu)"
    assert (where(x + x.cuda()), (x + x.cuda()).tolist()) == (GPU, [2, 4])


def test_sparse_tensors(cupy):
    x = pg.sparse.sparse_coo_tensor([[0, 1], [1, 0]], [1.0, 2.0], [2, 2], place="gpu")
    assert where(x, x.indices(), x.to_dense(), x.cpu().cuda()) == GPU
    assert pg.sparse.matmul(x, pg.ones([2, 1]).cuda()).tolist() == [[1], [2]]


def test_streams_and_events(cupy):
    pg.set_device("gpu")
    default, stream = pg.device.current_stream(), pg.device.cuda.Stream(priority=1)
    start, end = (pg.device.Event(enable_timing=True) for _ in range(2))
    with pg.device.stream_guard(stream):
        assert pg.device.cuda.current_stream() == stream != default
        assert cupy.cuda.get_current_stream().ptr == stream.cuda_stream
        start.record()
        x = pg.ones([2]) + 1
        stream.record_event(end)
    assert pg.device.current_stream() == default
    default.wait_stream(stream)
    pg.device.synchronize()
    assert (stream.query(), end.query(), x.tolist()) == (True, True, [2, 2])
    assert start.elapsed_time(end) >= 0
    assert pg.device.get_stream_from_external(stream.cuda_stream) == stream
    assert not pg.device.is_current_stream_capturing()
    with pytest.raises(RuntimeError, match="enable_timing"):
        start.elapsed_time(stream.record_event())


def test_memory_figures(cupy):
    cuda = pg.device.cuda
    gc.collect()
    pg.device.reset_peak_memory_stats()
    before = cuda.memory_allocated()
    x = pg.zeros([2**20], device="gpu")
    assert cuda.memory_reserved() >= cuda.memory_allocated() == before + 2**22
    del x
    reserved = cuda.memory_reserved()
    assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (before, before + 2**22)
    cuda.empty_cache()
    assert cuda.memory_reserved() < reserved <= cuda.max_memory_reserved()
    cuda.reset_max_memory_allocated()
    assert cuda.max_memory_allocated() == before
    properties = cuda.get_device_properties("gpu:0")
    assert (properties.major, properties.minor) == cuda.get_device_capability()
    assert properties.name == cuda.get_device_name(0)
    assert properties.total_memory > reserved


def test_memory_is_shared_with_other_libraries(cupy):
    theirs = cupy.arange(4.0)
    ours = pg.from_dlpack(theirs)
    assert (where(ours), ours.__dlpack_device__()) == (GPU, (2, 0))
    cupy.from_dlpack(ours)[0] = 9
    assert ours.tolist() == theirs.tolist() == [9, 1, 2, 3]
    assert ours.__cuda_array_interface__["data"][0] == theirs.data.ptr
    assert not hasattr(ours.cpu(), "__cuda_array_interface__")
    copied = pg.to_tensor(theirs, place="gpu")
    assert (copied.tolist(), copied.data_ptr() != theirs.data.ptr) == ([9, 1, 2, 3], True)
    assert where(pg.from_dlpack(pg.to_dlpack(ours))) == GPU
    pg.set_device("gpu")
    assert where(pg.from_dlpack(np.ones(2)), pg.from_numpy(np.ones(2))) == "Place(cpu)"


def test_calls_on_the_host_stay_cached_and_never_take_a_gpus_tensors(cupy, monkeypatch):
    x = pg.to_tensor([1.0, 2.0], stop_gradient=False)
    for _ in range(2):
        x * x
    on_gpu = x.cuda()
    assert (where(on_gpu * on_gpu), (on_gpu * on_gpu).tolist()) == (GPU, [1, 4])
    monkeypatch.delattr(dispatcher, "apply")
    assert (x * x).tolist() == [1, 4]


@pytest.mark.filterwarnings("ignore:as in Paddle")
@pytest.mark.parametrize("wrap", [lambda function: function, pg.jit.to_static])
def test_mixed_precision_leaves_the_host_alone(cupy, wrap):
    def mixed(x):
        with pg.amp.auto_cast():
            return x @ x

    x, inside, outside = pg.ones([2, 2]), wrap(mixed), wrap(lambda x: x @ x)
    assert [inside(y).dtype for y in (x, x.cuda(), x)] == [pg.float32, pg.float16, pg.float32]
    with pg.amp.auto_cast():
        assert [outside(y).dtype for y in (x.cuda(), x)] == [pg.float16, pg.float32]
    assert pg.amp.decorate(pg.nn.Linear(2, 2), level="O2").weight.dtype is pg.float32
    assert pg.amp.GradScaler().scale(x.sum()).item() == 4
