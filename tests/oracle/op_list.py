"""Prints, as JSON, every op that real Paddle has, with its slots, operands and attributes."""

import json
import mmap
import re
from pathlib import Path

import paddle
from paddle.base import core, libpaddle
from paddle.base.proto import framework_pb2

HEADERS = Path(paddle.__file__).with_name("include") / "paddle/fluid/pir/dialect/operator/ir"


def legacy_ops():
    """The registry describes these. An attribute without a default has None."""
    for stored in core.get_all_op_protos():
        proto = framework_pb2.OpProto.FromString(bytes(stored))
        attrs = dict.fromkeys(attr.name for attr in proto.attrs)
        attrs |= core.get_op_extra_attrs(proto.type)
        attrs |= core.get_op_attrs_default_value(proto.type.encode())
        described = {
            "inputs": [slot.name for slot in proto.inputs],
            "optional": [slot.name for slot in proto.inputs if slot.dispensable],
            "lists": [slot.name for slot in proto.inputs if slot.duplicable],
            "outputs": [slot.name for slot in proto.outputs],
            "attrs": attrs,
        }
        yield proto.type, described


def parameters_of_build(declaration):
    """Return the parameters of the builder that takes all it can as operands, as files do."""
    bare = re.sub(r'//.*|"[^"]*"|\{[^{}]*\}', "", declaration)
    builders = re.findall(r"void Build\((.*?)\);", bare, re.DOTALL)
    plain = [builder for builder in builders if "AttributeMap" not in builder]
    chosen = max(plain, key=lambda builder: builder.count("pir::Value"), default="")
    return [parameter.partition("=")[0].strip() for parameter in chosen.split(",")[2:]]


def pir_ops():
    """Python cannot list these, but the headers that Paddle ships declare a class for each."""
    for header in HEADERS.glob("*_op.h"):
        for declaration in header.read_text().split("\nclass ")[1:]:
            if found := re.search(r'return "pd_op\.(\w+)"', declaration):
                parameters = parameters_of_build(declaration[found.end() + 1 :])
                attrs = [re.split(r"\W", x)[-1] for x in parameters if "pir::Value" not in x]
                count = re.search(r"attributes_num = (\d+)", declaration)
                described = {
                    "operands": len(parameters) - len(attrs),
                    "attrs": attrs,
                    "attribute_count": count and int(count[1]),
                }
                yield found[1], described


def onednn_ops():
    """No header declares these, so their names are taken from the library."""
    with open(libpaddle.__file__, "rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return {name.decode() for name in re.findall(rb"onednn_op\.(\w+)\0", content)}


if __name__ == "__main__":
    legacy, pir = dict(legacy_ops()), dict(pir_ops())
    onednn = sorted(onednn_ops() & {*legacy, *pir})  # the rest are chance runs of bytes
    print(json.dumps({"legacy": legacy, "pir": pir, "onednn": onednn}))
