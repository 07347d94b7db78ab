"""`paddle.reader` and `paddle.dataset`."""

import pytest

from piragua import dataset, reader
from piragua._src import download
from tests.compat.fluid.small_data import stand_in


def numbers():
    return iter(range(5))


def failing():
    yield 1
    raise KeyError("lost")


def test_readers_are_chained_cut_and_composed():
    pairs = reader.map_readers(lambda n: (n, -n), numbers)
    assert list(reader.firstn(reader.compose(pairs, numbers), 2)()) == [(0, 0, 0), (1, -1, 1)]
    twice = reader.cache(reader.chain(numbers, numbers))
    with pytest.raises(reader.ComposeNotAligned):
        list(reader.compose(numbers, twice)())


def test_a_shuffle_stays_within_its_buffer():
    found = list(reader.shuffle(lambda: range(150), 100)())
    assert found[:100] != sorted(found[:100]) == list(range(100))
    assert sorted(found[100:]) == list(range(100, 150))


def test_threads_keep_the_order_and_pass_errors_on():
    assert list(reader.buffered(reader.xmap_readers(str, numbers, 2, 2), 2)()) == list("01234")
    with pytest.raises(KeyError, match="lost"):
        list(reader.buffered(failing, 1)())


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_give_all_items_or_their_error():
    assert sorted(reader.multiprocess_reader([numbers, numbers])()) == sorted([*range(5)] * 2)
    with pytest.raises(ValueError, match="lost"):
        list(reader.multiprocess_reader([failing])())


@pytest.mark.thorough
def test_data_sets_give_the_samples_of_paddle_1(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "fetched", stand_in(tmp_path))
    pixels, label = next(dataset.mnist.test()())
    assert (pixels.shape, pixels.min(), label) == ((784,), -1, 0)
    words = {"<unk>": 0, "<s>": 1, b"w1": 2}
    assert next(dataset.imikolov.test(words, 3)()) == (1, 0, 2)
    source, target, following = next(dataset.wmt16.test(50, 50)())
    assert (source[0], source[-1], target[1:]) == (0, 1, following[:-1])
