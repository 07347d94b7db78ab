"""What needs no Paddle. `tests/oracle` compares every family with it."""

import copy
import io

import numpy as np
import pytest

import piragua
from piragua._src.vision.models import published
from piragua.vision import models


def test_pretrained_weights_are_fetched_and_loaded(site, monkeypatch):
    state, file = models.squeezenet1_1(num_classes=2).state_dict(), io.BytesIO()
    piragua.save(state, file)
    md5sum = site.publish("s.pdparams", file.getvalue())
    monkeypatch.setattr(published, "WEIGHTS", {"squeezenet1_1": (site.url, "s", md5sum)})
    for key, value in models.squeezenet1_1(True, num_classes=2).state_dict().items():
        np.testing.assert_array_equal(value.numpy(), state[key].numpy())
    with pytest.raises(AssertionError, match=r"no weights .* mobilenet_v2 at scale 0\.5"):
        models.mobilenet_v2(True, 0.5)


def test_layers_can_be_replaced_and_added():
    model, x = copy.deepcopy(models.LeNet()), piragua.ones([2, 1, 28, 28])
    model.fc, model.unused = piragua.nn.Identity(), piragua.nn.Linear(1, 1)
    np.testing.assert_array_equal(model(x).numpy(), model.features(x).flatten(1).numpy())


def test_a_model_is_exported_for_any_batch(tmp_path):
    model, x = models.LeNet(), piragua.randn([2, 1, 28, 28])
    model.eval()
    piragua.jit.save(model, str(tmp_path / "m"), [piragua.static.InputSpec([None, 1, 28, 28])])
    loaded = piragua.jit.load(str(tmp_path / "m"))
    np.testing.assert_allclose(loaded(x).numpy(), model(x).numpy(), rtol=1e-3, atol=1e-4)


def test_resnet18_has_the_published_size():
    with piragua.LazyGuard():
        model = models.resnet18()
    assert sum(np.prod(x.shape) for x in model.parameters() if x.trainable) == 11_689_512


def test_deformable_layer_at_rest_is_a_convolution():
    layer, x = piragua.vision.ops.DeformConv2D(2, 3, 3, padding=1), piragua.randn([1, 2, 4, 5])
    plain = piragua.nn.functional.conv2d(x, layer.weight, layer.bias, padding=1)
    np.testing.assert_allclose(
        layer(x, piragua.zeros([1, 18, 4, 5])).numpy(), plain.numpy(), atol=1e-5
    )
