"""Records what Paddle 2.6 makes of the cases: `python -m tests.formats.rows.recording`."""

import itertools
import json
from pathlib import Path

import numpy as np

from tests.formats.rows.cases import CASES

RECORDED = Path(__file__).with_name("recorded.json")


def holds_array(name):
    return name.endswith(("_array", "lod_tensor_to_array.Out0"))


def outcome(paddle, case):
    core, program, feeds = paddle.base.core, paddle.static.Program(), {}
    block, kinds = program.global_block(), core.VarDesc.VarType
    for name, (array, lod) in case.feeds.items():
        block.create_var(name=name, shape=array.shape, dtype=array.dtype, lod_level=len(lod))
        feeds[name] = core.LoDTensor()
        feeds[name].set(array, core.CPUPlace())
        feeds[name].set_lod(lod)
    for op in case.ops:
        for name in itertools.chain(*op.outputs.values()):
            kind = kinds.LOD_RANK_TABLE if "rank_table" in name else kinds.LOD_TENSOR
            block.create_var(name=name, type=kinds.LOD_TENSOR_ARRAY if holds_array(name) else kind)
        inputs = {slot: [block.var(str(x)) for x in names] for slot, names in op.inputs.items()}
        outputs = {slot: list(map(block.var, names)) for slot, names in op.outputs.items()}
        block.append_op(type=op.kind, inputs=inputs, outputs=outputs, attrs=op.attrs)
    executor = paddle.static.Executor(core.CPUPlace())
    results = executor.run(program, feeds, case.ops[-1].compared, return_numpy=False)
    arrays = [(np.array(result), result.lod()) for result in results]
    return [[x.dtype.name, x.shape, lod, [float(f"{v:.6g}") for v in x.flat]] for x, lod in arrays]


if __name__ == "__main__":
    import paddle

    assert paddle.__version__.startswith("2.6"), "later versions lack many of the ops"
    paddle.enable_static()
    found = {name: outcome(paddle, case) for name, case in CASES.items() if not case.expected}
    lines = (f'"{name}":{json.dumps(x, separators=(",", ":"))}' for name, x in found.items())
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
