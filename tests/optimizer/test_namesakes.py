"""Parameters that have one name each have their own state."""

import copy

import numpy as np
import pytest

import piragua as paddle
from piragua import nn


def layers_of(names, width, dtype):
    layers = nn.LayerList()
    for name, features in zip(names, (2, width), strict=True):
        start = nn.initializer.Constant(len(layers) + 1)
        layers.append(nn.Linear(features, features, start, bias_attr=False).to(dtype=dtype))
        layers[-1].weight.name = name
    return layers


def optimizer_of(layers, has_groups=False):
    groups = [{"params": layer.parameters()} for layer in layers]
    given = groups if has_groups else layers.parameters()
    return paddle.optimizer.AdamW(0.1, parameters=given, multi_precision=True)


def step(layers, optimizer):
    first, second = (layer.weight.astype("float32") for layer in layers)
    (first.square().sum() - 3 * second.sum()).backward()
    optimizer.step()
    optimizer.clear_grad()
    return [layer.weight.astype("float32").numpy() for layer in layers]


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize(("width", "dtype"), [(2, "float32"), (1, "float32"), (3, "bfloat16")])
def test_they_train_and_resume_as_others_do(width, dtype, has_groups):
    distinct, alike = layers_of("ab", width, dtype), layers_of("aa", width, dtype)
    reference, optimizer = optimizer_of(distinct, has_groups), optimizer_of(alike, has_groups)
    for _ in range(2):
        np.testing.assert_equal(step(alike, optimizer), step(distinct, reference))
    resumed = optimizer_of(alike, has_groups)
    resumed.set_state_dict(copy.deepcopy(optimizer.state_dict()))
    np.testing.assert_equal(step(alike, resumed), step(distinct, reference))


def test_each_has_its_own_shards():
    layers = layers_of("aa", 3, "float32")
    step(layers, optimizer := optimizer_of(layers))
    shards = optimizer.sharded_state_dict(layers.sharded_state_dict())
    assert [shards[f"{n}.weight.moment1_0"].local_tensor.shape for n in "01"] == [[2, 2], [3, 3]]
