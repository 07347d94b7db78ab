"""Random functions that read and change Python state, with more changes between their calls.

One copy of the state serves the plain function, and another the same function under `to_static`.
The arguments change too: two numbers, and the length of a tensor. After every call, the results,
the gradients and the two states must be equal.
"""

import collections
import contextlib
import io
import pathlib
import random
import tempfile
import types
import warnings

import numpy as np

import piragua as paddle
from piragua._src.core.readings import Reading
from piragua._src.dispatch.state import using

QUICK = 16

PRELUDE = """
import argparse, collections, dataclasses, functools, io, itertools, math, random, types
import numpy as np
import piragua as paddle

class Base:
    shared = 1.5
    log = []

class Options(Base):
    def __init__(self):
        self.own, self._hidden = 0.5, 2.0
    @property
    def hidden(self):
        return self._hidden
    @hidden.setter
    def hidden(self, value):
        self._hidden = value
    def __rmul__(self, other):
        return other * self.own
    def __len__(self):
        return int(self._hidden) % 3
    def __iter__(self):
        yield self.own
        yield self.shared

class Slotted:
    __slots__ = ("value",)

class Dotted(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__

class Block(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = paddle.create_parameter([2], "float64")
        self.weight.set_value(np.array([0.5, -1.25]))
        self.register_buffer("total", paddle.zeros([2], "float64"))
        self.gain, self.state = 1.0, paddle.ones([2], "float64")
    def forward(self, x):
        return x * self.weight * self.gain + (1 if self.training else self.total)

@dataclasses.dataclass
class Record:
    value: object

def make_cell():
    value = 1.0
    def get():
        return value
    def put(new):
        nonlocal value
        value = new
    return get, put

options, slotted, dotted = Options(), Slotted(), Dotted(value=0.75)
slotted.value = 1.0
namespace, module = argparse.Namespace(value=1.0, calls=0), types.ModuleType("settings")
module.value = level = 2.0
table, items, names = {"a": 1.0, "b": 2.0, "calls": 0}, [1.0, 2.0, 3.0], {"a"}
same_items, nested = items, {"rows": [[1.0, 2.0], Record(3.0)]}
counts, queue = collections.defaultdict(float), collections.deque([1.0], 3)
array, kept = np.array([1.0, 2.0]), []
steps, dice, file = itertools.count(), random.Random(0), io.StringIO()
get_cell, put_cell = make_cell()
block, size = Block(), paddle.to_tensor(2)
net = paddle.nn.Sequential(block, paddle.nn.LeakyReLU(0.25))
schedule = paddle.optimizer.lr.ExponentialDecay(1.0, 0.5)
exec("def unseen(): return options.own + table['a']")
exec("def unseen_change(value): nested['rows'][1].value = value")

def set_level(value):
    global level
    level = value
"""
# Each of these is a number, and can be assigned one.
PLACES = [
    *("options.own", "options.shared", "Base.shared", "Options.shared", "options.hidden"),
    *("slotted.value", "dotted.value", "dotted['value']", "namespace.value", "module.value"),
    *("namespace.calls", "table['a']", "table['calls']", "items[0]", "same_items[-1]"),
    *("nested['rows'][0][1]", "nested['rows'][1].value", "counts['a']", "array[0]", "block.gain"),
    *("vars(options)['own']", "net[1]._negative_slope"),
]
NUMBERS = [
    *PLACES,
    *("level", "get_cell()", "unseen()", "len(items)", "len(table)", "len(kept)", "len(options)"),
    *("sum(items)", "max(table.values())", "table.get('c', 0.5)", "('b' in names)", "queue[-1]"),
    *("getattr(options, 'extra', 3)", "hasattr(namespace, 'extra')", "float(array.sum())"),
    *("(2 * options)", "sum(options)", "sorted(items)[0]", "[v for v in items][1]", "schedule()"),
    *("dataclasses.astuple(nested['rows'][1])[0]", "int(size)", "block.training", "len(Base.log)"),
    *("functools.reduce(lambda a, b: a + b * level, items)", "len(f'{table}')", "(*items, 0)[1]"),
    *("next(iter(table.values()))", "{**table}['a']", "(items == [1.0, 2.0, 3.0])"),
]
# These are made of the arguments.
CHANGING = [
    *("rate", "step", "len(rows)", "rows.shape[0] / 2", "rate**2", "step // 2", "-step % 3"),
    *("math.sqrt(rows.size)", "int(rate * 3)", "min(rate, 1)", "round(rate, 1)", "(step > 1)"),
    *("len(rows[step:])", "isinstance(rate, float)", "len(str(step))", "float(step)", "abs(rate)"),
    *("len(range(step))", "sum([rate, step])", "(rows.shape == [3, 2])", "len(rows[:-step])"),
]
UNREPEATABLE = ["next(steps)", "dice.random()", "file.write('a')", "float(x.numpy()[0])"]
CHANGES = [
    *("set_level({})", "put_cell({})", "unseen_change({})", "items.append({})", "items.reverse()"),
    *("queue.append({})", "table['c'] = {}", "table.pop('c', None)", "table.update(b={})"),
    *("names.add('b')", "names.discard('b')", "options.extra = {}", "array.fill({})"),
    *("setattr(namespace, 'extra', {})", "vars(namespace).pop('extra', None)", "schedule.step()"),
    *("net.eval()", "net.train()", "size.fill_(3)", "table['a'] = table.pop('a')"),
    *("namespace.calls += 1", "table['calls'] -= 1", "Base.log.append(1)", "kept.clear()"),
]
STEPS = [
    *("x = x * 0.5 + {}", "x = (x * {}).sin()", "x = x + 1 if {} > 1 else x - 1", "x = net(x)"),
    *("x = x + paddle.to_tensor(array)", "kept.append(x * 2)", "Base.log.append(x.sum())"),
    *("block.total.add_(x.detach())", "block.state = (block.state + x).detach() / 2"),
    *("x = x + block.state", "options.last = [x, {}]", "print(x.sum() > 0, {}, file=file)"),
    *("count += 1", "count = count + {}", "x = x.tile([size])[:2]"),
    *("x = x + rows.sum(0)", "x = x * rows[-1]", "x = x + sum(row * x for row in rows)"),
    *("x = x + rows[:step].sum(0)", "x = paddle.where(x > 0, x, rate)", "kept.append(rows.shape)"),
]
TESTS = ["x.sum() > 0.3", "x[0] < x[1]", "x.max() > 1.1 and {} > 1", "{} > 1.2"]


def number(rng):
    chance = rng.random()
    return rng.choice(UNREPEATABLE if chance < 0.03 else CHANGING if chance < 0.4 else NUMBERS)


def change(rng, value):
    kind = rng.choice(["{} = {}", "{} += {}", None, None])
    return kind.format(rng.choice(PLACES), value) if kind else rng.choice(CHANGES).format(value)


def block_of(rng, depth):
    lines = []
    for _ in range(rng.randint(1, 4)):
        kind = rng.choice(["step"] * 5 + ["change"] * 2 + ["nest"] * 2 * depth)
        if kind == "step":
            lines.append(rng.choice(STEPS).format(number(rng)))
        elif kind == "change":
            lines.append(change(rng, rng.choice(["1", "2.5", number(rng)])))
        else:
            lines += nest(rng, depth)
    return lines


def nest(rng, depth):
    test = rng.choice(TESTS).format(number(rng))
    body = indented(block_of(rng, depth - 1))
    other = indented(block_of(rng, depth - 1))
    return rng.choice(
        [
            [f"if {test}:", *body],
            [f"if {test}:", *body, "else:", *other],
            ["for _ in range((x > 0).sum()):", *body],
            ["for _ in range(2):", *body, f"    if {test}:", "        break"],
            ["try:", *body, "    table['c']", "except KeyError:", *other],
            [f"def inner{depth}(x, count):", *body, "    return x", f"x = inner{depth}(x, 0)"],
        ]
    )


def indented(lines):
    return [f"    {line}" for line in lines]


def described(value, depth=0):
    """Return plain data that is equal for equal states, but for rounding."""
    assert type(value) is not Reading, "a stand-in has outlived its tracing"
    if isinstance(value, paddle.Tensor):
        return ["tensor", str(value.dtype), value.tolist()]
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, (bool, int, float, str, type(None))):
        return value
    if isinstance(value, dict):
        return [[key, described(item, depth + 1)] for key, item in value.items()]
    if isinstance(value, (list, tuple, collections.deque)):
        return [described(item, depth + 1) for item in value]
    return sorted(value) if isinstance(value, set) else repr(type(value).__name__)


def state_of(world):
    names = vars(world)
    objects = ("options", "namespace", "schedule")
    return described(
        {
            **{name: names[name] for name in ("dotted", "table", "items", "names", "counts")},
            **{name: names[name] for name in ("queue", "array", "kept", "level", "size")},
            **{name: dict(sorted(vars(names[name]).items())) for name in objects},
            "classes": [world.Base.shared, world.Base.log, world.Options.shared],
            "others": [world.slotted.value, world.module.value, world.get_cell()],
            "nested": [world.nested["rows"][0], world.nested["rows"][1].value],
            "layers": [world.block.gain, world.block.state, world.block.total, world.net.training],
            "streams": [repr(world.steps), hash(world.dice.getstate()[1])],
            "lines": world.file.getvalue().count("\n"),
        }
    )


def is_close(a, b):
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(is_close, a, b))
    if isinstance(a, float) or isinstance(b, float):
        are_numbers = all(isinstance(x, (int, float)) for x in (a, b))
        return are_numbers and bool(np.isclose(a, b, 1e-6, 1e-8, equal_nan=True))
    return a == b


def outcome(world, function, values, rows, *numbers):
    x = paddle.to_tensor(values, "float64", stop_gradient=False)
    y, count = function(x, paddle.to_tensor(rows), *numbers)
    grads = paddle.grad(y, [x, world.block.weight], allow_unused=True)
    return described([y, count, grads]), state_of(world)


def check(seed):
    rng = random.Random(seed)
    body = ["count = 0", *block_of(rng, 2), "return x * 1, count"]
    text = "\n".join(["def function(x, rows, rate, step):", *indented(body), ""])
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = pathlib.Path(folder, "made.py")
        path.write_text(PRELUDE + text)
        plain, traced = (types.ModuleType("made") for _ in range(2))
        for world in (plain, traced):
            exec(compile(PRELUDE + text, str(path), "exec"), vars(world))
        static = paddle.jit.to_static(traced.function)
        for call in range(6):
            values = [rng.uniform(-2, 2) for _ in range(2)]
            rows = np.linspace(0, 1, rng.randint(1, 5) * 2).reshape(-1, 2)
            arguments = values, rows, rng.uniform(-1, 2), rng.randint(-1, 4)
            text += f"# call {call}: {len(rows)} rows, and {arguments[2:]}\n"
            with using(tuned=False):
                expected = outcome(plain, plain.function, *arguments)
            with contextlib.redirect_stdout(io.StringIO()):
                found = outcome(traced, static, *arguments)
            differences = [
                (a, b)
                for ours, theirs in zip(found, expected, strict=True)
                for a, b in zip(ours, theirs, strict=True)
                if not is_close(a, b)
            ]
            assert not differences, f"call {call}, found and expected: {differences}\n{text}"
            for line in [
                change(rng, rng.choice(["1", "2.5", "0.25"])) for _ in range(call % 3 * 4)
            ]:
                text += f"# after call {call}: {line}\n"
                for world in (plain, traced):
                    exec(line, vars(world))
