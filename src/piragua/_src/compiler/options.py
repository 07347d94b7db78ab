"""What a caller can choose about a compilation."""

from __future__ import annotations

from typing import NamedTuple


class Options(NamedTuple):
    """How `compile` treats a Program."""

    threads: int | None = None  # an upper limit; None means the process's number
    freeze_parameters: bool = False  # their present values become the code's constants
    takes_parameters: bool = False  # the Program is used up, so that no weight is held twice
    precisions: tuple[str, ...] = ()  # "bfloat16" and "int8", for products with frozen weights
    # How many of the first outputs have memory of their own in every call; None means all. Any
    # other may share memory with an input, a parameter or another output.
    owned: int | None = None
    # False is for callers that have checked their inputs, and take outputs with axes in any order.
    checked: bool = True
    # Whether each input that declares a LoD comes with just so many levels. Not if unchecked.
    trusts_lod: bool = True
    # If unchecked, pairs of an output and an input that it may overwrite. No index may be bad.
    donors: tuple[tuple[int, int], ...] = ()
    # Whether an output that only adds to an input may share its memory; see `core/appending.py`.
    appends: bool = False
    # It serves an eager call, so what its plans refuse must go to reference kernels.
    is_eager_call: bool = False
