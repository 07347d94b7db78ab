"""What can be checked of other systems without them: that their code is made."""

import re
import sys

import pytest

import piragua as p
from piragua._src.codegen import machine, target, workers
from piragua._src.runtime import driver
from tests.kernels.harness import Lowered

ELF, MACH_O = b"\x7fELF", b"\xcf\xfa\xed\xfe"
SYSTEMS = [
    ("neon", "aarch64-unknown-linux-gnu", ELF),
    ("neon", "arm64-apple-darwin23.0.0", MACH_O),
    ("avx2", "x86_64-apple-darwin23.0.0", MACH_O),
    ("avx2", "x86_64-pc-windows-msvc", ELF),
]


def sources(chosen):
    lowered = Lowered.of(lambda x: p.sin(x @ x.T), [[-1, 40]], chosen)
    yield from (launch.source(chosen) for launch in lowered.schedule.launches)
    for body in (workers.share, workers.worker, driver.measure, driver.execute):
        yield machine.source(body, body.__code__.co_argcount, chosen)


@pytest.mark.parametrize(("isa", "triple", "magic"), SYSTEMS)
def test_code_is_made_in_the_format_that_the_system_links(isa, triple, magic):
    chosen = target.TARGETS[isa]._replace(triple=triple)
    assert {machine.object_code(text, chosen)[:4] for text in sources(chosen)} == {magic}


@pytest.mark.skipif(sys.platform != "linux", reason="it needs the linker of Linux")
@pytest.mark.parametrize(("isa", "triple"), [row[:2] for row in SYSTEMS if row[2] == MACH_O])
def test_code_for_macos_links_with_the_c_library_alone(isa, triple):
    chosen = target.TARGETS[isa]._replace(triple=triple)
    for number, text in enumerate(sources(chosen)):
        library = machine._llvm().JITLibraryBuilder()
        library.add_object_img(machine.object_code(text, chosen)).export_symbol("_kernel")
        for name in ("_sinf", "_memset", "_memcpy", "_bzero"):
            library.import_symbol(name, 1 << 40)  # far away, and never called
        assert library.link(machine._linker(), f"{triple} {number}")["_kernel"]


def test_code_for_windows_reaches_any_address():
    chosen = target.TARGETS["avx2"]._replace(triple="x86_64-pc-windows-msvc")
    text = "".join(machine.assembly(source, chosen) for source in sources(chosen))
    assert re.search(r"movabsq\s+\$sinf", text)
    assert not re.search(r"callq\s+[^*\s]|\(%rip\)", text)
