"""Saves the samples of each op's test entry as models."""

import functools

from piragua._src.dispatch import Tag
from piragua._src.formats import save_program
from tests.ops.harness import program_of, tensors_of


def saved_samples(case, folder, most, frees_sizes=False):
    """Yield a prefix, inputs and eager results for a few samples, with known and unknown sizes.

    With `frees_sizes`, known sizes are saved as formulas, as `jit.save` has them.
    Random samples are left out: a file holds no generator.
    """
    samples = case.samples[:: -(-len(case.samples) // most)] if case.is_saved else []
    for number, call in enumerate(samples):

        def function(*tensors, call=call):
            return call(case.function, tensors)

        for unknown_sizes in sorted({False, not (case.fixed_sizes or frees_sizes)}):
            program = program_of(function, call.arrays, unknown_sizes)
            if program.outputs() and not any(map(is_random, program.block.walk())):
                prefix = folder / f"sample{number}{'_open' * unknown_sizes}"
                build = functools.partial(program_of, function, call.arrays)
                save_program(build if frees_sizes else program, prefix)
                yield prefix, call.arrays, function(*tensors_of(call.arrays))


def is_random(op):
    is_seeded = Tag.SEEDED in op.definition.tags and None not in op.operands
    return is_seeded or op.definition.__module__.endswith((".counting", ".generator"))
