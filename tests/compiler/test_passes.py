"""Each pass, from IR text to IR text.

A file `passes/PASS/CASE.pir` holds lines of comment, a Program, an arrow, and what the pass makes
of that Program. Its first line may name another target than `avx512`, as in `// target: cuda`.
"""

import pathlib
import re

import numpy as np
import pytest

from piragua._src.codegen import target
from piragua._src.compiler import Options, backends, passes
from piragua._src.dispatch import OPS, structure, wrap
from piragua._src.dispatch.state import using
from piragua._src.ir.parser import parse_program
from piragua._src.ir.printer import print_program
from piragua._src.ops import sequences  # noqa: F401
from piragua._src.runtime.interpreter import Interpreter

FOLDER = pathlib.Path(__file__).parent / "passes"
FILES = sorted(FOLDER.glob("*/*.pir"))
PASSES = {each.name: each for each in (*passes.PASSES, passes.FUSE)}
TARGETS = target.TARGETS | {"cuda": target.cuda()}
OPTIONS = Options(freeze_parameters=True, precisions=("bfloat16", "int8"))
ARROW = "// ---->\n"


def parsed(text):
    """Return the Program of a text, whose parameters hold halves."""
    program = parse_program(re.sub(r"(?m)^//.*\n", "", text), OPS)
    for op in program.block.ops:
        if op.definition is structure.parameter:
            array = np.full(op.result.meta.shape, 0.5, op.result.meta.dtype.numpy)
            program.parameters[op.attrs["parameter_name"]] = wrap(array)
    return program


def rewritten(name, text):
    named = re.match(r"// target: (\w+)", text)
    program, backend = parsed(text), backends.for_target(TARGETS[named[1] if named else "avx512"])
    passes.run_pass(PASSES[name], program, backend, OPTIONS)
    return program


def outputs(program):
    generator, inputs = np.random.default_rng(0), []
    for value in program.inputs().values():
        shape = [length if isinstance(length, int) else 3 for length in value.meta.shape]
        inputs.append(wrap(generator.uniform(0.1, 1, shape).astype(value.meta.dtype.numpy)))
    with using(tuned=False):
        return [x._array.astype(np.float64) for x in Interpreter(program)(*inputs)]


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_pass_gives_the_text_and_keeps_the_results(path):
    before, after = path.read_text("utf-8").split(ARROW)
    program = rewritten(path.parent.name, before)
    assert print_program(program).replace(" \n", "\n") == after
    for found, expected in zip(outputs(program), outputs(parsed(before)), strict=True):
        np.testing.assert_allclose(found, expected, 1e-2)


def test_every_pass_has_a_case():
    assert {path.parent.name for path in FILES} == set(PASSES)


def test_the_verifier_names_the_pass_that_broke_a_program():
    def reverse(program, backend, options):
        program.block.ops.reverse()

    program = parsed(FILES[0].read_text("utf-8").split(ARROW)[0])
    with pytest.raises(AssertionError, match=r"after the pass reverse, .* not defined"):
        passes.run_pass(passes.Pass("reverse", reverse), program, None, OPTIONS)
