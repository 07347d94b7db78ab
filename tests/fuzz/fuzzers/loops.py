"""Static Programs with nested loops, branches, writes and tensor arrays, against plain Python.

The Executor runs each Program several times, with gradients and an optimizer. The reference does
the same statements in Python's own control flow, on NumPy kernels.
"""

import contextlib
import functools
import random

import numpy as np
from piragua.tensor import array_length, array_read, array_write, create_array

import piragua
from piragua import static
from piragua._src.dispatch.state import using
from tests.fuzz.fuzzers._statements import LIMITS, Writer

QUICK = 8
RUNS = 4
RATE, MOMENTUM = 0.01, 0.5
INPUTS, WEIGHTS = ("f_x", "f_y"), ("f_v", "f_w")
PURE = {
    "product": lambda a, b: piragua.tanh(a * b),
    "mean": lambda a, b: (a + b) * 0.5,
    "sine": lambda a, b: piragua.sin(a + 0.5),
    "constant": lambda a, b: piragua.full_like(a, 0.25),
    "detached": lambda a, b: piragua.cos(a.detach()),
    "steep": lambda a, b: piragua.sqrt(a - a.detach()),  # zero, with an infinite slope
}


def zero():
    return piragua.full([1], 0, "int64")


class Machine:
    """Does statements. `scope` gives each name its tensor, or whatever `get` takes it from."""

    def __init__(self, limits):
        self.limits = limits

    def block(self, statements, scope):
        for kind, *parts in statements:
            getattr(self, kind)(scope, *parts)

    def compute(self, scope, kind, a, b, result):
        scope[result] = self.held(PURE[kind](self.get(scope[a]), self.get(scope[b])))

    def counter(self, scope, name):
        scope[name] = self.held(zero())

    def test(self, scope, kind, subject):
        if kind == "input":
            return self.limits[subject] > 1
        value = self.get(scope[subject])
        return value % 2 == 0 if kind == "counter" else value.mean() > 0.1234567

    def side(self, scope, body, given):
        inner = dict(scope)
        self.block(body, inner)
        return [inner[name] for name in given]


class Builder(Machine):
    """Adds the statements to a Program."""

    held = get = staticmethod(lambda tensor: tensor)

    def write(self, scope, kind, target, source):
        target, value = scope[target], piragua.tanh(scope[source])
        if kind == "assign":
            piragua.assign(value, target)
        elif kind == "add":
            target.add_(value)
        elif kind == "element":
            target[0] = value[-1]
        elif target.shape == [1]:
            piragua.increment(target.scale_(0.5), 0.25)
        else:
            target.scale_(0.5, 0.25)

    def increment(self, scope, name):
        piragua.increment(scope[name])

    def array(self, scope, action, name, index, value):
        array = scope[name]
        length = array_length(array)
        if action == "average":
            stacked = piragua.tensor.tensor_array_to_tensor(array, 0, use_stack=True)[0]
            scope[value] = stacked.mean(0)
        elif action == "read":
            scope[value] = array_read(array, scope[index] % length)
        else:
            array_write(
                scope[value], length if action == "append" else scope[index] % length, array
            )

    def branch(self, scope, form, tests, sides, results):
        *functions, last = [functools.partial(self.side, scope, *side) for side in sides]
        if form == "switch_case":
            found = static.nn.switch_case(scope[tests], dict(enumerate(functions)), last)
        elif form == "cond":
            found = static.nn.cond(self.test(scope, *tests[0]), functions[0], last)
        else:
            conditions = [self.test(scope, *test) for test in tests]
            found = static.nn.case(list(zip(conditions, functions, strict=True)), last)
        scope.update(zip(results, found, strict=True))

    def loop(self, scope, head, inputs, variables, body, given, results):
        first, counter, limit, is_in_place = head

        def trip(count, *values):
            inner = scope | {counter: count} | dict(zip(variables, values, strict=True))
            found = self.side(inner, body, given)
            return [piragua.increment(count) if is_in_place else count + 1, *found]

        start = [zero() if first is None else scope[first], *(scope[name] for name in inputs)]
        ends = static.nn.while_loop(lambda count, *_: count < self.limits[limit], trip, start)
        scope.update(zip(results, ends[1:], strict=True))


class Cell:
    """A tensor that can be written to. A write rebinds it, so the tape only sees pure ops."""

    def __init__(self, value):
        self.value = value


class Reference(Machine):
    """Does the statements at once. A result that the run chooses is a new tensor, as in Paddle."""

    held = Cell
    get = staticmethod(lambda cell: cell.value)

    def write(self, scope, kind, target, source):
        old, value = scope[target].value, piragua.tanh(scope[source].value)
        if kind == "element":
            value = piragua.concat([value[-1:], old[1:]])
        elif kind != "assign":
            value = old + value if kind == "add" else old * 0.5 + 0.25
        scope[target].value = value

    def increment(self, scope, name):
        scope[name].value = scope[name].value + 1

    def array(self, scope, action, name, index, value):
        items = scope[name].value
        place = scope[index].value.item() % len(items)
        if action == "average":
            scope[value] = Cell(piragua.stack(items).mean(0))
        elif action == "read":
            scope[value] = Cell(items[place])
        elif action == "append":
            items.append(scope[value].value)
        else:
            items[place] = scope[value].value

    def branch(self, scope, form, tests, sides, results):
        if form == "switch_case":
            taken = min(scope[tests].value.item(), len(sides) - 1)
        else:
            taken = [*(bool(self.test(scope, *test)) for test in tests), True].index(True)
        self.define(scope, results, self.side(scope, *sides[taken]))

    def loop(self, scope, head, inputs, variables, body, given, results):
        first, counter, limit, is_in_place = head
        count = Cell(zero()) if first is None else scope[first]
        cells = [scope[name] for name in inputs]
        while count.value < self.limits[limit]:
            inner = scope | {counter: count} | dict(zip(variables, cells, strict=True))
            cells = self.side(inner, body, given)
            count = count if is_in_place else Cell(count.value)
            count.value = count.value + 1
        self.define(scope, results, cells)

    def define(self, scope, names, cells):
        for name, cell in zip(names, cells, strict=True):
            scope.setdefault(name, Cell(cell.value))


class Case:
    """One program, and how it is run."""

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.order = rng.choice((1, 1, 1, 2))
        writer = Writer(rng, has_steep_ops=rng.random() < 0.4)
        writer.leaves.update((*INPUTS, *WEIGHTS))
        names = [*INPUTS, *WEIGHTS, "n_steps", "n_zero", "a_list", "f_a", "f_b"]
        self.statements = [writer.steep(names) for _ in range(rng.choice((0, 0, 1, 2)))]
        self.statements += writer.block(names, 0, rng.randrange(3, 8))
        self.terms = [writer.pick("f", names) for _ in range(rng.randrange(1, 3))]
        self.fetched = [name for name in names if name[0] != "a" and rng.random() < 0.6]
        self.fetched = [name for name in self.fetched if name not in WEIGHTS]
        self.size = rng.choice((1, 3))
        self.is_open, self.is_cloned = rng.random() < 0.3, rng.random() < 0.2
        self.weights = {name: self.floats() for name in WEIGHTS}

    def floats(self):
        return np.array([self.rng.uniform(-1, 1) for _ in range(self.size)])

    def loss(self, machine, leaves, steps):
        """Do the statements. Return the loss, and the tensors to fetch."""
        x, y, v, w = leaves.values()
        first = leaves | {"n_steps": steps, "n_zero": zero(), "f_a": x * v, "f_b": y + w}
        first["a_list"] = create_array("float64", [x * w])
        scope = {name: machine.held(value) for name, value in first.items()}
        machine.block(self.statements, scope)
        terms = [piragua.sin(machine.get(scope[name])).sum() for name in self.terms]
        fetched = {name: machine.get(scope[name]) for name in (*self.fetched, "n_steps")}
        return piragua.add_n([*terms, (v * 0.5).sum()]), fetched

    def slopes(self, gradients, loss, leaves):
        """Return the gradients by name, and for the second order those of their sum too."""
        found = dict(zip(leaves, gradients(loss, list(leaves.values())), strict=True))
        slopes = {f"slope of {name}": grad for name, grad in found.items()}
        if self.order == 2:
            total = piragua.add_n([(x * x).sum() for x in found.values() if x is not None])
            again = gradients(total + loss, list(leaves.values()))
            slopes |= {f"curve of {name}": x for name, x in zip(leaves, again, strict=True)}
        return slopes

    def build(self):
        """Add everything to the default Programs, and return what to fetch, by name."""
        shape = [None if self.is_open and self.size > 1 else self.size]
        leaves = {name: static.data(name, shape, "float64") for name in INPUTS}
        for name, value in self.weights.items():
            start = piragua.nn.initializer.Assign(value)
            leaves[name] = static.create_parameter([self.size], "float64", name, None, False, start)
        for leaf in leaves.values():
            leaf.stop_gradient = False
        limits = [static.data(f"limit{n}", [1], "int64") for n in range(LIMITS)]
        steps = static.create_global_var([1], 0, "int64", persistable=True)
        loss, fetched = self.loss(Builder(limits), leaves, steps)
        fetched |= self.slopes(static.gradients, loss, leaves)
        piragua.optimizer.Momentum(RATE, MOMENTUM).minimize(loss)
        return fetched | {name: leaves[name] for name in WEIGHTS}

    def expected(self, feed, held):
        """Return what a run gives, by name. `held` is the state between runs, and is updated."""
        arrays = {name: feed[name] for name in INPUTS} | {name: held[name] for name in WEIGHTS}
        leaves = {name: piragua.to_tensor(x, stop_gradient=False) for name, x in arrays.items()}
        limits = [piragua.to_tensor(feed[f"limit{n}"]) for n in range(LIMITS)]
        steps = piragua.to_tensor(held["n_steps"])
        loss, found = self.loss(Reference(limits), leaves, steps)
        grad = functools.partial(piragua.grad, create_graph=True, allow_unused=True)
        found |= self.slopes(grad, loss, leaves)
        found = {name: 0.0 if x is None else x.numpy() for name, x in found.items()}
        for name in WEIGHTS:
            speed = held[f"speed of {name}"] = (
                MOMENTUM * held.get(f"speed of {name}", 0.0) + found[f"slope of {name}"]
            )
            found[name] = held[name] = held[name] - RATE * speed
        held["n_steps"] = found["n_steps"]
        return found


@contextlib.contextmanager
def building(main, startup):
    piragua.enable_static()
    try:
        with static.program_guard(main, startup):
            yield
    finally:
        piragua.disable_static()


def compare(name, got, expected):
    """Where eager code has an infinity or NaN, the order of the sums decides which it is."""
    expected = np.broadcast_to(expected, np.shape(got)) if np.ndim(expected) == 0 else expected
    is_finite = np.isfinite(expected)
    scale = np.abs(expected[is_finite]).max(initial=1)
    got = np.broadcast_to(got, expected.shape) if np.ndim(got) == 0 else got
    assert got.shape == expected.shape, f"{name} has the shape {got.shape}"
    np.testing.assert_allclose(got[is_finite], expected[is_finite], 0, 1e-6 * scale, err_msg=name)


def check(seed):
    case, main, startup = Case(seed), static.Program(), static.Program()
    with building(main, startup):
        wanted = case.build()
    program = main.clone() if case.is_cloned else main
    fetches = {name: tensor for name, tensor in wanted.items() if tensor is not None}
    executor, scope = static.Executor(piragua.CPUPlace()), static.Scope()
    executor.run(startup, scope=scope)
    held = case.weights | {"n_steps": np.zeros(1, np.int64)}
    for _ in range(RUNS):
        feed = {name: case.floats() for name in INPUTS}
        feed |= {f"limit{n}": np.array([case.rng.randrange(4)], np.int64) for n in range(LIMITS)}
        with using(tuned=False), np.errstate(all="ignore"):
            expected = case.expected(feed, held)
        outputs = executor.run(program, feed, list(fetches.values()), scope=scope)
        got = dict(zip(fetches, outputs, strict=True))
        for name, value in expected.items():
            compare(name, got.get(name, 0.0), value)
        if not all(np.abs(held[name]).max() < 10 for name in WEIGHTS):
            break  # an infinite or huge slope was used, so later runs would say nothing
