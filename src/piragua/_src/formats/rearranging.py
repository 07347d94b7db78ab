"""Paddle's `aoa_config`: statements that rename, transpose, join, split and convert weights.

A statement reads `sources -> targets, options`. Weights are computed as they are asked for, and
dropped once nothing needs them, so a model is never held twice.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import require
from piragua._src.dispatch import Array, Tensor, wrap
from piragua._src.ops.basic import as_type

NOTHING = "_"
_FUSIONS = ("fused_qkv", "fused_qkv_old", "fused_ffn")
_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")
_NAME = re.compile(r"[\w.$]+")
_PLACEHOLDER = re.compile(r"\$(LAYER_ID|EXPERT_ID)")


class _Statement(NamedTuple):
    text: str
    sources: list[str]
    targets: list[str]
    options: dict[str, str]


class _Weight:
    """A value that is computed on first use, and then lets go of what it was made from."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self.is_used = False

    @functools.cached_property
    def value(self) -> Any:
        value = self._make()
        del self._make
        return value


def _parsed(text: str) -> _Statement:
    left, arrow, right = text.partition("->")
    require(bool(arrow), "an AOA statement", text, "of the form 'sources -> targets'")
    sources = [name.strip() for name in left.split(",")]
    targets, options = [], {}
    for item in _ITEM.findall(right):
        name, equals, value = (part.strip() for part in item.partition("="))
        if equals or name in _FUSIONS:
            options[name] = value.strip("'\"")
        else:
            targets.append(name)
    for name in (*(name.removesuffix("^T") for name in sources), *targets):
        if not _NAME.fullmatch(name) or "$LAYER_ID_OFFSET" in name:
            raise NotImplementedError(f"{name!r} in the AOA statement {text!r} is not supported")
    counts = len(sources), len(targets)
    require(min(counts) == 1, "an AOA statement", text, "one with a single source or target")
    return _Statement(text, sources, targets, options)


def _expanded(
    statement: _Statement, pattern_side: Sequence[str], keys: Iterable[str]
) -> Iterator[_Statement]:
    """Yield a statement for each layer and expert that has the first name with a placeholder."""
    pattern = next((name for name in pattern_side if _PLACEHOLDER.search(name)), None)
    if pattern is None:
        yield statement
        return
    pieces = _PLACEHOLDER.split(pattern.removesuffix("^T"))
    form = re.compile(r"(\d+)".join(map(re.escape, pieces[::2])))
    for match in filter(None, map(form.fullmatch, keys)):
        sources, targets = statement.sources, statement.targets
        for placeholder, number in zip(pieces[1::2], match.groups(), strict=True):
            sources = [name.replace(f"${placeholder}", number) for name in sources]
            targets = [name.replace(f"${placeholder}", number) for name in targets]
        yield statement._replace(sources=sources, targets=targets)


def _steps(statement: _Statement) -> Iterator[_Statement]:
    """Yield a statement, after one for each source that it takes transposed."""
    for name in dict.fromkeys(statement.sources):
        if name.endswith("^T"):
            yield _Statement(statement.text, [name.removesuffix("^T")], [name], {"permute": "[]"})
    yield statement


def _statements(config: Mapping[str, Any], keys: Sequence[str]) -> list[_Statement]:
    is_reversed = config.get("aoa_config_reverse", False)
    steps: list[_Statement] = []
    for statement in map(_parsed, config.get("aoa_statements", ())):
        side = statement.targets if is_reversed else statement.sources
        for instance in _expanded(statement, side, keys):
            steps += _steps(instance)
    return [_inverse(step) for step in reversed(steps)] if is_reversed else steps


def _integers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d+", text)]


def _inverse(statement: _Statement) -> _Statement:
    options = dict(statement.options)
    expected = "one with src_dtype and dst_dtype"
    require("dtype" not in options, "a reversed AOA statement", statement.text, expected)
    if "permute" in options:
        options["permute"] = str(np.argsort(_integers(options["permute"])).tolist())
    if options.keys() == {"src_dtype", "dst_dtype"}:
        options = {"dtype": options["src_dtype"]}
    return _Statement(statement.text, statement.targets, statement.sources, options)


def _joined_or_split(arrays: Sequence[Array], count: int, axis: int) -> Sequence[Array]:
    if len(arrays) > 1:
        return [np.concatenate(arrays, axis)]
    return np.split(arrays[0], count, axis)


def _heads(arrays: Sequence[Array], count: int, options: Mapping[str, str]) -> Sequence[Array]:
    """Join or split the weights of queries, keys and values.

    In the fused weight each group has its queries, its key and its value. The old form has all
    queries first, as if there were one group.
    """
    axis = range(arrays[0].ndim)[int(options.get("axis", 1))]
    heads, groups = int(options["num_heads"]), int(options["num_key_value_groups"])
    if min(heads, groups) < 1 or heads % groups:
        raise ValueError("num_key_value_groups must divide num_heads")
    if "fused_qkv_old" in options and len(arrays) == count:
        return arrays
    if max(len(arrays), count) != 3:
        raise ValueError("it needs three names on one side")
    runs = groups if "fused_qkv" in options else 1
    before, after = arrays[0].shape[:axis], arrays[0].shape[axis + 1 :]
    grouped = [x.reshape(*x.shape[:axis], runs, -1, *x.shape[axis + 1 :]) for x in arrays]
    if count == 1:
        parts = [np.concatenate(grouped, axis + 1)]
    else:
        width, rest = divmod(arrays[0].shape[axis], heads + 2 * groups)
        if rest:
            raise ValueError(f"{heads + 2 * groups} heads do not divide {arrays[0].shape[axis]}")
        ends = [width * heads // runs, width * (heads + groups) // runs]
        parts = np.split(grouped[0], ends, axis + 1)
    return [part.reshape(*before, -1, *after) for part in parts]


def _computed(arrays: Sequence[Array], count: int, options: Mapping[str, str]) -> Sequence[Array]:
    if len({array.dtype for array in arrays}) > 1:
        raise ValueError("its sources differ in dtype")
    is_single, given = len(arrays) == count, options.keys()
    if is_single and given == {"permute"}:
        return [arrays[0].transpose(_integers(options["permute"]) or None)]
    if is_single and given in ({"dtype"}, {"src_dtype", "dst_dtype"}):
        dtype = dtypes.as_dtype(options.get("dtype") or options["dst_dtype"])
        return [as_type(wrap(arrays[0]), dtype)._array]
    if is_single and given <= {"axis", "fused_ffn"}:
        return arrays
    if given <= {"axis"} or given - {"axis"} == {"fused_ffn"}:
        return _joined_or_split(arrays, count, int(options.get("axis", 1 if given else 0)))
    fusion = (given - {"axis"}) ^ {"num_heads", "num_key_value_groups"}
    if fusion in ({"fused_qkv"}, {"fused_qkv_old"}):
        return _heads(arrays, count, options)
    raise ValueError(f"the options {sorted(given)} are not supported here")


def _results(statement: _Statement, sources: Sequence[_Weight]) -> Sequence[Array]:
    arrays = [source.value for source in sources]
    try:
        return _computed(arrays, len(statement.targets), statement.options)
    except (ValueError, IndexError) as error:
        raise ValueError(f"cannot apply the AOA statement {statement.text!r}: {error}") from None


def _part(whole: _Weight, index: int) -> Array:
    return whole.value[index]


class Rearrangement:
    """The weights that the statements of `config` make of `state`.

    `is_divided` says that ranks hold blocks of the weights. Two fusions would then depend on how
    many there are, and are refused.
    """

    def __init__(
        self, state: Mapping[str, Tensor], config: Mapping[str, Any], is_divided: bool = False
    ) -> None:
        unknown = config.keys() - {"aoa_statements", "aoa_config_reverse", "enable_traceback"}
        require(not unknown, "a key of aoa_config", min(unknown, default=""), "'aoa_statements'")
        self._weights = {
            key: _Weight(functools.partial(getattr, x, "_array")) for key, x in state.items()
        }
        self.untouched: set[str] = set()  # the targets of `_ -> name`
        for statement in _statements(config, list(state)):
            if is_divided and statement.options.keys() & {"fused_ffn", "fused_qkv_old"}:
                raise NotImplementedError(f"{statement.text!r} needs weights that are not divided")
            self._add(statement)

    def _add(self, statement: _Statement) -> None:
        if statement.sources == [NOTHING]:
            self.untouched.update(statement.targets)
            return
        if statement.targets == [NOTHING]:
            for name in self._weights.keys() & statement.sources:
                self._weights[name].is_used = True
            return
        for name in statement.sources:
            if name not in self._weights:
                raise ValueError(f"there is no {name} for the AOA statement {statement.text!r}")
            self._weights[name].is_used = True
        sources = [self._weights[name] for name in statement.sources]
        results = _Weight(functools.partial(_results, statement, sources))
        for index, name in enumerate(statement.targets):
            self._weights[name] = _Weight(functools.partial(_part, results, index))
            self.untouched.discard(name)

    def __contains__(self, key: str) -> bool:
        return key in self._weights

    def take(self, keys: Iterable[str] | None = None) -> Iterator[tuple[str, Tensor]]:
        """Yield some weights, or else those that no statement has used. This works once."""
        ends = (key for key, weight in self._weights.items() if not weight.is_used)
        chosen = {key: self._weights[key] for key in (ends if keys is None else keys)}
        self._weights = {}
        for key in list(chosen):
            array = chosen.pop(key).value
            yield key, wrap(array if array.flags.c_contiguous else array.copy("C"))
