"""Turns a template into the source of one random call.

In a template, `<a|b>` is one of the choices, and `{field}` is a method of `Draw` or the name of a
size. A size is drawn once in a call; a capital one is never 0. A tensor has the call's own shape,
or the one after the colon: `{x:n,2*K}`, where `*s` is the call's shape and `*b` some batch axes.
"""

import re
import string

import numpy as np

DTYPES = {
    **{"float32": 8, "float64": 5, "int64": 3, "int32": 2, "complex64": 1.5, "complex128": 0.5},
    **{"bool": 1, "uint8": 0.7, "int8": 0.4, "int16": 0.4, "float16": 0.7, "bfloat16": 0.4},
}
CHOICE = re.compile(r"<((?:->|[^<>])*?\|(?:->|[^<>])*)>")  # an arrow belongs to an einsum


class Sizes(dict):
    """The named sizes of one call, each drawn when it is first asked for."""

    def __init__(self, draw):
        self.draw = draw

    def __missing__(self, name):
        self[name] = self.draw.length(may_be_empty=name.islower())
        return self[name]


class Draw(string.Formatter):
    """The random state of one call, and the lines that make its tensors."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        weights = np.array(list(DTYPES.values()))
        self.dtype = str(self.random.choice(list(DTYPES), p=weights / weights.sum()))
        self.real_dtype = "float64" if self.dtype in ("float64", "complex128") else "float32"
        self.data = self.pick("plain", "plain", "plain", "ties", "special")
        self.allows_empty = self.chance(0.12)
        self.allows_long = self.chance(0.15)
        self.is_taped = self.data != "special" and self.chance(0.7)
        self.shape = [self.length() for _ in range(self.pick(0, 1, 1, 2, 2, 2, 3, 3, 4))]
        self.sizes = Sizes(self)
        self.sizes.update(s=self.shape, b=[self.length() for _ in range(self.pick(0, 0, 1, 2))])
        self.lines, self.traits = [], set()

    def source(self, template):
        """Return the call's source: a line for each tensor, and then the call."""
        while CHOICE.search(template):
            template = CHOICE.sub(lambda found: self.pick(*found[1].split("|")), template)
        call = self.format(template)
        return "\n".join([*self.lines, *call.split("; ")])

    def get_value(self, key, args, kwargs):
        return getattr(self, key) if hasattr(Draw, key) else self.sizes[key]

    def format_field(self, value, spec):
        if not callable(value):
            return str(value)
        return str(value(*eval(f"[{spec}]", {}, self.sizes)) if spec else value())

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def length(self, may_be_empty=True):
        if may_be_empty and self.allows_empty and self.chance(0.4):
            return 0
        if self.allows_long and self.chance(0.4):  # one axis that fills vectors and leaves a rest
            self.allows_long = False
            return self.pick(9, 17, 35)
        return self.pick(1, 2, 2, 3, 3, 4, 5)

    def tensor(self, array, dtype, is_taped=True):
        """Add the line that makes `array`, and return its name or a strided view of it."""
        name, view = f"t{len(self.lines)}", ""
        self.traits |= {dtype, "empty" if not array.size else "0-d" if not array.ndim else dtype}
        if array.size > 1 and self.chance(0.15):
            self.traits.add("strided")
            if array.ndim > 1 and self.chance(0.5):
                array, view = array.T, f".transpose({list(range(array.ndim))[::-1]})"
            else:
                array, view = array.repeat(2, -1), "[..., 1::2]"
        if array.size:
            line = f"{name} = paddle.to_tensor({array.tolist()}, {dtype!r})"
        else:
            line = f"{name} = paddle.zeros({list(array.shape)}, {dtype!r})"
        if is_taped and self.is_taped and dtype.startswith(("float32", "float64", "complex")):
            line += f"; {name}.stop_gradient = False"
        self.lines.append(line)
        return name + view

    def numbers(self, shape, dtype, low=-3, high=3):
        """Return random values: all distinct, or with ties and zeros, or with NaN and infinity."""
        if dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        if "int" in dtype:
            self.traits.add("ties")
            return np.asarray(self.random.integers(0 if dtype == "uint8" else 2 * low, 7, shape))
        values = np.asarray(self.random.uniform(low, high, shape).round(4))
        if dtype.startswith("complex"):
            return np.asarray(values + 1j * self.random.uniform(low, high, shape).round(4))
        if self.data == "ties" and low < 0:
            self.traits.add("ties")
            return np.asarray((values * 2).round() / 2 + 0.0)
        if self.data == "special" and low < 0:
            odd = self.random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 50, -50], shape)
            values = np.where(self.random.random(shape) < 0.3, odd, values)
            self.traits.add("ties" if np.isfinite(values).all() else "special")
        return values

    # Tensors

    def x(self, *shape, dtype=None):
        """Any values, in the call's dtype."""
        dtype = dtype or self.dtype
        return self.tensor(self.numbers(shape or self.shape, dtype), dtype)

    def y(self):
        """A tensor that broadcasts with `x`, now and then in another dtype."""
        shape = [1 if self.chance(0.2) else length for length in self.shape]
        shape = self.pick(shape, shape, shape, shape[1:], [], [2, *shape])
        dtype = self.pick(*DTYPES) if self.chance(0.15 if shape else 0.5) else self.dtype
        self.traits |= {"mixed"} if dtype != self.dtype else set()
        return self.tensor(self.numbers(shape, dtype), dtype)

    def real(self, *shape):
        """Any values, as float32 or float64."""
        return self.x(*shape, dtype=self.real_dtype)

    def complex(self):
        return self.x(dtype="complex128" if self.real_dtype == "float64" else "complex64")

    def unit(self, *shape):
        """Values between 0 and 1."""
        values = self.numbers(shape or self.shape, self.real_dtype, 0.02, 0.98)
        return self.tensor(values, self.real_dtype)

    def fixed(self, *shape):
        """Values between 0 and 1 that take no gradient."""
        values = self.numbers(shape or self.shape, self.real_dtype, 0.02, 0.98)
        return self.tensor(values, self.real_dtype, is_taped=False)

    def signs(self, *shape):
        values = self.random.choice([-1.0, 1.0], shape or self.shape)
        return self.tensor(np.asarray(values), self.real_dtype, is_taped=False)

    def mask(self, *shape):
        return self.x(*shape, dtype="bool")

    def index(self, bound, *shape):
        """Integers from 0 up to `bound`, which may repeat."""
        values = np.asarray(self.random.integers(0, max(bound, 1), shape))
        return self.tensor(values, self.pick("int64", "int64", "int32"))

    def distinct(self, bound, count):
        return self.tensor(self.random.permutation(bound)[:count], "int64")

    def ascending(self, *shape):
        return self.tensor(np.sort(self.numbers(shape, self.dtype)), self.dtype)

    def matrix(self, *shape, is_definite=False):
        """Well-conditioned real or complex matrices; square unless a shape is given."""
        shape = shape or [*self.sizes["b"], self.sizes["n"], self.sizes["n"]]
        dtype = self.dtype if self.dtype.startswith("complex") else self.real_dtype
        values = self.numbers(shape, dtype, 0, 1) + np.eye(*shape[-2:]) * np.arange(
            3, 3 + shape[-1]
        )
        if is_definite:
            values = values + values.conj().swapaxes(-1, -2)
        return self.tensor(values.round(4), dtype)

    def definite(self, *shape):
        return self.matrix(*shape, is_definite=True)

    # Attributes

    def flag(self):
        return self.chance(0.5)

    def small(self):
        return self.pick(-3, -2, -1, 0, 1, 2, 3)

    def number(self):
        return self.pick(0, 1, 2, -1, 3, 0.5, -1.5, 2.0, True)

    def axis(self):
        rank = max(len(self.shape), 1)
        return self.random.integers(-rank, rank)

    def axis_list(self):
        rank = len(self.shape)
        chosen = self.random.permutation(rank)[: self.pick(1, 2, 2, 3)]
        return [int(axis) - rank * self.flag() for axis in chosen]

    def axes(self):
        return self.pick(None, self.axis(), self.axis(), self.axis_list(), self.axis_list(), [])

    def permutation(self):
        return self.random.permutation(len(self.shape)).tolist()

    def dtype_name(self):
        return repr(self.pick(*DTYPES))

    def reduction(self):
        return "reduction=" + repr(self.pick("mean", "sum", "none"))

    def subscript(self):
        """What stands between the brackets of `x[...]`."""
        parts, count = [], self.length()
        for length in self.shape[: self.pick(1, 2, 3, 4)]:
            bounds = ":".join(str(self.pick("", self.small())) for _ in range(2))
            kinds = [":", bounds, bounds + self.pick(":2", ":-1", ":-2"), "None, :", "<0|-1>"]
            kinds += ["[0, -1]", f"{{index:{length},{count}}}", f"{{index:{length}}}"]
            kinds += [f"{{mask:{length}}}", f"{{index:{length},2,1}}"]
            part = self.pick(*kinds).replace("<0|-1>", self.pick("0", "-1"))
            parts.append(self.format(part))
        if self.chance(0.2) or not parts:
            parts.insert(self.pick(0, len(parts)), self.pick("...", "...", "None", "True"))
        return ", ".join(parts)
