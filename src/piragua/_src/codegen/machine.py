"""From a generator to object code, and from that to a function in this process."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import importlib
import itertools
import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import llvmlite

from piragua._src.codegen import cache, elf
from piragua._src.codegen.target import Target, plainest
from piragua._src.core.cores import get_num_threads

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

_log = logging.getLogger("piragua.compile")
Body = Callable[..., Any]
_NAME = "kernel"
_MAX_RECENT = 1024  # kernels whose object code stays in memory; each has about 4 kB
_MAX_LINKS = 256  # for one linker, which keeps a little of each library until it goes itself
_SWITCH_SECONDS = 2e-4
lock = threading.RLock()  # held while code, or a plan of it, is being made

if hasattr(os, "register_at_fork"):  # a child must not inherit that work half done
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def imported(module: str) -> Any:
    """Import a part of the compiler. A child that was forked meanwhile could never finish that."""
    with lock:
        return importlib.import_module(module)


class ObjectCode(NamedTuple):
    """One compiled function. It holds no address of this process."""

    key: str
    data: bytes


# Compiling.

_recent: collections.OrderedDict[str, bytes] = collections.OrderedDict()


class CompileBatch:
    """Compiles functions on all cores, while the thread that has it goes on generating more."""

    def __init__(self) -> None:
        self._jobs: dict[str, bytes | Future[bytes] | Callable[[], bytes]] = {}
        self._threads: ThreadPoolExecutor | None = None
        self._waiting: str | None = None  # the first job, which alone is not worth a thread
        self._switch_seconds = sys.getswitchinterval()

    def start(self, description: str, body: Body, arity: int, target: Target) -> str:
        """Begin on the function that `body` generates, and return its key.

        A description must tell a function from every other, given this version of the generators.
        That is what lets a cached function skip its generator as well as LLVM.
        """
        key = cache.key_of(version(), target, description)
        if key in self._jobs:
            return key
        if data := _recent.get(key) or cache.KERNELS.read(key):
            self._jobs[key] = data
            return key
        _log.debug("compiling %s", description)
        text = source(body, arity, target)
        self._jobs[key] = functools.partial(_compile_and_store, key, text, target)
        if self._waiting is None:
            self._waiting = key
            _reduce_loop_strength(False)
        elif get_num_threads() > 1:
            self._submit(self._waiting)
            self._submit(key)
        return key

    def _submit(self, key: str) -> None:
        if callable(job := self._jobs[key]):
            # Once the main thread has ended, no other can start. `result` then does the job.
            with contextlib.suppress(RuntimeError):
                self._jobs[key] = self._started_threads().submit(job)

    def _started_threads(self) -> ThreadPoolExecutor:
        if self._threads is None:
            from concurrent.futures import ThreadPoolExecutor

            self._threads = ThreadPoolExecutor(get_num_threads())
            # A job needs the GIL between its calls of LLVM, and by default waits 5 ms each time.
            sys.setswitchinterval(_SWITCH_SECONDS)
        return self._threads

    def result(self, key: str) -> ObjectCode:
        """Wait for a function that was started."""
        data = self._jobs[key]
        if not isinstance(data, bytes):
            data = self._jobs[key] = data() if callable(data) else data.result()
        _recent[key] = data
        _recent.move_to_end(key)
        if len(_recent) > _MAX_RECENT:
            _recent.popitem(last=False)
        return ObjectCode(key, data)

    def _close(self) -> None:
        if self._threads is not None:
            sys.setswitchinterval(self._switch_seconds)
            self._threads.shutdown(cancel_futures=True)
        if self._waiting is not None:
            _reduce_loop_strength(True)


def _reduce_loop_strength(is_enabled: bool) -> None:
    """That pass takes a quarter of LLVM's time, and gains nothing on loops that are unrolled.

    Its switch is for the whole process, in which Numba may use LLVM too.
    """
    _llvm().set_option("piragua", f"-disable-lsr={int(not is_enabled)}")


_open_batches: list[CompileBatch] = []


@contextlib.contextmanager
def batch() -> Iterator[CompileBatch]:
    """Hold the lock, and give a batch: that of an enclosing block, if there is one."""
    with lock:
        _open_batches.append(_open_batches[-1] if _open_batches else CompileBatch())
        try:
            yield _open_batches[-1]
        finally:
            closing = _open_batches.pop()
            if not _open_batches:
                closing._close()
    _unload_dropped()


def _compile_and_store(key: str, text: str, target: Target) -> bytes:
    data = object_code(text, target)
    cache.KERNELS.write(key, data)
    return data


def source(body: Body, arity: int, target: Target) -> str:
    """Return the LLVM IR that `body` generates."""
    # A process that finds all of its code in the cache never loads the language.
    from piragua._src.codegen import generating

    return generating.generate(body, arity, target, _NAME)


def object_code(text: str, target: Target) -> bytes:
    """Return LLVM IR compiled for `target`, which need not be this machine."""
    ffi, machine = _llvm().ffi, _machines.of(target)
    module = _module(text, machine)
    # This is `machine.emit_object`, without the lock that llvmlite holds for every call. LLVM needs
    # none where each thread has a context and a machine of its own.
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    code = ctypes.string_at(
        ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
    )
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def assembly(text: str, target: Target) -> str:
    """Return what `object_code` does, as text."""
    machine = _machines.of(target)
    return machine.emit_assembly(_module(text, machine))


def _module(text: str, machine: Any) -> Any:
    llvm = _llvm()
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Generators vectorise and unroll by themselves, so little but variables is left to tidy.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


class _Machines(threading.local):
    """LLVM's target machines. Each takes a millisecond to set up, and serves one thread."""

    def __init__(self) -> None:
        self.of = functools.lru_cache(maxsize=4)(_new_machine)


def _new_machine(target: Target) -> Any:
    triple, reloc, model = target.triple, "pic", "small"
    if "windows" in triple:
        # The linker there makes no stubs for far calls, and needs COFF's sections in order.
        triple, reloc, model = f"{triple}-elf", "static", "large"
    family = _llvm().Target.from_triple(triple)
    features = [f"+{name}" for name in target.extras]
    if target.has_fast_division:  # else each division gets a branch, and compiling takes 20% longer
        features.append("-idivq-to-divl")
    return family.create_target_machine(
        target.cpu, ",".join(features), opt=2, reloc=reloc, codemodel=model, jit=True
    )


_machines = _Machines()


@functools.cache
def version() -> str:
    """Return a digest of all that code depends on, other than its description and target."""
    layout = object.__basicsize__, tuple.__basicsize__  # a trampoline reads Python's objects
    sources = [cache.source_digest(layer) for layer in ("codegen", "kernels", "runtime")]
    return cache.key_of(llvmlite.__version__, layout, sources)


# Loading.


class Function:
    """Object code, mapped and relocated. Whoever may call `address` holds this, which frees it."""

    def __init__(self, address: int, library: object) -> None:
        self.address, self._library = address, library


_linked: weakref.WeakValueDictionary[str, Function] = weakref.WeakValueDictionary()
_dropped: list[Any] = []
_link_numbers = itertools.count()


def link(codes: Sequence[ObjectCode]) -> list[Function]:
    """Return the function of each, which all who hold it at one time share."""
    with lock:
        functions = {code.key: function for code in codes if (function := _linked.get(code.key))}
        missing = {code.key: code.data for code in codes if code.key not in functions}
        if missing:
            functions |= zip(missing, _new_functions(list(missing.values())), strict=True)
            _linked.update(functions)
        return [functions[code.key] for code in codes]


def _new_functions(objects: Sequence[bytes]) -> list[Function]:
    if sys.platform == "linux":
        with contextlib.suppress(NotImplementedError):
            library = elf.Library(objects, _NAME)
            return [Function(address, library) for address in library.addresses]
    return list(map(_linked_by_llvm, objects))


def _linked_by_llvm(data: bytes) -> Function:
    library = _llvm().JITLibraryBuilder().add_object_img(data).add_current_process()
    if sys.platform == "win32":  # whose C library has this one only under another name
        address = ctypes.cast(ctypes.cdll.ucrtbase._hypotf, ctypes.c_void_p).value
        library.import_symbol("hypotf", address)
    number = next(_link_numbers)
    tracker = library.export_symbol(_NAME).link(_linker(number // _MAX_LINKS), str(number))
    function = Function(tracker[_NAME], None)
    weakref.finalize(function, _drop, tracker).atexit = False
    return function


@functools.lru_cache(maxsize=1)
def _linker(generation: int = 0) -> Any:
    """An earlier one lives on for as long as any of its libraries."""
    return _llvm().create_lljit_compiler(use_jit_link=sys.platform != "win32")


def _drop(tracker: object) -> None:
    _dropped.append(tracker)
    _unload_dropped()


def _unload_dropped() -> None:
    """A collection may come here in any thread, even one that the lock's holder waits for."""
    while _dropped and lock.acquire(blocking=False):
        try:
            if _dropped:
                _dropped.pop().close()
        finally:
            lock.release()


def load(description: str, body: Body, arity: int, target: Target) -> Function:
    """Return the function that `body` generates."""
    with batch() as jobs:
        return link([jobs.result(jobs.start(description, body, arity, target))])[0]


@functools.cache
def routine(module: str, name: str, arity: int) -> Function:
    """Return a function of the runtime, which stays. Its module is imported only to compile it."""

    def body(*parameters: Any) -> Any:
        return getattr(importlib.import_module(module), name)(*parameters)

    function = load(f"{module}.{name}", body, arity, plainest())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))  # threads run it until the very end
    return function
