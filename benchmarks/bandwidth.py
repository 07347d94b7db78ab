"""The memory's limit: how fast some threads can read, if they do nothing else.

A core reads more when it follows several distant streams, and machines differ in how many are best.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

STREAMS = (1, 4, 8, 16)
_LINE = 64  # bytes
# It reads a word of each cache line, from `streams` runs of `length` bytes side by side.
_READ = """
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)

define i64 @read(ptr %memory, i64 %streams, i64 %length) {
start:
  %size = mul i64 %streams, %length
  br label %line
line:
  %first = phi i64 [0, %start], [%next_first, %done]
  %sum = phi i64 [0, %start], [%new_sum, %done]
  br label %stream
stream:
  %offset = phi i64 [%first, %line], [%next_offset, %stream]
  %old_sum = phi i64 [%sum, %line], [%new_sum, %stream]
  %address = getelementptr i8, ptr %memory, i64 %offset
  %ahead = getelementptr i8, ptr %address, i64 512
  call void @llvm.prefetch.p0(ptr %ahead, i32 0, i32 3, i32 1)
  %word = load i64, ptr %address
  %new_sum = add i64 %old_sum, %word
  %next_offset = add i64 %offset, %length
  %has_stream = icmp ult i64 %next_offset, %size
  br i1 %has_stream, label %stream, label %done
done:
  %next_first = add i64 %first, 64
  %has_line = icmp ult i64 %next_first, %length
  br i1 %has_line, label %line, label %end
end:
  ret i64 %new_sum
}
"""


def reader(size: int, threads: int) -> Callable[[int], None]:
    """Return a function that reads `size` bytes, in a given number of streams for each thread."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_READ), machine)
    parts = [np.ones(size // threads // 8, np.int64) for _ in range(threads)]
    pool, signature = ThreadPoolExecutor(threads), ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)

    def run(streams: int) -> None:
        read, lines = signature(engine.get_function_address("read")), size // threads // _LINE
        length = (lines // streams) * _LINE
        counts = pool.map(lambda part: read(part.ctypes.data, streams, length), parts)
        assert sum(counts) * _LINE == threads * streams * length

    return run
