import copy
import pickle

import numpy as np
import pytest

import piragua as paddle
from piragua import nn
from piragua.utils import unique_name


class MyNet2D(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 2)
        self.again = self.first
        self.scale = self.create_parameter([1])
        self.register_buffer("steps", paddle.zeros([1], "int64"))
        self.scratch = paddle.ones([1])

    def forward(self, x, shift=0):
        return self.first(x) * self.scale + shift


def test_automatic_names():
    with unique_name.guard():
        nets = [MyNet2D(), MyNet2D()]
        names = [parameter.name for parameter in nets[1].parameters()]
        assert names == ["my_net2d_1.w_0", "linear_1.w_0", "linear_1.b_0"]
        assert copy.deepcopy(nets[0]).scale.name == "my_net2d_0.w_0_deepcopy_0"
        with pytest.raises(ValueError, match="is taken"):
            nn.Linear(1, 1, "linear_0.w_0")


def test_members():
    net = MyNet2D()
    shared = ["first.weight", "first.bias", "again.weight", "again.bias"]
    assert list(net.state_dict()) == ["scale", "steps", *shared]
    assert [name for name, _ in net.named_buffers()] == ["steps", "scratch"]
    assert len(net.parameters(recurse=False)) == len(net.sublayers()) == 1
    assert net.get_parameter("again.bias") is net.first.bias
    with pytest.raises(TypeError, match="takes a Parameter"):
        net.scale = paddle.ones([1])
    net.scratch, net.again = nn.Parameter(paddle.ones([1])), None
    del net.steps
    assert list(net.state_dict()) == ["scale", "scratch", *shared[:2]]
    assert not hasattr(net, "steps")


def test_set_state_dict_skips_what_does_not_fit_and_is_all_or_nothing():
    layer = nn.Linear(2, 2)
    with pytest.warns(UserWarning, match="shape"):
        keys = layer.set_state_dict({"weight": np.eye(3), "bias": np.float32([1, 2]), "other": 0})
    assert keys == (["weight"], ["weight", "other"]) and layer.bias.tolist() == [1, 2]
    with pytest.raises(TypeError, match="bias is float64"):
        layer.set_state_dict({"weight": paddle.zeros([2, 2]), "bias": np.zeros(2)})
    assert layer.weight.abs().sum() > 0
    with pytest.raises(RuntimeError, match="Unexpected"):
        layer.load_state_dict({**layer.state_dict(), "other": 0})


def test_hooks():
    net, x, calls = MyNet2D(), paddle.zeros([1, 2]), []
    net.register_forward_pre_hook(lambda _, args, kwargs: (args, {"shift": 1}), with_kwargs=True)
    doubling = net.register_forward_post_hook(lambda _, args, y: y * 2)
    net.register_forward_post_hook(lambda _, args, y: y + 1, prepend=True)
    net.register_forward_post_hook(lambda _, args, y: calls.append(y), always_call=True)
    assert net(x).tolist() == [[4, 4]]
    doubling.remove()
    assert net(x).tolist() == [[2, 2]]
    with pytest.raises(ValueError):
        net(paddle.zeros([1, 3]))
    assert len(calls) == 3 and calls[-1] is None


def test_conversion_keeps_the_objects_and_the_integers():
    net = MyNet2D()
    scale = net.scale
    net(paddle.ones([1, 2])).sum().backward()
    net.to("cpu", "float64")(paddle.ones([1, 2], "float64")).sum().backward()
    assert net.scale is scale and scale.dtype == scale.grad.dtype == paddle.float64
    assert net.steps.dtype == paddle.int64


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(duplicate):
    layer = nn.Linear(2, 2)
    layer(paddle.ones([1, 2])).sum().backward()
    twin = duplicate(layer)
    twin.bias.set_value(np.float32([1, 1]))
    twin(paddle.ones([1, 2])).sum().backward()
    assert isinstance(twin.bias, nn.Parameter) and twin.bias.grad is not None
    assert layer.bias.tolist() == [0, 0] and layer.bias.grad.tolist() == [1, 1]


def test_containers():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.LayerList([a, b])
    layers.insert(-1, c)
    del layers[0]
    assert dict(layers.named_children()) == {"0": c, "1": b} and list(layers[::-1]) == [b, c]
    chain = nn.Sequential(("cut", a), ("squash", b))
    chain[-1] = c
    assert chain["squash"] is c and chain(paddle.to_tensor(-1.0)).item() == 0.5
    assert repr(chain) == "Sequential(\n  (cut): ReLU()\n  (squash): Sigmoid()\n)"
    table = nn.LayerDict([("a", a), ("b", b)])
    assert table.pop("a") is a and list(table) == ["b"]
    weight = nn.Parameter(paddle.ones([1]))
    assert nn.ParameterList([weight])[-1] is nn.ParameterDict({"w": weight})["w"] is weight
    with pytest.raises(IndexError, match="out of range"):
        layers[2]


def test_a_layer_loaded_from_another_has_its_own_gradients():
    source, layer = nn.Linear(2, 2), nn.Linear(2, 2, bias_attr=paddle.ParamAttr(trainable=False))
    layer.set_state_dict(source.state_dict())
    layer(paddle.ones([1, 2])).sum().backward()
    assert source.weight.grad is None and layer.weight.grad is not None
    assert not layer.bias.trainable


def test_each_shard_is_a_whole_weight():
    net = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1D(3))
    shards = net.sharded_state_dict("net.")
    assert list(shards) == list(net.state_dict(structured_name_prefix="net."))
    shard = shards["net.0.weight"]
    assert shard.local_tensor is net[0].weight
    assert (shard.key, shard.global_shape, shard.global_offset) == ("net.0.weight", (2, 3), (0, 0))


def test_load_state_dict_refuses_to_assign():
    layer = nn.Linear(1, 1)
    with pytest.raises(NotImplementedError, match="assign"):
        layer.load_state_dict(layer.state_dict(), assign=True)
