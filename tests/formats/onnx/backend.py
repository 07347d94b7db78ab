"""Runs ONNX's own node tests: `python -m tests.formats.onnx.backend [OPTIONS] [PATTERN]`.

The share that pass is taken of those that ONNX Runtime passes, less strings, training and the `ml`
domain. No test at all may give a wrong result. One is only imprecise if it misses a tolerance that
is finer than its dtype's rounding, and is disputed if ONNX Runtime gives the same result as we do.
"""

from __future__ import annotations

import argparse
import collections
import copy
import dataclasses
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.case import node

import piragua
from piragua import inference

FLOOR = 0.9
_LEFT_OUT = re.compile(r"training|string|strnorm|regex|tfidf|ai_onnx_ml|image_decoder")
_RANDOM = re.compile(r"bernoulli")  # their expected values are NumPy's draws
Run = Callable[[list[Any]], list[Any]]


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None or isinstance(value, list) else np.asarray(value)


def _agrees(found: Any, wanted: Any, case: Any, roundings: int = 0) -> bool:
    if isinstance(wanted, list):
        pairs = zip(found, wanted, strict=False)
        are_alike = all(_agrees(a, _plain(b), case, roundings) for a, b in pairs)
        return len(found) == len(wanted) and are_alike
    if wanted is None or found is None:
        return found is wanted
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return False
    if wanted.dtype.kind in "biu":
        return np.array_equal(found, wanted)
    rtol = max(case.rtol, 2**-6 if wanted.dtype.name == "bfloat16" else 0)  # as ONNX's runner has
    atol = case.atol + roundings * float(ml_dtypes.finfo(wanted.dtype).eps)
    return np.allclose(found.astype(float), wanted.astype(float), rtol, atol, equal_nan=True)


def _passes(run: Run, case: Any, roundings: int = 0) -> bool:
    return all(
        _agrees(run([_plain(x) for x in inputs]), list(outputs), case, roundings)
        for inputs, outputs in case.data_sets
    )


def _onnx_runtime(model: bytes) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options)
    names = [x.name for x in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def _predictor(model: bytes, is_compiled: bool) -> Run:
    config = inference.Config()
    config.set_model_buffer(model, len(model), b"", 0)
    config.switch_ir_optim(is_compiled)
    predictor = inference.create_predictor(config)

    def run(inputs: list[Any]) -> list[Any]:
        outputs = predictor.run([*map(piragua.to_tensor, inputs)])
        return [x.numpy().view(x.dtype.numpy) for x in outputs]  # bfloat16 comes as its bits

    return run


def as_exported(case: Any) -> Any:
    """Return a test as exporters write models: with one input, of unknown sizes, and weights."""
    model, (inputs, outputs) = copy.deepcopy(case.model), case.data_sets[0]
    arrays, declared = [_plain(x) for x in inputs], model.graph.input
    if not all(isinstance(x, np.ndarray) for x in arrays) or len(arrays) != len(declared):
        return case
    for value, array in zip(declared[1:], arrays[1:], strict=True):
        model.graph.initializer.append(numpy_helper.from_array(array, value.name))
    del declared[1:]
    if arrays and arrays[0].dtype.kind == "f":  # integers may be a shape, which decides a rank
        for dim in declared[0].type.tensor_type.shape.dim:
            dim.Clear()
    return dataclasses.replace(case, model=model, data_sets=[(inputs[:1], outputs)])


def is_counted(case: Any) -> bool:
    """Tell whether ONNX Runtime passes a test."""
    try:
        return _passes(_onnx_runtime(case.model.SerializeToString()), case)
    except Exception:  # it has a class of its own for each status
        return False


def _is_disputed(run: Run, case: Any) -> bool:
    inputs = [_plain(x) for x in case.data_sets[0][0]]
    try:
        theirs = _onnx_runtime(case.model.SerializeToString())(inputs)
    except Exception:
        return False
    return _agrees(run(inputs), theirs, case, roundings=2)


def outcome_of(case: Any, is_compiled: bool) -> tuple[str, str]:
    """Return how a test went, in a word, and any error's message."""
    try:
        run = _predictor(case.model.SerializeToString(), is_compiled)
        if _passes(run, case):
            return "passed", ""
        if _passes(run, case, roundings=2):
            return "imprecise", ""
        return "disputed" if _is_disputed(run, case) else "wrong", ""
    except (NotImplementedError, TypeError, ValueError, IndexError) as error:
        is_refusal = isinstance(error, NotImplementedError) or "no support for" in str(error)
        return "refused" if is_refusal else "failed", " ".join(str(error).split())


def main() -> int:
    """Print each test that does not pass, and the counts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--compiled", action="store_true", help="and not op by op")
    parser.add_argument("--exported", action="store_true", help=as_exported.__doc__)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    counted, others = collections.Counter(), collections.Counter()
    for case in node.collect_testcases(None):
        if _LEFT_OUT.search(case.name) or _RANDOM.search(case.name):
            continue
        if not re.search(args.pattern, case.name):
            continue
        counts = counted if is_counted(case) else others
        outcome, message = outcome_of(as_exported(case) if args.exported else case, args.compiled)
        counts[outcome] += 1
        if outcome != "passed" and (counts is counted or outcome != "refused"):
            print(
                f"{outcome}{'' if counts is counted else ' (not counted)'}: {case.name} {message}"
            )
    share = counted["passed"] / counted.total()
    print(f"Of those that ONNX Runtime passes: {dict(counted)}, {share:.1%}")
    print(f"Of the others: {dict(others)}")
    is_faulty = any(counts[kind] for counts in (counted, others) for kind in ("wrong", "failed"))
    return int(is_faulty or share < FLOOR)


if __name__ == "__main__":
    sys.exit(main())
