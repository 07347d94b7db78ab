"""The order and the form of batches."""

import random

import numpy as np

from tests.recorded.recording import scenario

SAMPLERS = {
    "shuffled": lambda io: io.BatchSampler(range(11), shuffle=True, batch_size=4),
    "dropping": lambda io: io.BatchSampler(range(11), batch_size=4, drop_last=True),
    "replacing": lambda io: io.RandomSampler(range(5), True, 9),
    "fewer": lambda io: io.RandomSampler(range(9), False, 4),
    "weighted": lambda io: io.WeightedRandomSampler(np.array([0.1, 0, 3, 2, 1]), 3, False),
    "share": lambda io: io.DistributedBatchSampler(range(23), 3, 3, 1, shuffle=True),
    "tiny share": lambda io: io.DistributedBatchSampler(range(2), 3, 5, 4),
}


@scenario(SAMPLERS)
def sampling(paddle, make):
    np.random.seed(3)
    sampler = make(paddle.io)
    return len(sampler), list(sampler), list(sampler)


def described(paddle, x):
    if isinstance(x, dict):
        return {key: described(paddle, value) for key, value in x.items()}
    if isinstance(x, (list, tuple)):
        return [type(x).__name__, *(described(paddle, item) for item in x)]
    return [str(x.dtype), x] if paddle.is_tensor(x) else x


@scenario({"here": (2, 0), "workers": (2, 2), "unbatched": (None, 0)})
def loading(paddle, case):
    samples = [
        (np.full(2, n, "float32"), n, {"rate": n / 2, "text": str(n), "odd": n % 2 == 1})
        for n in range(5)
    ]
    np.random.seed(4)
    loader = paddle.io.DataLoader(samples, batch_size=case[0], shuffle=True, num_workers=case[1])
    return len(loader), [described(paddle, batch) for batch in loader]


@scenario()
def draws_in_workers(paddle):
    def draw(samples):
        return np.array([random.random(), np.random.rand()])

    np.random.seed(5)
    loader = paddle.io.DataLoader(range(4), collate_fn=draw, num_workers=2)
    return list(loader), list(loader)


@scenario()
def joining(paddle):
    io, x = paddle.io, paddle.arange(6).reshape([3, 2])
    rows = io.TensorDataset([x, x * 2])
    joined = io.ConcatDataset([io.Subset(rows, [2, 0]), io.ComposeDataset([rows, rows])])
    return [joined[n] for n in range(-1, len(joined))], list(paddle.batch(lambda: "abc", 2)())
