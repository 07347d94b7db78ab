import numpy as np
import scipy.special

import piragua
from piragua._src.ops.nn.normalization import moments, spectral_norm
from piragua.nn import functional
from tests.ops.cases.convolution import in_any_format
from tests.ops.harness import Call, OpCase, Raises, normal, ones, uniform


def standardized(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def per_channel(values, x):
    return np.reshape(values, (-1, *[1] * (x.ndim - 2)))


def layer_norm(x, shape, weight=1, bias=0):
    rows = standardized(x.reshape(-1, np.prod(shape)), 1)
    return (rows * np.ravel(weight) + np.ravel(bias)).reshape(x.shape)


@in_any_format
def group_norm(x, groups, epsilon=1e-5, weight=1, bias=0):
    unit = standardized(x.reshape(len(x), groups, -1), 2, epsilon).reshape(x.shape)
    return unit * per_channel(weight, x) + per_channel(bias, x)


MEAN, VARIANCE = np.array([0.5, -1, 2]), np.array([0.25, 1, 4])


def batch_norm(x, *args, **kwargs):
    """Bring the statistics along, since they take no gradient and training writes to them."""
    mean, variance = (piragua.to_tensor(values, x.dtype) for values in (MEAN, VARIANCE))
    return functional.batch_norm(x, mean, variance, *args, **kwargs)


@in_any_format
def batch_norm_reference(x, weight=1, bias=0, training=False, use_global_stats=None):
    if training and not use_global_stats:
        unit = standardized(x, (0, *range(2, x.ndim)))
    else:
        unit = (x - per_channel(MEAN, x)) / np.sqrt(per_channel(VARIANCE, x) + 1e-5)
    return unit * per_channel(weight, x) + per_channel(bias, x)


@in_any_format
def local_response_norm(x, size, alpha):
    starts = np.arange(x.shape[1]) - size // 2
    sums = np.stack([(x[:, max(start, 0) : start + size] ** 2).sum(1) for start in starts], 1)
    return x / (1 + alpha * sums / size) ** 0.75


def normalize(x, p=2, axis=1):
    return x / np.maximum(np.linalg.norm(x, p, axis, True), 1e-12)


def largest_singular_value_is_one(weight):
    u, v = (piragua.ones([n], weight.dtype) for n in (2, 6))
    return spectral_norm(weight, u, v, 1, 12, 1e-12)


ROWS = [
    Call(normal(3, 5)),
    Call(normal(2, 3, 2), axis=1),
    Call(normal(0, 2)),
    Call(np.array([[3, -np.inf, 3], [0, -100, -1000.0]])),
]

CASES = [
    OpCase(functional.softmax, lambda x, axis=-1: scipy.special.softmax(x, axis), ROWS),
    OpCase(functional.log_softmax, lambda x, axis=-1: scipy.special.log_softmax(x, axis), ROWS),
    OpCase(
        moments,
        lambda x, axes: (x.mean(axes, keepdims=True), x.var(axes, keepdims=True)),
        [Call(normal(2, 3, 4), (0, 2)), Call(normal(5), (0,))],
    ),
    OpCase(
        functional.layer_norm,
        layer_norm,
        [
            Call(normal(2, 3, 4), [3, 4], normal(3, 4), normal(12)),
            Call(normal(3, 5), 5),
            Call(normal(0, 2), 2),
        ],
        errors=[
            Raises(ValueError, "normalized_shape", ones((2, 3)), 2),
            Raises(ValueError, "scale", ones((2, 3)), 3, ones(2)),
        ],
    ),
    OpCase(
        batch_norm,
        batch_norm_reference,
        [
            Call(normal(4, 3), normal(3), normal(3), True),
            Call(normal(2, 2, 2, 3), training=True, data_format="NHWC"),
            Call(normal(2, 3, 2), normal(3), normal(3)),
            Call(normal(2, 3, 2), training=True, use_global_stats=True),
        ],
        errors=[Raises(ValueError, "running_mean", ones((2, 2)))],
    ),
    OpCase(
        functional.group_norm,
        group_norm,
        [
            Call(normal(2, 4, 3), 2, 1e-3, normal(4), normal(4)),
            Call(normal(2, 2, 2, 6), 3, data_format="NHWC"),
        ],
        errors=[Raises(ValueError, "groups", ones((2, 3)), 2)],
    ),
    OpCase(
        functional.instance_norm,
        in_any_format(lambda x, **affine: group_norm(x, x.shape[1], **affine)),
        [
            Call(normal(2, 3, 4), weight=normal(3), bias=normal(3)),
            Call(normal(1, 2, 3, 2), data_format="NHWC"),
        ],
    ),
    OpCase(
        functional.rms_norm,
        lambda x, _, weight: x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weight,
        [Call(normal(2, 5), [5], normal(5))],
    ),
    OpCase(
        functional.local_response_norm,
        local_response_norm,
        [Call(normal(2, 5, 2), 3, 0.5), Call(normal(1, 2, 2, 5), 4, 2.0, data_format="NHWC")],
        errors=[Raises(ValueError, "3 axes", ones((2, 3)), 2)],
    ),
    OpCase(
        functional.normalize,
        normalize,
        [Call(normal(2, 5)), Call(normal(3, 2), 1, 0), Call(np.zeros((1, 2)))],
        smooth_where=lambda x, *options: x != 0,
    ),
    OpCase(
        largest_singular_value_is_one,
        lambda weight: weight / np.linalg.norm(weight.swapaxes(0, 1).reshape(2, 6), 2),
        [Call(uniform(3, 2, 2, low=1))],
        gradients=1,
    ),
]
