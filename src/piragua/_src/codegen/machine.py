"""From a generator to machine code in this process."""

from __future__ import annotations

import functools
import hashlib
import logging
import os
import pathlib
import threading
from collections.abc import Callable
from typing import Any

from piragua._src.codegen import cache, functions, language  # noqa: F401 (it adds the primitives)
from piragua._src.codegen.target import Target

_log = logging.getLogger("piragua.compile")
_NAME = "kernel"
lock = threading.RLock()  # held while code, or a plan of it, is being made
_loaded: dict[tuple[str, Target], Any] = {}  # code is never unloaded, since any thread may be in it

if hasattr(os, "register_at_fork"):  # a child must not inherit that work half done
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def load(description: str, body: Callable[..., Any], arity: int, target: Target) -> int:
    """Return the address of the function that `body` generates.

    `description` must tell it from every other function, given this version of the generators.
    That is what lets a warm start skip the generators as well as LLVM.
    """
    with lock:
        if (description, target) not in _loaded:
            key = hashlib.sha256(f"{_version()} {target} {description}".encode()).hexdigest()
            code = cache.read(key)
            if code is None:
                _log.debug("compiling %s", description)
                code = object_code(source(body, arity, target), target)
                cache.write(key, code)
            library = _llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
            _loaded[description, target] = library.export_symbol(_NAME).link(_linker(), key)
        return _loaded[description, target][_NAME]


def source(body: Callable[..., Any], arity: int, target: Target) -> str:
    """Return the LLVM IR that `body` generates."""
    return language.generate(body, arity, target, _NAME)


def object_code(text: str, target: Target) -> bytes:
    """Return LLVM IR compiled for `target`, which need not be this machine."""
    return _machine(target).emit_object(_module(text, target))


def assembly(text: str, target: Target) -> str:
    """Return what `object_code` does, as text."""
    return _machine(target).emit_assembly(_module(text, target))


def _module(text: str, target: Target) -> Any:
    llvm, machine = _llvm(), _machine(target)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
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

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def _machine(target: Target) -> Any:
    llvm = _llvm()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(target.triple)
    features = ",".join(f"+{name}" for name in target.extras)
    return family.create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@functools.cache
def _linker() -> Any:
    return _llvm().create_lljit_compiler(use_jit_link=os.name != "nt")


@functools.cache
def _version() -> str:
    """Return a digest of LLVM's version and of every module that holds a generator."""
    digest = hashlib.sha256(repr(_llvm().llvm_version_info).encode())
    package = pathlib.Path(__file__).parent.parent
    for layer in ("codegen", "kernels", "runtime"):
        for path in sorted((package / layer).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
