"""Training, saving and inference on a GPU give what they give on the CPU."""

import numpy as np
import pytest

import piragua as pg
from piragua import nn
from piragua._src.dispatch import kernels

RANDOM = np.random.default_rng(0)
IMAGES, WORDS = RANDOM.normal(size=(8, 1, 6, 6)).astype("float32"), RANDOM.integers(9, size=(8, 3))
LABELS = RANDOM.integers(3, size=8)


class Net(nn.Layer):
    def __init__(self, dropout=0.0):
        super().__init__()
        convolution = nn.Conv2D(1, 4, 3, padding=1, bias_attr=False)
        self.seeing = nn.Sequential(convolution, nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2))
        self.words, self.reading = nn.Embedding(9, 4), nn.GRU(4, 4)
        self.norm, self.dropout, self.out = nn.LayerNorm(4), nn.Dropout(dropout), nn.Linear(4, 3)

    def forward(self, images, words):
        seen = nn.functional.adaptive_avg_pool2d(self.seeing(images), 1).flatten(1)
        return self.out(self.dropout(self.norm(seen + self.reading(self.words(words))[0][:, -1])))


def new_net(**options):
    net, random = Net(**options), np.random.default_rng(1)
    for parameter in net.parameters():
        parameter.set_value(random.normal(0, 0.5, parameter.shape).astype("float32"))
    return net


def train(net, optimizer, place=None, steps=1):
    losses = []
    samples = list(zip(IMAGES, WORDS, LABELS, strict=True))
    for _ in range(steps):
        for images, words, labels in pg.io.DataLoader(samples, batch_size=4, places=place):
            loss = nn.functional.cross_entropy(net(images, words), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(float(loss))
    return losses


@pytest.fixture(autouse=True)
def never_through_the_host(monkeypatch):
    monkeypatch.setattr(kernels, "_through_host", lambda *args: pytest.fail("it left the GPU"))


def adamw(net):
    return pg.optimizer.AdamW(
        0.01, parameters=net.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1)
    )


@pytest.mark.parametrize("how", ["set_device", "to"])
def test_training_matches_the_cpu(cupy, how, tmp_path):
    net = new_net()
    expected = train(net, adamw(net), steps=2)
    pg.set_device("gpu" if how == "set_device" else "cpu")
    net = new_net().to("gpu")
    optimizer = adamw(net)
    losses = train(net, optimizer, "gpu")
    pg.save([net.state_dict(), optimizer.state_dict()], str(tmp_path / "state"))
    weights, state = pg.load(str(tmp_path / "state"))
    assert {x.is_cuda for x in weights.values()} == {how == "set_device"}
    optimizer = adamw(net)
    optimizer.set_state_dict(state)
    net.set_state_dict(weights)
    np.testing.assert_allclose(losses + train(net, optimizer, "gpu"), expected, 2e-3)
    held = [*net.state_dict().values(), *optimizer.state_dict().values()]
    assert all(x.is_cuda for x in held if isinstance(x, pg.Tensor) and x.size > 1)


OPTIMIZERS = "ASGD Adadelta Adagrad Adam Adamax Lamb Momentum NAdam RAdam RMSProp Rprop SGD"


@pytest.mark.parametrize("name", OPTIMIZERS.split())
def test_optimizers_follow_a_layer_that_moves(cupy, name):
    def weights(device):
        table = nn.Embedding(9, 2, sparse=True, weight_attr=nn.initializer.Constant(0.5))
        optimizer = getattr(pg.optimizer, name)(0.1, parameters=table.parameters())
        for place in ("cpu", device, device):
            (table.to(place)(pg.to_tensor(WORDS, place=place)) ** 2).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        return table.weight

    found = weights("gpu")
    assert found.is_cuda
    np.testing.assert_allclose(found.numpy(), weights("cpu").numpy(), 1e-4, 1e-6)


@pytest.mark.parametrize(("dtype", "level"), [("float16", "O1"), ("bfloat16", "O2")])
def test_mixed_precision_needs_no_flag(cupy, dtype, level):
    pg.set_device("gpu")
    pg.seed(0)
    net = new_net(dropout=0.1)
    net, optimizer = pg.amp.decorate(net, adamw(net), level=level, dtype=dtype)
    scaler, losses = pg.amp.GradScaler(init_loss_scaling=8), []
    for _ in range(6):
        with pg.amp.auto_cast(level=level, dtype=dtype):
            scores = net(pg.to_tensor(IMAGES), pg.to_tensor(WORDS))
            losses.append(nn.functional.cross_entropy(scores, pg.to_tensor(LABELS)))
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
    assert scores.dtype == getattr(pg, dtype)
    assert losses[-1] < losses[0]
    assert scaler.state_dict()["scale"] == 8


def test_saved_models(cupy, tmp_path):
    net = new_net().eval()
    expected = net(pg.to_tensor(IMAGES), pg.to_tensor(WORDS)).numpy()
    path, inputs = str(tmp_path / "net"), [pg.to_tensor(x, place="gpu") for x in (IMAGES, WORDS)]
    specs = [pg.static.InputSpec([None, 1, 6, 6]), pg.static.InputSpec([None, 3], "int64")]
    pg.jit.save(net.to("gpu"), path, specs)
    results = [pg.jit.to_static(net)(*inputs), pg.jit.load(path).to("gpu")(*inputs)]
    for is_optimised in (True, False):
        config = pg.inference.Config(path)
        config.enable_use_gpu(256, 0)
        config.switch_ir_optim(is_optimised)
        assert (config.use_gpu(), config.memory_pool_init_size_mb()) == (True, 256)
        predictor = pg.inference.create_predictor(config).clone()
        for name, array in zip(predictor.get_input_names(), (IMAGES, WORDS), strict=True):
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        output = predictor.get_output_handle(predictor.get_output_names()[0])
        np.testing.assert_allclose(output.copy_to_cpu(), expected, 2e-3, 1e-4)
        results += predictor.run(inputs)
    pg.set_device("gpu")
    results.append(pg.jit.load(path)(*inputs))
    for result in results:
        assert result.is_cuda
        np.testing.assert_allclose(result.numpy(), expected, 2e-3, 1e-4)


def test_an_executor_trains_on_its_place(cupy):
    def losses(place):
        main, start = pg.static.Program(), pg.static.Program()
        with pg.static.program_guard(main, start), pg.static.scope_guard(pg.static.Scope()):
            x = pg.static.data("x", [None, 36])
            layer = nn.Linear(36, 1, nn.initializer.Constant(0.1))
            loss = (layer(x) ** 2).mean()
            pg.optimizer.Adam(0.01).minimize(loss)
            executor, feed = pg.static.Executor(place), {"x": IMAGES.reshape(8, 36)}
            executor.run(start)
            found = [executor.run(main, feed, [loss])[0] for _ in range(3)]
            held = pg.static.global_scope().find_var(layer.weight.name).get_tensor()
            assert held.tensor.place == place
        return found

    pg.enable_static()
    try:
        np.testing.assert_allclose(losses(pg.CUDAPlace(0)), losses(pg.CPUPlace()), 2e-3)
    finally:
        pg.disable_static()


def test_a_model_fits_a_converted_layer(cupy):
    def loss(device):
        pg.set_device(device)
        layer = nn.Linear(36, 3, nn.initializer.Assign(np.eye(36, 3, dtype="float32")))
        model = pg.Model(pg.jit.to_static(nn.Sequential(nn.Flatten(), layer)))
        optimizer = pg.optimizer.SGD(0.1, model.parameters())
        model.prepare(optimizer, nn.CrossEntropyLoss(), pg.metric.Accuracy())
        samples = list(zip(IMAGES, LABELS[:, None], strict=True))
        data = pg.io.DataLoader(samples, batch_size=4)
        model.fit(data, epochs=2, verbose=0)
        assert layer.weight.is_cuda == (device == "gpu")
        return model.evaluate(data, verbose=0)["loss"]

    np.testing.assert_allclose(loss("gpu"), loss("cpu"), 2e-3)


def test_gradients_pass_through_the_gaps_of_a_tensor_array(cupy):
    def pick(x):
        return [x, x * x, -x][(x > 0).sum()]

    x = pg.to_tensor([3.0, -1.0], place="gpu", stop_gradient=False)
    (pg.jit.to_static(pick, full_graph=True)(x) * x.detach()).sum().backward()
    assert (x.grad.is_cuda, x.grad.tolist()) == (True, [18, 2])


def test_changing_lengths_and_numbers(cupy):
    static = pg.jit.to_static(lambda x, scale, count: (x[:count] * scale).sum() / len(x))
    for length in (3, 4, 5):
        x = pg.to_tensor(np.ones(length, "float32"), place="gpu", stop_gradient=False)
        result = static(x, length * 0.5, length - 1)
        result.backward()
        assert result.is_cuda and result.item() == pytest.approx((length - 1) / 2)
        assert x.grad.tolist() == pytest.approx([0.5] * (length - 1) + [0])
    assert static.get_traced_count() == 2
