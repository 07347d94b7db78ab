"""Checks that every rank of a job runs, however many there are.

mpiexec -n 4 python -m tests.distributed.checks FOLDER [NAME...]

Each kind of parallelism must give the weights of one process on the whole batch.
"""

import copy
import datetime
import os
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
from piragua.distributed.fleet.utils import recompute

import piragua
from piragua import distributed as dist
from piragua import nn, static
from piragua.distributed import fleet, functional
from piragua.distributed.fleet import meta_parallel
from piragua.distributed.sharding import group_sharded_parallel, save_group_sharded_model

RANK, SIZE = dist.get_rank(), dist.get_world_size()
NEXT, PREVIOUS, LAST = (RANK + 1) % SIZE, (RANK - 1) % SIZE, SIZE - 1
tensor = piragua.to_tensor
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def close(found, expected):
    found, expected = (x.numpy() if hasattr(x, "numpy") else x for x in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    assert np.shape(found) == np.shape(expected)


def of_rank(rank, *shape):
    return np.random.default_rng(rank).uniform(0.5, 2, shape)


def of_all(*shape):
    return np.stack([of_rank(rank, *shape) for rank in range(SIZE)])


# Collectives


@check
def reductions(folder):
    for op, reference in enumerate([np.sum, np.max, np.min, np.prod, np.mean]):
        for shape in [(), (0, 2), (3, 2)]:
            x, y = (tensor(of_rank(RANK, *shape)).T for _ in range(2))
            dist.all_reduce(x, op)
            close(x, reference(of_all(*shape), 0).T)
            dist.reduce(y, LAST, op)
            close(y, x if RANK == LAST else of_rank(RANK, *shape).T)
        x = piragua.zeros([2], "float64")
        dist.reduce_scatter(x, [tensor(row) for row in of_rank(RANK, SIZE, 2)], op)
        close(x, reference(of_all(SIZE, 2), 0)[RANK])
    for dtype in ["bool", "int8", "int16", "int64", "float16", "bfloat16", "complex64"]:
        x = piragua.full([3], RANK + 1).astype(dtype)
        dist.all_reduce(x)
        assert x.tolist() == piragua.full([3], SIZE * (SIZE + 1) / 2).astype(dtype).tolist()


@check
def moves(folder):
    for sync_op in (True, False):
        own, everyones = tensor(of_rank(RANK, 2, 3)), of_all(2, 3)
        rows = [tensor(row) for row in of_rank(RANK, SIZE, 3)]
        shared, part, joined = own.clone(), rows[0] * 0, piragua.zeros([SIZE * 2, 3], "float64")
        everywhere, at_last, swapped = [], [], [row * 0 for row in rows]
        first = swapped[0]
        tasks = [
            dist.broadcast(shared, LAST, sync_op=sync_op),
            dist.all_gather(everywhere, own, sync_op=sync_op),
            dist.stream.all_gather(joined, own, sync_op=sync_op, use_calc_stream=sync_op),
            dist.gather(own, at_last, LAST, sync_op=sync_op),
            dist.scatter(part, rows if RANK == LAST else None, LAST, sync_op=sync_op),
            dist.alltoall(swapped, rows, sync_op=sync_op),
        ]
        for task in [] if sync_op else tasks:
            assert task.wait() and task.is_completed()
        close(shared, everyones[LAST])
        close(piragua.stack(everywhere), everyones)
        close(joined, everyones.reshape(-1, 3))
        close(np.array([x.numpy() for x in at_last]), everyones if RANK == LAST else [])
        close(part, of_rank(LAST, SIZE, 3)[RANK])
        close(piragua.stack(swapped), of_all(SIZE, 3)[:, RANK])
        assert swapped[0] is first
    uneven = piragua.zeros([SIZE * (RANK + 1)])  # each sends n + 1 elements to rank n
    counts = [n + 1 for n in range(SIZE)]
    dist.alltoall_single(uneven, piragua.full([sum(counts)], RANK), counts, [RANK + 1] * SIZE)
    close(uneven, np.repeat(range(SIZE), RANK + 1))


@check
def messages(folder):
    sent, received = piragua.full([100_000], RANK), piragua.zeros([100_000])
    dist.isend(sent, NEXT)
    sent.zero_()
    dist.recv(received, PREVIOUS)
    assert set(received.tolist()) == {PREVIOUS}
    calls = [dist.P2POp(dist.irecv, sent, NEXT), dist.P2POp(dist.isend, received, PREVIOUS)]
    tasks = dist.batch_isend_irecv(calls)
    dist.wait(sent)
    assert set(sent.tolist()) == {RANK} and len(tasks) == 2
    dist.all_reduce(sent, sync_op=False)  # nobody waits for it
    assert set(sent.tolist()) == {sum(range(SIZE))}
    if SIZE > 1:
        dist.isend(piragua.ones([2]), NEXT)
        with pytest.raises(RuntimeError, match="8 bytes came for a tensor of 12"):
            dist.recv(piragua.ones([3]), PREVIOUS)


@check
def calls_that_differ_are_refused(folder):
    for call in (dist.all_reduce, lambda x, group: dist.all_gather([], x, group))[: 2 * (SIZE > 1)]:
        x = piragua.ones([2 + (RANK == LAST)])
        with pytest.raises(RuntimeError, match=f"on 2 of float32, but rank {LAST} calls all_"):
            call(x, group=dist.new_group())
        assert set(x.tolist()) == {1}
    with pytest.raises(ValueError, match="tensor_list must be a list"):
        dist.all_gather(None, piragua.ones([2]))


@check
def a_rank_that_comes_late_is_timed_out(folder):
    brief = datetime.timedelta(seconds=0.05)
    timed, plain, x = dist.new_group(timeout=brief), dist.new_group(), piragua.ones([2])
    calls = [
        lambda: dist.recv(x, LAST, timed),
        lambda: dist.all_reduce(x, group=timed),
        lambda: dist.all_reduce(x, group=plain, sync_op=False).wait(brief),
    ]
    for call in calls if RANK != LAST else ():
        with pytest.raises(RuntimeError, match=r"timeout of 0\.05 s"):
            call()
    dist.barrier()
    dist.all_reduce(x, group=dist.new_group(timeout=datetime.timedelta(minutes=30)))
    assert x.tolist() == [SIZE, SIZE]
    with pytest.raises(ValueError, match="timeout"):
        dist.new_group(timeout=-1)


@check
def objects_and_groups(folder):
    found = []
    dist.all_gather_object(found, {"text": "x" * RANK, "tensor": tensor(RANK)})
    assert [(len(x["text"]), x["tensor"].item()) for x in found] == [(n, n) for n in range(SIZE)]
    found = ["y" * RANK, None]
    dist.broadcast_object_list(found, LAST)
    assert found == ["y" * LAST, None]
    dist.scatter_object_list(found, [[n] for n in range(SIZE)] if RANK == 0 else None)
    assert found == [[RANK]]
    odd = dist.new_group(range(LAST % 2, SIZE, 2))
    x = tensor(RANK)
    dist.broadcast(x, LAST, odd)
    dist.all_reduce(x, group=dist.get_group(odd.id))
    dist.barrier(odd)
    assert x.item() == (LAST * odd.nranks if RANK in odd.ranks else RANK)
    assert dist.get_rank(odd) == (RANK // 2 if RANK in odd.ranks else -1)
    with pytest.raises(ValueError, match="src must be one of"):
        dist.broadcast(x, SIZE)


def _ring(x):
    sent = functional.send(x, NEXT)
    return functional.recv(x, PREVIOUS) + sent


DIFFERENTIABLE = [
    functional.all_reduce,
    functional.all_gather,
    functional.reduce_scatter,
    functional.alltoall,
    lambda x: functional.all_reduce(x, dist.ReduceOp.AVG),
    lambda x: functional.reduce(x, LAST, dist.ReduceOp.AVG),
    lambda x: functional.reduce_scatter(x, dist.ReduceOp.AVG),
    lambda x: functional.broadcast(x, LAST),
    lambda x: functional.gather(x, LAST),
    lambda x: functional.scatter(x, LAST),
    _ring,
]


@check
def gradients(folder):
    """Each op is linear, so over all ranks <f(x), w> equals <x, the gradient>."""
    for function in DIFFERENTIABLE:
        for form in (function, piragua.jit.to_static(function, full_graph=True)):
            x = tensor(of_rank(RANK, SIZE, 2), stop_gradient=False)
            y = form(x)
            loss = (y * tensor(of_rank(RANK + 9, *y.shape))).sum()
            loss.backward()
            close(y, function(x.detach()))
            close(functional.all_reduce((x * x.grad).sum()), functional.all_reduce(loss))


@check
def writing_forms_leave_gradients_local(folder):
    def function(x):
        y = x * 2
        dist.all_reduce(y)
        return y * y

    for form in (function, piragua.jit.to_static(function, full_graph=True)):
        x = tensor([1.0], stop_gradient=False)
        form(x).backward()
        close(x.grad, [8 * SIZE])


@check
def programs_keep_every_collective_in_its_turn(folder):
    """The ranks run different Programs, which match only if nothing is dropped, merged or moved."""

    def function(x):
        constant = piragua.ones([2])
        if RANK == 0:  # unused, repeated, constant, and before one whose operand is ready sooner
            functional.all_reduce(x.exp() * 0 + 1)
            functional.all_reduce(constant)
            functional.all_reduce(constant)
            for _ in piragua.arange(x.shape[0] + x.sum().astype("int64")):
                functional.all_reduce(constant)
            dist.barrier()
            return functional.all_reduce(x)
        total = sum(functional.all_reduce(constant + n * 0) for n in range(5))
        dist.barrier()
        return functional.all_reduce(x) + total - 5 * SIZE

    compiled = piragua.jit.to_static(function, full_graph=True)
    for _ in range(2):
        close(compiled(tensor([1.0, -1.0])), [SIZE, -SIZE])


@check
def static_programs_and_files(folder):
    piragua.enable_static()
    with static.program_guard(main := static.Program(), static.Program()):
        x = static.data("x", [-1, 2], "float64")
        y, parts = x * 1, []
        dist.all_reduce(y)
        dist.all_gather(parts, x)
        outputs = [y, parts[LAST], *(function(x) for function in DIFFERENTIABLE)]
        executor, feed = static.Executor(), {"x": of_rank(RANK, SIZE, 2)}
        found = executor.run(main, feed, outputs)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "only piragua")
            static.save_inference_model(f"{folder}/model{RANK}", [x], outputs, executor)
        loaded, _, fetches = static.load_inference_model(f"{folder}/model{RANK}", executor)
        again = executor.run(loaded, feed, fetches)
    piragua.disable_static()
    expected = [of_all(SIZE, 2).sum(0), of_rank(LAST, SIZE, 2)]
    expected += [function(tensor(feed["x"])) for function in DIFFERENTIABLE]
    for first, second, wanted in zip(found, again, expected, strict=True):
        close(first, wanted)
        close(second, wanted)


# Training


class Net(nn.Layer):
    """It reads a parameter outside its own layer, and has one that nothing uses."""

    def __init__(self, again=False):
        super().__init__()
        self.table, self.unused = nn.Embedding(12, 8), nn.Linear(2, 2)
        self.body = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8), nn.LayerNorm(8))
        self.again = again

    def forward(self, ids):
        x = self.table(ids).mean(1)
        x = recompute(self.body, x) if self.again else self.body(x)
        return piragua.matmul(x, self.table.weight, transpose_y=True)


def fresh(make, seed=0):
    piragua.seed(seed)
    with piragua.utils.unique_name.guard():
        return make()


def adam(model):
    schedule = piragua.optimizer.lr.StepDecay(0.01, 1, 0.9)
    # A large epsilon lets the size of a gradient matter, and so its clipping.
    options = {"epsilon": 0.01, "grad_clip": nn.ClipGradByGlobalNorm(0.3)}
    return piragua.optimizer.AdamW(schedule, parameters=model.parameters(), **options)


def batch(step, rank=0, count=1):
    ids = np.split(np.random.default_rng(step).integers(0, 12, (8, 4)), count)[rank]
    return tensor(ids[:, :3]), tensor(ids[:, 3])


def train(model, optimizer, steps, rank=0, count=1, loss=nn.functional.cross_entropy):
    """Each step adds up two batches."""
    for step in steps:
        for part in range(2):
            ids, labels = batch(2 * step + part, rank, count)
            loss(model(ids), labels).mean().backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=step % 2 == 0)
        optimizer._learning_rate.step()
    return model


def same_weights(found, expected):
    found, expected = found.state_dict(), expected.state_dict()
    assert list(found) == list(expected)
    for key, value in expected.items():
        close(found[key], value)


def alone(make=Net, steps=3):
    return train(model := fresh(make), adam(model), range(steps))


@check
def data_parallel(folder):
    expected = alone()
    for again, is_static in [(False, False), (True, False), (False, True)]:
        model = piragua.DataParallel(fresh(lambda again=again: Net(again), RANK), None, 4e-4, 4e-4)
        model = piragua.jit.to_static(model, full_graph=True) if is_static else model
        same_weights(train(model, adam(model), range(3), RANK, SIZE), expected)
        assert model._layers.unused.weight.grad is None
    same_weights(copy.deepcopy(piragua.DataParallel(expected)), expected)


@check
def buckets_leave_during_backward(folder):
    model = piragua.DataParallel(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), None, 1e-5, 1e-5)
    payload, seen = piragua._src.core.groups.payload, []
    hidden = model._layers[0](piragua.ones([1, 4]))
    hidden.register_hook(lambda _: seen.append(payload["all_reduce"]))
    before = payload["all_reduce"]
    model._layers[1](hidden).sum().backward()
    assert seen[0] - before == (payload["all_reduce"] - before) / 2 == (88 if SIZE > 1 else 0)


@check
def no_sync_and_parameters_that_some_ranks_use(folder):
    layers = nn.LayerList([nn.Linear(1, 1, bias_attr=False) for _ in range(3)])
    model, x = piragua.DataParallel(layers, None, 1e-6, 1e-6), tensor([[RANK + 1.0]])
    with model.no_sync():
        layers[0](x).backward()
    close(layers[0].weight.grad, x)
    model.scale_loss(layers[1 + (RANK > 0)](x)).backward()
    model.apply_collective_grads()
    mean = (SIZE + 1) / 2
    close(layers[0].weight.grad, [[mean]])
    close(layers[1].weight.grad, [[1 / SIZE]])
    assert SIZE == 1 or abs(layers[2].weight.grad.item() - (mean - 1 / SIZE)) < 1e-6
    plain = nn.Linear(1, 1)
    plain(x).backward()
    fleet.utils.hybrid_parallel_util.fused_allreduce_gradients(plain.parameters(), None)
    close(plain.weight.grad, [[mean]])
    if SIZE > 1:
        with pytest.raises(ValueError, match="differ in bias"):
            piragua.DataParallel(nn.Linear(1, RANK + 1))


@check
def backward_inside_backward(folder):
    layer = nn.Linear(1, 1, bias_attr=False)
    piragua.DataParallel(layer)

    class Inner(piragua.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x * 1)

        @staticmethod
        def backward(ctx, grad):
            with piragua.enable_grad():
                layer(tensor([[RANK + 1.0]])).backward()
            return grad

    layer(Inner.apply(tensor([[RANK + 1.0]], stop_gradient=False))).backward()
    close(layer.weight.grad, [[SIZE + 1]])


@check
def sync_batch_norm(folder):
    def make():
        layers = nn.Embedding(12, 4), nn.BatchNorm1D(3), nn.Flatten(), nn.Linear(12, 12)
        return nn.Sequential(*layers)

    model = piragua.DataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(fresh(make)))
    same_weights(train(model, adam(model), range(3), RANK, SIZE), alone(make))


@check
def model_fit(folder):
    ids, labels = piragua.randint(0, 12, [19, 3]), piragua.randint(0, 12, [19, 1])
    dist.broadcast(ids, 0), dist.broadcast(labels, 0)
    expected, model = fresh(Net), piragua.Model(fresh(Net, RANK))
    optimizer = adam(expected)
    for rows in (slice(0, 8), slice(8, 16)):
        nn.functional.cross_entropy(expected(ids[rows]), labels[rows]).backward()
        optimizer.step(), optimizer.clear_grad(), optimizer._learning_rate.step()
    fleet.init(fleet.PaddleCloudRoleMaker(is_collective=True))
    assert (fleet.rank(), fleet.world_size(), len(fleet.worker_endpoints())) == (RANK, SIZE, SIZE)
    optimizer = fleet.distributed_optimizer(adam(model))
    model.prepare(optimizer, nn.CrossEntropyLoss(), piragua.metric.Accuracy(topk=(4,)))
    data = piragua.io.TensorDataset([ids[:16], labels[:16]])
    model.fit(data, batch_size=8 // SIZE, shuffle=False, verbose=0)
    same_weights(model.network, expected)
    data = piragua.io.TensorDataset([ids, labels])
    accuracy = piragua.metric.accuracy(expected(ids), labels, 4).item()
    close(model.evaluate(data, 2, verbose=0)["acc_top4"], accuracy)
    close(model.predict(data, 2, stack_outputs=True, verbose=0)[0], expected(ids))


@check
def static_data_parallel(folder):
    fleet.init(is_collective=True)
    piragua.enable_static()
    piragua.seed(RANK)
    with static.program_guard(main := static.Program(), startup := static.Program()):
        layer, x = nn.Linear(3, 2), static.data("x", [-1, 3])
        fleet.distributed_optimizer(piragua.optimizer.SGD(0.1)).minimize(layer(x).mean())
    executor, data = static.Executor(), of_all(2, 3).astype("float32")
    executor.run(startup)
    before = layer.weight.numpy()
    executor.run(main, {"x": data[RANK]})
    piragua.disable_static()
    close(layer.weight, before - 0.1 / 2 * data.mean((0, 1))[:, None])
    close(functional.broadcast(layer.weight, 0), layer.weight)


def sharded(level, make=Net):
    model = fresh(make, RANK)
    return group_sharded_parallel(model, adam(model), level, segment_size=8)[:2]


@check
def sharding(folder):
    expected = alone()
    for level in ("os", "os_g", "p_g_os"):
        for make in (Net, lambda: Net(again=True), lambda: piragua.jit.to_static(Net())):
            model, optimizer = sharded(level, make)
            train(model, optimizer, range(3), RANK, SIZE).get_all_parameters()
            same_weights(model, expected)
        moments = [key for key in optimizer.state_dict() if "moment1" in key]
        assert functional.all_reduce(tensor(len(moments))).item() == 7  # the used parameters
    model, optimizer = sharded("p_g_os")
    save_group_sharded_model(train(model, optimizer, [0], RANK, SIZE), folder / "all", optimizer)
    model, optimizer = sharded("p_g_os")
    model.set_state_dict(piragua.load(folder / "all/model.pdmodel"))
    optimizer.set_state_dict(piragua.load(folder / "all/model.pdopt"))
    train(model, optimizer, [1, 2], RANK, SIZE).get_all_parameters()
    same_weights(model, expected)


@check
def large_and_uneven_batches(folder):
    """Rank 0 has so few images that it runs reference kernels, and the others compiled steps."""

    def make():
        layers = nn.Conv2D(4, 16, 3, padding=1), nn.BatchNorm2D(16), nn.Tanh(), nn.Linear(16, 16)
        return nn.Sequential(*layers, nn.LayerNorm(16), nn.Flatten(), nn.Linear(4096, 4))

    def trained(model, optimizer, rank=0, count=1):
        for step in range(2):
            images = np.split(of_rank(step, 16, 4, 16, 16), [1, 6, 11][: count - 1])[rank]
            (model(tensor(images, "float32")).sin().sum() * count / 16).backward()
            optimizer.step()
            optimizer.clear_grad()
        return model

    expected = trained(model := fresh(make), adam(model))
    for level in ("os", "p_g_os"):
        model, optimizer = sharded(level, lambda: nn.SyncBatchNorm.convert_sync_batchnorm(make()))
        trained(model, optimizer, RANK, SIZE).get_all_parameters()
        same_weights(model, expected)


@check
def sharding_saves_memory(folder):
    """With Adam, a parameter takes four times its size: itself, a gradient and two moments."""
    size, x = 16 * 128 * 128 * 4, piragua.ones([1, 128])
    for level, copies in {"os": 2 + 2 / SIZE, "os_g": 1 + 3 / SIZE, "p_g_os": 4 / SIZE}.items():
        for _ in range(2):  # the first time fills caches
            tracemalloc.start()
            model, optimizer = sharded(
                level, lambda: nn.Sequential(*(nn.Linear(128, 128) for _ in range(16)))
            )
            model(x).sum().backward()
            optimizer.step()
            loss = model(x).sum()
            held = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            del loss
        assert held < (copies + 0.4) * size, (level, held / size)


@check
def an_overflow_on_one_rank_skips_the_step_on_all(folder):
    piragua.set_flags({"FLAGS_amp_on_cpu": True})
    scaler = piragua.amp.GradScaler(init_loss_scaling=8, decr_every_n_nan_or_inf=1)
    piragua.set_flags({"FLAGS_amp_on_cpu": False})
    model, optimizer = sharded("os_g")
    scaler.scale(model(batch(0)[0]).sum()).backward()
    if (grad := model._layers.table.weight.grad) is not None:
        grad[0, 0] = np.inf
    scaler.step(optimizer), scaler.update()
    assert scaler.scale(tensor(1.0)).item() == 4
    same_weights(model, fresh(Net))


class Divisible(nn.Layer):
    def __init__(self, is_divided=False):
        super().__init__()
        column, row = meta_parallel.ColumnParallelLinear, meta_parallel.RowParallelLinear
        self.table = (meta_parallel.VocabParallelEmbedding if is_divided else nn.Embedding)(12, 8)
        self.body = nn.Sequential(
            column(8, 16, None, True, gather_output=False) if is_divided else nn.Linear(8, 16),
            nn.Tanh(),
            row(16, 8, input_is_parallel=True) if is_divided else nn.Linear(16, 8),
            nn.LayerNorm(8),
            column(8, 8, has_bias=True) if is_divided else nn.Linear(8, 8),
            row(8, 8) if is_divided else nn.Linear(8, 8),
            column(8, 12, None, True, gather_output=False) if is_divided else nn.Linear(8, 12),
        )
        for key, param in self.named_parameters():
            param.name = key  # so that an optimizer's state fits both forms

    def forward(self, ids):
        return self.body(self.table(ids).mean(1))


def hybrid(mp, sharding, start):
    """Return a model and an optimizer from the checkpoint `start`, and the rest for `train`."""
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {"mp_degree": mp, "sharding_degree": sharding}
    fleet.init(is_collective=True, strategy=strategy)
    model = fleet.distributed_model(Divisible(is_divided=True))
    optimizer = fleet.distributed_optimizer(adam(model))
    dist.load_state_dict({"model": model.sharded_state_dict(), "optimizer": optimizer}, start)
    return model, optimizer, (RANK // mp, SIZE // mp, meta_parallel.ParallelCrossEntropy())


def same_as_saved(folder, expected):
    found = dist.load_merged_state_dict(folder, "model.")
    for key, value in expected.state_dict().items():
        close(found[f"model.{key}"], value)


@check
def tensor_parallel(folder):
    model, expected = fresh(Divisible), alone(Divisible)
    dist.save_state_dict({"model": model.state_dict(), "optimizer": adam(model)}, folder / "start")
    grids = {1: [(1, 1)], 2: [(2, 1), (1, 2)], 4: [(4, 1), (2, 1), (2, 2), (1, 2)]}[SIZE]
    for number, degrees in enumerate(grids):
        model, optimizer, rest = hybrid(*degrees, folder / "start")
        model = model if number else piragua.jit.to_static(model, full_graph=True)
        train(model, optimizer, range(3), *rest)
        dist.save_state_dict({"model": model.state_dict()}, folder / "end")
        same_as_saved(folder / "end", expected)
    assert len(os.listdir(folder / "end")) == SIZE + 1


@check
def buffers_follow_the_first_rank_on_request(folder):
    norm = nn.BatchNorm1D(2)
    model, _, _ = group_sharded_parallel(norm, adam(norm), "os_g", sync_buffers=True)
    model(piragua.full([2, 2], 10.0 + RANK))
    model.eval()(piragua.ones([2, 2]))
    close(norm._mean, [1, 1])


@check
def a_save_in_the_background_holds_the_state_of_its_call(folder):
    x, path = piragua.full([3], RANK), folder / "background"
    state = {f"own{RANK}": x, "steps": [0]}
    for number in (1, 2):
        x.fill_(number)
        dist.save_state_dict(state, path, async_save=True)
        state["steps"].append(number)
        dist.all_reduce(x.zero_())
    dist.load_state_dict(state, path)
    assert (x.tolist(), state["steps"]) == ([2] * 3, [0, 1])
    assert len(os.listdir(path)) == SIZE + 1


@check
def a_save_that_fails_on_one_rank_replaces_nothing(folder):
    def save(value, dtype, **options):
        state = {f"own{RANK}": piragua.full([1], value, dtype)}
        dist.save_state_dict(state, folder / "same", unique_id=5, safetensors=True, **options)
        dist.checkpoint.clear_async_save_task_queue()

    save(1, "float32")
    for async_save in (False, True):
        with pytest.raises(Exception, match="complex128" if RANK == LAST else "another rank"):
            save(2, "complex128" if RANK == LAST else "float32", async_save=async_save)
        assert [x.item() for x in dist.load_merged_state_dict(folder / "same").values()] == [
            1
        ] * SIZE


@check
def checkpoints_of_any_number_of_ranks_resume(folder):
    """Jobs share the folder above theirs, so this one finds the checkpoints of the earlier ones."""
    model = fresh(Divisible)
    dist.save_state_dict({"model": model.state_dict(), "optimizer": adam(model)}, folder / "start")
    model, optimizer, rest = hybrid(min(SIZE, 2), max(SIZE // 2, 1), folder / "start")
    train(model, optimizer, [0, 1], *rest)
    dist.save_state_dict({"model": model.state_dict(), "optimizer": optimizer}, folder / "divided")
    model, optimizer = sharded("p_g_os", Divisible)
    train(model, optimizer, [0, 1], RANK, SIZE)
    dist.save_state_dict({"model": model.state_dict(), "optimizer": optimizer}, folder / "owned")
    expected = alone(Divisible)
    for saved in sorted([*folder.parent.glob("*/divided"), *folder.parent.glob("*/owned")]):
        model, optimizer, rest = hybrid(SIZE, 1, saved)
        train(model, optimizer, [2], *rest)
        dist.save_state_dict({"model": model.state_dict()}, folder / "end")
        same_as_saved(folder / "end", expected)
        model, optimizer = sharded("p_g_os", Divisible)
        dist.load_state_dict({"model": model.state_dict(), "optimizer": optimizer}, saved)
        train(model, optimizer, [2], RANK, SIZE).get_all_parameters()
        same_weights(model, expected)


if __name__ == "__main__":
    dist.init_parallel_env()
    for name in sys.argv[2:] or CHECKS:
        CHECKS[name](Path(sys.argv[1]))
        dist.barrier()
        if RANK == 0:
            print("passed", name, "on", SIZE, flush=True)
