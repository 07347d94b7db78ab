from piragua._src.ops import checks
from tests.ops.harness import Call, OpCase, uniform


def doubled_if_positive(x):
    checks.ensure(x > 0, "x must be positive")
    return x * 2


CASES = [OpCase(doubled_if_positive, lambda x: x * 2, [Call(uniform(3))], name="ensure")]
