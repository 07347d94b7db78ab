"""The DataLoader's workers: order, seeds, failures, and that none is left behind."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import piragua as paddle
from piragua.io import DataLoader, Dataset, IterableDataset, get_worker_info

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it needs fork"),
    pytest.mark.usefixtures("fork"),
]


class Computed(Dataset):
    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.length


class Uneven(IterableDataset):
    def __iter__(self):
        number = get_worker_info().id
        return iter(range(10 * number, 10 * number + 1 + 4 * number))


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def test_large_requests_and_batches_keep_their_order():
    loader = DataLoader(Computed(int, 400_000), batch_size=100_000, num_workers=3)
    assert np.array_equal(np.concatenate([x.numpy() for x in loader]), np.arange(400_000))


@pytest.mark.parametrize("persistent", [False, True])
def test_streams_of_different_lengths_are_read_to_their_ends(persistent):
    loader = DataLoader(Uneven(), batch_size=2, num_workers=2, persistent_workers=persistent)
    for _ in range(2):
        assert [x.tolist() for x in loader] == [[0], [10, 11], [12, 13], [14]]


def test_persistent_workers_stay_and_an_abandoned_epoch_does_not_leak_into_the_next():
    dataset = Computed(lambda index: (index, os.getpid()), 4)
    loader = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True)
    next(iter(loader))
    first = list(loader)
    assert [index for index, _ in first] == [0, 1, 2, 3] and list(loader) == first


def test_workers_and_epochs_are_seeded_apart_and_one_seed_repeats_them():
    dataset = Computed(lambda _: [random.random(), np.random.rand(), float(paddle.rand([]))], 4)

    def two_epochs():
        np.random.seed(0)
        loader = DataLoader(dataset, batch_size=None, num_workers=2)
        return [x for _ in range(2) for sample in loader for x in sample]

    draws = two_epochs()
    assert len(set(draws)) == 24 and draws == two_epochs()


class UnpicklableError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (lambda: {}["label"], KeyError, "label"),
        (lambda: fail(UnpicklableError("a", "b")), RuntimeError, "UnpicklableError: a b"),
        (lambda: fail(StopIteration()), RuntimeError, "StopIteration"),
        (lambda: sys.exit(2), RuntimeError, "SystemExit"),
        (lambda: lambda: 0, Exception, "pickle|local object"),
        (lambda: os._exit(3), RuntimeError, "worker 1 died with exit code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "signal 9"),
    ],
)
def test_a_failure_in_a_worker_reaches_the_user(fault, kind, message):
    dataset = Computed(lambda index: fault() if index == 5 else index)
    with pytest.raises(kind, match=message):
        list(DataLoader(dataset, batch_size=None, num_workers=2))


def test_a_failing_start_and_a_stuck_worker():
    with pytest.raises(ZeroDivisionError) as caught:
        list(DataLoader(Computed(int), num_workers=1, worker_init_fn=lambda number: 1 / number))
    assert "<lambda>" in str(caught.value.__cause__)
    with pytest.raises(RuntimeError, match=r"within 0\.1 seconds"):
        list(DataLoader(Computed(lambda _: time.sleep(60)), num_workers=1, timeout=0.1))


SCRIPT = """
import multiprocessing, os, signal, sys
import piragua as paddle

class Owners(paddle.io.IterableDataset):
    def __iter__(self):
        while True:
            yield paddle.to_tensor(os.getpid())

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
    multiprocessing.set_start_method(sys.argv[1])
    epoch = iter(paddle.io.DataLoader(Owners(), num_workers=2))
    print(int(next(epoch)), int(next(epoch)), flush=True)
    for _ in epoch:
        pass
"""


@pytest.mark.parametrize(
    ("method", "is_ctrl_c"), [("fork", True), ("fork", False), ("spawn", True)]
)
def test_workers_end_with_the_main_process(tmp_path, method, is_ctrl_c):
    (tmp_path / "train.py").write_text(SCRIPT)
    command, pipe = [sys.executable, tmp_path / "train.py", method], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, start_new_session=True) as main:
        assert len(set(main.stdout.readline().split())) == 2
        os.killpg(main.pid, signal.SIGINT) if is_ctrl_c else main.kill()
        errors = main.communicate(timeout=30)[1]  # workers hold these pipes open while they live
    assert errors.count(b"KeyboardInterrupt") == is_ctrl_c


def test_samples_of_different_shapes_are_named():
    with pytest.raises(ValueError, match=r"\[0\] and \[1\].*collate_fn"):
        list(DataLoader(Computed(np.zeros), batch_size=2))


def test_static_mode_gets_feeds_by_name():
    program = paddle.static.Program()
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program, paddle.static.Program()):
            x = paddle.static.data("x", [None], "int64")
            total, executor = x.sum(), paddle.static.Executor()
            loader = DataLoader(Computed(paddle.to_tensor), [x], return_list=False, batch_size=4)
            assert [executor.run(program, feed, [total])[0] for feed in loader()] == [6, 22]
    finally:
        paddle.disable_static()


def test_splits_are_disjoint_and_follow_their_generator():
    def split():
        parts = paddle.io.random_split(range(10), [0.35, 0.65], paddle.Generator().manual_seed(1))
        return [list(part) for part in parts]

    small, large = split()
    assert (len(small), sorted(small + large)) == (4, list(range(10))) and split()[0] == small


@pytest.mark.parametrize("workers", [0, 1])
def test_a_buffer_that_the_dataset_reuses_is_copied(workers):
    buffer = np.zeros(100_000, "float32")
    dataset = Computed(lambda index: buffer.fill(index) or buffer, 4)
    loader = DataLoader(dataset, batch_size=None, num_workers=workers)
    assert [x.add_(x).unique().tolist() for x in list(loader)] == [[0], [2], [4], [6]]
