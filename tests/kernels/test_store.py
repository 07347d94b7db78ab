"""A model's weights are held once, in the type that they are stored in."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import piragua
from piragua import inference, nn
from piragua._src.kernels.constants import Constant, Widened
from piragua._src.kernels.cpu import packing, winograd
from piragua._src.kernels.cpu.codes import pack_codes
from piragua._src.kernels.store import WeightStore
from piragua._src.kernels.views import View
from piragua.static import InputSpec


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.fixture
def served(tmp_path):
    """Save a network, and return a predictor of it with the bytes of its weights' file."""

    def serve(network, shape, dtype="float32", optimises=True):
        network.eval()
        piragua.jit.save(network, str(tmp_path / "m"), [InputSpec(shape, dtype, "x")])
        config = inference.Config(str(tmp_path / "m.json"), str(tmp_path / "m.pdiparams"))
        config.switch_ir_optim(optimises)
        return inference.create_predictor(config), (tmp_path / "m.pdiparams").stat().st_size

    return serve


def held_after(predictor, network, *inputs):
    for x in map(piragua.to_tensor, inputs):
        assert_allclose(predictor.run([x])[0].numpy(), network(x).numpy(), rtol=1e-3, atol=1e-3)
    return predictor._engine._store.nbytes


def normed(layer, channels):
    norm = nn.BatchNorm2D(channels)
    norm.weight.set_value(np.linspace(0.5, 2, channels, dtype="float32"))
    return nn.Sequential(layer, norm)


@pytest.mark.parametrize("optimises", [False, True])
def test_other_shapes_share_weights_with_batch_norm_folded_in(served, optimises):
    network = normed(nn.Conv2D(240, 240, 1), 240)
    predictor, size = served(network, [1, 240, 1, 1], optimises=optimises)
    inputs = [normal(*shape) for shape in ((1, 240, 1, 1), (1, 240, 5, 4), (2, 240, 1, 1))]
    assert held_after(predictor, network, *inputs) < 1.1 * size


def test_the_phases_of_a_transposed_convolution_take_its_weight_s_place(served):
    network = nn.Conv2DTranspose(48, 240, 4, stride=2, padding=1)
    predictor, size = served(network, [1, 48, 3, 3])
    assert held_after(predictor, network, normal(1, 48, 3, 3)) < 1.1 * size


class Levels(nn.Layer):
    def __init__(self, count):
        super().__init__()
        self.count, self.convolution = count, nn.Conv2D(64, 64, 3, padding=1)

    def forward(self, x):
        return sum(self.convolution(x + level) for level in range(self.count))


def test_the_uses_of_a_weight_share_its_transforms(served):
    held = []
    for network in (Levels(1), Levels(3)):
        predictor, _ = served(network, [1, 64, 24, 24])
        held.append(held_after(predictor, network, normal(1, 64, 24, 24)))
    assert held[1] < 1.01 * held[0]


def test_a_model_of_many_filters_keeps_no_transforms(served, monkeypatch):
    monkeypatch.setattr(winograd, "_MAX_KEPT_FILTER_BYTES", 1000)
    network = nn.Conv2D(48, 240, 3, padding=1)
    predictor, size = served(network, [1, 48, 24, 24])
    assert held_after(predictor, network, normal(1, 48, 24, 24)) < 1.1 * size


class Quantized(nn.Layer):
    def __init__(self, dtype, shape, scales, function):
        super().__init__()
        self.register_buffer("codes", piragua.to_tensor(normal(*shape) * 20).astype(dtype))
        self.register_buffer("scales", piragua.to_tensor(1 + normal(*scales) ** 2))
        self.function = function

    def forward(self, x):
        return self.function(x, self.codes.astype("float32") * self.scales / 127)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
@pytest.mark.parametrize(
    ("function", "shape", "scales", "x"),
    [
        (piragua.matmul, (200, 240), (240,), normal(3, 200)),
        (nn.functional.conv2d, (240, 32, 3, 3), (240, 1, 1, 1), normal(1, 32, 18, 18)),
        (nn.functional.embedding, (200, 240), (200, 1), np.array([[3, 199], [0, 3]])),
    ],
    ids=["matmul", "convolution", "lookup"],
)
def test_a_weight_keeps_the_type_that_it_is_stored_in(served, dtype, function, shape, scales, x):
    network = Quantized(dtype, shape, scales, function)
    predictor, size = served(network, x.shape, x.dtype.name)
    assert held_after(predictor, network, x) < 1.15 * size


def test_a_weight_that_the_store_lacks_is_never_read_from_another_file(served, tmp_path):
    network = normed(nn.Conv2D(64, 64, 1), 64)
    predictor, size = served(network, [1, 64, 2, 2])
    (tmp_path / "m.pdiparams").write_bytes(bytes(size + 1))
    held_after(predictor, network, normal(1, 64, 2, 2))
    with pytest.raises(ValueError, match="has changed"):
        predictor.run([piragua.to_tensor(normal(2, 64, 2, 2))])


def test_a_packed_form_replaces_its_original_without_the_collector():
    gc.disable()
    try:
        store, matrix = WeightStore(), normal(70, 64)
        original = matrix.copy()
        gone, constant = weakref.ref(original), Constant.of(original, store, "w")
        del original
        packing.pack(None, View.of_constant(constant), 0, 16)
        assert gone() is None
        assert store.nbytes == matrix.nbytes
        assert_array_equal(constant.array, matrix)
        del constant
        assert store.nbytes == 0
    finally:
        gc.enable()


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_words_for_a_dot_product_give_their_matrix_back(dtype):
    matrix = (normal(2, 3, 8, 21) * 30).astype(dtype)
    constant = Constant.of(matrix.copy())
    words = packing.pack_words(View.of_constant(constant), 1, 16)
    assert constant.store.nbytes == words.array().nbytes
    assert_array_equal(constant.array, matrix)


def test_parts_that_overlap_do_not_replace_the_whole():
    matrix = normal(8, 16)
    view = View.of_constant(Constant.of(matrix.copy()))
    for first in (0, 2):
        packing.pack(None, view.sliced(0, first, 5), 0, 16)
    assert_array_equal(view.array(), matrix)


def test_a_constant_is_pickled_in_the_form_that_it_is_held_in():
    codes = Constant.of((normal(128, 64) * 20).astype(np.int8))
    weight = Widened(codes, normal(1, 64))
    pack_codes(View.of_constant(weight), 0, 16)
    data = pickle.dumps(weight)
    assert len(data) < 1.2 * codes.size
    assert_array_equal(pickle.loads(data).array, weight.array)
