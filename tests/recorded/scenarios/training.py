"""The losses of whole networks over twenty steps, eagerly and under `to_static`."""

import numpy as np

from tests.recorded.recording import scenario
from tests.recorded.scenarios._nets import normal, with_weights

STEPS = 20
MODES = {"eager": False, "to_static": True}


def losses_of(paddle, net, optimizer, batch_at, is_static):
    if is_static:
        net = paddle.jit.to_static(net, full_graph=True)
    losses = []
    for step in range(STEPS):
        loss = net(*map(paddle.to_tensor, batch_at(step)))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
    return losses


@scenario(MODES, rtol=1e-4, atol=1e-5)
def convolutions_with_batch_norm(paddle, is_static):
    nn = paddle.nn

    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2D(2, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU())
            self.block = nn.Sequential(nn.Conv2D(4, 4, 3, 1, 1, groups=2), nn.BatchNorm2D(4))
            self.head = nn.Sequential(nn.MaxPool2D(2), nn.Flatten(), nn.Linear(36, 3))

        def forward(self, images, labels):
            features = self.stem(images)
            return nn.functional.cross_entropy(self.head(features + self.block(features)), labels)

    def batch_at(step):
        labels = np.random.RandomState(step).randint(0, 3, 8).astype("int64")
        return normal(8, 2, 6, 6, seed=step) + normal(3, 2, 6, 6)[labels], labels

    net = with_weights(Net())
    optimizer = paddle.optimizer.Momentum(0.05, parameters=net.parameters(), weight_decay=1e-3)
    losses = losses_of(paddle, net, optimizer, batch_at, is_static)
    return losses, net.block[1]._mean, net.block[1]._variance


@scenario(MODES, rtol=1e-4)
def lstm_with_ctc(paddle, is_static):
    nn = paddle.nn

    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 6, num_layers=2, direction="bidirect", time_major=True)
            self.head, self.loss = nn.Linear(12, 4), nn.CTCLoss()

        def forward(self, frames, frame_counts, labels, label_counts):
            scores = self.head(self.lstm(frames, sequence_length=frame_counts)[0])
            return self.loss(scores, labels, frame_counts, label_counts)

    def batch_at(step):
        random = np.random.RandomState(step)
        counts = [random.randint(*span, 4).astype("int64") for span in [(3, 6), (1, 3)]]
        labels = random.randint(1, 4, (4, 2)).astype("int32")
        return normal(5, 4, 3, seed=step), counts[0], labels, counts[1]

    net = with_weights(Net())
    optimizer = paddle.optimizer.Adam(0.02, parameters=net.parameters())
    return losses_of(paddle, net, optimizer, batch_at, is_static)


@scenario(MODES, rtol=1e-4)
def transformer(paddle, is_static):
    nn = paddle.nn

    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(7, 8), nn.Embedding(5, 8)
            self.body, self.head = nn.Transformer(8, 2, 2, 1, 16, dropout=0.0), nn.Linear(8, 7)

        def forward(self, source, target):
            seen = (source != 0).unsqueeze([1, 2])
            order = self.body.generate_square_subsequent_mask(4)
            x, y = self.words(source) + self.places.weight, self.words(target[:, :-1])
            scores = self.head(self.body(x, y, seen, order, seen))
            return nn.functional.cross_entropy(scores, target[:, 1:], ignore_index=0)

    def batch_at(step):
        source = np.random.RandomState(step).randint(1, 7, (6, 5)).astype("int64")
        source[::2, -1] = 0
        return source, source[:, ::-1].copy()

    net, clip = with_weights(Net()), nn.ClipGradByGlobalNorm(1.0)
    optimizer = paddle.optimizer.AdamW(0.02, parameters=net.parameters(), grad_clip=clip)
    return losses_of(paddle, net, optimizer, batch_at, is_static)
