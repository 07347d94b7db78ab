"""What an op declares about itself, so that no other module needs a list of ops."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from collections.abc import Callable
from typing import NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., object])


class Effect(str, enum.Enum):
    """Why an operation must run, in its place, even if nothing uses its results."""

    RANDOM = "random"  # it may give another value each time
    WRITE = "write"  # it sets a parameter
    OUTPUT = "output"  # it prints or raises
    COLLECTIVE = "collective"  # other processes wait for it
    PYTHON = "python"  # it calls the user's code


class Tag(enum.Flag):
    """Facts about an op that are either true or not. Ask with `Tag.TOTAL in op.tags`."""

    NONE = 0
    # The reference kernel cannot run on CuPy's arrays, so a GPU's operands visit the host.
    HOST_KERNEL = enum.auto()
    # The host reads the result, so it stays there, as that of `shape` does in Paddle.
    HOST_RESULT = enum.auto()
    # The operand `key` seeds the kernel. It stays on the host, and has no say in the device.
    SEEDED = enum.auto()
    # It takes any floats: with known shapes, it fails while it is traced or never.
    TOTAL = enum.auto()
    # No attribute can hold a size that was read from an operand.
    SIZE_FREE = enum.auto()
    # It adds up many terms, so generated code computes float16 and bfloat16 in float32.
    ACCUMULATES = enum.auto()
    # It slides a window over an image. It accumulates too, but a GPU's kernels widen for it.
    WINDOWED = enum.auto()
    # The ops that it is saved as have another gradient, so a file must hold its own.
    OWN_GRADIENT = enum.auto()
    # In its gradient rules, `grad` has None for a result that is not used, and not zeros.
    SKIPS_UNUSED = enum.auto()
    # Its decomposition depends on its operands' LoD, which a Program need not declare.
    READS_LOD = enum.auto()
    # Its results are its operands, and a file leaves it out.
    UNSAVED = enum.auto()


class Amp(enum.Flag):
    """The precision that `auto_cast` gives to an op, or to a public function as a whole."""

    # An op's operands are promoted to one dtype. A function leaves the choice to its ops.
    DEFAULT = 0
    # It runs in float16 or bfloat16.
    LOW = enum.auto()
    # It overflows, or loses too many digits, in low precision. Level O1 runs it in float32.
    FLOAT32 = enum.auto()
    # Its gradient adds up many small terms. Every level runs it in float32.
    ALWAYS_FLOAT32 = enum.auto()
    # Where nothing above applies, it takes operands of different precisions as they are.
    MIXED = enum.auto()
    # A function that would refuse different precisions before any op could promote them.
    PROMOTE = enum.auto()
    # It writes to its other operands, so only the first may be replaced by a converted copy.
    FIRST_ONLY = enum.auto()


class AmpRule(NamedTuple):
    """An `Amp`, and the names by which a user's custom lists can overrule it."""

    precision: Amp
    names: frozenset[str]


@dataclasses.dataclass(frozen=True)
class InPlace:
    """How the in-place form of a function differs from the usual. It decorates that function."""

    target: int = 0  # the position of the argument that is written to
    reshapes: bool = False  # it gives the same memory another shape
    keeps_dtype: bool = False  # its `dtype` is by default that of the target
    takes_out: bool = False  # Paddle gives it an `out` as well

    def __call__(self, function: Function) -> Function:
        """Declare this of `function`. Other decorators go above this one."""
        vars(function)["in_place"] = self
        return function

    @classmethod
    def of(cls, function: Callable[..., object]) -> InPlace:
        """Return what is declared of `function`, or of the one that it wraps."""
        return getattr(inspect.unwrap(function), "in_place", cls())
