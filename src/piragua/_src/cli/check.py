"""`piragua check`: the compiled run of a model against the reference run."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import Any

import click
import numpy as np

from piragua._src.cli import feeding, models, output
from piragua._src.compiler import Options, compile
from piragua._src.core.meta import Layout
from piragua._src.dispatch import Array, structure
from piragua._src.dispatch.state import using
from piragua._src.inference.predictor import _widened
from piragua._src.ir.program import Program
from piragua._src.ops.generator import seed
from piragua._src.runtime.interpreter import Interpreter


@click.command(epilog=f"{models.NAMING}\n\n{feeding.FILES} {feeding.MADE_UP}")
@models.model_argument
@feeding.files_argument
@models.shape_option
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=1e-3,
    show_default=True,
    help="The largest error of a float, as a share of the largest magnitude in its tensor.",
)
@feeding.threads_option
@models.precision_option
@output.json_option
def check(
    model: str,
    weights: str | None,
    files: tuple[str, ...],
    shapes: tuple[str, ...],
    tolerance: float,
    threads: int | None,
    precisions: tuple[str, ...],
    as_json: bool,
) -> None:
    """Compare a compiled run with a reference run.

    The reference runs op by op on NumPy. If an output differs, this compiles shorter and shorter
    parts of the model to find the op where that begins, and exits with the status 1.

    \b
        piragua check ocr/inference --shape 1,3,48,320
        piragua check ocr/inference line.npy --precision bfloat16 --tolerance 0.05
    """
    loaded = models.load(model, weights)
    inputs, declared = feeding.all_inputs(loaded, files, shapes), loaded.input_metas()
    metas = map(_widened, declared, declared.values(), [x.meta for x in inputs])
    signature = dict(zip(declared, metas, strict=True))

    def errors(program: Program) -> list[float]:
        seed(0)
        with using(tuned=False, grad_enabled=False):
            expected = [x._array.copy() for x in Interpreter(program)(*inputs)]
        options = Options(threads, freeze_parameters=True, precisions=tuple(precisions))
        seed(0)
        results = compile(program, options=options)(*inputs)
        return [_error(x._array, y) for x, y in zip(results, expected, strict=True)]

    with models.blaming_inputs(loaded, [x.meta for x in inputs]):
        program = loaded.program(signature)
    found = list(zip((name for name, _ in program.outputs()), errors(program), strict=True))
    agrees = all(error <= tolerance for _, error in found)
    first = None if agrees else _first_to_differ(program, errors, tolerance)
    if as_json:
        outputs = [{"name": name, "error": _for_json(error)} for name, error in found]
        output.print_json({"agrees": agrees, "outputs": outputs, "first_to_differ": first})
    else:
        rows = [(name, f"{x:.2g}", "agrees" if x <= tolerance else "differs") for name, x in found]
        output.print_table(["Output", ">Error", "Result"], rows, is_first=True)
    if first:
        message = "the first op that differs is {op}, with an error of {error}: {location}"
        raise click.ClickException(message.format_map(first))


def _for_json(error: float) -> float | str:
    return float(f"{error:.3g}") if np.isfinite(error) else "inf"


def _error(actual: Array, expected: Array) -> float:
    """Return the largest difference over the largest magnitude. All else must match exactly."""
    if actual.shape != expected.shape or expected.dtype.kind in "biu":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    difference = np.abs(actual[finite] - expected[finite]).max(initial=0)
    return float(difference / (np.abs(expected[finite]).max(initial=0) or 1))


def _first_to_differ(
    program: Program, errors: Callable[[Program], list[float]], tolerance: float
) -> dict[str, Any]:
    """Bisect. Fetching every value at once would undo the fusion that may be at fault."""
    count = len(program.block.ops)

    def error_after(last: int) -> float:
        return max(errors(_cut(program, last + 1)), default=0.0)

    last = bisect.bisect(range(count - 1), False, key=lambda n: error_after(n) > tolerance)
    op = program.block.ops[last]
    error = _for_json(error_after(last))
    return {"op": op.definition.label, "location": op.location, "error": error}


def _cut(program: Program, count: int) -> Program:
    """Return the first operations, with all that the others need of them as outputs."""
    part, (before, after) = Program(), (program.block.ops[:count], program.block.ops[count:])
    fetches = [op for op in before if op.definition is structure.fetch]
    needed = {x for op in (*after, *fetches) for x in (*op.inputs(), *op.captures())}
    part.parameters = program.parameters
    part.block.ops = [op for op in before if op not in fetches]
    part.block.ops += [op for op in after if op.definition is structure.data]
    for op in before:
        for value in op.results:
            is_given = op.definition in (structure.data, structure.parameter)
            if value in needed and value.meta.layout is Layout.DENSE and not is_given:
                part.block.append(structure.fetch, [value], {"name": "part"}, [])
    return part
