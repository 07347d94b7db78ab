"""Writes models with real Paddle. `models.py` runs this in the peers' environment."""

import json
import sys
import tempfile
from pathlib import Path

import onnx
import paddle
import paddle2onnx
from engines import paddle_files
from networks import NETWORKS


def save_network(folder: str, name: str, dtype: str, *sizes: str) -> None:
    """Save a network with seeded random weights, for inputs of these sizes and any batch."""
    if not paddle.get_flags("FLAGS_enable_pir_api")["FLAGS_enable_pir_api"]:
        _restore_legacy_ops()
    paddle.seed(0)
    shape = [int(size) for size in sizes[1:]]
    network = (NETWORKS.get(name) or getattr(paddle.vision.models, name))()
    for layer in network.sublayers():
        if isinstance(layer, paddle.nn.BatchNorm2D):
            layer.weight.set_value(paddle.uniform(layer.weight.shape, min=0.25, max=0.75))
            layer.bias.set_value(paddle.uniform(layer.bias.shape, min=-0.25, max=0.25))
            layer._momentum = 0.0
    # One batch in training mode sets the norms' statistics. Without them activations overflow or
    # become subnormal, which makes both the timing and the check of outputs meaningless.
    if dtype == "float32":
        with paddle.no_grad():
            network(paddle.randn([4, *shape]))
    network.eval()
    paddle.jit.save(network, f"{folder}/model", [paddle.static.InputSpec([None, *shape], dtype)])


def _restore_legacy_ops() -> None:
    """Paddle 3.3 can no longer add a Transformer's `matmul` and `gelu` to a legacy program."""

    def append(kind: str, inputs: dict, **attrs: object) -> object:
        block = inputs["X"].block
        result = block.create_var(dtype="float32")
        block.append_op(type=kind, inputs=inputs, outputs={"Out": result}, attrs=attrs)
        return result

    def matmul(x: object, y: object, transpose_y: bool = False) -> object:
        return append("matmul_v2", {"X": x, "Y": y}, trans_y=transpose_y)

    paddle.matmul = paddle.nn.layer.transformer.tensor.matmul = matmul
    paddle.nn.functional.gelu = lambda x: append("gelu", {"X": x})


def save_onnx(folder: str) -> None:
    """Convert the folder's model, leaving its optimisation to the engine that runs it."""
    program, weights = paddle_files(Path(folder))
    with tempfile.TemporaryDirectory() as scratch:
        if program.endswith(".pdmodel"):
            program, weights = _translate(Path(folder), Path(scratch))
        readable = Path(scratch, "readable.json")
        content = json.loads(Path(program).read_text(), object_hook=_narrow_scales)
        readable.write_text(json.dumps(content))
        target = f"{folder}/model.onnx"
        paddle2onnx.export(str(readable), weights, target, opset_version=17, optimize_tool=None)
    model = onnx.load(target)
    _widen_scalars(model)
    onnx.save(model, target)


def _translate(source: Path, target: Path) -> tuple[str, str]:
    """Save a legacy model in the JSON format, and return its files."""
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.pir_utils.OldIrGuard():
        legacy, _, _ = paddle.static.load_inference_model(str(source / "model"), executor)
    program = paddle.pir.translate_to_pir(legacy.desc)
    paddle2onnx.load_parameter(program)
    paddle2onnx.save_program(program, str(target / "model"))
    return paddle_files(target)


def _narrow_scales(node: dict) -> dict:
    """Paddle 3.3 writes the scales of a resize as float64, and paddle2onnx reads only float32."""
    if node.get("N") == "scale" and node["AT"]["#"] == "0.a_array":
        for scale in node["AT"]["D"]:
            scale["#"] = "0.a_f32"
    return node


def _widen_scalars(model: onnx.ModelProto) -> None:
    """paddle2onnx joins a legacy model's 0-d sizes with 1-d ones, which Concat does not allow."""
    values = onnx.shape_inference.infer_shapes(model).graph.value_info
    types = {value.name: value.type.tensor_type for value in values}
    scalars = {
        name for name, kind in types.items() if kind.HasField("shape") and not kind.shape.dim
    }
    nodes = [onnx.helper.make_node("Constant", [], ["first_axis"], value_ints=[0])]
    for node in model.graph.node:
        for index, name in enumerate(node.input):
            if node.op_type == "Concat" and name in scalars:
                node.input[index] = widened = f"{node.output[0]}.widened.{index}"
                nodes.append(onnx.helper.make_node("Unsqueeze", [name, "first_axis"], [widened]))
        nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)


if __name__ == "__main__":
    {"network": save_network, "onnx": save_onnx}[sys.argv[1]](*sys.argv[2:])
