"""Drawing a language model's next token from the likeliest ones."""

from __future__ import annotations

from typing import Literal

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor, devices, public
from piragua._src.dispatch.fusing import fused
from piragua._src.ops.basic import as_type, detach, from_array, meta_of, reshape
from piragua._src.ops.comparison import minimum, where
from piragua._src.ops.composite import composite
from piragua._src.ops.counting import drawn_bits, random_bits, unit_float64
from piragua._src.ops.generator import Generator, random_key
from piragua._src.ops.reduction import amax, reduce_sum
from piragua._src.ops.scans import running_sum
from piragua._src.ops.search import taken_at
from piragua._src.ops.sorting import sorted_order, topk

_MODES = ("truncated", "non-truncated")


@public
def top_p_sampling(
    x: Tensor,
    ps: Tensor,
    threshold: Tensor | None = None,
    topp_seed: Tensor | None = None,
    seed: int = -1,
    k: int = 0,
    mode: Literal["truncated", "non-truncated"] = "truncated",
    return_top: bool = False,
) -> tuple[Tensor, ...]:
    """Draw a token for each row of probabilities, and return its probability and its index.

    It is one of the fewest tokens whose probabilities reach the row's `ps`. With "non-truncated",
    the last of those counts only as far as `ps`. A token below the row's `threshold` is not drawn,
    unless it is the likeliest. `topp_seed` fixes each row's draw, and a `seed` other than -1 all of
    them. `return_top` adds the `k` highest probabilities and their indices.
    """
    meta = meta_of(x, "top_p_sampling: x")
    if meta.dtype not in dtypes.FLOATS:
        raise DTypeError(f"top_p_sampling: x must be floats, not {meta.dtype.label}")
    if meta.rank != 2 or not sizes.may_be_at_most(1, meta.shape[1]):
        raise ValueError(f"top_p_sampling: x must be [rows, tokens], not {list(meta.shape)}")
    if mode not in _MODES:
        raise ValueError(f"top_p_sampling: mode must be one of {_MODES}, not {mode!r}")
    x, rows = detach(x), meta.shape[0]
    floor = None if threshold is None else _column(threshold, rows, "threshold")
    seeds = None
    if topp_seed is not None:
        seeds = as_type(_column(topp_seed, rows, "topp_seed"), dtypes.int64)
    key = random_key() if seeds is None and seed == -1 else None
    ids = draw_top_p(x, _column(ps, rows, "ps"), floor, seeds, key, seed, mode)
    return taken_at(x, ids, 1), ids, *(topk(x, k) if return_top else ())


@composite(name="pd_op.top_p_sampling", constant_operands=("x", "ps", "floor"))
def draw_top_p(
    x: Meta,
    ps: Meta,
    floor: Meta | None,
    seeds: Meta | None,
    key: Meta | None,
    seed: int,
    mode: str,
) -> Meta:
    """Return a column of tokens, drawn by `seeds`, or else by `key`, or else by `seed`."""
    return Meta((x.shape[0], 1), dtypes.int64)


@draw_top_p.decomposition
def _(
    x: Tensor,
    ps: Tensor,
    floor: Tensor | None,
    seeds: Tensor | None,
    key: Tensor | None,
    seed: int,
    mode: str,
) -> Tensor:
    if seeds is not None:
        bits = random_bits(1, seeds)
    else:
        key = _key(seed) if key is None else key
        bits = devices.beside(x, drawn_bits, key, (x.meta.shape[0], 1))
    return _drawn(x, ps, floor, unit_float64(bits), mode == "truncated")


def _key(seed: int) -> Tensor:
    with devices.using(None):
        return from_array(Generator().manual_seed(seed).get_state().key())


def _column(values: Tensor, rows: sizes.Size, name: str) -> Tensor:
    meta = meta_of(values, f"top_p_sampling: {name}")
    if not sizes.may_equal(meta.numel, rows):
        raise ValueError(f"top_p_sampling: {name} needs {rows} elements, not {list(meta.shape)}")
    return reshape(detach(values), (rows, 1))


@fused()
def _drawn(x: Tensor, ps: Tensor, floor: Tensor | None, unit: Tensor, is_whole: bool) -> Tensor:
    """Return the token at which the running sum of the sorted row passes a random point."""
    order = sorted_order(x, 1, True)
    ordered, ps = as_type(taken_at(x, order, 1), dtypes.float64), as_type(ps, dtypes.float64)
    if floor is not None:
        ordered = where(ordered >= as_type(floor, dtypes.float64), ordered, 0.0)
    totals = running_sum(ordered, 1)
    mass = amax(where(totals - ordered < ps, totals, 0.0), (1,), True)
    point = unit * (mass if is_whole else minimum(mass, ps))
    is_passed = (totals <= point) & (totals < mass)
    return taken_at(order, reduce_sum(as_type(is_passed, dtypes.int64), (1,), True), 1)
