"""Training steps and small jobs, each written once for all frameworks.

Each takes a kit and a function that may compile, and returns a job that gives a number to check.
"""

import itertools
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from kits import PaddleKit, kit_for

Job = Callable[[], float]
SMALL_CALLS, TRIPS = 1000, 2000
HEADS, HEAD_WIDTH = 8, 64


def _training(
    kit: PaddleKit,
    network: Any,
    loss_of: Callable[..., Any],
    *batch: Any,
    max_norm: float | None = None,
) -> Job:
    update, clear = kit.optimizer(network, max_norm)

    def step() -> float:
        loss = loss_of(*batch)
        loss.backward()
        update()
        clear()
        return loss.item()

    return step


def _classifying(build: Callable, shape: tuple, classes: int, kit: PaddleKit, wrap: Any) -> Job:
    network = build(kit)

    def loss_of(x: Any, labels: Any) -> Any:
        return kit.functional.cross_entropy(network(x), labels)

    return _training(kit, network, wrap(loss_of), kit.normal(*shape), kit.labels(shape[0], classes))


def _in_bfloat16(model: Callable[..., Job], kit: PaddleKit, wrap: Any) -> Job:
    def mixed(function: Callable[..., Any]) -> Callable[..., Any]:
        wrapped = wrap(function)

        def call(*args: Any) -> Any:
            with kit.mixed_precision():
                return wrapped(*args)

        return call

    return model(kit, mixed)


def _layer(kit: PaddleKit, function: Callable[..., Any], *parts: Any) -> Any:
    """Return a layer that calls `function(x, *parts)`."""

    class Composed(kit.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.parts = kit.nn.Sequential(*parts)

        def forward(self, x: Any) -> Any:
            return function(x, *parts)

    return Composed()


def _unit(kit: PaddleKit, inputs: int, outputs: int, *options: int) -> Any:
    return kit.nn.Sequential(kit.conv(inputs, outputs, *options), kit.norm(outputs))


def _head(kit: PaddleKit, width: int, classes: int, axes: tuple[int, ...] = (2, 3)) -> Any:
    return _layer(kit, lambda x, last: last(x.mean(axes)), kit.linear(width, classes))


def _mlp(kit: PaddleKit) -> Any:
    return kit.nn.Sequential(kit.linear(784, 256), kit.nn.ReLU(), kit.linear(256, 10))


def convolutional_net(kit: PaddleKit) -> Any:
    """Return six convolutions with batch norm, with pooling after each two."""
    layers = []
    for number, pair in enumerate(itertools.pairwise((3, 32, 64, 128, 128, 256, 256))):
        layers += [_unit(kit, *pair, 3), kit.nn.ReLU(), *[kit.max_pool(2)] * (number % 2)]
    return kit.nn.Sequential(*layers, _head(kit, 256, 10))


def _transformer(kit: PaddleKit, dropout: float = 0.0) -> Any:
    layers = [kit.encoder_layer(256, 4, 1024, dropout) for _ in range(4)]
    return kit.nn.Sequential(*layers, _head(kit, 256, 10, (1,)))


def _resnet18(kit: PaddleKit) -> Any:
    nn, relu = kit.nn, kit.functional.relu
    layers = [_unit(kit, 3, 64, 7, 2), nn.ReLU(), kit.max_pool(3, 2, 1)]
    for inputs, width in itertools.pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512)):
        stride = width // inputs
        first, second = _unit(kit, inputs, width, 3, stride), _unit(kit, width, width, 3)
        short = _unit(kit, inputs, width, 1, stride) if stride > 1 else nn.Identity()
        main = nn.Sequential(first, nn.ReLU(), second)
        layers.append(_layer(kit, lambda x, main, short: relu(main(x) + short(x)), main, short))
    return nn.Sequential(*layers, _head(kit, 512, 1000))


def _mobilenet_v2(kit: PaddleKit) -> Any:
    nn, inputs = kit.nn, 32
    layers = [_unit(kit, 3, 32, 3, 2), nn.ReLU6()]
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for width, count, first_stride in stages:
        for stride in [first_stride, *[1] * (count - 1)]:
            wide = inputs if width == 16 else 6 * inputs
            parts = [_unit(kit, inputs, wide, 1), nn.ReLU6()] if wide > inputs else []
            parts += [_unit(kit, wide, wide, 3, stride, wide), nn.ReLU6()]
            main = nn.Sequential(*parts, _unit(kit, wide, width, 1))
            layers.append(_layer(kit, lambda x, f: x + f(x), main) if inputs == width else main)
            inputs = width
    return nn.Sequential(*layers, _unit(kit, 320, 1280, 1), nn.ReLU6(), _head(kit, 1280, 1000))


def _lstm(kit: PaddleKit) -> Any:
    recurrent = _layer(kit, lambda x, lstm: lstm(x)[0], kit.lstm(128, 256, 2))
    return kit.nn.Sequential(recurrent, _head(kit, 256, 10, (1,)))


def _physics(kit: PaddleKit, wrap: Any) -> Job:
    """Burgers' equation on 2,048 points, with four hidden layers of 64."""
    pairs = itertools.pairwise((2, 64, 64, 64, 64))
    hidden = [part for pair in pairs for part in (kit.linear(*pair), kit.nn.Tanh())]
    network = kit.nn.Sequential(*hidden, kit.linear(64, 1))

    def loss_of(points: Any) -> Any:
        u = network(points)
        slopes = kit.slope(u, points)
        bend = kit.slope(slopes[:, :1], points)[:, :1]
        residual = slopes[:, 1:] + u * slopes[:, :1] - 0.1 * bend
        return (residual * residual).mean() + ((u - points[:, :1]) ** 2).mean()

    return _training(kit, network, wrap(loss_of), kit.trainable(kit.normal(2048, 2)))


def _text(kit: PaddleKit, wrap: Any, dropout: float = 0.1) -> Job:
    """64 texts of 100 words, with 30,000 embeddings, two residual blocks, dropout and clipping."""
    nn, width = kit.nn, 128

    def block() -> Any:
        inner = kit.linear(width, 2 * width), nn.GELU(), nn.Dropout(dropout)
        last = kit.linear(2 * width, width), nn.Dropout(dropout)
        return _layer(kit, lambda x, f: x + f(x), nn.Sequential(nn.LayerNorm(width), *inner, *last))

    words = kit.embedding(30_000, width), nn.Dropout(dropout)
    network = nn.Sequential(*words, block(), block(), _head(kit, width, 10, (1,)))

    def loss_of(tokens: Any, labels: Any) -> Any:
        return kit.functional.cross_entropy(network(tokens), labels)

    batch = kit.labels((64, 100), 30_000), kit.labels(64, 10)
    return _training(kit, network, wrap(loss_of), *batch, max_norm=0.1)


def _messages(kit: PaddleKit, wrap: Any) -> Job:
    """Three rounds of weighted messages along 80,000 edges between 10,000 nodes."""
    nodes, edges, width = 10_000, 80_000, 64
    sources, targets = kit.labels(edges, nodes), kit.labels(edges, nodes)
    weights = kit.uniform(edges, 1) / 4

    def exchange(x: Any, own: Any, sent: Any) -> Any:
        messages = kit.rows(sent(x), sources) * weights
        received = kit.added_rows(kit.api.zeros_like(x), targets, messages)
        return kit.functional.relu(own(x) + received)

    rounds = [
        _layer(kit, exchange, kit.linear(width, width), kit.linear(width, width)) for _ in range(3)
    ]
    network = kit.nn.Sequential(*rounds, kit.linear(width, 16))

    def loss_of(x: Any, labels: Any) -> Any:
        return kit.functional.cross_entropy(network(x), labels)

    return _training(kit, network, wrap(loss_of), kit.normal(nodes, width), kit.labels(nodes, 16))


def _grouped_unit(kit: PaddleKit, inputs: int, outputs: int) -> Any:
    norm = kit.nn.GroupNorm(8, outputs)
    return _layer(
        kit, lambda x, f, g: kit.functional.silu(g(f(x))), kit.conv(inputs, outputs, 3), norm
    )


def _u_net(kit: PaddleKit, wrap: Any) -> Job:
    """Four images of 96×96 through four levels, with a class for each pixel."""

    def pair(inputs: int, width: int) -> Any:
        return kit.nn.Sequential(
            _grouped_unit(kit, inputs, width), _grouped_unit(kit, width, width)
        )

    def around(x: Any, down: Any, below: Any, up: Any) -> Any:
        skipped = down(x)
        inner = below(kit.functional.max_pool2d(skipped, 2))
        grown = kit.functional.interpolate(inner, scale_factor=2, mode="bilinear")
        return up(kit.concat([skipped, grown], 1))

    levels = pair(64, 128)
    for inputs, width in ((32, 64), (16, 32), (3, 16)):
        levels = _layer(kit, around, pair(inputs, width), levels, pair(3 * width, width))
    network = kit.nn.Sequential(levels, kit.conv(16, 8, 1))

    def loss_of(images: Any, labels: Any) -> Any:
        return kit.pixel_loss(network(images), labels)

    batch = kit.normal(4, 3, 96, 96), kit.labels((4, 96, 96), 8)
    return _training(kit, network, wrap(loss_of), *batch)


def _area(sides: Any) -> Any:
    return sides[..., 0] * sides[..., 1]


def _overlaps(api: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Return the intersection over the union of boxes, and that union."""
    sides = api.minimum(a[..., 2:], b[..., 2:]) - api.maximum(a[..., :2], b[..., :2])
    common = _area(sides.clip(0))
    union = _area(a[..., 2:] - a[..., :2]) + _area(b[..., 2:] - b[..., :2]) - common
    return common / union, union


def _detector(kit: PaddleKit, wrap: Any) -> Job:
    """A head on 8 maps of 40×40: anchors matched with 20 boxes, a focal loss and a GIoU loss."""
    api, classes, side = kit.api, 80, 40
    network = kit.nn.Sequential(_grouped_unit(kit, 32, 32), kit.conv(32, classes + 4, 1))
    cells = (np.indices((side, side)).reshape(2, -1).T.astype(np.float32) + 0.5) / side
    centres, anchors = kit.tensor(cells), kit.tensor(np.hstack([cells - 0.1, cells + 0.1]))

    def loss_of(features: Any, truth: Any, labels: Any) -> Any:
        outputs = kit.permuted(network(features), 0, 2, 3, 1).reshape([8, side * side, -1])
        logits, reach = outputs[..., :classes] - 4, 0.1 * api.exp(outputs[..., classes:])
        boxes = kit.concat([centres - reach[..., :2], centres + reach[..., 2:]], -1)

        fits, _ = _overlaps(api, anchors[None, :, None], truth[:, None])
        matched, is_object = fits.argmax(-1), fits.amax(-1) > 0.5
        wanted = kit.taken(labels, matched, 1)
        wanted = api.where(is_object, wanted, api.full_like(wanted, classes))
        targets = kit.one_hot(wanted, classes + 1)[..., :classes]

        chances = kit.functional.sigmoid(logits)
        missed = chances * (1 - targets) + (1 - chances) * targets
        entropy = kit.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        focal = (0.25 * targets + 0.75 * (1 - targets)) * missed**2 * entropy

        found, true = boxes[is_object], kit.taken(truth, matched[..., None], 1)[is_object]
        fit, union = _overlaps(api, found, true)
        hull = _area(
            api.maximum(found[:, 2:], true[:, 2:]) - api.minimum(found[:, :2], true[:, :2])
        )
        return focal.sum() / found.shape[0] + (1 - fit + (hull - union) / hull).mean()

    corners, extents = 0.7 * kit.uniform(8, 20, 2), 0.1 + 0.2 * kit.uniform(8, 20, 2)
    truth, labels = kit.concat([corners, corners + extents], -1), kit.labels((8, 20), classes)
    return _training(kit, network, wrap(loss_of), kit.normal(8, 32, side, side), truth, labels)


def _chain(kit: PaddleKit, wrap: Any) -> Job:
    api, inputs = kit.api, [kit.trainable(kit.normal(2048, 1024)) for _ in range(2)]

    def similarity(x: Any, y: Any) -> Any:
        a, b = kit.stanh(api.atan2(x, y)), api.fmax(x, y) + api.fmin(x, y)
        return kit.functional.cosine_similarity(a, b).sum()

    wrapped = wrap(similarity)  # Paddle cannot read a function with a local decorator

    def job() -> float:
        total = wrapped(*inputs)
        total.backward()
        corner = inputs[0].grad[0, 0].item()
        for x in inputs:
            kit.forget(x)
        return total.item() + corner

    return job


def _loop(kit: PaddleKit, wrap: Any) -> Job:
    def iterate(x: Any, count: Any, limit: Any) -> Any:
        while count < limit:
            x, count = x * 0.99 + 0.01, count + 1
        return x.sum()

    wrapped, inputs = wrap(iterate), (kit.normal(64), kit.tensor(0), kit.tensor(TRIPS))
    return lambda: wrapped(*inputs).item()


def _small_ops(is_taped: bool, kit: PaddleKit, wrap: Any) -> Job:
    x, y, tanh = kit.normal(8), kit.normal(8), kit.api.tanh
    x = kit.trainable(x) if is_taped else x

    def job() -> float:
        for _ in range(SMALL_CALLS // 5):
            result = tanh(x * y + x).sum() * 2.0
        return result.item()

    return job


PHYSICS = "Physics-informed net"
MODELS: dict[str, Callable[..., Job]] = {
    "MLP": partial(_classifying, _mlp, (64, 784), 10),
    "Six convolutions": partial(_classifying, convolutional_net, (64, 3, 32, 32), 10),
    "Transformer": partial(_classifying, _transformer, (8, 128, 256), 10),
    "ResNet-18": partial(_classifying, _resnet18, (8, 3, 224, 224), 1000),
    "MobileNetV2": partial(_classifying, _mobilenet_v2, (8, 3, 224, 224), 1000),
    "LSTM": partial(_classifying, _lstm, (32, 64, 128), 10),
    PHYSICS: _physics,
}
TEXT = "Embeddings, dropout and clipping"
# Much of their time lies outside matmuls and convolutions.
APPLIED: dict[str, Callable[..., Job]] = {
    TEXT: _text,
    "Message passing": _messages,
    "U-Net": _u_net,
    "A detector's loss": _detector,
}
CHAIN, LOOP = "Cosine similarity of a chain", f"`while` of {TRIPS:,} trips"
SMALL, SMALL_TAPED = f"{SMALL_CALLS:,} ops on 8 elements", "The same on the tape"
MIXED = {
    f"{name}, `amp` in bfloat16": partial(_in_bfloat16, MODELS[name])
    for name in ("Six convolutions", "Transformer")
}
DROPOUT = "Transformer with dropout"
NOISY = {TEXT, DROPOUT, *MIXED}  # each framework has its own masks and roundings
JOBS = MODELS | APPLIED | MIXED
JOBS |= {
    DROPOUT: partial(_classifying, partial(_transformer, dropout=0.1), (8, 128, 256), 10),
    CHAIN: _chain,
    LOOP: _loop,
    SMALL: partial(_small_ops, False),
    SMALL_TAPED: partial(_small_ops, True),
}


def prepare(name: str, package: str, is_compiled: bool, threads: int) -> Job:
    """Return one of `JOBS` on a framework."""
    kit = kit_for(package, threads)
    return JOBS[name](kit, kit.compiled if is_compiled else lambda function: function)


def attention(package: str, is_causal: bool, threads: int) -> Callable[[int], float]:
    """Return a function that runs attention over so many tokens, with its gradient."""
    kit = kit_for(package, threads)

    @cache
    def inputs(tokens: int) -> list[Any]:
        return [kit.normal(1, tokens, HEADS, HEAD_WIDTH) for _ in range(4)]

    def job(tokens: int) -> float:
        *operands, grad = inputs(tokens)
        kit.attention(*map(kit.trainable, operands), is_causal).backward(grad)
        check = sum(x.grad[0, tokens // 2].abs().sum().item() for x in operands)
        for x in operands:
            kit.forget(x)
        return check

    return job
