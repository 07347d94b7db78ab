"""Random nests of branches, loops and jumps give the same results and gradients as in Python."""

import random
import runpy

import numpy as np
import pytest

import piragua as paddle

CONDITIONS = ["a > b", "a > 0.5", "b < 0 and a > 0", "not b > 1 or a < -1", "count % 2 == 0"]
STEPS = ["a = a * 0.5 + b", "b = b.sin() - a", "a, b = b, a", "count += 1", "seen.append(a * b)"]


def block(rng, depth, in_loop, name):
    lines = []
    for place in range(rng.randint(1, 3)):
        kind = rng.choice(["step", "step", "if", "if", "for", "while"] if depth else ["step"])
        own, test = f"{name}_{place}", rng.choice(CONDITIONS)
        if kind == "step":
            lines.append(rng.choice(STEPS))
            continue
        body = block(rng, depth - 1, in_loop or kind != "if", own)
        if kind == "if":
            jumps = ["return a * 2 + seen[-1]", *["break", "continue"] * 2 * in_loop]
            head, body = [f"if {test}:"], [*body, rng.choice([*jumps, "pass"])]
        elif kind == "for":
            head = [f"for {own} in range({rng.choice(['2', 'trips'])}):"]
        else:
            head, body = [f"{own} = 0", f"while {own} < 2 and ({test}):"], [f"{own} += 1", *body]
        lines += [*head, *indented(body)]
        if rng.random() < 0.3:
            lines += ["else:", *indented(block(rng, depth - 1, in_loop, f"{own}_else"))]
    return lines


def indented(lines):
    return [f"    {line}" for line in lines]


@pytest.mark.parametrize("seed", range(12))
def test_random_function(seed, tmp_path):
    rng = random.Random(seed)
    body = ["count, seen = 0, [b]", *block(rng, 2, False, "i"), "return a + b * count + sum(seen)"]
    path = tmp_path / "made.py"
    path.write_text("\n".join(["def function(a, b, trips):", *indented(body), ""]))
    function = runpy.run_path(str(path))["function"]
    static = paddle.jit.to_static(function, full_graph=True)
    for trips in (0, 1, 2, 3):
        values, outcomes = [rng.uniform(-2, 2) for _ in "ab"], []
        for call in (function, static):
            inputs = [paddle.to_tensor(value, "float64", stop_gradient=False) for value in values]
            result = call(*inputs, paddle.to_tensor(trips))
            grads = paddle.grad(result, inputs, allow_unused=True)
            outcomes.append([result.item(), *(0 if g is None else g.item() for g in grads)])
        np.testing.assert_allclose(*outcomes, atol=1e-9, err_msg=path.read_text())
