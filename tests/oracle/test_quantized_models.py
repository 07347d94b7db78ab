"""Real Paddle runs the quantized models that we save."""

import piragua as paddle
from piragua._src.ops.quantized import quantize_linear
from piragua.quantization import QAT, QuantConfig
from piragua.quantization.quanters import FakeQuanterWithAbsMaxObserver
from tests.oracle.test_saved_models import faults_in_paddle
from tests.recorded.scenarios.quantization import small_net


def test_paddle_runs_a_model_trained_with_quanters(tmp_path):
    (net, batches), fake = small_net(paddle), FakeQuanterWithAbsMaxObserver()
    method = QAT(QuantConfig(fake, fake))
    net, samples = method.quantize(net), []
    net(batches[0])
    for name, model in (("fake", net.eval()), ("converted", method.convert(net))):
        spec = paddle.static.InputSpec([None, 1, 3, 3], name="x")
        paddle.jit.save(model, str(tmp_path / name), [spec])
        samples.append((tmp_path / name, {"x": batches[1].numpy()}, [model(batches[1]).numpy()]))
    faults = faults_in_paddle(samples, ["plain"])
    # Paddle 3.3.1 loads and runs the second, but its `dequantize_linear` quantizes.
    assert list(faults) == [(tmp_path / "converted", "plain")]
    assert "Not equal to tolerance" in faults[tmp_path / "converted", "plain"]


def test_paddle_runs_quantize_linear_on_its_own(tmp_path):
    x, scale = paddle.to_tensor([0.3, -2.0]), paddle.to_tensor([1.5])

    def steps(x):
        return quantize_linear(x, scale, -1, 127, 0)

    paddle.jit.save(steps, tmp_path / "m", [paddle.static.InputSpec([None], name="x")])
    assert faults_in_paddle([(tmp_path / "m", {"x": x.numpy()}, [steps(x).numpy()])]) == {}
