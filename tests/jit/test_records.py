"""An argument that is a new object in each call is known by its type and contents."""

import dataclasses
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import piragua as paddle
from piragua.jit import to_static

pytestmark = pytest.mark.filterwarnings("error")


class Part:
    def __init__(self):
        self.rows = None

    def add(self, x):
        self.rows = x if self.rows is None else paddle.concat([self.rows, x])
        return self.rows


class Cache:
    __slots__ = ("parts", "seen")

    def __init__(self):
        self.parts, self.seen = [], 0


def step(x, cache=None):
    cache = cache or Cache()
    for layer in range(2):
        if len(cache.parts) <= layer:
            cache.parts.append(Part())
        x = x + cache.parts[layer].add(x).mean()
    cache.seen += len(x)
    return x * cache.seen, cache


def decode(function, length, cache):
    y, cache = function(paddle.arange(length, dtype="float32"), cache)
    parts = list(cache.parts)
    for _ in range(3):
        y, same = function(y[-1:] / 100, cache)
        assert same is cache and cache.parts == parts
    return [*y.tolist(), cache.seen, *(x for part in parts for x in part.rows.tolist())]


@pytest.mark.parametrize("new_cache", [lambda: None, Cache], ids=["made inside", "passed in"])
def test_caches_of_any_number_of_texts_share_their_traces(new_cache):
    static, counts = to_static(step), []
    for length in range(2, 8):
        expected = decode(step, length, new_cache())
        assert decode(static, length, new_cache()) == pytest.approx(expected)
        counts.append(static.get_traced_count())
    assert counts[2] == counts[-1] <= (4 if new_cache() is None else 8)


def boxes(count=4):
    return [SimpleNamespace(x=paddle.full([2], float(n))) for n in range(count)]


def test_attributes_are_added_and_deleted_and_tensors_written():
    @to_static
    def move(box):
        box.x.add_(paddle.ones([2]))
        box.pair = box.x, {"twice": box.x * 2}
        del box.x
        return vars(box)

    for number, box in enumerate(boxes()):
        x = box.x
        assert move(box) is vars(box)
        assert list(vars(box)) == ["pair"] and box.pair[0] is x
        assert box.pair[1]["twice"].tolist() == [2 * (number + 1)] * 2
    assert move.get_traced_count() == 2


def test_gradients_reach_the_tensors_of_a_record():
    @dataclasses.dataclass(frozen=True)
    class Batch:
        tensors: tuple
        scale: float

    static = to_static(lambda batch: ((batch.tensors[0] * batch.scale).sum(), batch.tensors))
    for scale in (2.0, 3.0, 4.0, 5.0, 6.0):
        batch = Batch((paddle.to_tensor([1.0], stop_gradient=False),), scale)
        loss, tensors = static(batch)
        loss.backward()
        assert tensors[0] is batch.tensors[0] and tensors[0].grad.item() == scale
    assert static.get_traced_count() == 3


def test_one_record_passed_twice_is_told_from_two():
    @to_static
    def bump(first, second):
        first.x = first.x + 10
        return second.x * 1

    a, b, c, d, e = boxes(5)
    assert [bump(*pair)[0].item() for pair in [(a, a), (b, c), (d, d), (e, c)]] == [10, 2, 13, 2]


def test_a_record_that_is_also_reached_in_another_way():
    *others, shared = boxes()

    @to_static
    def bump(box):
        box.x = box.x + 10
        return shared.x * 1

    assert [bump(box)[0].item() for box in (*others, shared)] == [3, 3, 3, 13]


def test_a_record_that_holds_itself():
    @to_static
    def bump(box):
        box.me.x = box.x + 10
        return box.x * 1

    for number, box in enumerate(boxes()):
        box.me = box
        assert bump(box)[0].item() == box.x[0].item() == number + 10


PARTS = [Part() for _ in range(4)]
NAMES, CHOSEN = {PARTS[3]: "last"}, {PARTS[3]}


@pytest.mark.parametrize(
    "function",
    [
        lambda part: id(part),
        lambda part: list(map(hash, [part])),
        lambda part: f"{part}",
        lambda part: NAMES.get(part),
        lambda part: part in CHOSEN,
        lambda part: part is PARTS[3],
        lambda part: dict.fromkeys([part]),
    ],
)
def test_the_identity_of_a_record_is_the_callers(function):
    static = to_static(function)
    assert list(map(static, PARTS)) == list(map(function, PARTS))


def test_arrays_in_a_record_stay_arrays():
    static = to_static(lambda box: isinstance(box.array, np.ndarray))
    assert all(static(SimpleNamespace(array=np.ones(2))) for _ in range(3))


def test_objects_whose_lists_grow_are_known_by_identity_again():
    @to_static
    def note(log):
        log.lines.append("called")

    logs = [SimpleNamespace(lines=[]) for _ in range(2)]
    for log in logs * 40:
        note(log)
    assert [len(log.lines) for log in logs] == [40, 40]
    assert note.get_traced_count() <= 10


def test_no_finalizer_runs_for_a_copy():
    closed = []

    class File:
        def __del__(self):
            closed.append(True)

    files, static = [File() for _ in range(3)], to_static(lambda file: paddle.ones([1]))
    list(map(static, files))
    del static
    gc.collect()
    assert not closed


def test_a_trace_does_not_keep_a_record():
    static, parts = to_static(Part.add), [Part() for _ in range(3)]
    for part in parts:
        static(part, paddle.ones([2]))
    static(Part(), paddle.ones([3]))
    traced = weakref.ref(parts.pop(1))
    assert traced() is None


def test_the_latest_call_is_saved_with_its_own_record(tmp_path):
    static = to_static(lambda y, box: y + box.x)
    for length, box in zip((1, 2, 3, 4), boxes(), strict=True):
        static(paddle.ones([length, 2]), box)
    paddle.jit.save(static, str(tmp_path / "model"))
    assert paddle.jit.load(str(tmp_path / "model"))(paddle.ones([4, 2])).tolist() == [[4, 4]] * 4
