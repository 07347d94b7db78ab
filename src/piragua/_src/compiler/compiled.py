"""`compile`: from a Program to an Executable."""

from __future__ import annotations

import functools

from piragua._src.codegen import cache
from piragua._src.compiler import appends, backends, offsets, passes, segments, sharing
from piragua._src.compiler.backend import Backend
from piragua._src.compiler.options import Options
from piragua._src.compiler.segments import SegmentBody
from piragua._src.core import cores, gpu
from piragua._src.core.collector import uncollected
from piragua._src.core.debugging import UsedUpError, report_fallback
from piragua._src.dispatch import devices
from piragua._src.dispatch.state import using
from piragua._src.ir.program import Program
from piragua._src.runtime.executable import Executable, Wiring
from piragua._src.runtime.interpreter import copy_program
from piragua._src.runtime.segment import Variant

_DEFAULTS = Options()


@uncollected()
def compile(
    program: Program, backend: Backend | None = None, options: Options = _DEFAULTS
) -> Executable:
    """Return `program`, ready to run on a back end.

    Without one it is compiled for the host, and later for each GPU that its inputs come to be on.
    An unchecked executable's plans wait for its first inputs, whose axes may lie in any order.
    If the compiler fails, that is logged and the Program runs op by op.

    Raises:
        UsedUpError: if it fails and `takes_parameters`. A new Program can go to `uncompiled`.
    """
    cache.limit()  # a bad setting is refused now, since later it would pass for a kernel's failure
    cores.budget()
    options = options if options.checked else options._replace(trusts_lod=False)
    with using(tracer=None, grad_enabled=False, amp=None), devices.using(None):
        for_gpu = None
        if backend is None and (gpu.loaded or not options.checked):
            source = copy_program(program) if options.checked else program
            for_gpu = functools.cache(functools.partial(_for_gpu, source, options))
        backend = backend or backends.for_device(None)
        given, program = program, program if options.takes_parameters else copy_program(program)
        owned = len(program.outputs()) if options.owned is None else options.owned
        try:
            if backend is not None:
                passes.run_passes(program, backend, options)
            interface = offsets.expose_offsets(program) if options.trusts_lod else None
            bodies = segments.outline(program, backend, options.threads)
        except Exception as error:
            report_fallback("a program", error)
            if options.takes_parameters:
                raise UsedUpError from error
            return uncompiled(given)
        for segment, body in bodies.items():
            segment.is_eager_call = options.is_eager_call
            if options.appends and segment.device is None:
                appends.append_in_place(program, segment, body)
        sharing.copy_borrowed(program, owned)
        executable = Executable(program, options.checked, for_gpu, interface)
        if not options.checked:
            for body in bodies.values():
                body.keeps_order = True
            if executable.wiring is not None:
                _donate(executable.wiring, bodies[executable.wiring.segment], options)
        elif for_gpu is None:
            plans = segments.make_plans(list(bodies.values()), Variant())
            for segment, plan in zip(bodies, plans, strict=True):
                segment.plans[Variant()] = plan
        return executable


def uncompiled(program: Program) -> Executable:
    """Return an executable that runs `program` as eager code would, one op at a time."""
    with using(tracer=None, grad_enabled=False, amp=None):
        program = copy_program(program)
    sharing.copy_borrowed(program, len(program.outputs()))
    return Executable(program)


def _for_gpu(program: Program, options: Options, device: int) -> Executable:
    options = options._replace(takes_parameters=False, checked=True, donors=())
    return compile(program, backends.for_device(device), options)


def _donate(wiring: Wiring, body: SegmentBody, options: Options) -> None:
    """Let the segment write outputs over those inputs that are not outputs themselves."""
    for output, donor in options.donors:
        result = wiring.outputs[output] - wiring.first_result
        if result >= 0 and donor in wiring.operands and donor not in wiring.outputs:
            body.donors[result] = wiring.operands.index(donor)
