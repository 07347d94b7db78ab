"""A user's script, for mypy and pyright to check. Each line that ignores an error must have one."""

# pyright: reportUnnecessaryTypeIgnoreComment=error, reportMissingModuleSource=false

from typing_extensions import assert_type

import piragua as paddle


class Net(paddle.nn.Layer):
    """Submodules need no import statement."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = paddle.nn.LayerNorm(3, eps=1e-3)

    @paddle.no_grad()
    def score(self, x: paddle.Tensor) -> float:
        """A decorator keeps the signature."""
        return float(paddle.nn.functional.relu(x).sum())


x = paddle.to_tensor([[1.0, 2.0, 3.0]])
assert_type(paddle.tanh(x) + 1, paddle.Tensor)
assert_type(paddle.sum(x, dim=1), paddle.Tensor)
assert_type(paddle.abs_(x), paddle.Tensor)
assert_type(x.reshape(1, 1, 3).transpose([2, 1, 0]).mean(dim=0).add_(x)[0], paddle.Tensor)
assert_type(x.shape, paddle.Size)
assert_type(x.numpy().ndim, int)
assert_type(Net().score(x), float)
assert_type(
    paddle.inference.create_predictor(paddle.inference.Config()), paddle.inference.Predictor
)
assert_type(paddle.vision.transforms.Resize(8), paddle.vision.transforms.Resize)
schedule = paddle.optimizer.lr.StepDecay(0.1, 10)
paddle.save(paddle.optimizer.Adam(schedule, parameters=Net().parameters()).state_dict(), "a.pdopt")

paddle.tanhh(x)  # type: ignore
x.reshap([3])  # type: ignore
x.sum(axes=1)  # type: ignore
paddle.nn.Linear(3, 4, bias_atr=False)  # type: ignore
length: int = x.sum()  # type: ignore
