"""Small saved models, and a way to call the command line."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import piragua as paddle
from piragua._src.cli import commands
from piragua.static import InputSpec


class Cli:
    def __call__(self, *arguments, status=0):
        result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout if status == 0 else result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def error(self, *arguments, status=1):
        (line,) = self(*arguments, status=status).stderr.splitlines()
        assert line.startswith("Error: ")
        return line


@pytest.fixture
def cli():
    return Cli()


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = paddle.nn.Conv2D(3, 4, 1), paddle.nn.BatchNorm2D(4)
        self.head = paddle.nn.Linear(4, 5)

    def forward(self, image, shift):
        scores = self.head(self.norm(self.conv(image)).tanh().mean([2, 3])) + shift
        return scores, scores.astype("complex64").astype("int64")  # complex64 is interpreted


@pytest.fixture(scope="session")
def net():
    paddle.seed(0)
    layer = Net()
    layer.eval()
    return layer


@pytest.fixture(scope="session")
def model(net, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("model") / "net"
    specs = [InputSpec([None, 3, None, None], name="image"), InputSpec([5], name="shift")]
    paddle.jit.save(net, str(prefix), specs)
    return prefix


@pytest.fixture
def arrays():
    random = np.random.default_rng(0)
    return {"image": random.random((2, 3, 4, 6), "float32"), "shift": random.random(5, "float32")}


@pytest.fixture(scope="session")
def hostile():
    """A name that a terminal, Rich or a browser would act on."""
    return "[red]\x1b]0;x\x07\x9b\n</script><!--<img src=x onerror=alert(1)>$data\u202e"


@pytest.fixture(scope="session")
def looping(hostile, tmp_path_factory):
    """A model with a branch in a loop, whose input has a hostile name."""

    def halve(x):
        while x.sum() > 1:
            x = (x * 0.5).tanh() if x[0] > 0.5 else x - 0.25
        return x

    prefix = tmp_path_factory.mktemp("looping") / "model"
    paddle.jit.save(paddle.jit.to_static(halve), str(prefix), [InputSpec([4], name=hostile)])
    return prefix
