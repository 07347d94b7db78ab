"""Random functions with views, writes and copies do under `to_static` what they do eagerly.

The values, the gradients, the writes to arguments and weights, and who shares memory are compared.
"""

import itertools
import pathlib
import random
import runpy
import tempfile
import warnings

import numpy as np

import piragua as paddle
from piragua._src.dispatch.state import using

QUICK = 24

# `a`, `b` and `c` are earlier tensors, and `axis` is 0 or 1. All are smooth, and none grows fast.
COMPUTATIONS = [
    "{a}.sin()",
    "{a}.tanh()",
    "(-{a} * {a}).exp()",
    "{a} * rate",
    "{a} + {b}",
    "{a} - {b} * 0.5",
    "{a}.tanh() * {b}",
    "{a} / ({b} * {b} + 1)",
    "{a}.mean({axis}, keepdim=True)",
    "F.softmax({a}, {axis})",
    "F.linear(F.softmax({a}), {b}.T)",
    "({a} - {a}.mean()) * ({b} * {b} + 1).rsqrt()",
    "paddle.concat([{a}[:1], {b}[1:]])",
    "{a}.flip({axis})",
    "{a}.detach() * {b}.cos()",
    "({a} * 0).abs().sqrt()",  # its derivative is infinite, so a gradient of zeros becomes NaN
    "paddle.ones_like({a})",
    "paddle.to_tensor([[0.5]], dtype={a}.dtype)",
]
COPIES = [
    "{a}.clone()",
    "paddle.assign({a})",
    "paddle.cast({a}, {a}.dtype)",
    "{a} + 0",
    "{a} * 1",
    "{a} / 1.0",
    "{a}.expand_as({a})",
    "{a}.detach().clone()",
    "{a}.T.clone()",
    "paddle.concat([{a}])",
]
VIEWS = [
    "{a}",
    "{a}.T",
    "{a}.T.T",
    "{a}.detach()",
    "{a}[:1]",
    "{a}[1:]",
    "{a}[:, ::2]",
    "{a}[::-1]",
    "{a}[-1][None]",
    "{a}[:]",
    "{a}.reshape([0, -1])",
    "{a}.reshape([1, -1])",
    "{a}.unsqueeze(0)[0]",
    "{a}.astype({a}.dtype)",
]
WRITES = [
    "{a}.scale_(rate)",
    "{a}.add_({b})",
    "{a}.tanh_()",
    "{a}.zero_()",
    "{a}[0] = rate / 2",
    "{a}[:, :1] = {b}[:, -1:].sin()",
    "{a}[:1] = F.softmax({a}[:1])",
    "with paddle.no_grad():\n    {a}.scale_(0.75)",
]
FLOWS = [
    "if count > 1:\n    {new} = {first}\nelse:\n    {new} = {second}",
    "{new} = {a}\nfor _ in range(count):\n    {new} = {new}.sin() + {b} * 0.5",
    "{new} = {a}\nfor step in range(count):\n    if step > 0:\n        {new} = {new} * {b}.cos()",
]
ARGUMENTS, WEIGHTS = ["x", "y", "z"], ["weight", "buffer"]


class Case:
    """The sizes, the dtype and the arguments of some calls, and how their results are used."""

    def __init__(self, rng):
        self.seed = rng.randrange(1 << 30)
        self.dtype = rng.choice(["float64", "float64", "float32"])
        is_large, self.has_spec = rng.random() < 0.12, rng.random() < 0.35
        self.columns = rng.randint(130, 140) if is_large else rng.randint(2, 5)
        least = 260 if is_large else 2
        self.rows = [least + n for n in rng.sample(range(6), 2)]
        self.is_changing = self.seed % 2 == 0  # then `to_static` makes lengths and `rate` unknown
        if not (self.has_spec or self.is_changing):
            self.rows[1] = self.rows[0]
        self.counts = rng.sample(range(4), 2)
        self.needs_grad = [rng.random() < 0.6 for _ in ARGUMENTS]
        self.relation = rng.choice(["apart"] * 7 + ["same", "overlap", "strided"])
        self.use = rng.choice(["once", "once", "twice", "retained", "hooks", "inner", "second"])
        self.writes_first = rng.random() < 0.4

    def tensor(self, rows, salt, needs_grad):
        values = np.random.default_rng([self.seed, rows, salt]).normal(size=(rows, self.columns))
        return paddle.to_tensor(values.astype(self.dtype), stop_gradient=not needs_grad)

    def weights(self):
        return {"weight": self.tensor(1, 7, True), "buffer": self.tensor(1, 8, False)}

    def arguments(self, call):
        """Return the leaves, and the arguments, which are none and so can be written to."""
        rows = self.rows[call % 2]
        leaves = [self.tensor(rows + 1, 10 * call + n, x) for n, x in enumerate(self.needs_grad)]
        x, y, z = (leaf[1:].clone() for leaf in leaves)
        if self.relation == "same":
            y = x
        elif self.relation == "overlap":
            whole = leaves[0].clone()
            x, y = whole[1:], whole[:-1]
        elif self.relation == "strided":
            y = y.T.clone().T
        rate = 0.5 + call / 8 if self.is_changing else 0.5
        return leaves, [x, y, z, paddle.to_tensor(self.counts[call % 2]), rate]


def random_source(rng, case):
    """Return a function's text. A statement is kept if eager code accepts it in both calls."""
    kinds = [COMPUTATIONS] * 4 + [COPIES, COPIES, VIEWS, VIEWS]
    kinds += [WRITES] * rng.choice([0, 0, 1, 3]) + [FLOWS] * rng.choice([0, 0, 0, 2])
    names, lines, expressions = [*WEIGHTS, *ARGUMENTS], [], []

    def filled(template, **more):
        a, b = rng.choice(names[-3:] if rng.random() < 0.5 else names), rng.choice(names)
        return template.format(a=a, b=b, axis=rng.randrange(2), **more)

    for number in range(rng.randint(2, 10)):
        kind, new = rng.choice(kinds), f"v{number}"
        if kind is FLOWS:
            first, second = (filled(rng.choice(rng.choice(kinds[:8]))) for _ in range(2))
            line = filled(rng.choice(kind), new=new, first=first, second=second)
        elif kind is WRITES:
            line = filled(rng.choice(kind))
        else:
            is_repeat = expressions and rng.random() < 0.15
            expressions.append(rng.choice(expressions) if is_repeat else filled(rng.choice(kind)))
            line = f"{new} = {expressions[-1]}"
        if is_accepted([*lines, line], case):
            lines.append(line)
            names += [] if kind is WRITES else [new]
    results = [names[-1], *rng.choices(names[-4:] + names, k=rng.randint(0, 4))]
    body = "\n".join([*lines, f"return [{', '.join(results)}]"]).replace("\n", "\n    ")
    return f"def function(x, y, z, count, rate):\n    {body}\n"


def is_accepted(lines, case):
    for call in range(2):
        given = dict(zip([*ARGUMENTS, "count", "rate"], case.arguments(call)[1], strict=True))
        scope = {"paddle": paddle, "F": paddle.nn.functional, **case.weights(), **given}
        try:
            exec("\n".join(lines), scope)
        except (ValueError, IndexError):
            return False
        if any(isinstance(x, paddle.Tensor) and 0 in x.shape for x in scope.values()):
            return False
    return True


def value(x):
    return None if x is None else x.numpy()


def shares(a, b):
    return np.shares_memory(a._contiguous(), b._contiguous())


def loss_of(results, rng):
    """Return a sum over some results that have gradients, or None."""
    chosen = [x for x in results if rng.random() < 0.5 and not x.stop_gradient]
    return sum((x * rng.uniform(0.5, 1.5)).sin().mean() for x in chosen) if chosen else None


def gradient_facts(case, rng, results, leaves, overwrite):
    """Use the results in one of several ways, and yield what is seen."""
    first, second = loss_of(results, rng), loss_of(results, rng)
    watched = rng.choice(results)
    if first is None:
        return
    overwrite()
    seen = []
    if case.use == "hooks" and not watched.stop_gradient:
        hook = watched.register_hook(lambda grad: seen.append(grad.numpy()) or grad * 2)
        first.backward()
        hook.remove()
    elif case.use == "inner":
        seen += map(value, paddle.grad(first, [watched, *leaves], allow_unused=True))
    elif case.use == "second":
        derivatives = paddle.grad(first, leaves, create_graph=True, allow_unused=True)
        seen += map(value, derivatives)
        sum((x.tanh().sum() for x in derivatives if x is not None), first).backward()
    else:
        first.backward(retain_graph=case.use == "retained")
    yield "how often a gradient was seen", len(seen)
    yield from (("a gradient that was seen", x) for x in seen)
    yield from ((f"the gradient of leaf {n}", value(x.grad)) for n, x in enumerate(leaves))
    if second is not None and case.use in ("twice", "retained"):
        try:
            second.backward()
        except RuntimeError as error:
            if "retain_graph" not in str(error):
                raise
            yield "a second backward", "refused"
        else:
            yield "a second backward", "allowed"
            yield from ((f"the sum of leaf {n}", value(x.grad)) for n, x in enumerate(leaves))


def call_facts(case, function, weights, call, earlier, is_compiled):
    """Make a call, and yield what can be seen of it."""
    leaves, arguments = case.arguments(call)
    weights["weight"].clear_grad(False)
    results = function(*arguments)
    named = dict(zip(ARGUMENTS, arguments, strict=False)) | weights
    named |= {f"result {number}": x for number, x in enumerate(results)}
    for name, x in named.items():
        yield f"the value of {name}", x.numpy()
        yield f"stop_gradient of {name}", x.stop_gradient
    for (name, x), (other, y) in itertools.combinations((named | earlier).items(), 2):
        yield f"whether {name} shares with {other}", shares(x, y)
    earlier |= {f"an earlier result {number}": x for number, x in enumerate(results)}
    before = [x.clone() for x in named.values()]

    def overwrite():
        """Only the compiled side does this, since it must change no gradient."""
        with paddle.no_grad():
            for x in named.values() if is_compiled and case.writes_first else ():
                x.fill_(3)

    rng = random.Random(case.seed + call)
    yield from gradient_facts(case, rng, results, [*leaves, weights["weight"]], overwrite)
    for x, old in zip(named.values(), before, strict=True):
        x.set_value(old)


def facts(case, path, is_compiled):
    """Return what can be seen of each of three calls."""
    weights, earlier = case.weights(), {}
    scope = {"paddle": paddle, "F": paddle.nn.functional, **weights}
    function = runpy.run_path(str(path), scope)["function"]
    if is_compiled:
        spec = [paddle.static.InputSpec([None, case.columns], case.dtype) for _ in ARGUMENTS]
        function = paddle.jit.to_static(function, spec if case.has_spec else None)
    return [list(call_facts(case, function, weights, n, earlier, is_compiled)) for n in range(3)]


def compare(found, expected, tolerance):
    for (_, actual), (subject, wanted) in zip(found, expected, strict=False):
        if wanted is None or actual is None or not isinstance(wanted, np.ndarray):
            if subject == "a second backward" and wanted == "refused":
                return  # compiled code may allow more
            assert type(actual) is type(wanted) and actual == wanted, (
                f"{subject} is {actual}, not {wanted}"
            )
        else:
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), subject
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(actual, wanted, 0, tolerance * scale, err_msg=subject)
    assert len(found) == len(expected)


def check(seed):
    rng = random.Random(seed)
    case = Case(rng)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "to_static: .* runs eagerly")
        path = pathlib.Path(folder) / "made.py"
        with using(tuned=False):
            path.write_text(source := random_source(rng, case))
            expected = facts(case, path, is_compiled=False)
        try:
            for pair in zip(facts(case, path, is_compiled=True), expected, strict=True):
                compare(*pair, 1e-9 if case.dtype == "float64" else 1e-3)
        except Exception as error:
            raise AssertionError(f"{error}\n{source}{vars(case)}") from error
