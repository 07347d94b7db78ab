"""`piragua convert MODEL NEW.onnx`: the conversion, and its check in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import click

from piragua._src.cli import feeding, models
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Effect, Tensor
from piragua._src.dispatch.state import using
from piragua._src.formats import Model
from piragua._src.formats.onnx import checking
from piragua._src.formats.onnx.saving import program_for, save_onnx
from piragua._src.ir.program import Program
from piragua._src.runtime.interpreter import Interpreter

_MADE_UP_LENGTH = 64  # the strides of most models of images divide it
_ADVICE = "give --input or --shape with what the model is meant for"


def convert_to_onnx(
    model: Model,
    path: Path,
    opset: int | None,
    files: Sequence[str],
    shapes: Sequence[str],
    is_checked: bool,
    rewritten: Callable[[Program], Program],
) -> tuple[int, str]:
    """Write the file. Return its opset, and in words how it was checked."""
    examples, options = _example_shapes(model, files, shapes)
    program = rewritten(program_for(model, examples))
    version = save_onnx(program, path, opset)
    if not is_checked:
        return version, "not checked"
    checking.check_structure(path)
    if not checking.has_runtime():
        return version, "not run, since onnxruntime is not installed"
    session = checking.Session(path)
    inputs = dict(zip(model.inputs, feeding.all_inputs(model, files, options), strict=True))
    return version, _compared(program, session, inputs, is_made_up=not (files or shapes))


def _example_shapes(
    model: Model, files: Sequence[str], shapes: Sequence[str]
) -> tuple[dict[str, Shape], list[str]]:
    """Return the shapes of the inputs, with -1 for a batch that is not given, and as options."""
    examples = {name: meta.shape for name, meta in models.input_metas(model, shapes).items()}
    examples |= {name: x.meta.shape for name, x in feeding.read_inputs(model, files).items()}
    for name, shape in examples.items():
        examples[name] = (*shape[:1], *(_MADE_UP_LENGTH if n == -1 else n for n in shape[1:]))
    listed = {name: ",".join(str(abs(int(n))) for n in shape) for name, shape in examples.items()}
    return examples, [f"{name}={text}" for name, text in listed.items()]


def _compared(
    program: Program, session: checking.Session, inputs: Mapping[str, Tensor], is_made_up: bool
) -> str:
    on = feeding.described(inputs) or "no inputs"
    try:
        with using(grad_enabled=False):
            right = [x._array for x in Interpreter(program)(*inputs.values())]
    except (ValueError, IndexError, ArithmeticError):
        if not is_made_up:
            raise
        return f"loaded by ONNX Runtime but not run, since the model refuses {on}; {_ADVICE}"
    found = session({name: x._array for name, x in inputs.items()})
    if any(Effect.RANDOM in op.definition.effects for op in program.block.walk()):
        return f"run by ONNX Runtime on {on}, but not compared, since it draws random numbers"
    if lines := checking.differences([name for name, _ in program.outputs()], found, right):
        raise click.ClickException(
            f"the file is written, but in ONNX Runtime, on {on}, {'; '.join(lines)}. "
            f"A model that ranks near-equal scores may do so on made-up data; {_ADVICE}"
        )
    return f"ONNX Runtime gives the same outputs on {on}"
