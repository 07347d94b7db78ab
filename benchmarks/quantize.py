"""Quantizes a model to int8 by calibration, for Paddle and as ONNX, in the peers' environment.

Paddle runs int8 only from the legacy format, so this needs `FLAGS_enable_pir_api=0`. paddle2onnx
converts no int8 op, so the same scales are put into both files here: one for each activation, and
one for each output channel of a weight.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import paddle
from export import save_onnx
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array
from paddle import static

# For each product: the slots of its activation and its weight, and the weight's output axis.
PRODUCTS = {
    "conv2d": ("Input", "Filter", 0),
    "depthwise_conv2d": ("Input", "Filter", 0),
    "matmul_v2": ("X", "Y", 1),
}
ONNX_AXES = {"Conv": 0, "MatMul": 1}
STEPS = 127


class Model:
    """A legacy model, whose weights are in the global scope."""

    def __init__(self, folder: str) -> None:
        self.executor = static.Executor(paddle.CPUPlace())
        loaded = static.load_inference_model(f"{folder}/model", self.executor)
        self.program, [self.source], self.results = loaded
        self.block = self.program.global_block()

    def products(self) -> list:
        """Return the ops that multiply by a weight."""
        ops = (op for op in self.block.ops if op.type in PRODUCTS)
        return [op for op in ops if self.block.var(*op.input(PRODUCTS[op.type][1])).persistable]

    def activations(self) -> list[str]:
        """Return what to quantize: what products read, and what convolutions and residuals give.

        An engine needs a scale for a convolution's result too, or it computes that one in floats.
        """
        readers = defaultdict(list)
        for op in self.block.ops:
            for name in op.input_arg_names:
                readers[name].append(op)

        def after(name: str, *kinds: str) -> str:
            for kind in kinds:
                if [op.type for op in readers[name]] == [kind]:
                    [name] = readers[name][0].output("Y" if kind == "batch_norm" else "Out")
            return name

        names = []
        for op in self.products():
            names += op.input(PRODUCTS[op.type][0])
            if op.type != "matmul_v2":
                names.append(after(*op.output("Output"), "elementwise_add", "batch_norm", "relu"))
        for op in self.block.ops:
            if op.type == "elementwise_add" and set(op.input_arg_names) <= set(names):
                names.append(after(*op.output("Out"), "relu"))
        return list(dict.fromkeys(names))

    def ranges(self, batches: np.ndarray) -> dict[str, float]:
        """Return the largest magnitude of each activation."""
        names, peaks = self.activations(), []
        for batch in batches:
            arrays = self.executor.run(self.program.clone(), {self.source: batch}, names)
            peaks.append([np.abs(array).max() for array in arrays])
        return dict(zip(names, np.max(peaks, axis=0).clip(1e-6).tolist(), strict=True))

    def interpose(self, name: str, kind: str, slots: dict, output: str, **attrs: object) -> str:
        """Put an op between a value and its readers, and return the op's result."""
        readers = [op for op in self.block.ops if name in op.input_arg_names]
        result = self.block.create_var(name=f"{name}.{kind}", dtype="float32")
        for op in readers:
            op._rename_input(name, result.name)
        place, inputs = self.block.ops.index(readers[0]), {"X": name, **slots}
        self.block._insert_op(
            place, type=kind, inputs=inputs, outputs={output: result}, attrs=attrs
        )
        return result.name

    def store(self, name: str, array: np.ndarray) -> str:
        """Give a weight, which may be a new one, this value."""
        variable = self.block.vars.get(name) or self.block.create_var(name=name, shape=array.shape)
        variable.persistable = True
        variable.desc.set_dtype(paddle.base.framework.convert_np_dtype_to_dtype_(array.dtype))
        static.global_scope().var(name).get_tensor().set(array, paddle.CPUPlace())
        return name

    def save(self, folder: str) -> None:
        """Write the program and the weights."""
        sources = [self.block.var(self.source)]
        static.save_inference_model(
            f"{folder}/model", sources, self.results, self.executor, program=self.program
        )


def _rounded(weight: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a weight as int8, and the largest magnitude of each output channel."""
    others = tuple(other for other in range(weight.ndim) if other != axis)
    peaks = np.abs(weight).max(others, keepdims=True).clip(1e-12)
    return np.rint(weight / peaks * STEPS).astype(np.int8), peaks.ravel()


def _save_for_paddle(model: Model, ranges: dict[str, float], folder: str) -> None:
    def convert(name: str, peaks: np.ndarray, axis: int, *kinds: str) -> None:
        slots = {
            "Scale": model.store(f"{name}@scale", peaks),
            "ZeroPoint": model.store(f"{name}@zero_point", np.zeros_like(peaks)),
        }
        for kind in kinds:
            name = model.interpose(name, kind, slots, "Y", quant_axis=axis, bit_length=8)

    for op in model.products():
        _, slot, axis = PRODUCTS[op.type]
        [name] = op.input(slot)
        integers, peaks = _rounded(np.array(static.global_scope().var(name).get_tensor()), axis)
        convert(model.store(name, integers), peaks, axis, "dequantize_linear")
    for name, peak in ranges.items():
        convert(name, np.float32([peak]), -1, "quantize_linear", "dequantize_linear")
    model.save(folder)


def _save_as_onnx(model: Model, ranges: dict[str, float], folder: str) -> None:
    for name, peak in ranges.items():  # an ELU carries each range through the converter
        model.interpose(name, "elu", {}, "Out", alpha=peak)
    with tempfile.TemporaryDirectory() as scratch:
        model.save(scratch)
        with paddle.pir_utils.IrGuard():
            save_onnx(scratch)
        # Engines expect norms and biases inside the convolutions. A scale for each channel makes
        # that the same quantized model.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = f"{scratch}/folded.onnx"
        onnxruntime.InferenceSession(
            f"{scratch}/model.onnx", options, disabled_optimizers=["MatMulAddFusion"]
        )
        converted = onnx.load(options.optimized_model_filepath)
    _insert_conversions(converted.graph)
    onnx.save(converted, f"{folder}/model.onnx")


def _insert_conversions(graph: onnx.GraphProto) -> None:
    weights, nodes = {weight.name: weight for weight in graph.initializer}, []
    rectified = set()

    def grid(name: str, peaks: np.ndarray, zero: np.ndarray) -> list[str]:
        arrays = {f"{name}.scale": np.float32(peaks / STEPS), f"{name}.zero": zero}
        graph.initializer.extend(map(from_array, arrays.values(), arrays))
        return list(arrays)

    for node in graph.node:
        keeps_sign = node.op_type in ("Elu", "MaxPool")
        if node.op_type == "Relu" or (keeps_sign and node.input[0] in rectified):
            rectified.update(node.output)
        if node.op_type == "Elu":
            [source], [name] = node.input, node.output
            # ONNX Runtime's x86 kernels take unsigned bytes, and absorb a ReLU only if zero is 0.
            zero = np.uint8(0 if source in rectified else 128)
            steps = grid(name, np.float32(node.attribute[0].f), zero)
            nodes.append(make_node("QuantizeLinear", [source, *steps], [f"{name}.bytes"]))
            nodes.append(make_node("DequantizeLinear", [f"{name}.bytes", *steps], [name]))
            continue
        if node.op_type in ONNX_AXES and node.input[1] in weights:
            name, axis = node.input[1], ONNX_AXES[node.op_type]
            integers, peaks = _rounded(to_array(weights[name]), axis)
            weights[name].CopyFrom(from_array(integers, name))
            steps = grid(name, peaks, np.zeros(len(peaks), np.int8))
            node.input[1] = f"{name}.floats"
            nodes.append(make_node("DequantizeLinear", [name, *steps], [node.input[1]], axis=axis))
        nodes.append(node)
    graph.ClearField("node")
    graph.ClearField("value_info")
    graph.node.extend(nodes)


def main(source: str, target: str) -> None:
    """Quantize the model in `source`, on the batches in `samples.npy` there."""
    paddle.enable_static()
    ranges = Model(source).ranges(np.load(Path(source, "samples.npy")))
    _save_as_onnx(Model(source), ranges, target)
    _save_for_paddle(Model(source), ranges, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
