"""Real Paddle and piragua read each other's sharded checkpoints, and Paddle our collectives."""

import os
import subprocess

import piragua
from piragua import distributed
from piragua._src.formats import load_program, save_program
from piragua._src.ops import collectives
from piragua._src.ops.nn import parallel
from tests.ops.harness import ones, program_of

EXCHANGE = """
import paddle, paddle.distributed as dist
state = {"layer.w": paddle.zeros([2, 3]), "half": paddle.zeros([2], "bfloat16")}
dist.load_state_dict(state, "ours")
dist.save_state_dict({"layer": {"w": state["layer.w"] + 1}, "half": state["half"]}, "theirs")
"""
RESAVE = """
import paddle
paddle.enable_static()
program = paddle.static.Program()
paddle.base.core.deserialize_pir_program("ours.json", program)
paddle.base.core.serialize_pir_program(program, "theirs.json")
"""


def in_paddle(source, folder):
    subprocess.run([os.environ["PADDLE_PYTHON"], "-I", "-c", source], cwd=folder, check=True)


def test_checkpoints_go_both_ways(tmp_path):
    w, half = piragua.arange(6.0).reshape([2, 3]), piragua.to_tensor([1, 2], "bfloat16")
    for _ in range(2):  # the second has another id
        distributed.save_state_dict({"layer": {"w": w}, "half": half}, tmp_path / "ours")
    in_paddle(EXCHANGE, tmp_path)
    found = distributed.load_merged_state_dict(tmp_path / "theirs")
    assert (found["layer.w"].tolist(), found["half"].tolist()) == ((w + 1).tolist(), [1, 2])


def test_paddle_knows_the_ops_that_we_save(tmp_path):
    """It has no CPU kernels for most, so it only reads the file and writes it again."""

    def function(x):
        x = collectives.all_reduce(x)
        for name in ("reduce", "broadcast", "all_gather", "reduce_scatter", "scatter"):
            x = getattr(collectives, name)(x)
        collectives.send(parallel.c_concat(parallel.c_split(collectives.all_to_all(x), 0, 1), 0, 1))
        return [parallel.mp_allreduce_sum(parallel.c_identity(collectives.recv(x)))]

    save_program(program_of(function, [ones((2, 2))]), tmp_path / "ours")
    in_paddle(RESAVE, tmp_path)
    program = load_program(tmp_path / "theirs")
    assert sum("collective" in op.definition.effects for op in program.block.ops) == 11
