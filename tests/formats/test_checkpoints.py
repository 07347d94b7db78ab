"""`save` and `load`: round trips, Paddle's layouts, refused objects and damaged files."""

import collections
import io
import optparse
import os
import pickle
import random
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import piragua as paddle
from piragua._src.formats import checkpoints

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]


def saved(obj, **options):
    stream = io.BytesIO()
    paddle.save(obj, stream, **options)
    return stream.getvalue()


def loaded(data, **options):
    return paddle.load(io.BytesIO(data), **options)


def sample_state():
    return {dtype: paddle.arange(6).reshape([2, 3]).astype(dtype).T for dtype in DTYPES} | {
        "scalar": paddle.to_tensor(2.5),
        "empty": paddle.zeros([0, 3]),
    }


@pytest.mark.parametrize("options", [{"protocol": 2}, {"protocol": 3}, {}, {"safetensors": True}])
def test_every_dtype_comes_back_writable_from_a_file_of_any_name(tmp_path, options):
    state, path = sample_state(), tmp_path / "新" / "weights.TXT"
    paddle.save(state, path, **options)
    back = paddle.load(path)
    assert back.keys() == state.keys()
    for key, tensor in state.items():
        assert (back[key].dtype, back[key].tolist()) == (tensor.dtype, tensor.tolist())
        assert back[key]._array.flags.writeable


def test_the_two_layouts_are_paddles():
    x = paddle.ones([2])
    flat = pickle.loads(saved(collections.OrderedDict(w=x, schedule={"epoch": 1})))
    assert type(flat) is dict and type(flat["w"]) is np.ndarray
    assert flat["StructuredToParameterName@@"] == {"w": x.name}
    data = saved({"model": {"w": x}, "array": np.ones(2), "more": [{1}, 2j, np.float32(3), b"b"]})
    assert pickle.loads(data)["model"]["w"][0] == x.name
    back = loaded(data)
    assert back["model"]["w"].name == x.name and type(back["array"]) is np.ndarray
    assert back["more"] == [{1}, 2j, 3, b"b"]
    assert type(loaded(data, return_numpy=True)["model"]["w"]) is np.ndarray


def test_large_arrays_are_split_under_old_protocols(monkeypatch):
    monkeypatch.setattr(checkpoints, "_MAX_PIECE", 16)
    x = paddle.rand([2, 5])
    data = saved({"w": x}, protocol=2)
    assert pickle.loads(data)["UnpackBigParamInfor@@"]["w"]["slices"][-1] == "w@@.2"
    assert {key: value.tolist() for key, value in loaded(data).items()} == {"w": x.tolist()}


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_plain_pickles_of_arrays(protocol):
    arrays = [np.arange(6, dtype=">i4").reshape(2, 3).T, np.array(["a", "bc"]), np.array([{}, 1])]
    back = loaded(pickle.dumps(arrays, protocol))
    assert [x.tolist() for x in back] == [x.tolist() for x in arrays]
    assert back[0].dtype == paddle.int32


def test_a_stream_holds_several_objects_and_safetensors_agree_with_the_library():
    x = paddle.rand([3])
    stream = io.BytesIO(saved([x]) + saved(x, use_binary_format=True) + saved({"x": x}))
    back = paddle.load(stream)[0], paddle.load(stream), paddle.load(stream)["x"]
    assert [part.tolist() for part in back] == [x.tolist()] * 3
    assert loaded(safetensors.numpy.save({"x": x.numpy()}, {"a": "b"}))["x"].tolist() == x.tolist()


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_no_code_runs_unless_it_is_allowed(tmp_path, monkeypatch):
    folder = str(tmp_path / "made")
    for call in [(os.mkdir, (folder,)), (eval, (f"__import__('os').mkdir({folder!r})",))]:
        with pytest.raises(ValueError, match=r"mkdir|eval"):
            loaded(pickle.dumps(Calls(*call)))
    assert not os.path.exists(folder)
    data = saved({"args": optparse.Values({"rate": 1})})
    with pytest.raises(ValueError, match=r"allow=\['optparse.Values'\]"):
        loaded(data)
    assert loaded(data, allow=[optparse.Values])["args"].rate == 1
    monkeypatch.setenv("PIRAGUA_ALLOW_GLOBALS", "a.B,optparse.Values")
    assert loaded(data)["args"].rate == 1


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps(Calls(np.ndarray, ((1,), "O", b"12345678"))),
        pickle.dumps(Calls(bytearray, (2**40,))),
        pickle.dumps(Calls(*np.ones(1).__reduce__()[:2], (1, (2**40,), np.dtype("O"), False, []))),
        b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"),
        b"\x80\x04})" + b"\x85" * 100_000 + b"Ns.",
        b"\x80\x04})" + b"2\x86" * 80 + b"Ns.",
        b"\x80\x04" + b"]" * 5000 + b"a" * 4999 + b".",
        b"\x80\x04cnumpy\nndarray\n}b.",
    ],
    ids=range(8),
)
def test_sizes_and_nesting_are_checked(data):
    with pytest.raises(ValueError):
        loaded(data)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"PK\x03\x04....", "archive"),
        (pickle.dumps(np.ones(99))[:-50], "cut short"),
        (b"hello", "not a checkpoint"),
    ],
    ids=range(6),
)
def test_a_wrong_file_is_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "m.pdparams").write_bytes(content)
    with pytest.raises(ValueError, match=f"m.pdparams.*{cause}"):
        paddle.load(tmp_path / "m.pdparams")


@pytest.mark.parametrize("options", [{"protocol": 2}, {}, {"safetensors": True}])
@pytest.mark.filterwarnings("ignore")
def test_damaged_files_give_a_result_or_a_value_error(options):
    rng, data = random.Random(0), saved({"a": paddle.ones([2]), "b": paddle.arange(3)}, **options)
    refusals = 0
    for _ in range(1500):
        damaged = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data))
            damaged[start : start + rng.choice([0, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1]))
        try:
            loaded(bytes(damaged))
        except ValueError:
            refusals += 1
    assert refusals > 500


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    paddle.save([1], tmp_path / "m")
    with pytest.raises(ValueError, match="state_dict"):
        paddle.save([paddle.ones([9]), paddle.nn.Layer()], tmp_path / "m")
    assert paddle.load(tmp_path / "m") == [1] and os.listdir(tmp_path) == ["m"]


@pytest.mark.parametrize("options", [{"protocol": 2}, {}, {"safetensors": True}])
def test_loading_needs_little_more_memory_than_the_tensors(tmp_path, options):
    paddle.save({str(n): paddle.rand([50_000]) for n in range(40)}, tmp_path / "m", **options)
    tracemalloc.start()
    paddle.load(tmp_path / "m")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * 40 * 200_000


def test_a_static_program_resumes_from_its_saved_state(tmp_path):
    static, feed = paddle.static, {"x": np.ones((2, 3), "float32")}
    program, startup = static.Program(), static.Program()
    paddle.enable_static()
    try:
        with static.program_guard(program, startup):
            weight = paddle.create_parameter([3], "float32")
            loss = (static.data("x", [2, 3]) * weight).square().sum()
            paddle.optimizer.Adam(0.1).minimize(loss)
    finally:
        paddle.disable_static()
    executor = static.Executor()
    executor.run(startup)

    def losses():
        return [float(executor.run(program, feed, [loss])[0]) for _ in range(3)]

    losses()
    static.save(program, tmp_path / "m")
    expected = losses()
    static.load(program, tmp_path / "m")
    assert losses() == expected
    static.set_program_state(program, static.load_program_state(tmp_path / "m.pdparams"))
    assert losses() == expected
    (tmp_path / "m.pdopt").unlink()
    with pytest.raises(ValueError, match=r"lacks .*moment"):
        static.load(program, tmp_path / "m")


def test_a_program_and_the_weights_of_an_exported_model(tmp_path):
    layer = paddle.nn.Linear(2, 3)
    paddle.jit.save(layer, tmp_path / "m", [paddle.static.InputSpec([None, 2])])
    weights = paddle.load(tmp_path / "m")
    assert {x.ndim: x.tolist() for x in weights.values()}[2] == layer.weight.tolist()
    with pytest.raises(ValueError, match="without names"):
        paddle.load(tmp_path / "m.pdiparams")
    paddle.save(paddle.load(tmp_path / "m.json"), tmp_path / "copy")
    assert "pd_op.matmul" in str(paddle.load(tmp_path / "copy"))
