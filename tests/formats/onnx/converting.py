"""Converts saved models to ONNX, and compares ONNX Runtime's outputs at two shapes or more.

    python -m tests.formats.onnx.converting FOLDER...

A folder has a model and Paddle's results as `case*.npz`. Or it has `inputs.npz`, and then the
predictor is the judge, for those inputs and for ones of another shape.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from piragua._src.cli.feeding import predictor_for
from piragua._src.dispatch import wrap
from piragua._src.formats import load_model
from piragua._src.formats.loading import find_program
from piragua._src.formats.onnx.checking import Session, check_structure, differences
from piragua._src.formats.onnx.saving import program_for, save_onnx

MAX_MISPLACED = 0.01  # of the elements: where scores nearly tie, another box or label may win
MAX_ROWS = 1000  # that are looked for, each among all the others


def converted(model, inputs, path):
    shapes = {name: x.shape and (-1, *x.shape[1:]) for name, x in inputs.items()}
    save_onnx(program_for(model, shapes), path)
    check_structure(path)
    return Session(path)


def check_cases(model, folder, path):
    cases = [np.load(file) for file in sorted(folder.glob("case*.npz"))]
    feeds = [{name: case[f"in{n}"] for n, name in enumerate(model.inputs)} for case in cases]
    session = converted(model, feeds[0], path)
    for case, inputs in zip(cases, feeds, strict=True):
        for number, found in enumerate(session(inputs)):
            np.testing.assert_allclose(found, case[f"out{number}"], 1e-3, 1e-4, strict=True)


def reshaped(model, inputs):
    """Return inputs with shorter unknown axes, or with twice the batch if only that is unknown."""
    shapes = {name: meta.shape for name, meta in model.input_metas().items()}
    if not any(-1 in shape[1:] for shape in shapes.values()):
        return {
            name: np.concatenate([x, x[..., ::-1] if x.ndim > 2 else x])
            for name, x in inputs.items()
        }
    cuts = {name: [slice(-32 if n == -1 else None) for n in s[1:]] for name, s in shapes.items()}
    return {name: np.ascontiguousarray(x[(slice(None), *cuts[name])]) for name, x in inputs.items()}


def misplaced(found, right):
    """Return the share that differs of the elements or, if less, of the rows in any order."""
    margin = 5e-3 * np.abs(right).max(initial=0)
    share = np.mean(~np.isclose(found, right, 0, margin)) if found.shape == right.shape else 1
    if share > MAX_MISPLACED and right.ndim == 2 and found.shape[1:] == right.shape[1:]:
        sample = right[:: 1 + len(right) // MAX_ROWS]
        lacks = [not np.isclose(found, row, 0, margin).all(1).any() for row in sample]
        return min(share, np.mean(lacks) + abs(len(found) - len(right)) / len(right))
    return share


def check_against_predictor(model, folder, path):
    with np.load(folder / "inputs.npz") as stored:
        inputs = {name: stored[name] for name in model.inputs}
    session = converted(model, inputs, path)
    predictor = predictor_for(find_program(folder), None, None, ())
    for feed in (inputs, reshaped(model, inputs)):
        expected = [x.numpy() for x in predictor.run([*map(wrap, feed.values())])]
        for (name, _), found, right in zip(model.outputs, session(feed), expected, strict=True):
            lines = differences([name], [found], [right])
            assert not lines or misplaced(found, right) <= MAX_MISPLACED, lines


def main(folders):
    tried = failed = 0
    for folder in folders:
        model = load_model(folder)
        if any(meta.lod for meta in model.input_metas().values()):
            continue
        tried += 1
        check = check_against_predictor if (folder / "inputs.npz").exists() else check_cases
        try:
            with tempfile.TemporaryDirectory() as scratch:
                check(model, folder, Path(scratch, "model.onnx"))
        except (AssertionError, NotImplementedError, ValueError) as error:
            failed += 1
            print(f"FAIL {folder.name}: {error!s:.500}", flush=True)
    print(f"{tried - failed}/{tried} models give the same outputs in ONNX Runtime")
    return failed or not tried


if __name__ == "__main__":
    sys.exit(main(list(map(Path, sys.argv[1:]))))
