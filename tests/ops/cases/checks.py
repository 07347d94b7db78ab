from piragua._src.ops import checks
from piragua._src.ops.absence import zeroed_if
from piragua._src.ops.straight_through import with_value
from tests.ops.harness import Call, OpCase, Raises, ones, uniform


def doubled_if_positive(x):
    checks.ensure(x > 0, "x must be positive")
    return x * 2


def doubled_if_long(x):
    return checks.assuming(x, x.meta.shape[0] - 2, "x must be long") * 2


CASES = [
    OpCase(
        lambda x: zeroed_if(x, x.sum() > 0),
        lambda x: x * (x.sum() <= 0),
        [Call(uniform(3)), Call(-uniform(3))],
        name="zeroed_if",
    ),
    OpCase(
        lambda x: with_value(x, x.detach() + 2),
        lambda x: x + 2,
        [Call(uniform(3))],
        name="with_value",
    ),
    OpCase(doubled_if_positive, lambda x: x * 2, [Call(uniform(3))], name="ensure"),
    OpCase(
        doubled_if_long,
        lambda x: x * 2,
        [Call(uniform(3))],
        [Raises(ValueError, "must be long", ones(1))],
        name="assuming",
    ),
    OpCase(
        lambda x: checks.requiring(x, x.meta.shape[0] - 2, "x must be long") * 2,
        lambda x: x * 2,
        [Call(uniform(3))],
        [Raises(ValueError, "must be long", ones(1))],
        name="requiring",
    ),
]
