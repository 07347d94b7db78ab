"""Writes a Program as an ONNX file."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper

from piragua._src.core import dtypes, sizes
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Array, Tensor
from piragua._src.dispatch.tracer import trace
from piragua._src.formats.files import replacing
from piragua._src.formats.model import Model
from piragua._src.formats.onnx import opsets
from piragua._src.formats.onnx.element_types import ELEMENT_TYPES
from piragua._src.formats.onnx.graphs import GraphBuilder
from piragua._src.formats.onnx.lowering import lowered, needed_opset
from piragua._src.ir.program import Program
from piragua._src.ops.checks import assuming
from piragua._src.runtime.interpreter import Interpreter

MAX_MESSAGE = (1 << 31) - (1 << 20)  # bytes: protobuf's limit, less room for the weights' headers
_MIN_EXTERNAL = 1 << 10  # bytes; shape inference must be able to read the small constants
_ALIGNMENT = 1 << 12  # so that a runtime can map the external data


def program_for(model: Model, shapes: Mapping[str, Shape]) -> Program:
    """Return the Program of a model, with all its unknown sizes, for inputs like `shapes`.

    They matter where a size decides the rank of a result. The Program then refuses unlike inputs.
    """
    metas = model.input_metas()
    conditions, program = model.version(list(metas.values()), shapes)
    if not conditions.results:
        return program

    def checked(*tensors: Tensor) -> list[Tensor]:
        found = {name: x.meta.shape for name, x in zip(metas, tensors, strict=True)}
        slack = functools.reduce(sizes.minimum, conditions.slacks(found))
        message = "the model was converted for other shapes"
        return Interpreter(program)(*(assuming(x, slack, message) for x in tensors))

    return trace(checked, metas, [name for name, _ in model.outputs])


def save_onnx(
    program: Program,
    path: str | os.PathLike[str],
    opset: int | None = None,
    may_upgrade: bool = True,
) -> int:
    """Write the file, and return the version of its operator set.

    That is `opset`, unless the model needs a later one and `may_upgrade`. Weights that do not fit
    into the file go to one beside it, with `.data` added to its name.
    """
    asked = opsets.DEFAULT if opset is None else opset
    if isinstance(asked, bool) or not isinstance(asked, int) or not 1 <= asked <= opsets.newest():
        raise ValueError(f"the opset must be an integer up to {opsets.newest()}, not {opset!r}")
    version = max(asked, opsets.OLDEST)
    nodes = lowered(program, version)
    while needed_opset(nodes) > version:
        version = needed_opset(nodes)
        nodes = lowered(program, version)
    if version != asked:
        reason = f"the model needs opset {version}, not {asked}"
        if not may_upgrade:
            raise NotImplementedError(f"cannot convert the model to ONNX: {reason}")
        warnings.warn(f"{reason}, and is written with that", stacklevel=3)
    builder = GraphBuilder(nodes)
    imports = [helper.make_opsetid("", version)]
    model = helper.make_model_gen_version(
        builder.build(), opset_imports=imports, producer_name="piragua"
    )
    _write(model, builder.weights, Path(path))
    return version


def _write(model: onnx.ModelProto, weights: Mapping[str, Array], path: Path) -> None:
    is_large = model.ByteSize() + sum(x.nbytes for x in weights.values()) > MAX_MESSAGE
    data_path = path.with_name(f"{path.name}.data")
    with replacing(*[data_path] * is_large, path) as streams:
        for name, array in weights.items():
            element = ELEMENT_TYPES[dtypes.as_dtype(array.dtype)]
            tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=element)
            if is_large and array.nbytes >= _MIN_EXTERNAL:
                _write_outside(tensor, array, streams[0], data_path.name)
            else:
                tensor.raw_data = array.tobytes()
        streams[-1].write(model.SerializeToString())


def _write_outside(tensor: onnx.TensorProto, array: Array, stream: BinaryIO, name: str) -> None:
    stream.write(bytes(-stream.tell() % _ALIGNMENT))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", name), ("offset", stream.tell()), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    stream.write(np.ravel(array).view(np.uint8).data)
