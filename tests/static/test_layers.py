import numpy as np
import pytest
from numpy.testing import assert_allclose

import piragua
from piragua import static
from piragua.nn.initializer import Constant
from piragua.static import nn

X = np.random.default_rng(0).normal(size=(2, 4, 3, 3)).astype("float32")
ONE = Constant(1.0)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (lambda x: nn.fc([x, x], 1, 2, ONE, ONE), 2 * X.sum((2, 3))[..., None] + 1),
        (lambda x: nn.fc(x, 1, -1, ONE, False, "relu"), X.sum(3, keepdims=True).clip(0)),
        (lambda x: nn.conv2d(x, 1, 3, param_attr=ONE), X.sum((1, 2, 3), keepdims=True)),
        (lambda x: nn.conv3d(x[:, None], 1, 1, param_attr=ONE, use_cudnn=False), X[:, None]),
        (
            lambda x: nn.conv2d_transpose(x, 1, output_size=6, stride=2, param_attr=ONE),
            X.sum(1, keepdims=True).repeat(2, 2).repeat(2, 3),
        ),
        (lambda x: nn.conv3d_transpose(x[:, None], 1, None, 1, param_attr=ONE), X[:, None]),
        (nn.instance_norm, standardized(X, (2, 3))),
        (lambda x: nn.group_norm(x, 1), standardized(X, (1, 2, 3))),
        (nn.batch_norm, standardized(X, (0, 2, 3))),
        (lambda x: nn.layer_norm(x, begin_norm_axis=2, bias_attr=ONE), standardized(X, (2, 3)) + 1),
        *(
            (lambda x, mode=mode: nn.prelu(x, mode), np.where(X > 0, X, X / 4))
            for mode in ("all", "channel", "element")
        ),
        (
            lambda x: nn.bilinear_tensor_product(x[:, 0, 0], x[:, :, 1, 1], 1, param_attr=ONE),
            (X[:, 0, 0].sum(1) * X[:, :, 1, 1].sum(1))[:, None],
        ),
        (lambda x: nn.spectral_norm(x[0, :, 0], 1, 60), X[0, :, 0] / np.linalg.norm(X[0, :, 0], 2)),
    ],
)
def test_layers(run, layer, expected):
    (found,) = run(layer(static.data("x", [None, 4, 3, 3])), x=X)
    assert_allclose(found, expected, atol=1e-4, strict=True)


def test_parameters_have_paddles_names(main):
    nn.batch_norm(nn.fc(static.data("x", [None, 4]), 2, name="a"), name="n")
    names = [parameter.name for parameter in main.all_parameters()]
    assert names == ["a.w_0", "a.b_0", "n.w_0", "n.b_0", "n.w_1", "n.w_2"]
    with pytest.raises(ValueError, match="a parameter cannot have the shape"):
        nn.fc(static.data("y", [2, None]), 2)


def test_nce_with_one_possible_noise_class(run):
    x, label = static.data("x", [None, 2]), static.data("label", [None, 1], "int64")
    options = {"sampler": "custom_dist", "custom_dist": [1e-9, 1], "num_neg_samples": 2}
    (found,) = run(nn.nce(x, label, 2, param_attr=ONE, **options), x=[[0, 0]], label=[[1]])
    assert_allclose(found, [[-(np.log(0.5 / 2.5) + 2 * np.log(2 / 2.5)) / 3]], 1e-5)


def test_metrics(run):
    scores, label = static.data("scores", [None, 2]), static.data("label", [None, 1], "int64")
    metrics = [static.accuracy(scores, label, k) for k in (1, 2)] + [static.auc(scores, label)[0]]
    chances = np.float32([0.1, 0.4, 0.35, 0.8])
    found = run(*metrics, scores=np.stack([1 - chances, chances], 1), label=[[0], [0], [1], [1]])
    assert_allclose(found, [0.75, 1, 0.75])


def test_functions_with_their_own_gradients(run):
    x, calls = static.data("x", [None, 3]), []
    x.stop_gradient = False
    y = static.py_func(np.tanh, x, x * 0, lambda y, grad: grad * (1 - y * y), x)
    static.py_func(calls.append, y, None)
    z = nn.static_pylayer(piragua.floor, [x], lambda grad: grad * 5)
    fed = X[0, 0]
    found = run(y, *static.gradients(y, x), z, *static.gradients(z, x), x=fed)
    expected = [np.tanh(fed), 1 - np.tanh(fed) ** 2, np.floor(fed), np.full((3, 3), 5)]
    assert_allclose([*found, *calls], [*expected, np.tanh(fed)], atol=1e-6)


def test_print(run, capsys):
    static.Print(static.data("x", [3], "int64"), first_n=2, message="look", summarize=2)
    for _ in range(3):
        run(x=[7, 8, 9])
    text = capsys.readouterr().out
    assert text.count("Variable: x\n  - message: look") == text.count("data: [7 8]") == 2


def test_a_normalised_weight_starts_as_its_direction(main, run):
    attr = static.WeightNormParamAttr(1, "w", Constant(2.0))
    y = nn.fc(static.data("x", [None, 4]), 3, weight_attr=attr, bias_attr=False)
    assert_allclose(main.state_dict()["w_g"].numpy(), [[4, 4, 4]])
    main.set_state_dict({"w_g": np.float32([[4, 2, 0]])})
    assert_allclose(run(y, x=[[1, 1, 1, 1]])[0], [[8, 4, 0]])


def test_deform_conv2d_without_offsets_is_a_convolution(main):
    x, ones = piragua.static.data("x", [1, 2, 3, 3]), piragua.nn.initializer.Constant(1.0)
    y = piragua.static.nn.deform_conv2d(
        x, piragua.zeros([1, 8, 2, 2]), None, 3, 2, weight_attr=ones
    )
    (found,) = piragua.static.Executor().run(
        feed={"x": np.ones((1, 2, 3, 3), "f4")}, fetch_list=[y]
    )
    np.testing.assert_array_equal(found, np.full((1, 3, 2, 2), 8))
