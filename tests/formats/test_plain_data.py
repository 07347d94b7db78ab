"""`load` gives back the plain data and the dtypes that `save` was given."""

import argparse
import array
import collections
import dataclasses
import datetime
import decimal
import fractions
import os
import pathlib
import pickle
import random
import types
import uuid
import warnings
import zoneinfo

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import piragua as paddle
from piragua._src.core import dtypes
from piragua._src.core.numpy_versions import IS_NUMPY_1
from piragua._src.formats import checkpoints
from tests.formats.test_checkpoints import Calls, loaded, saved

ZONE = datetime.timezone(datetime.timedelta(hours=8), "CST")
PLAIN = [
    argparse.Namespace(rate=0.1, inner=types.SimpleNamespace(items=3, kind=int)),
    *(pathlib.Path("runs/1"), pathlib.PureWindowsPath("c:/a"), pathlib.PurePosixPath("/")),
    *(datetime.date(2020, 2, 29), datetime.time(1, 2, 3, 4, ZONE), datetime.timedelta(-1, 2, 3)),
    *(datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.timezone.utc), ZONE),
    *(decimal.Decimal("-1.50"), fractions.Fraction(-2, 3), uuid.UUID(int=5), 1 - 2j),
    *({1, (2, "3")}, frozenset([range(2)]), collections.deque([1, [2]], 5), collections.deque()),
    *(
        collections.defaultdict(str, a="b"),
        collections.defaultdict(list),
        collections.Counter("aab"),
    ),
    *(collections.OrderedDict(b=1, a=2), range(1, 10**12, 3), slice(1, None), ...),
    *(bytearray(b"\xff\0"), bytearray(), b"", array.array("d", [1.5])),
    *(np.float16(1.5), np.uint16(3), np.bool_(True), np.str_("é"), np.str_(""), np.bytes_(b"a")),
    *(np.datetime64("2020-01-02"), np.timedelta64(3, "15m"), ml_dtypes.bfloat16(1.5)),
    *(np.float32, np.dtype(">i2"), np.dtype([("a", "f4", (2,))]), paddle.float8_e5m2),
    *(paddle.CPUPlace(), str),
]
LABELS = sorted(dtypes.BY_LABEL)


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_plain_data_come_back(protocol):
    for value in PLAIN:
        for back in loaded(saved(value, protocol=protocol)), *loaded(saved([value, value])):
            is_state_dict = type(value) is collections.OrderedDict
            assert back == value and (
                repr(back) == repr(value) or type(value) is set or is_state_dict
            )


def test_a_date_in_a_named_zone():
    if "Asia/Shanghai" not in zoneinfo.available_timezones():
        pytest.skip("the system has no table of time zones")
    date = datetime.datetime(2020, 1, 2, tzinfo=zoneinfo.ZoneInfo("Asia/Shanghai"))
    assert repr(loaded(saved(date))) == repr(date)


def test_a_path_of_another_system_is_pure():
    data = saved(pathlib.PureWindowsPath("c:/a"), protocol=2)
    assert loaded(data.replace(b"PureWindows", b"Windows")).parts == ("c:\\", "a")


def test_a_shape_is_saved_as_a_list():
    shape = paddle.ones([2, 3]).shape
    assert b"piragua" not in saved(shape)
    assert loaded(saved(shape)) == loaded(pickle.dumps(shape)) == [2, 3]


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_arrays_of_dates_and_records(protocol):
    fields = [("at", ">M8[s]"), ("box", [("size", "f4", (2,)), ("name", "U2")])]
    arrays = [np.arange(3).astype("m8[ms]"), np.array([(5, ([1, 2], "ab"))], fields)]
    for back, given in zip(loaded(pickle.dumps(arrays, protocol)), arrays, strict=True):
        assert_array_equal(back, given, strict=True)


@pytest.mark.parametrize("kind", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_random_generators_go_on(kind):
    def draws(streams):
        children = [] if IS_NUMPY_1 else streams[0].spawn(1)  # its pickles forget their seeds
        return [x.random() for x in (*streams, *children)]

    bits = getattr(np.random, kind)
    streams = [np.random.Generator(bits(1)), np.random.RandomState(bits(2)), random.Random(3)]
    draws(streams)
    assert draws(loaded(saved(streams))) == draws(streams)
    twin = bits()
    twin.state = loaded(saved([streams[0].bit_generator.state]))[0]
    assert twin.random_raw() == streams[0].bit_generator.random_raw()


@dataclasses.dataclass
class Best:
    loss: object


@pytest.mark.parametrize("holder", [argparse.Namespace, types.SimpleNamespace, Best])
def test_tensors_inside_records_and_queues(holder):
    x = paddle.to_tensor([1.5])
    data = saved({"w": x, "more": {"best": holder(loss=collections.deque([x, np.ones(2)]))}})
    tensor, plain = loaded(data, allow=[Best])["more"]["best"].loss
    assert (tensor.name, tensor.tolist(), type(plain)) == (x.name, [1.5], np.ndarray)


@pytest.mark.parametrize(
    "call",
    [
        (list, (range(10**12),)),
        (dict, ([range(10**12)],)),
        (collections.deque, (range(10**12),)),
        (fractions.Fraction, ("1e999999999",)),
        (int, (decimal.Decimal("1e999999999"),)),
        (str, ([1],)),
        (getattr, (pathlib.Path("a"), "unlink")),
        (argparse.Namespace, (), {"extend": list}),
        (argparse.Namespace, (), {"__array_interface__": {}}),
        (pathlib.Path, (), {"a": 1}),
        (*np.random.MT19937().__reduce__()[:2], {"state": {"key": np.ones(624), "pos": 10**6}}),
    ],
    ids=range(11),
)
def test_plain_classes_take_only_what_their_pickles_hold(call):
    with pytest.raises(ValueError, match=r"it gives|it calls|it changes"):
        loaded(pickle.dumps(Calls(*call)))


def test_a_tensor_as_a_key_is_refused_at_saving():
    x = paddle.ones([1])
    for holder in ({x: x}, [{(x, 1)}]):
        with pytest.raises(ValueError, match="as a key or in a set"):
            saved(holder)


def sample(label):
    return paddle.to_tensor([[1.5, 0.0], [3.0, 6.0]]).astype(label)


def check_same(back, x):
    assert (back.dtype, back._array.tobytes()) == (x.dtype, x._array.tobytes())


@pytest.mark.parametrize("label", LABELS)
def test_every_dtype_in_every_kind_of_checkpoint(label, tmp_path, monkeypatch):
    x = sample(label)
    check_same(loaded(saved(x)), x)
    check_same(loaded(saved({"a": [x]}))["a"][0], x)
    check_same(loaded(saved(x, use_binary_format=True)), x)
    check_same(paddle.to_tensor(loaded(saved({"a": x}), return_numpy=True)["a"]), x)
    if label == "complex128":
        with pytest.raises(ValueError, match="cannot hold 'a', which is complex128"):
            saved({"a": x}, safetensors=True)
    for safetensors in {False, label != "complex128"}:
        check_same(loaded(saved({"a": x}, safetensors=safetensors))["a"], x)
        paddle.distributed.save_state_dict({"a": x}, tmp_path, safetensors=safetensors)
        target = paddle.zeros([2, 2]).astype(label)
        paddle.distributed.load_state_dict({"a": target}, tmp_path)
        check_same(target, x)
    monkeypatch.setattr(checkpoints, "_MAX_PIECE", 2 * x.dtype.itemsize)
    check_same(loaded(saved({"a": x}, protocol=2))["a"], x)


def test_a_static_program_gets_its_float8_back(tmp_path):
    weight, program = sample("float8_e4m3fn"), paddle.static.Program()
    weight.persistable = True
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program):
            paddle.static.data("x", [2]) * weight.astype("float32")
    finally:
        paddle.disable_static()
    paddle.static.save(program, tmp_path / "m")
    state = paddle.static.load_program_state(tmp_path / "m")
    check_same(paddle.to_tensor(state[weight.name]), weight)
    paddle.static.load(program, tmp_path / "m")


def test_damaged_plain_data_give_a_result_or_a_value_error():
    rng, refusals = random.Random(0), 0
    files = [saved([x]) for x in (*PLAIN, np.random.default_rng(0), np.zeros(2, "i2,M8[s]"))]
    rounds = int(os.environ.get("FUZZ_ROUNDS", 1500))
    for _ in range(rounds):
        damaged = bytearray(rng.choice(files))
        damaged[rng.randrange(2, len(damaged))] = rng.randrange(256)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                loaded(bytes(damaged))
        except ValueError:
            refusals += 1
    assert refusals > rounds / 3


def test_paddle_finds_the_bits_of_float8_as_int8():
    x = sample("float8_e5m2")
    assert_array_equal(pickle.loads(saved({"a": x}))["a"], x.numpy(), strict=True)


def test_numpy_may_gain_the_name_bfloat16(monkeypatch):
    monkeypatch.setattr(np, "bfloat16", ml_dtypes.bfloat16, raising=False)
    x = sample("bfloat16")
    assert pickle.loads(saved({"a": x}))["a"].dtype == np.uint16
    check_same(loaded(saved([x._array]))[0], x)
