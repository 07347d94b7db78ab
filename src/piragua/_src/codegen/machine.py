"""From a generator to machine code in this process."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import logging
import os
import pathlib
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from piragua._src.codegen import cache, functions, language  # noqa: F401 (it adds the primitives)
from piragua._src.codegen.target import Target, core_count

_log = logging.getLogger("piragua.compile")
Body = Callable[..., Any]
_NAME = "kernel"
_MOST_THREADS = 8  # with more, the generators, which hold the GIL, cannot keep up
lock = threading.RLock()  # held while code, or a plan of it, is being made
_loaded: dict[tuple[str, Target], Any] = {}  # code is never unloaded, since any thread may be in it

if hasattr(os, "register_at_fork"):  # a child must not inherit that work half done
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def load(description: str, body: Body, arity: int, target: Target) -> int:
    """Return the address of the function that `body` generates."""
    return load_all({description: body}, arity, target)[description]


def load_all(bodies: Mapping[str, Body], arity: int, target: Target) -> dict[str, int]:
    """Return the address of each function, by its description. They are compiled on all cores.

    A description must tell a function from every other, given this version of the generators.
    That is what lets a warm start skip the generators as well as LLVM.
    """

    def compiled(description: str) -> bytes:
        _log.debug("compiling %s", description)
        code = object_code(source(bodies[description], arity, target), target)
        cache.write(keys[description], code)
        return code

    with lock:
        keys = {name: _key(name, target) for name in bodies if (name, target) not in _loaded}
        codes = {name: code for name, key in keys.items() if (code := cache.read(key))}
        missing = [name for name in keys if name not in codes]
        codes |= zip(missing, _in_parallel(compiled, missing), strict=True)
        for name, code in codes.items():
            _loaded[name, target] = _linked(code, keys[name])
        return {name: _loaded[name, target][_NAME] for name in bodies}


def _key(description: str, target: Target) -> str:
    return hashlib.sha256(f"{_version()} {target} {description}".encode()).hexdigest()


def _in_parallel(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    if len(items) < 4:
        return list(map(function, items))
    _llvm()  # it is set up once
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(core_count(), _MOST_THREADS)) as threads:
        return list(threads.map(function, items))


def source(body: Body, arity: int, target: Target) -> str:
    """Return the LLVM IR that `body` generates."""
    return language.generate(body, arity, target, _NAME)


def object_code(text: str, target: Target) -> bytes:
    """Return LLVM IR compiled for `target`, which need not be this machine."""
    ffi, machine = _llvm().ffi, _machine(target)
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
    machine = _machine(target)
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


def _machine(target: Target) -> Any:
    triple, reloc, model = target.triple, "pic", "small"
    if "windows" in triple:
        # The linker there makes no stubs for far calls, and needs COFF's sections in order.
        triple, reloc, model = f"{triple}-elf", "static", "large"
    family = _llvm().Target.from_triple(triple)
    features = ",".join(f"+{name}" for name in target.extras)
    return family.create_target_machine(
        target.cpu, features, opt=2, reloc=reloc, codemodel=model, jit=True
    )


@functools.cache
def _linker() -> Any:
    return _llvm().create_lljit_compiler(use_jit_link=sys.platform != "win32")


def _linked(code: bytes, key: str) -> Any:
    library = _llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
    if sys.platform == "win32":  # whose C library has this one only under another name
        address = ctypes.cast(ctypes.cdll.ucrtbase._hypotf, ctypes.c_void_p).value
        library.import_symbol("hypotf", address)
    return library.export_symbol(_NAME).link(_linker(), key)


@functools.cache
def _version() -> str:
    """Return a digest of all that code depends on, other than its description and target."""
    layout = object.__basicsize__, tuple.__basicsize__  # plans read Python's objects directly
    digest = hashlib.sha256(repr((_llvm().llvm_version_info, layout)).encode())
    package = pathlib.Path(__file__).parent.parent
    for layer in ("codegen", "kernels", "runtime"):
        sources = [path.read_bytes() for path in sorted((package / layer).rglob("*.py"))]
        # A program that was bundled without them cannot tell whose code the cache holds.
        digest.update(b"".join(sources) or os.urandom(16))
    return digest.hexdigest()
