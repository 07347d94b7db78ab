"""Functions of tensors, with PyTorch's arguments and results."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import require
from piragua._src.core.meta import normalize_axis
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_int, as_sizes
from piragua._src.dispatch.mutation import overwrite
from piragua._src.ops import generator
from piragua._src.ops.basic import as_type, assign, full, meta_of
from piragua._src.ops.linalg.solving import slogdet as stacked_slogdet
from piragua._src.ops.search import taken_at

__all__ = [
    "equal",
    "max",
    "median",
    "min",
    "nanmedian",
    "seed",
    "slogdet",
    "sort",
    "split",
    "unique",
]

Out = Tensor | Sequence[Tensor] | None


class ValuesAndIndices(NamedTuple):
    """Some elements, and where along an axis they were found."""

    values: Tensor
    indices: Tensor


class SignAndLogarithm(NamedTuple):
    """A determinant, as its sign and the logarithm of its magnitude."""

    sign: Tensor
    logabsdet: Tensor


def _stored(result: Any, out: Out) -> Any:
    """Return `result`, having written it to `out` if that is given."""
    if out is None:
        return result
    if isinstance(result, Tensor):
        require(isinstance(out, Tensor), "out", out, "a tensor")
        return overwrite(out, result)  # type: ignore[arg-type]
    is_pair = isinstance(out, Sequence) and [isinstance(x, Tensor) for x in out] == [True, True]
    require(is_pair, "out", out, "a pair of tensors")
    return type(result)(*map(overwrite, out, result))


def equal(input: Tensor, other: Tensor) -> bool:
    """Tell whether two tensors have the same shape and elements, whatever their dtypes."""
    dtype = dtypes.join(meta_of(input, "input").dtype, meta_of(other, "other").dtype)
    return bool(as_type(input, dtype).equal_all(as_type(other, dtype)))


def _extremes(
    x: Tensor, find: Callable[..., Tensor], dim: int, keepdim: bool = False
) -> ValuesAndIndices:
    if x.ndim == 0:
        normalize_axis(dim, 1)
        return ValuesAndIndices(assign(x), full((), 0, dtypes.int64))
    indices = find(x, dim, True)
    found = x.take_along_axis(indices, dim), indices
    return ValuesAndIndices(*(each if keepdim else each.squeeze(dim) for each in found))


def _extreme(name: str, x: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the one of the three forms of `max` or `min` that the arguments fit."""
    meta_of(x, f"{name}: input")
    given = dict(zip(("dim", "keepdim"), args, strict=False))
    if isinstance(given.get("dim"), Tensor):
        given["other"] = given.pop("dim")
    is_repeated = len(args) > 2 or given.keys() & kwargs.keys()
    given |= kwargs
    if not given:
        return getattr(x, f"a{name}")()
    if not is_repeated and given.keys() == {"other"} and isinstance(given["other"], Tensor):
        return getattr(x, f"{name}imum")(given["other"])
    if is_repeated or given.keys() - {"keepdim"} != {"dim"} or not isinstance(given["dim"], int):
        raise TypeError(f"{name} takes (input), (input, other) or (input, dim, keepdim=False)")
    return _extremes(x, getattr(Tensor, f"arg{name}"), **given)


def max(input: Tensor, *args: Any, out: Out = None, **kwargs: Any) -> Any:
    """Return the greatest element, or the greater of each and of those of `other`.

    With `dim`, and maybe `keepdim`, return the greatest along it and their places.
    """
    return _stored(_extreme("max", input, args, kwargs), out)


def min(input: Tensor, *args: Any, out: Out = None, **kwargs: Any) -> Any:
    """Do as `max` does, for the least."""
    return _stored(_extreme("min", input, args, kwargs), out)


def median(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Out = None) -> Any:
    """Return the lower of the middle elements and, along `dim`, their places too."""
    found = Tensor.median(input, dim, keepdim, "min")
    return _stored(found if dim is None else ValuesAndIndices(*found), out)


def nanmedian(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Out = None
) -> Any:
    """Return the `median` of the elements that are not NaN. With none, the place is 0."""
    found = Tensor.nanmedian(input, dim, keepdim, "min")
    return _stored(found if dim is None else ValuesAndIndices(found[0], found[1].clip(0)), out)


def seed() -> int:
    """Give the global generator a seed that the system picks, and return that."""
    return generator._default.seed()


def slogdet(x: Tensor, out: Out = None) -> SignAndLogarithm:
    """Return the signs of determinants, and the real logarithms of their magnitudes."""
    sign, logarithm = stacked_slogdet(x).unbind()
    return _stored(SignAndLogarithm(sign, logarithm.real() if x.is_complex() else logarithm), out)


def sort(
    input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False, out: Out = None
) -> ValuesAndIndices:
    """Return the elements in order along `dim`, and their places. The sort is always stable."""
    order = Tensor.argsort(input, dim, descending)
    return _stored(ValuesAndIndices(taken_at(input, order, dim), order), out)


def split(
    tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Return parts of the given lengths, or all of one length but for a shorter last one."""
    axis = normalize_axis(as_int(dim), meta_of(tensor, "tensor").rank)
    if isinstance(split_size_or_sections, Sequence):
        lengths = list(as_sizes(split_size_or_sections))
        is_sound = all(sizes.may_be_at_most(0, length) for length in lengths)
        require(is_sound, "split_size_or_sections", lengths, "lengths that are not negative")
    else:
        step, total = as_int(split_size_or_sections), int(tensor.meta.shape[axis])
        require(step > 0, "split_size_or_sections", step, "positive")
        lengths = [builtins.min(step, total - start) for start in range(0, total or 1, step)]
    return tuple(tensor.split(lengths, axis))


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Return the distinct elements, or slices along `dim`. They are always sorted."""
    return Tensor.unique(input, False, return_inverse, return_counts, dim)
