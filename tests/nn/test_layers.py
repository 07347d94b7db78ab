import copy
import inspect
import pickle

import numpy as np
import pytest

import piragua
from piragua import nn
from piragua._src.autograd.engine import gradients
from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch.tracer import trace
from piragua._src.nn.layers.stateless import Stateless
from piragua._src.runtime.interpreter import Interpreter
from piragua.nn import functional
from tests.ops.harness import assert_close

REQUIRED = {
    "kernel_size": 2,
    "kernel_sizes": 2,
    "output_size": 2,
    "padding": 1,
    "value": 1.5,
    "groups": 2,
    "norm_type": 2,
    "size": 3,
    "upscale_factor": 2,
    "downscale_factor": 2,
    "axis": 1,
    "shape": [2, 2],
}
NEED_MORE = ("UnPool", "Fold", "Upsampl", "Cosine", "Pairwise", "Fractional", "Loss")
STATELESS = sorted(
    {kind for kind in vars(nn).values() if inspect.isclass(kind) and issubclass(kind, Stateless)},
    key=str,
)


def normal(*shape):
    return piragua.to_tensor(np.random.default_rng(0).normal(size=shape), "float32")


@pytest.mark.parametrize(
    "kind", [kind for kind in STATELESS if not any(part in kind.__name__ for part in NEED_MORE)]
)
def test_every_option_reaches_the_function(kind):
    parameters = inspect.signature(kind).parameters
    layer = kind(*[REQUIRED[key] for key, p in parameters.items() if p.default is p.empty]).eval()
    passed = {"padding" if key == "pad" else key for key in layer._options()}
    assert set(parameters) - {"name"} <= passed
    x = normal(2, 4, *[4] * {"1D": 1, "3D": 3}.get(kind.__name__[-2:], 2))
    assert_close(pickle.loads(pickle.dumps(layer))(input=x), layer(x))


@pytest.mark.parametrize(
    ("layer", "text"),
    [
        (nn.ReLU("a"), "ReLU(name=a)"),
        (nn.MaxPool2D(2), "MaxPool2D(kernel_size=2, stride=None, padding=0)"),
        (nn.Dropout(0.1), "Dropout(p=0.1, axis=None, mode=upscale_in_train, inplace=False)"),
        (nn.PixelShuffle(2), "PixelShuffle(upscale_factor=2)"),
        (nn.PixelShuffle(2, "NHWC"), "PixelShuffle(upscale_factor=2, data_format=NHWC)"),
        (nn.ZeroPad1D(1), "ZeroPad1D(padding=[1, 1], mode=constant, value=0.0, data_format=NCL)"),
        (nn.Linear(2, 3), "Linear(in_features=2, out_features=3, dtype=float32)"),
        (nn.Conv1D(2, 4, 3, 2), "Conv1D(2, 4, kernel_size=[3], stride=[2], data_format=NCL)"),
        (nn.BatchNorm2D(3), "BatchNorm2D(num_features=3, momentum=0.9, epsilon=1e-05)"),
    ],
)
def test_reprs_are_paddles(layer, text):
    assert repr(layer) == text


def test_an_option_is_one_value_under_all_its_names():
    layer = nn.Hardshrink(lambd=1.0)
    layer._threshold = 2.0
    assert (layer.lambd, layer.threshold, copy.deepcopy(layer).threshold) == (2, 2, 2)
    assert layer(piragua.to_tensor([1.5, 3.0])).tolist() == [0, 3]
    with pytest.raises(ValueError, match="same option"):
        nn.Hardshrink(lambd=1, threshold=2)
    with pytest.raises(TypeError, match=r"MaxPool2D: .*kernel_size"):
        nn.MaxPool2D()


def test_an_option_can_be_a_tensor_and_a_subclass_is_ordinary():
    class Twice(nn.Upsample):
        label: str

        def __init__(self):
            super().__init__(size=piragua.to_tensor([4, 6]), mode="BILINEAR")

    assert Twice()(normal(1, 1, 2, 3)).shape == [1, 1, 4, 6]


def test_parameters_have_paddles_keys_names_and_shapes():
    def described(layer):
        items = layer.state_dict().items()
        return [(key, p.name.removeprefix(layer.full_name()), p.shape) for key, p in items]

    assert described(nn.Conv2DTranspose(4, 6, 3, groups=2)) == [
        ("weight", ".w_0", [4, 3, 3, 3]),
        ("bias", ".b_0", [6]),
    ]
    assert described(nn.BatchNorm1D(2))[2:] == [("_mean", ".w_1", [2]), ("_variance", ".w_2", [2])]
    assert described(nn.InstanceNorm2D(2))[0] == ("scale", ".w_0", [2])
    assert described(nn.LayerNorm([2, 3], bias=False)) == [("weight", ".w_0", [6])]
    assert described(nn.PReLU(3)) == [("_weight", ".w_0", [3])]
    assert described(nn.Bilinear(2, 3, 4))[1] == ("bias", ".b_0", [1, 4])
    assert [key for key, *_ in described(nn.SpectralNorm([2, 3]))] == ["weight_u", "weight_v"]


def test_a_convolution_starts_with_the_spread_of_its_whole_fan_in():
    piragua.seed(0)
    assert nn.Conv2D(32, 64, 3, groups=2).weight.numpy().std() == pytest.approx(1 / 12, rel=0.05)


@pytest.mark.parametrize(
    ("mode", "name"), [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
)
def test_padding_modes_of_a_convolution(mode, name):
    layer, x = nn.Conv1D(2, 3, 3, padding=2, padding_mode=mode, data_format="NLC"), normal(1, 5, 2)
    padded = piragua.to_tensor(np.pad(x.numpy(), [(0, 0), (2, 2), (0, 0)], name))
    assert_close(layer(x), functional.conv1d(padded, layer.weight, data_format="NLC"))


@pytest.mark.parametrize(
    ("error", "make"),
    [
        (ValueError, lambda: nn.Conv2D(3, 4, 1, groups=2)),
        (ValueError, lambda: nn.Conv2D(3, 4, 1, padding="full")),
        (TypeError, lambda: nn.Conv2D(3, 4, 1, padding=[1, 2], padding_mode="reflect")),
        (ValueError, lambda: nn.Embedding(3, 2, padding_idx=3)),
        (ValueError, lambda: nn.ChannelShuffle(0)),
        (ValueError, lambda: nn.BatchNorm(2, act="none")),
        (ValueError, lambda: nn.BatchNorm2D(2)(normal(2, 2))),
    ],
)
def test_bad_options_are_refused(error, make):
    with pytest.raises(error):
        make()


def test_batch_norm_tracks_the_biased_variance_only_in_training():
    layer, x = nn.BatchNorm1D(2, momentum=0.75), piragua.to_tensor([[1.0, 0], [5, 2]])
    layer(x)
    layer.eval()(x)
    assert (layer._mean.tolist(), layer._variance.tolist()) == ([0.75, 0.25], [1.75, 1])


@pytest.mark.parametrize("count", [0, 1])
def test_batch_norm_passes_a_batch_with_no_spread(count):
    layer, x = nn.BatchNorm1D(2), normal(count, 2)
    assert_close(layer(x), x)
    assert (layer._mean.tolist(), layer._variance.tolist()) == ([0, 0], [1, 1])


def test_converting_to_sync_batch_norm_keeps_the_state():
    model, x = nn.Sequential(nn.BatchNorm1D(2, bias_attr=False)), normal(4, 2)
    model(x)
    before = model.eval()(x)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert isinstance(model[0], nn.SyncBatchNorm)
    assert_close(model(x), before)


def test_the_padding_row_of_an_embedding_is_zero_and_gets_no_gradient():
    layer = nn.Embedding(3, 2, padding_idx=-1)
    layer(piragua.to_tensor([0, 2, 0])).sum().backward()
    assert layer.weight[2].tolist() == [0, 0]
    assert layer.weight.grad.tolist() == [[2, 2], [0, 0], [0, 0]]


def test_the_first_of_equal_maxima_collects_the_gradient_of_each_window():
    x = piragua.to_tensor([[[1.0, 2, 2, 0]]], stop_gradient=False)
    nn.MaxPool1D(2, 1)(x).sum().backward()
    assert x.grad.tolist() == [[[0, 2, 1, 0]]]


def test_a_window_past_the_end_has_no_place_and_no_gradient():
    x = piragua.to_tensor([[[1.0, 2, 3]]], stop_gradient=False)
    peaks, places = nn.MaxPool1D(2, 3, return_mask=True, ceil_mode=True)(x)
    peaks.sum().backward()
    assert (places.tolist(), x.grad.tolist()) == ([[[1, -1]]], [[[0, 1, 0]]])


def test_unpooling_undoes_pooling_and_refuses_other_places():
    peaks, places = nn.MaxPool1D(2, return_mask=True)(piragua.to_tensor([[[1.0, 2, 4, 3, 9]]]))
    assert nn.MaxUnPool1D(2)(peaks, places, [5]).tolist() == [[[0, 2, 4, 0, 0]]]
    for wrong in (places + 2, -places):
        with pytest.raises(ValueError, match="below 4"):
            nn.MaxUnPool1D(2)(peaks, wrong)


def test_a_lp_pool_of_zeros_has_a_finite_gradient():
    x = piragua.to_tensor([[[0.0, 0, 3, 4]]], stop_gradient=False)
    nn.LPPool1D(2, 2)(x).sum().backward()
    assert_close(x.grad, [[[0, 0, 0.6, 0.8]]])


def test_a_grid_that_is_not_finite_reads_zeros():
    grid = piragua.to_tensor([[[[np.nan, 0], [np.inf, 0], [1e30, 0]]]], "float32")
    assert functional.grid_sample(normal(1, 1, 2, 2), grid).tolist() == [[[[0, 0, 0]]]]


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2D(4, 2, 3, 2, "SAME"),
        nn.Conv2D(4, 2, 3, 2, 1, padding_mode="reflect"),
        nn.Conv2DTranspose(4, 2, 3, 2, 1, 1),
        nn.MaxPool2D(3, 2, 1, ceil_mode=True),
        nn.AvgPool2D(3, 2, "SAME"),
        nn.LPPool2D(2, 3, 2, ceil_mode=True),
        nn.AdaptiveMaxPool2D([2, None]),
        nn.FractionalMaxPool2D(3, random_u=0.4),
        nn.BatchNorm2D(4),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2D(4),
        nn.LocalResponseNorm(3),
        nn.Upsample(scale_factor=1.3, mode="bicubic"),
        nn.UpsamplingBilinear2D([3, 9]),
        nn.PixelShuffle(2),
        nn.Unfold(2, strides=2, paddings=1),
        lambda x: functional.interpolate(x, [2, 3], mode="bilinear", antialias=True),
        lambda x: functional.grid_sample(
            x, x.transpose([0, 2, 3, 1])[..., :2], "bilinear", "reflection"
        ),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_one_program_serves_every_image_size_with_gradients(layer):
    def forward_and_backward(x):
        x.stop_gradient = False
        result = layer(x)
        return [result, *gradients([(result * result).sum()], [x], [None])]

    program = trace(forward_and_backward, {"x": Meta((-1, 4, -1, -1), dtypes.float32)})
    for shape in [(2, 4, 5, 8), (1, 4, 10, 7)]:
        expected = forward_and_backward(normal(*shape))
        for result, wanted in zip(Interpreter(program)(normal(*shape)), expected, strict=True):
            assert_close(result, wanted)


@pytest.mark.parametrize(("scale", "length", "count"), [(0.7, 90, 62), (0.7, 10, 7), (1 / 3, 9, 3)])
def test_a_scaled_size_is_rounded_alike_whether_it_is_known_or_not(scale, length, count):
    layer, x = nn.Upsample(scale_factor=scale, mode="linear"), normal(1, 1, length)
    program = trace(lambda x: [layer(x)], {"x": Meta((1, 1, -1), dtypes.float32)})
    assert layer(x).shape == Interpreter(program)(x)[0].shape == [1, 1, count]


def test_group_norm_takes_the_weight_before_epsilon_too():
    x, weight, bias = normal(2, 4, 3), normal(4), normal(4) + 1
    wanted = functional.group_norm(x, 2, 1.0, weight, bias).numpy()
    assert_close(functional.group_norm(x, 2, weight, bias, 1), wanted)
    assert_close(functional.group_norm(x, 2, weight, bias, eps=1.0), wanted)
    assert_close(functional.group_norm(x, 2, weight, bias=bias, eps=1.0), wanted)
    assert_close(functional.group_norm(x, 2, None, None, 1.0), functional.group_norm(x, 2, 1.0))
