"""Training for long needs no more memory than training briefly."""

import gc
import sys

import numpy as np
import pytest

import piragua as paddle
from piragua import nn

STEPS, WARM_STEPS = 2000, 1000


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 4, sparse=True)
        self.body = nn.Sequential(nn.Conv1D(4, 4, 3), nn.BatchNorm1D(4), nn.Dropout(0.1))

    def forward(self, ids):
        return (self.body(self.words(ids).transpose([0, 2, 1])) - 1).square().mean()


def optimizer_of(net):
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(0.01, STEPS)
    clip = nn.ClipGradByGlobalNorm(1.0)
    return schedule, paddle.optimizer.AdamW(schedule, parameters=net.parameters(), grad_clip=clip)


def eager(net=None):
    net = net or Net()
    schedule, optimizer = optimizer_of(net)

    def step(ids):
        net(paddle.to_tensor(ids)).backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()

    return step


def traced():
    return eager(paddle.jit.to_static(Net(), full_graph=True))


def static():
    program, startup = paddle.static.Program(), paddle.static.Program()
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program, startup):
            net = Net()
            loss = net(paddle.static.data("ids", [None, None], "int64"))
            schedule, optimizer = optimizer_of(net)
            optimizer.minimize(loss)
    finally:
        paddle.disable_static()
    executor = paddle.static.Executor()
    executor.run(startup)

    def step(ids):
        executor.run(program, {"ids": ids}, [loss])
        schedule.step()

    return step


@pytest.mark.parametrize("prepare", [eager, traced, static])
def test_memory_is_flat(prepare):
    step, random = prepare(), np.random.default_rng(0)

    def run(count):
        for _ in range(count):
            step(random.integers(0, 50, (3, random.integers(5, 8))))

    run(WARM_STEPS)
    gc.collect()  # it also empties Python's free lists, which count as blocks
    gc.disable()
    try:
        blocks = sys.getallocatedblocks()
        run(STEPS)
        assert gc.collect() < STEPS / 2  # no step leaves a cycle, which could hold tensors
        # Nor any object, such as an array. Bounded caches take some hundred blocks to fill.
        assert sys.getallocatedblocks() - blocks < STEPS / 2
    finally:
        gc.enable()
