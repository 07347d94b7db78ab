"""Sizes that are not known until a Program runs.

A `Size` is an int or a `Dim`. A Dim is a polynomial over `Symbol`s and over a few opaque functions
of sizes, kept in one normal form so that `==` recognises equal sizes. Asking whether a Dim is
larger than something is an error, unless `assumptions` are active. Meta rules ask `may_equal` and
`may_be_at_most` instead, which answer False only when that is certain, and leave the rest to be
checked at run time.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np

from piragua._src.core.errors import UnknownSizeError

_serials = itertools.count()
_NONE: frozenset[Symbol] = frozenset()
# Products beyond these stay unexpanded, so that no file can make sizes grow exponentially.
_MAX_TERMS, _MAX_DEGREE, _MAX_BITS = 128, 16, 256


class Symbol:
    """One unknown. It is read from `origin`: the length of an axis, or else an element's value."""

    __slots__ = ("index", "is_length", "origin", "serial", "typical")

    def __init__(self, is_length: bool, typical: int = 0) -> None:
        self.serial = next(_serials)
        self.is_length = is_length
        self.origin: Any = None  # an ir.Value
        self.index = 0
        self.typical = typical  # if not 0, about what it will be: a hint for choosing kernels


class _Application:
    """A function of sizes that polynomials cannot express. Equal calls are one object."""

    __slots__ = ("__weakref__", "args", "function", "serial", "symbols")

    def __init__(self, function: str, args: tuple[Size, ...]) -> None:
        self.serial = next(_serials)
        self.function = function
        self.args = args
        self.symbols = symbols_in(args)


_Monomial: TypeAlias = "tuple[Symbol | _Application, ...]"
_Terms: TypeAlias = "dict[_Monomial, int]"
_calls: weakref.WeakValueDictionary[Any, _Application] = weakref.WeakValueDictionary()


class Dim:
    """An integer that depends on at least one unknown."""

    __slots__ = ("_hash", "_symbols", "terms")

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self._symbols: frozenset[Symbol] | None = None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.terms == other.terms

    def __add__(self, other: Size) -> Size:
        if not _is_size(other):
            return NotImplemented
        if other == 0:
            return self
        terms = dict(self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _size(terms)

    def __mul__(self, other: Size) -> Size:
        if not _is_size(other):
            return NotImplemented
        if not isinstance(other, Dim):
            return self if other == 1 else _size({x: n * int(other) for x, n in self.terms.items()})
        left, right = self.terms, other.terms
        degree = max(map(len, left)) + max(map(len, right))
        if len(left) * len(right) > _MAX_TERMS or degree > _MAX_DEGREE:
            return _call("mul", self, other)
        terms: _Terms = {}
        for (first, a), (second, b) in itertools.product(left.items(), right.items()):
            monomial = tuple(sorted(first + second, key=operator.attrgetter("serial")))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return _size(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if _is_size(other) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other if _is_size(other) else NotImplemented

    def __floordiv__(self, other: Size) -> Size:
        if isinstance(other, Dim):
            return _divide_exactly(self, other)
        return _divide(self, int(other)) if _is_size(other) else NotImplemented

    def __rfloordiv__(self, other: int) -> Size:
        return _call("floordiv", int(other), self) if other else 0

    def __mod__(self, other: Size) -> Size:
        return self - (self // other) * other

    def __rmod__(self, other: int) -> Size:
        return other - (other // self) * self

    def __index__(self) -> int:
        return _answer(_open.oracle.value_of(self) if _open.oracle else None)

    def __float__(self) -> float:
        return float(self.__index__())

    def __ge__(self, other: Size) -> bool:
        oracle = _open.oracle if _is_size(other) else None
        return bool(_answer(oracle.holds(self - other) if oracle else None))

    def __le__(self, other: Size) -> bool:
        return not self > other

    def __gt__(self, other: Size) -> bool:
        return self - 1 >= other

    def __lt__(self, other: Size) -> bool:
        return not self >= other

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __repr__(self) -> str:
        return "-1"  # how Paddle shows an unknown size; `to_text` gives the formula


Size: TypeAlias = "int | Dim"
Shape: TypeAlias = "tuple[Size, ...]"


class Oracle(Protocol):
    """Answers questions about unknown sizes, or gives None. See `assumptions`."""

    def value_of(self, size: Size) -> int | None:
        """Return what `size` is."""

    def holds(self, slack: Size) -> bool | None:
        """Tell whether `slack` is at least 0."""


def _answer(answer: int | None) -> int:
    if answer is None:
        raise UnknownSizeError("this needs a size that is not known until the program runs")
    return answer


def _is_size(value: object) -> bool:
    return isinstance(value, (Dim, int, np.integer))


def _terms(size: Size) -> _Terms:
    return size.terms if isinstance(size, Dim) else {(): int(size)}


def _size(terms: _Terms) -> Size:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if any(factor.bit_length() > _MAX_BITS for factor in terms.values()):
        raise ValueError("a size is too large")
    return Dim(terms) if any(terms) else terms.get((), 0)


def _call(function: str, *args: Size) -> Dim:
    # The key holds no symbol, or its origin would keep the call alive, and a whole Program with it.
    key = function, *map(_identity, args)
    return Dim({(_calls.get(key) or _calls.setdefault(key, _Application(function, args)),): 1})


def _identity(size: Size) -> frozenset[tuple[int, ...]]:
    return frozenset((n, *[atom.serial for atom in atoms]) for atoms, n in _terms(size).items())


def _age(size: Size) -> list[tuple[list[int], int]]:
    """A key that orders sizes the same way in every process, which addresses would not."""
    return sorted(([atom.serial for atom in atoms], n) for atoms, n in _terms(size).items())


def _lone_atom(size: Size) -> Symbol | _Application | None:
    match list(_terms(size).items()):
        case [((atom,), 1)]:
            return atom
    return None


def _divide(size: Dim, divisor: int) -> Size:
    if divisor <= 0:
        if divisor == 0:
            raise ValueError("a size is divided by zero")
        return (-size) // -divisor
    constant = size.terms.get((), 0)
    whole = {key: factor // divisor for key, factor in size.terms.items() if factor % divisor == 0}
    rest = {key: factor for key, factor in size.terms.items() if key and factor % divisor}
    quotient, constant = _size(whole | {(): constant // divisor}), constant % divisor
    if not rest:
        return quotient
    common = math.gcd(divisor, *rest.values())
    inner = _size({key: factor // common for key, factor in rest.items()})
    constant, divisor = constant // common, divisor // common
    atom = _lone_atom(inner)
    if (
        isinstance(atom, _Application)
        and atom.function == "floordiv"
        and isinstance(atom.args[1], int)
    ):
        # Strided layers in a row divide again and again: (a // p + k) // q is (a + kp) // pq.
        return quotient + (atom.args[0] + constant * atom.args[1]) // (atom.args[1] * divisor)
    return quotient + _call("floordiv", inner + constant, divisor)


def _divide_exactly(size: Dim, divisor: Dim) -> Size:
    """Long division, which is what turns the -1 of a reshape back into a plain size."""

    def leading(terms: _Terms) -> tuple[_Monomial, int]:
        return max(terms.items(), key=lambda term: (len(term[0]), [a.serial for a in term[0]]))

    head, head_factor = leading(divisor.terms)
    quotient: Size = 0
    rest: Size = size
    for _ in range(_MAX_TERMS):
        monomial, factor = leading(_terms(rest))
        if factor % head_factor or any(monomial.count(a) < head.count(a) for a in head):
            break
        atoms = list(monomial)
        for atom in head:
            atoms.remove(atom)
        step = _size({tuple(atoms): factor // head_factor})
        quotient, rest = quotient + step, rest - step * divisor
        if rest == 0:
            return quotient
    return _call("floordiv", size, divisor)


def unknown(is_length: bool = True, typical: int = 0) -> Dim:
    """Return a new unknown: a length, or else any integer that a tensor holds."""
    return of_symbol(Symbol(is_length, typical))


def of_symbol(symbol: Symbol) -> Dim:
    """Return the size that is just `symbol`."""
    return Dim({(symbol,): 1})


def as_symbol(size: Size) -> Symbol | None:
    """Return the symbol that `size` is, if it is just that."""
    atom = _lone_atom(size)
    return atom if isinstance(atom, Symbol) else None


def symbols_in(value: Any) -> frozenset[Symbol]:
    """Return the symbols in a size or in nested tuples. Anything else has none."""
    if isinstance(value, tuple):
        return _NONE.union(*[symbols_in(x) for x in value if isinstance(x, (tuple, Dim))])
    if not isinstance(value, Dim):
        return _NONE
    if value._symbols is None:
        atoms = (atom for monomial in value.terms for atom in monomial)
        value._symbols = _NONE.union(*({a} if isinstance(a, Symbol) else a.symbols for a in atoms))
    return value._symbols


def is_known(shape: Iterable[Size]) -> bool:
    """Tell whether every size is an int."""
    return not any(isinstance(size, Dim) for size in shape)


def is_non_negative(size: Size) -> bool:
    """Tell whether `size` is certainly at least zero."""

    def holds(atom: Symbol | _Application) -> bool:
        if isinstance(atom, Symbol):
            return atom.is_length
        test = any if atom.function == "max" else all
        return atom.function == "broadcast" or test(map(is_non_negative, atom.args))

    return all(factor >= 0 and all(map(holds, atoms)) for atoms, factor in _terms(size).items())


def maximum(a: Size, b: Size) -> Size:
    """Return the larger size."""
    if is_non_negative(a - b):
        return a
    return b if is_non_negative(b - a) else _call("max", *sorted((a, b), key=_age))


def minimum(a: Size, b: Size) -> Size:
    """Return the smaller size."""
    if is_non_negative(a - b):
        return b
    return a if is_non_negative(b - a) else _call("min", *sorted((a, b), key=_age))


def above_zero(size: Size) -> Size:
    """Return 1 if the size is positive and otherwise 0, as a factor that chooses in a formula."""
    return minimum(maximum(size, 0), 1)


def ceil_divide(a: Any, b: Any) -> Any:
    """Return a / b, rounded up, for a positive `b`."""
    return (a + (b - 1)) // b


def product(shape: Iterable[Size]) -> Size:
    """Return the number of elements in a shape."""
    return functools.reduce(operator.mul, shape, 1)


def broadcast(a: Size, b: Size) -> Size | None:
    """Return the length that two lengths broadcast to, or None if they cannot."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if _open.conditions is not None:
        return better_known(a, b) if may_equal(a, b) else None
    if not isinstance(a, Dim):
        return a if isinstance(b, Dim) else None
    if not isinstance(b, Dim):
        return b
    parts: set[Size] = set()
    for size in (a, b):
        atom = _lone_atom(size)
        nested = isinstance(atom, _Application) and atom.function == "broadcast"
        parts.update(atom.args if isinstance(atom, _Application) and nested else [size])
    return _call("broadcast", *sorted(parts, key=_age))


class _Open(threading.local):
    conditions: list[Size] | None = None
    oracle: Oracle | None = None


_open = _Open()


@contextlib.contextmanager
def collecting_conditions() -> Iterator[list[Size]]:
    """Collect what `may_equal` and `may_be_at_most` leave open, as sizes that must be >= 0.

    Meanwhile no unknown size broadcasts: that it equals the other size is one more condition.
    """
    outer, _open.conditions = _open.conditions, []
    try:
        yield _open.conditions
    finally:
        _open.conditions = outer


@contextlib.contextmanager
def consulting(oracle: Oracle | None) -> Iterator[None]:
    """Let `oracle` answer what would be an error to ask of a Dim."""
    outer, _open.oracle = _open.oracle, oracle
    try:
        yield
    finally:
        _open.oracle = outer


def consulted() -> Oracle | None:
    """Return the oracle of this thread."""
    return _open.oracle


def may_be_at_most(a: Size, b: Size) -> bool:
    """Tell whether `a <= b` can hold. Use it for a requirement, never to choose a result."""
    slack = b - a
    if not isinstance(slack, Dim):
        return slack >= 0
    if _open.conditions is not None and not is_non_negative(slack):
        _open.conditions.append(slack)
    return True


def may_equal(a: Size, b: Size) -> bool:
    """Tell whether `a == b` can hold. Use it for a requirement, never to choose a result."""
    return a == b or (may_be_at_most(a, b) and may_be_at_most(b, a))


def surely_differ(a: Size, b: Size) -> bool:
    """Tell whether `a` and `b` differ whatever the unknowns are."""
    terms = dict(_terms(a - b))
    constant = terms.pop((), 0)
    step = math.gcd(*terms.values())
    is_off_step = constant % step != 0 if step else constant != 0
    return is_off_step or is_non_negative(a - b - 1) or is_non_negative(b - a - 1)


def require_equal(a: Size, b: Size) -> None:
    """Refuse two sizes that cannot be equal."""
    if not may_equal(a, b):
        raise ValueError(f"the sizes {a} and {b} differ")


def assumed(size: Size, likely: int) -> Size:
    """Return `likely` if that can be one more condition to collect, and else `size`."""
    return likely if _open.conditions is not None and may_equal(size, likely) else size


def better_known(a: Size, b: Size) -> Size:
    """Of two sizes that must be equal, return the one that says more."""
    return b if isinstance(a, Dim) and not isinstance(b, Dim) else a


def _quotient(a: Size, b: Size) -> Size:
    if b == 0:
        raise ValueError("a size is divided by zero")
    return a // b


ARITHMETIC: Mapping[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": _quotient,
    "max": maximum,
    "min": minimum,
    "broadcast": lambda a, b: a if (both := broadcast(a, b)) is None else both,
}


class Evaluator:
    """Computes sizes from the values of their symbols, in any arithmetic, each part only once."""

    def __init__(
        self,
        value_of: Callable[[Symbol], Any],
        arithmetic: Mapping[str, Callable[[Any, Any], Any]] = ARITHMETIC,
    ) -> None:
        self._value_of = value_of
        self._arithmetic = arithmetic
        self._done: dict[Dim | Symbol | _Application, Any] = {}

    def __call__(self, value: Any) -> Any:
        """Return a size, or nested tuples that hold some, with every Dim computed."""
        if isinstance(value, tuple):
            return tuple(map(self, value))
        if not isinstance(value, Dim):
            return value
        if value not in self._done:
            terms = itertools.starmap(self._term, value.terms.items())
            self._done[value] = functools.reduce(self._arithmetic["add"], terms)
        return self._done[value]

    def _term(self, monomial: _Monomial, factor: int) -> Any:
        factors = [*map(self._atom, monomial), *([factor] if factor != 1 or not monomial else [])]
        return functools.reduce(self._arithmetic["mul"], factors)

    def _atom(self, atom: Symbol | _Application) -> Any:
        if atom not in self._done:
            if isinstance(atom, Symbol):
                self._done[atom] = self._value_of(atom)
            else:
                for call in self._pending(atom):
                    function = self._arithmetic[call.function]
                    self._done[call] = functools.reduce(function, self(call.args))
        return self._done[atom]

    def _pending(self, last: _Application) -> list[_Application]:
        """Return the calls that `last` needs, oldest first. Recursion would limit their depth."""
        found, stack = {last}, [last]
        while stack:
            atoms = {atom for arg in stack.pop().args for term in _terms(arg) for atom in term}
            new = {x for x in atoms - found if isinstance(x, _Application) and x not in self._done}
            found |= new
            stack += new
        return sorted(found, key=operator.attrgetter("serial"))


def to_text(size: Size, name_of: Callable[[Symbol], str]) -> str:
    """Return a size as nested calls of the functions in `ARITHMETIC`."""

    def writer(function: str) -> Callable[[Any, Any], str]:
        return lambda a, b: f"{function}({a},{b})"

    return str(Evaluator(name_of, {name: writer(name) for name in ARITHMETIC})(size))
