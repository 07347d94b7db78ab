"""Train a small convolutional net on handwritten digits, export it, and run the export."""

import argparse
import tempfile
import time

import numpy as np
from rich.progress import track
from sklearn.datasets import load_digits

import piragua as paddle
from piragua import nn

BATCH_SIZE = 64
TEST_SIZE = 360


def make_net():
    """Return a net from 8×8 images to a score for each digit."""
    return nn.Sequential(
        nn.Conv2D(1, 16, 3, padding=1),
        nn.BatchNorm2D(16),
        nn.ReLU(),
        nn.Conv2D(16, 32, 3, padding=1),
        nn.BatchNorm2D(32),
        nn.ReLU(),
        nn.MaxPool2D(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def train(net, images, labels, epochs):
    """Fit the net with Adam, in shuffled batches."""
    optimizer = paddle.optimizer.Adam(0.002, parameters=net.parameters())
    for _ in track(range(epochs), "Training"):
        for batch in np.array_split(np.random.permutation(len(images)), len(images) // BATCH_SIZE):
            scores = net(paddle.to_tensor(images[batch]))
            loss = nn.functional.cross_entropy(scores, paddle.to_tensor(labels[batch]))
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()


def export(net):
    """Save the net in Paddle's format, and return a predictor for the files."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/digits"
        paddle.jit.save(net, path, [paddle.static.InputSpec([None, 1, 8, 8], name="images")])
        config = paddle.inference.Config(f"{path}.json", f"{path}.pdiparams")
        return paddle.inference.create_predictor(config)


def predict(predictor, images):
    """Return the most likely digit for each image."""
    (scores,) = predictor.run([paddle.to_tensor(images)])
    return scores.numpy().argmax(axis=1)


def main():
    """Run it all, and print the accuracy and the times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    epochs = parser.parse_args().epochs
    paddle.seed(0)
    np.random.seed(0)

    digits = load_digits()
    order = np.random.permutation(len(digits.target))
    images = digits.images[order, None].astype("float32") / 16
    labels = digits.target[order].astype("int64")

    start = time.perf_counter()
    net = make_net()
    train(net, images[TEST_SIZE:], labels[TEST_SIZE:], epochs)
    print(f"Trained in {time.perf_counter() - start:.1f} s")

    predictor = export(net)
    predict(predictor, images[:TEST_SIZE])  # the first run compiles
    start = time.perf_counter()
    guesses = predict(predictor, images[:TEST_SIZE])
    print(f"The export read {TEST_SIZE} images in {1000 * (time.perf_counter() - start):.1f} ms")
    print(f"Test accuracy: {np.mean(guesses == labels[:TEST_SIZE]):.1%}")


if __name__ == "__main__":
    main()
