"""Records what Paddle makes of the cases: `python -m tests.formats.rows.recording`.

Run it with Paddle 2.6.2, and with 1.8.5 and 3.3.1 for the cases that ask for those.
"""

import itertools
import json
import os
from pathlib import Path

import numpy as np

from tests.formats.rows import fused_cases, newer_cases  # noqa: F401  (they add to CASES)
from tests.formats.rows.cases import CASES, PADDLE_1, PADDLE_2, PADDLE_3

RECORDED = Path(__file__).with_name("recorded.json")


def holds_array(name):
    return name.endswith(("_array", "lod_tensor_to_array.Out0"))


def built(base, case):
    """Return Paddle's program for a case, and its inputs."""
    core, program, feeds = base.core, base.Program(), {}
    block, kinds = program.global_block(), core.VarDesc.VarType
    is_renamed = hasattr(kinds, "DENSE_TENSOR")  # by Paddle 3
    dense = kinds.DENSE_TENSOR if is_renamed else kinds.LOD_TENSOR
    for name, (array, lod) in case.feeds.items():
        block.create_var(name=name, shape=array.shape, dtype=array.dtype, lod_level=len(lod))
        feeds[name] = core.DenseTensor() if is_renamed else core.LoDTensor()
        feeds[name].set(array, core.CPUPlace())
        feeds[name].set_lod(lod)
    for op in case.ops:
        for name in itertools.chain(*op.outputs.values()):
            kind = kinds.LOD_RANK_TABLE if "rank_table" in name else dense
            block.create_var(name=name, type=kinds.LOD_TENSOR_ARRAY if holds_array(name) else kind)
        inputs = {slot: [block.var(str(x)) for x in names] for slot, names in op.inputs.items()}
        outputs = {slot: list(map(block.var, names)) for slot, names in op.outputs.items()}
        block.append_op(type=op.kind, inputs=inputs, outputs=outputs, attrs=op.attrs)
    return program, feeds


def outcome(paddle, case):
    base = getattr(paddle, "base", None) or paddle.fluid
    program, feeds = built(base, case)
    executor = base.Executor(base.core.CPUPlace())
    results = executor.run(program, feeds, case.ops[-1].compared, return_numpy=False)
    arrays = [(np.array(result), result.lod()) for result in results]
    return [[x.dtype.name, x.shape, lod, [float(f"{v:.6g}") for v in x.flat]] for x, lod in arrays]


if __name__ == "__main__":
    os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112
    import paddle

    version = {"1.8.5": PADDLE_1, "2.6.2": PADDLE_2, "3.3.1": PADDLE_3}[paddle.__version__]
    if version != PADDLE_1:
        paddle.enable_static()
    earlier = json.loads(RECORDED.read_text())
    found = {
        name: outcome(paddle, case) if case.version == version else earlier.get(name)
        for name, case in CASES.items()
        if not case.expected
    }
    lines = (f'"{name}":{json.dumps(x, separators=(",", ":"))}' for name, x in found.items())
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
