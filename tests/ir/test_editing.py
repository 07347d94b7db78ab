"""Use lists, the verifier and the rewriter."""

import pytest

import piragua as paddle
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OPS
from piragua._src.dispatch.tracer import trace
from piragua._src.ir.program import Operation
from piragua._src.ir.rewriter import apply_patterns, pattern
from piragua._src.ir.verifier import verify

neg, exp, sin = (OPS[f"pd_op.{name}"] for name in ("neg", "exp", "sin"))


def program_of(function):
    return trace(lambda x: [function(x)], {"x": Meta((-1,), paddle.float32)})


def labels(program):
    return [op.definition.label for op in program.block.walk()][1:-1]


def rewritten(function, *patterns):
    def builder_at(op):
        return lambda definition, x: op.block.append(definition, [x], {}, [x.meta]).result

    program = program_of(function)
    apply_patterns(program, patterns, builder_at)
    verify(program)
    return labels(program)


@pattern(neg)
def cancel_negations(op, build):
    match op.operands[0].producer:
        case Operation(definition, [x]) if definition is neg:
            return x


@pattern(sin)
def lift_negation(op, build):
    match op.operands[0].producer:
        case Operation(definition, [x]) if definition is neg:
            return build(neg, build(sin, x))


def test_patterns_run_until_none_matches():
    assert rewritten(lambda x: -sin(sin(-x)), cancel_negations, lift_negation) == ["sin", "sin"]


def test_a_value_that_is_still_used_stays():
    assert rewritten(lambda x: (y := -x) + neg(y), cancel_negations) == ["neg", "add"]


def test_patterns_reach_into_blocks():
    def function(x):
        return paddle.static.nn.cond(x.sum() > 0, lambda: exp(neg(-x)), lambda: x)

    assert "neg" not in rewritten(function, cancel_negations)


def test_a_pattern_cannot_change_a_type():
    @pattern(OPS["pd_op.cast"])
    def drop_cast(op, build):
        return op.operands[0]

    with pytest.raises(AssertionError, match="drop_cast"):
        rewritten(lambda x: x.cast("int32"), drop_cast)


def test_dead_operations_go_but_effects_and_sources_of_sizes_stay():
    def function(x):
        exp(x), paddle.rand([1])
        return paddle.zeros(paddle.nonzero(x).meta.shape)

    assert labels(program_of(function)) == ["random_key", "nonzero", "full"]


def swap(ops):
    ops[1], ops[2] = ops[2], ops[1]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (swap, "not defined at that point"),
        (lambda ops: ops[1].result.users.clear(), "missing from the users"),
        (lambda ops: setattr(ops[2], "block", None), "does not belong"),
        (lambda ops: setattr(ops[2].result, "meta", Meta((), paddle.float32)), "declared to give"),
    ],
)
def test_the_verifier_names_the_fault(damage, words):
    program = program_of(lambda x: sin(exp(x)))
    verify(program)
    damage(program.block.ops)
    with pytest.raises(ValueError, match=f"pd_op.sin .*{words}"):
        verify(program)
