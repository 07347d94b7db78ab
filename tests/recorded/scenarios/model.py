"""Metrics, `Model` with its callbacks, and the counts of `summary` and `flops`."""

from unittest import mock

import numpy as np

from tests.recorded.recording import scenario


def scored_batches(*shape):
    rng = np.random.default_rng(0)
    return [
        (rng.random(shape, "float32"), rng.integers(0, shape[-1], shape[:-1])) for _ in range(3)
    ]


LABELS = {
    "flat": ((9, 4), lambda y: y),
    "column": ((9, 4), lambda y: y[:, None]),
    "one hot": ((9, 4), lambda y: np.eye(4, dtype="float32")[y]),
    "sequences": ((3, 5, 4), lambda y: y[..., None]),
}


@scenario(LABELS)
def accuracy(paddle, case):
    metric, found = paddle.metric.Accuracy((1, 3)), []
    for scores, labels in scored_batches(*case[0]):
        correct = metric.compute(paddle.to_tensor(scores), paddle.to_tensor(case[1](labels)))
        found.append([correct, metric.update(correct), metric.accumulate()])
    return metric.name(), found


@scenario()
def accuracy_function(paddle):
    scores, labels = map(paddle.to_tensor, scored_batches(20, 5)[0])
    return [paddle.metric.accuracy(scores, labels.unsqueeze(1), k) for k in (1, 2)]


@scenario({name: name for name in ("Precision", "Recall", "Auc")})
def binary(paddle, name):
    metric = getattr(paddle.metric, name)()
    found = [metric.name(), metric.accumulate()]
    for scores, labels in scored_batches(40, 2):
        scores = scores.round(1)  # ties, and values at the threshold
        metric.update(scores if name == "Auc" else scores[:, 1:], labels[:, None])
        found.append(metric.accumulate())
    return found


FITS = {
    "plain": lambda callbacks: {"epochs": 2},
    "accumulating": lambda callbacks: {"epochs": 2, "accumulate_grad_batches": 2},
    "few": lambda callbacks: {"num_iters": 2, "eval_data": None},
    "stopping": lambda callbacks: {
        "epochs": 9,
        "callbacks": [callbacks.EarlyStopping("acc", patience=2, min_delta=0.2)],
    },
    "plateau": lambda callbacks: {
        "epochs": 8,
        "callbacks": [callbacks.ReduceLROnPlateau("loss", 0.5, 2, min_delta=5, cooldown=2)],
    },
}


@scenario(FITS, rtol=1e-3, atol=1e-5)
def fitting(paddle, make):
    rng, events = np.random.default_rng(1), []
    x, y = rng.normal(size=(10, 4)).astype("float32"), rng.integers(0, 3, (10, 1))
    data = paddle.io.TensorDataset([paddle.to_tensor(x), paddle.to_tensor(y)])
    net = paddle.nn.Linear(4, 3)
    net.weight.set_value(rng.normal(size=(4, 3)).astype("float32"))
    options = {"eval_data": data, "callbacks": []} | make(paddle.callbacks)
    rate = 0.1 if options["callbacks"] else paddle.optimizer.lr.ExponentialDecay(0.1, 0.9)
    optimizer = paddle.optimizer.Adam(rate, parameters=net.parameters())

    class Listener(paddle.callbacks.Callback):
        def on_train_batch_end(self, step, logs):
            events.append([step, logs["loss"], logs["acc"], logs["batch_size"], optimizer.get_lr()])

    options["callbacks"].append(Listener())
    model = paddle.Model(net)
    model.prepare(optimizer, paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    model.fit(data, batch_size=4, verbose=0, **options)
    if hasattr(options["callbacks"][0], "factor"):  # Paddle reports lower rates, but ignores them
        return [event[-1] for event in events]
    predictions = model.predict(data, 4, stack_outputs=True, verbose=0)
    return events, model.evaluate(data, 10, verbose=0), predictions, model.eval_batch([x], [y])


@scenario()
def counts(paddle):
    nn = paddle.nn
    net = nn.Sequential(
        *(nn.Conv2D(2, 4, 3, groups=2), nn.BatchNorm2D(4), nn.LeakyReLU(), nn.AvgPool2D(2)),
        *(nn.Conv2DTranspose(4, 6, 2, bias_attr=False), nn.AdaptiveAvgPool2D(2), nn.Tanh()),
        *(nn.Flatten(), nn.Linear(24, 3)),
    )

    def count(layer, inputs, output):
        layer.total_ops += 1000

    # Paddle's own count fails under NumPy 2.4, where int() refuses the shape [1].
    with mock.patch.object(paddle.Tensor, "__int__", lambda x: int(x.item())):
        total = paddle.flops(net, [2, 2, 12, 12], {nn.Tanh: count})
    return total, paddle.summary(net, (None, 2, 12, 12))
