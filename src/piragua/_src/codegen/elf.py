"""Maps and relocates the object code of x86-64 Linux, so that cached code runs without LLVM.

Loading LLVM and linking with it takes a sixth of a warm start. A kernel has only code, constants
and calls of the C library, which need two kinds of relocation. LLVM links anything else.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import struct
from collections.abc import Sequence
from typing import NamedTuple

from piragua._src.codegen import protection

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_HEADER = struct.Struct("<18xH20xQ12xH")  # the machine, and where and how many the sections are
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")  # its name, its section and its offset in that
_RELOCATION = struct.Struct("<QIIq")  # its offset, its kind, its symbol and its addend
_X86_64 = 62
_PROGBITS, _SYMTAB, _RELA = 1, 2, 4  # kinds of section
_WRITE, _ALLOC = 1, 2  # their flags
_PC32, _PLT32 = 2, 4  # kinds of relocation
_STUB = b"\xff\x25\x00\x00\x00\x00"  # a jump to the address that follows it
_MIN_ALIGNMENT = 64


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int  # of a symbol table, the section of its names
    info: int  # of relocations, the section that they change
    alignment: int


class Library:
    """Functions in one mapping, which goes when this does.

    Raises:
        NotImplementedError: if an object needs more of a linker.
        MemoryError: if the system refuses the mapping.
    """

    def __init__(self, objects: Sequence[bytes], name: str) -> None:
        image = bytearray()
        offsets = [_append(image, data, name.encode()) for data in objects]
        try:
            self._memory = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(f"cannot map generated code: {error.strerror}") from None
        self._memory[:] = image
        start = protection.make_executable(self._memory)
        if start is None:
            raise MemoryError("the system does not let generated code run")
        self.addresses = [start + offset for offset in offsets]  # of each object's function


@functools.cache
def _process() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _append(image: bytearray, data: bytes, name: bytes) -> int:
    """Add an object to `image`, relocated, and return where the function `name` starts."""
    machine, table, count = _HEADER.unpack_from(data)
    if not data.startswith(_MAGIC) or machine != _X86_64:
        raise NotImplementedError("an object of another machine")
    headers = _SECTION.iter_unpack(data[table:][: count * _SECTION.size])
    sections = [_Section(*fields) for fields in headers]
    contents = [data[section.offset : section.offset + section.size] for section in sections]

    starts: dict[int, int] = {}
    for number, section in enumerate(sections):
        if section.flags & _ALLOC:
            if section.flags & _WRITE or section.kind != _PROGBITS:
                raise NotImplementedError("a section of variables")
            image += bytes(-len(image) % max(section.alignment, _MIN_ALIGNMENT))
            starts[number] = len(image)
            image += contents[number]

    (symbol_table,) = [n for n, section in enumerate(sections) if section.kind == _SYMTAB]
    strings = contents[sections[symbol_table].link]
    places: list[int | None] = []
    names = []
    for position, home, offset in _SYMBOL.iter_unpack(contents[symbol_table]):
        names.append(strings[position : strings.index(0, position)])
        places.append(starts[home] + offset if home in starts else None)

    for section, content in zip(sections, contents, strict=True):
        if section.kind != _RELA or section.info not in starts:
            continue
        for offset, kind, symbol, addend in _RELOCATION.iter_unpack(content):
            place = places[symbol]
            if place is None and kind == _PLT32:
                place = places[symbol] = _append_stub(image, names[symbol].decode())
            if place is None or kind not in (_PC32, _PLT32):
                raise NotImplementedError(f"a relocation of the kind {kind}")
            position = starts[section.info] + offset
            struct.pack_into("<i", image, position, place + addend - position)
    entry = places[names.index(name)]
    assert entry is not None
    return entry


def _append_stub(image: bytearray, name: str) -> int:
    """Add a jump to a function of the C library, which may be too far for a call."""
    try:
        address = ctypes.cast(_process()[name], ctypes.c_void_p).value
    except AttributeError:
        raise NotImplementedError(f"the function {name}") from None
    image += bytes(-len(image) % 16)
    start = len(image)
    image += _STUB + struct.pack("<Q", address)
    return start
