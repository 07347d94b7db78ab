"""`onnx.export`, and what the files hold."""

import numpy as np
import onnx
import pytest

import piragua as paddle
from piragua import nn
from piragua._src.formats.onnx import saving
from piragua._src.formats.onnx.checking import Session
from piragua._src.ops import quantized
from piragua._src.ops.detection.suppression import multiclass_nms
from piragua.nn import functional
from piragua.static import InputSpec

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


class Exported:
    def __init__(self, folder, layer, *specs, **options):
        specs = [x if isinstance(x, InputSpec) else InputSpec(x) for x in specs]
        paddle.onnx.export(layer, folder / "model", specs, **options)
        self.layer, self.path = layer, folder / "model.onnx"
        self.model = onnx.load(self.path)
        self.kinds = [node.op_type for node in self.model.graph.node]

    def run(self, *arrays):
        names = [x.name for x in self.model.graph.input]
        return Session(self.path, 1)(dict(zip(names, arrays, strict=True)))

    def check(self, *arrays):
        expected = paddle.utils.flatten(self.layer(*map(paddle.to_tensor, arrays)))
        for found, right in zip(self.run(*arrays), expected, strict=True):
            np.testing.assert_allclose(found, right.numpy(), 1e-4, 1e-5, strict=True)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(3, 4, 3, 2, "SAME"), nn.BatchNorm2D(4), nn.GELU())
        self.stem[0].bias.set_value(normal(4))
        self.norm, self.head, self.dropout = nn.LayerNorm(4), nn.Linear(4, 5), nn.Dropout()

    def forward(self, image, shift):
        tokens = self.norm(self.stem(image).flatten(2).transpose([0, 2, 1]))
        return functional.softmax(self.head(self.dropout(tokens).mean(1)) + shift), tokens


SPECS = InputSpec([None, 3, None, None], name="image"), InputSpec([5], name="a_shift")


def test_a_file_has_the_fused_ops_the_names_and_the_unknown_sizes(tmp_path):
    file = Exported(tmp_path, Net(), *SPECS)
    assert file.layer.training
    file.layer.eval()
    fused = {"Conv", "BatchNormalization", "Gelu", "LayerNormalization", "Gemm", "Softmax"}
    assert fused <= set(file.kinds)
    assert len(file.model.graph.node[file.kinds.index("Conv")].input) == 3
    assert [x.name for x in file.model.graph.input] == ["image", "a_shift"]
    for shape in ((1, 3, 6, 5), (2, 3, 9, 8)):
        file.check(normal(*shape), normal(5))


@pytest.mark.parametrize("opset", [14, 17, 23])
def test_an_earlier_opset_gets_the_parts_of_what_it_lacks(tmp_path, opset):
    file = Exported(tmp_path, Net().eval(), *SPECS, opset_version=opset)
    assert file.model.opset_import[0].version == opset
    assert ("LayerNormalization" in file.kinds, "Gelu" in file.kinds) == (opset >= 17, opset >= 20)
    file.check(normal(2, 3, 5, 4), normal(5))


def test_the_opset_rises_to_what_the_model_needs(tmp_path):
    spec = InputSpec([3], "int32")
    with pytest.warns(UserWarning, match="needs opset 18, not 11"):
        Exported(tmp_path, lambda x: x & 6, spec, opset_version=11).check(np.int32([3, -1, 4]))
    with pytest.raises(NotImplementedError, match="needs opset 18, not 15"):
        Exported(tmp_path, lambda x: x & 6, spec, opset_version=15, auto_upgrade_opset=False)


def test_one_error_lists_all_that_the_results_need_and_nothing_is_written(tmp_path):
    def function(x):
        paddle.i0(x)
        return paddle.lgamma(x) + paddle.linalg.cholesky(x)

    with pytest.raises(NotImplementedError, match=r"these ops: cholesky, lgamma$"):
        Exported(tmp_path, function, [2, 2])
    with pytest.raises(NotImplementedError, match="deploy_backend"):
        Exported(tmp_path, function, [2, 2], deploy_backend="rknn")
    assert not list(tmp_path.iterdir())


def test_loops_branches_and_arrays(tmp_path):
    def function(x, count):
        rows, number = [], paddle.zeros([], "int64")
        while number < count:
            x = x * 2 if x.sum() > 0 else x + 1
            rows.append(x)
            number += 1
        return paddle.stack(rows), x

    file = Exported(tmp_path, function, [None], InputSpec([], "int64"))
    assert "Loop" in file.kinds
    file.check(np.float32([-3, 1]), np.array(4))
    file.check(np.float32([1, 2, 3]), np.array(1))


@pytest.mark.parametrize(
    ("kind", "name"), [(nn.LSTM, "LSTM"), (nn.GRU, "GRU"), (nn.SimpleRNN, "RNN")]
)
def test_a_recurrent_layer_is_one_node_for_each_direction(tmp_path, kind, name):
    class Encoder(nn.Layer):
        def __init__(self):
            super().__init__()
            self.layer = kind(3, 4, direction="bidirect")

        def forward(self, x, lengths):
            return self.layer(x, sequence_length=lengths)

    file = Exported(tmp_path, Encoder().eval(), [None, None, 3], InputSpec([None], "int64"))
    assert file.kinds.count(name) == 2
    file.check(normal(3, 5, 3), np.array([5, 0, 2]))


@pytest.mark.parametrize("eta", [1.0, 0.9])
def test_suppression(tmp_path, eta):
    def function(boxes, scores):
        return multiclass_nms(boxes, scores, 0.1, 12, 20, 0.6 if eta < 1 else 0.2, True, eta, 1)

    file = Exported(tmp_path, function, [None, None, 4], [None, 3, None])
    corners = normal(2, 40, 2)
    boxes = np.concatenate([corners, corners + 1 + abs(normal(2, 40, 2))], 2)
    file.check(boxes, normal(2, 3, 40))
    file.check(boxes[:1, :9], normal(1, 3, 9) - 9)  # nothing is found
    boxes[:, ::2, 2:] = boxes[:, ::2, :2] = 0  # boxes without area hide each other
    file.check(boxes, normal(2, 3, 40))


@pytest.mark.parametrize("round_type", [quantized.TIES_TO_EVEN, quantized.TIES_AWAY])
def test_a_quantized_model_stores_int8_and_rounds_alike(tmp_path, round_type):
    weight, scales = paddle.to_tensor(normal(8, 2)), paddle.to_tensor([2.0, 3.0])
    scale = paddle.to_tensor([127.0])

    def function(x):
        x = quantized.fake_quantize(x, scale, -1, 127, round_type)
        return x, x @ quantized.fake_quantize(weight, scales, 1, 127, round_type)

    file = Exported(tmp_path, function, [None, 8])
    assert file.kinds == ["Clip"] * round_type + [
        "QuantizeLinear",
        *["DequantizeLinear"] * 2,
        "MatMul",
    ]
    (stored,) = (x for x in file.model.graph.initializer if x.dims == [8, 2])
    assert stored.data_type == onnx.TensorProto.INT8
    file.check(np.float32([[0.5, 1.5, -2.5, 126.5, 300, -300, 0.49, -7.2]]))


def test_weights_that_do_not_fit_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_MESSAGE", 1 << 12)
    file = Exported(tmp_path, nn.Sequential(nn.Linear(30, 50), nn.Linear(50, 20)), [None, 30])
    assert file.path.stat().st_size < 1 << 12 < (tmp_path / "model.onnx.data").stat().st_size
    file.check(normal(2, 30))


def test_a_shape_that_would_change_a_rank_fails_in_the_run(tmp_path):
    file = Exported(tmp_path, lambda x: x.squeeze() * 2, [None, 3])
    file.check(normal(2, 3))
    with pytest.raises(ValueError, match="cannot run"):
        file.run(normal(1, 3))


def test_a_model_may_compute_a_gradient(tmp_path):
    def slope(x):
        x = x.detach()
        x.stop_gradient = False
        return paddle.grad((x * x.sin()).sum(), x)[0]

    Exported(tmp_path, slope, [None]).check(normal(3))


def test_random_numbers_differ_between_draws(tmp_path):
    file = Exported(tmp_path, lambda x: (x + paddle.rand([99]), x + paddle.rand([99])), [1])
    first, second = file.run(np.float32([2]))
    assert (first != second).any() and first.min() >= 2 and first.max() <= 3 and first.std() > 0.1
