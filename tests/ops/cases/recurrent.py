import numpy as np
from scipy.special import expit

from piragua._src.control.recurrence import recurrence
from tests.ops.harness import Call, OpCase, Raises, normal, ones


def reference(projected, weight, bias, states, active, mode):
    logs = []
    for step, given in enumerate(projected):
        own = states[0] @ weight.T + (0 if bias is None else bias)
        if mode == "GRU":
            (a, b, c), (d, e, f) = np.split(given, 3, 1), np.split(own, 3, 1)
            update = expit(b + e)
            new = [update * states[0] + (1 - update) * np.tanh(c + expit(a + d) * f)]
        else:
            admit, forget, candidate, release = np.split(own := own + given, 4, 1)
            memory = expit(forget) * states[1] + expit(admit) * np.tanh(candidate)
            new = [expit(release) * np.tanh(memory), memory]
        is_on = True if active is None else active[step, :, None]
        states = [np.where(is_on, *pair) for pair in zip(new, states, strict=True)]
        logs.append([own, *states])
    return [np.stack(log) for log in zip(*logs, strict=True)]


ACTIVE = np.array([[True, True], [False, True], [False, False]])

CASES = [
    OpCase(
        recurrence,
        reference,
        [
            Call(normal(3, 2, 8), normal(8, 2), normal(8), [normal(2, 2)] * 2, None, "LSTM"),
            Call(normal(3, 2, 6), normal(6, 2), None, [normal(2, 2)], ACTIVE, "GRU"),
        ],
        errors=[
            Raises(
                ValueError, "fit", ones((1, 1, 3)), ones((6, 2)), None, [ones((1, 2))], None, "GRU"
            )
        ],
        dtypes=["float32"],
    )
]
