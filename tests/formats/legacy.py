"""Builds ProgramDesc files for tests."""

import io

import numpy as np

from piragua._src.core.dtypes import as_dtype
from piragua._src.dispatch import wrap
from piragua._src.formats import load_program, schema
from piragua._src.formats.records import DTYPE_CODES
from piragua._src.formats.weights import write_weights
from piragua._src.runtime.interpreter import Interpreter

FIELDS = {bool: ("b", "bools"), int: ("i", "ints"), float: ("f", "floats"), str: ("s", "strings")}


class Legacy:
    """A model. In `op`, capitalised keywords are slots, and `to` holds the output slots."""

    def __init__(self, version=2006002):
        self.desc = schema.message_class("ProgramDesc")()
        self.desc.version.version = version
        self.block = self.desc.blocks.add(idx=0, parent_idx=-1)
        self.weights, self.feeds, self.fetches = {}, 0, 0

    def declare(self, name, shape=(), dtype="float32", kind=7, lod_level=0, **flags):
        var = self.block.vars.add(name=name, **flags)
        var.type.type, var.type.dense_tensor.lod_level = kind, lod_level
        var.type.dense_tensor.tensor.data_type = DTYPE_CODES[as_dtype(dtype)]
        var.type.dense_tensor.tensor.dims.extend(shape)

    def feed(self, name, shape, dtype="float32", lod_level=0):
        self.declare(name, shape, dtype, lod_level=lod_level)
        self.op("feed", name, X="feed", col=self.feeds)
        self.feeds += 1

    def weight(self, name, array):
        self.declare(name, array.shape, array.dtype, persistable=True)
        self.weights[name] = wrap(array)

    def fetch(self, *names):
        for name in names:
            self.op("fetch", "fetch", X=name, col=self.fetches)
            self.fetches += 1
        return self

    def op(self, kind, to, /, **given):
        op = self.block.ops.add(type=kind)
        for slot, names in (to if isinstance(to, dict) else {"Out": to}).items():
            op.outputs.add(parameter=slot, arguments=np.ravel(names).tolist())
        for name, value in given.items():
            if name[0].isupper():
                op.inputs.add(parameter=name, arguments=np.ravel(value).tolist())
                continue
            is_list = isinstance(value, list)
            field = FIELDS[type(value[0] if is_list else value)][is_list]
            stored = np.char.encode(value).tolist() if field.startswith("s") else value
            op.attrs.add(name=name, type=schema.ATTRIBUTE_FIELDS.index(field), **{field: stored})

    def open_block(self, kind, **given):
        """Add an op with a sub-block, go into that, and return the block that is left."""
        outer, number = self.block, len(self.desc.blocks)
        self.op(kind, {}, sub_block=number, **given)
        self.block = self.desc.blocks.add(idx=number, parent_idx=outer.idx)
        return outer

    def content(self):
        stream = io.BytesIO()
        write_weights(stream, self.weights)
        return self.desc.SerializeToString(), stream.getvalue()

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        paths = folder / "model.pdmodel", folder / "model.pdiparams"
        for path, content in zip(paths, self.content(), strict=True):
            path.write_bytes(content)
        return paths

    def run(self, *arrays):
        return run(load_program(*self.content()), *arrays)


def run(program, *arrays):
    inputs = [wrap(x) if isinstance(x, np.ndarray) else x for x in arrays]
    return [y._array for y in Interpreter(program)(*inputs)]


WEIGHT, BIAS = np.arange(6, dtype="float32").reshape(3, 2) - 2, np.float32([0.5, -1])


def dense(shape=(-1, 3), weight=WEIGHT):
    """Return `relu(x @ weight + BIAS)`, with weights that sort in another order than declared."""
    model = Legacy()
    model.feed("x", shape)
    model.weight("w_2", weight)
    model.weight("w_10", BIAS)
    model.op("matmul_v2", "product", X="x", Y="w_2", trans_x=False, use_mkldnn=True)
    model.op("elementwise_add", "sum", X="product", Y="w_10", axis=-1)
    model.op("relu", "y", X="sum")
    return model.fetch("y")


def dense_result(x, weight=WEIGHT):
    return np.maximum(x @ weight + BIAS, 0)


def doubling():
    """Return a loop that doubles `x`, `n` times, and lists the steps; then a branch on the sum."""
    model = Legacy()
    model.feed("x", [-1])
    model.feed("n", [1], "int64")
    model.declare("steps", kind=13)
    model.op("fill_constant", "i", shape=[1], dtype=3, value=0.0)
    model.op("write_to_array", "steps", X="x", I="i")
    model.op("less_than", "more", X="i", Y="n")
    top = model.open_block("while", Condition="more")
    model.op("scale", "x", X="x", scale=2.0)
    model.op("increment", "i", X="i", step=1.0)
    model.op("write_to_array", "steps", X="x", I="i")
    model.op("less_than", "more", X="i", Y="n")
    model.block = top
    model.op("tensor_array_to_tensor", "all", X="steps", axis=0, use_stack=True)
    model.op("reduce_sum", "total", X="x", reduce_all=True)
    model.op("fill_constant", "zero", shape=[1], dtype=5, value=0.0)
    model.op("greater_than", "yes", X="total", Y="zero")
    model.op("logical_not", "no", X="yes")
    for name, bias in (("yes", 1.0), ("no", -1.0)):
        model.open_block("conditional_block", Cond=name, is_scalar_condition=True)
        model.op("scale", f"if_{name}", X="x", bias=bias)
        model.block = top
    model.op("cast", "mask", X="yes", in_dtype=0, out_dtype=2)
    model.op("select_input", "y", X=["if_no", "if_yes"], Mask="mask")
    return model.fetch("y", "all")


def tagger():
    """Return a model that gives a tag for each id of a sequence, and a summary of the sequence."""
    model, random = Legacy(), np.random.default_rng(0)
    model.feed("ids", [-1, 1], "int64", lod_level=1)
    shapes = {"table": (9, 12), "gru": (4, 12), "widen": (4, 16), "lstm": (4, 16), "bias": (1, 28)}
    for name, shape in (shapes | {"crf": (6, 4)}).items():
        model.weight(name, random.normal(size=shape).astype("float32"))
    model.op("lookup_table", "words", W="table", Ids="ids")
    model.op("gru", {"Hidden": "first"}, Input="words", Weight="gru", is_reverse=True)
    model.op("mul", "wide", X="first", Y="widen")
    model.op("lstm", {"Hidden": "second", "Cell": "cell"}, Input="wide", Weight="lstm", Bias="bias")
    model.op("crf_decoding", {"ViterbiPath": "tags"}, Emission="second", Transition="crf")
    model.op("sequence_pool", "summary", X="second", pooltype="MAX")
    return model.fetch("tags", "summary")
