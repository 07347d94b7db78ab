"""A user's program, for PyInstaller to bundle. It trains a layer, and runs its export."""

import multiprocessing
import sys
import tempfile

import numpy as np

import piragua

piragua.install_as_paddle()

import paddle  # noqa: E402


def main() -> None:
    """Fit a line, and compare the predictor with it."""
    x = np.random.default_rng(0).standard_normal((64, 4), np.float32)
    y = x.sum(1, keepdims=True)
    samples = paddle.io.TensorDataset([paddle.to_tensor(x), paddle.to_tensor(y)])
    loader = paddle.io.DataLoader(samples, batch_size=8, num_workers=1, persistent_workers=True)
    layer = paddle.nn.Linear(4, 1)
    optimizer = paddle.optimizer.SGD(0.1, parameters=layer.parameters())
    for _ in range(20):
        for inputs, labels in loader:
            paddle.nn.functional.mse_loss(layer(inputs), labels).backward()
            optimizer.step()
            optimizer.clear_grad()
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(layer, f"{folder}/line", [paddle.static.InputSpec([None, 4])])
        config = paddle.inference.Config(f"{folder}/line.json", f"{folder}/line.pdiparams")
        (result,) = paddle.inference.create_predictor(config).run([paddle.to_tensor(x)])
    np.testing.assert_allclose(result.numpy(), y, atol=1e-3)
    print(f"trained and predicted in {sys.executable}")


if __name__ == "__main__":
    multiprocessing.freeze_support()
    main()
