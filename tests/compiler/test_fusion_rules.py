"""The fusion pass. Its cases, in `passes/fuse`, are compared as text by `test_passes`."""

import sys

import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import target
from piragua._src.compiler import fusion, lowering
from piragua._src.compiler.fusion import rules
from piragua._src.core import sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch.tracer import trace
from piragua._src.ir.printer import print_program
from piragua._src.kernels.cpu.schedule import CpuSchedule
from tests.compiler.test_passes import ARROW, FOLDER, outputs, parsed, rewritten

DECISION_OF = {name: decision for decision in rules.DECISIONS for name in decision.rules}
CASES = sorted(path.stem for path in FOLDER.glob("fuse/*.pir"))
DESCRIBE = lowering.CPU.describing(target.TARGETS["avx512"])


def case(name):
    return (FOLDER / "fuse" / f"{name}.pir").read_text("utf-8").split(ARROW)


def text_of(program):
    return print_program(program).replace(" \n", "\n")


def kernels(program):
    schedule = CpuSchedule(target.TARGETS["avx512"], 1)
    with sizes.collecting_conditions():
        lowering.lower(program, schedule, lowering.CPU)
    return [launch.name for launch in schedule.launches]


def fusions(program):
    return [op for op in program.block.ops if op.blocks]


@pytest.mark.parametrize("name", DECISION_OF)
def test_a_rule_saves_a_kernel_or_a_store_in_the_case_of_its_name(name, monkeypatch):
    def work(program):
        return len(kernels(program)) + sum(len(op.results) for op in fusions(program))

    before, _ = case(name)
    with_rule = work(parsed(before))
    monkeypatch.delitem(DECISION_OF[name].rules, name)
    assert work(parsed(before)) > with_rule
    for found, expected in zip(
        outputs(rewritten("fuse", before)), outputs(parsed(before)), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", CASES)
def test_fused_text_reads_back_and_is_not_fused_again(name):
    _, after = case(name)
    assert text_of(parsed(after)) == after
    if "gpu" not in name:
        assert text_of(rewritten("fuse", after)) == after


def test_fused_text_keeps_its_unknown_sizes_and_can_be_lowered():
    before, after = case("sibling_column_reductions")
    assert kernels(parsed(after)) == kernels(parsed(before))
    program = parsed(case("epilogue")[1])
    ((_, result),) = program.outputs()
    assert result.meta.shape[0] == program.inputs()["x"].meta.shape[0]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("epilogue", 'kind:"tuned"', 'kind:"loop"', "does not hold what one of the kind loop"),
        ("elementwise_chain", 'kind:"loop"', 'kind:"rows"', "does not hold"),
        ("elementwise_chain", "order:[0,1]", "order:[1,1]", "each axis once"),
        ("elementwise_chain", '"cf.yield" (%3)', '"cf.yield" (%0)', "that its block computes"),
        ("reduce_as_computed", '"cf.yield" (%3)', '"cf.yield" (%2)', "other types"),
        ("after_row_reduction", 'kind:"rows"', 'kind:"columns"', "partial results"),
        ("depthwise_prologue", '"cf.yield" (%6)', '"cf.yield" (%5)', "other types|its prologue"),
    ],
)
def test_the_verifier_refuses_a_fusion_that_no_kernel_fits(name, old, new, message):
    _, after = case(name)
    assert old in after
    with pytest.raises(ValueError, match=f"piragua.fusion .*({message})"):
        parsed(after.replace(old, new))


def test_a_rule_that_asks_too_much_is_caught(monkeypatch):
    monkeypatch.setitem(rules.merges.rules, "anything", lambda group, other: True)
    with pytest.raises(AssertionError, match="after the pass fuse"):
        rewritten("fuse", case("two_kernels_stay_apart")[0])


def test_the_layout_of_an_input_decides_the_kind_of_a_reduction():
    kinds = []
    for order in ((0, 1), (1, 0)):
        program = parsed(case("reduce_as_computed")[0])
        fusion.fuse(program, DESCRIBE, [order])
        kinds.append(fusions(program)[0].attrs)
    assert kinds == [{"kind": "rows", "order": (0, 1)}, {"kind": "columns", "order": (1, 0)}]


def chain(x, count):
    for _ in range(count):
        x = x * x
    return [x]


def open_groups(x, count):
    parts = [p.exp(x) for _ in range(count)]
    weight = p.ones([8, 8])
    return [(part @ weight).sum(0, keepdim=True) for part in parts]


def test_a_long_chain_is_cut():
    program = trace(lambda x: chain(x, 100), {"x": Meta((4, 8), p.float32)})
    fusion.fuse(program, DESCRIBE)
    assert [len(op.blocks[0].ops) - 1 for op in fusions(program)] == [48, 48, 4]


@pytest.mark.parametrize("function", [chain, open_groups])
def test_the_pass_is_linear(function):
    def calls(count):
        program = trace(lambda x: function(x, count), {"x": Meta((4, 8), p.float32)})
        events = []
        sys.setprofile(lambda *event: events.append(None))
        try:
            fusion.fuse(program, DESCRIBE)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(300) < 3.5 * calls(100)


@pytest.mark.parametrize(
    ("function", "is_donated"),
    [
        (lambda x, y: [x * y + y], True),
        (lambda x, y: [x * y + y, x], False),
        (lambda x, y: [x + x.T], False),
        (lambda x, y: [x / x.sum(1, keepdim=True)], False),
        # The square is computed again after the matmul, from what the first output would replace.
        (lambda x, y: [first := (square := x * x) + y, first @ y + square], False),
    ],
)
def test_an_input_is_overwritten_only_where_each_element_is_last_read(function, is_donated):
    counts = []
    for donors in ({}, {0: 0}):
        program = trace(function, dict.fromkeys("xy", Meta((8, 8), p.float32)))
        schedule = CpuSchedule(target.TARGETS["avx512"], 1)
        inputs, results = lowering.lower(program, schedule, lowering.CPU, donors=donors)
        counts.append(len(schedule.launches))
    assert results[0] == inputs[0]
    assert counts[1] == counts[0] + (not is_donated)  # a copy at the end
