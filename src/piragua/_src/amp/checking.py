"""The mode that looks for NaN and infinities in the results of ops, and counts ops by dtype.

It is in the threads' stacks only while a flag asks for it, so it costs nothing otherwise.
"""

from __future__ import annotations

import collections
import dataclasses
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import dtypes, gpu
from piragua._src.core.flags import get_flags
from piragua._src.core.meta import Layout
from piragua._src.core.trees import leaves
from piragua._src.dispatch import Array, Symbolic, Tensor, structure
from piragua._src.dispatch.modes import CheckingMode, Proceed
from piragua._src.dispatch.primitive import Attrs, Operands, Primitive
from piragua._src.dispatch.state import set_checker, state
from piragua._src.dispatch.tape import Leaf, Node, OpNode
from piragua._src.dispatch.tracer import user_line
from piragua._src.ir.program import Operation, Value

ABORT, PRINT, PRINT_OVERFLOW, PRINT_ALL = range(4)  # the values of FLAGS_check_nan_inf_level
_HALF_MAX = float(np.finfo(np.float16).max)
_UNCHECKED = ("empty", "empty_like", "to_tensor")  # they compute nothing


class NumericsError(FloatingPointError, RuntimeError):
    """A result holds a NaN or an infinity."""


class Summary(NamedTuple):
    """What the elements of a tensor come to. The largest and the smallest leave out NaN."""

    nans: int
    infinities: int
    zeros: int
    largest: float
    smallest: float
    mean: float

    @classmethod
    def of(cls, array: Array) -> Summary:
        """Return the summary of an array on the host. Of complex numbers, it is of their sizes."""
        with np.errstate(all="ignore"):
            x = (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64).ravel()
            counts = (int(np.count_nonzero(found)) for found in (np.isnan(x), np.isinf(x), x == 0))
            nans, infinities, zeros = counts
            extremes = (np.fmax.reduce(x), np.fmin.reduce(x), x.mean()) if x.size else (0, 0, 0)
        return cls(nans, infinities, zeros, *map(float, extremes))


def describe(array: Array, subject: str, level: int) -> str | None:
    """Return a line about an array on the host, if a check at this level has something to say."""
    with np.errstate(all="ignore"):
        is_bad = not np.isfinite(array).all()
    if not is_bad and level < PRINT_OVERFLOW:
        return None
    found = Summary.of(array)
    overflows = max(found.largest, -found.smallest) > _HALF_MAX
    if not (is_bad or overflows or level >= PRINT_ALL):
        return None
    return (
        f"{subject}: {dtypes.label_of(array.dtype)} {list(array.shape)} with num_nan={found.nans}, "
        f"num_inf={found.infinities}, num_zero={found.zeros}, max={found.largest:.6g}, "
        f"min={found.smallest:.6g}, mean={found.mean:.6g}"
    )


def report(text: str, level: int, folder: str | None = None) -> None:
    """Raise an error with `text`, or at higher levels print it. A folder's log gets it too."""
    if folder is not None:
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, f"worker.{os.getpid()}.log"), "a", encoding="utf-8") as log:
            print(text, file=log)
    if level == ABORT:
        raise NumericsError(f"There are NAN or INF in {text}")
    if folder is None:
        print(f"[PRECISION] {text}")


@dataclasses.dataclass
class Selection:
    """Which steps are checked, and where the findings go."""

    only: Collection[str] = ()
    skipped: Collection[str] = ()
    folder: str | None = None

    def has(self, name: str) -> bool:
        """Tell whether the step called `name` is checked. A name stands for its gradient too."""
        names = {name, name.removesuffix("_grad")}
        is_chosen = not self.only or not names.isdisjoint(self.only)
        return is_chosen and names.isdisjoint(self.skipped) and name not in _UNCHECKED


class _Thread(threading.local):
    is_in_step = False
    maker = ("", "")  # the name and the user's line of that step


def _flag(name: str) -> int:
    return int(get_flags(f"FLAGS_{name}")[f"FLAGS_{name}"])


def _floats(values: object) -> Iterator[Tensor]:
    for x in leaves(values):
        is_data = isinstance(x, Tensor) and not isinstance(x, Symbolic)
        if is_data and x.meta.layout is Layout.DENSE and x.dtype.kind in "fc":
            yield x


class Checker(CheckingMode):
    """Does what `FLAGS_check_nan_inf` and `FLAGS_low_precision_op_list` ask for."""

    def __init__(self) -> None:
        self.selection = Selection()
        self.counts: dict[str, collections.Counter[dtypes.DType | None]] = {}
        self._thread = _Thread()
        self._makers = weakref.WeakKeyDictionary[Node, tuple[str, str]]()  # a name and a line

    @property
    def is_looking(self) -> bool:
        """Whether this thread runs ops at once, and is inside no step."""
        return state.tracer is None and not self._thread.is_in_step

    def apply(self, op: Primitive, operands: Operands, attrs: Attrs, proceed: Proceed) -> Any:
        """Run an op as a step, unless it is part of one, or only folds a constant."""
        if self.is_looking and state.tuned:
            return self.step(op.label, self.apply, op, operands, attrs, proceed)
        results = proceed(op, operands, attrs)
        for x in _floats(results) if self._thread.is_in_step else ():
            if x._edge and isinstance(x._edge[0], OpNode):
                self._makers.setdefault(x._edge[0], self._thread.maker)
        return results

    def step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Return what `function` does, once its results have been checked."""
        name, line = name.strip("_"), user_line()
        results = self._unseen(name, line, lambda: function(*args, **kwargs))
        self._report(self._finding(name, line, results, [args, kwargs]))
        return results

    def gradient(self, node: Node, pull: Callable[..., Any], /, *args: Any) -> Any:
        """Return the gradients of a node's inputs. A finding names the line of the forward op."""
        if isinstance(node, Leaf):
            return pull(*args)
        maker = self._makers.get(node) if isinstance(node, OpNode) else None
        name, line = maker or (node.name().removesuffix("GradNode").lower(), user_line())
        results = self._unseen(f"{name}_grad", line, lambda: pull(*args))
        if results is not None:
            self._report(self._finding(f"{name}_grad", line, results, ()))
        return results

    def run(self) -> Callable[[Operation, Callable[[], Sequence[Tensor]]], Sequence[Tensor]]:
        """Return what checks the operations of one run.

        A function that is made of ops has left several on one line. A finding is handed on among
        them for as long as their results are bad, and is reported if it leaves that line.
        """
        findings: dict[Value, str] = {}

        def as_step(op: Operation, compute: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
            if op.blocks or op.definition is structure.parameter or not op.results:
                return compute()
            results = self._unseen(op.definition.label, op.location, compute)
            self._count(op.definition.label, results)
            for value, result in zip(op.results, results, strict=True):
                findings.pop(value, None)
                if (text := self._text(op.definition.label, op.location, result)) is None:
                    continue
                if _flag("check_nan_inf_level") == ABORT:
                    text = next((findings[x] for x in op.inputs() if x in findings), text)
                    findings[value] = text
                if _leaves_line(value, op.location):
                    self._report(text)
            return results

        return as_step

    def _unseen(self, name: str, line: str, compute: Callable[[], Any]) -> Any:
        self._thread.is_in_step, self._thread.maker = True, (name, line)
        try:
            return compute()
        finally:
            self._thread.is_in_step = False

    def _count(self, name: str, tensors: object) -> None:
        if _flag("low_precision_op_list"):
            dtype = next((x.dtype for x in _floats(tensors)), None)
            self.counts.setdefault(name, collections.Counter())[dtype] += 1

    def _finding(self, name: str, line: str, results: object, given: object) -> str | None:
        self._count(name, [results, given])
        text = next(filter(None, (self._text(name, line, x) for x in _floats(results))), None)
        if text and any(describe(gpu.to_host(x._array), "", PRINT) for x in _floats(given)):
            return f"{text}; one of its inputs was not finite either"
        return text

    def _text(self, name: str, line: str, result: Tensor) -> str | None:
        if not (_flag("check_nan_inf") and self.selection.has(name) and [*_floats(result)]):
            return None
        subject = f"the result of {name}, from {line}" if line else f"the result of {name}"
        return describe(gpu.to_host(result._array), subject, _flag("check_nan_inf_level"))

    def _report(self, text: str | None) -> None:
        if text is not None:
            report(text, _flag("check_nan_inf_level"), self.selection.folder)


def _leaves_line(value: Value, line: str) -> bool:
    readers = value.readers()
    is_handed_out = any(op.definition.is_interface or not op.results for op in readers)
    return is_handed_out or not line or all(op.location != line for op in readers)


checker = Checker()


def follow_flags() -> None:
    """Put the checker in the threads' stacks if a flag asks for it, and else take it out."""
    set_checker(checker if _flag("check_nan_inf") or _flag("low_precision_op_list") else None)
