"""`Config`: which model a predictor runs, and how."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Collection
from typing import Any, TypeAlias

from piragua._src.codegen import target
from piragua._src.core import cores, gpu
from piragua._src.formats.files import Source
from piragua._src.inference.kinds import PrecisionType

PathLike: TypeAlias = "str | os.PathLike[str]"


class PassBuilder:
    """A list of the names of Paddle's passes. It is kept for scripts, and steers nothing."""

    def __init__(self) -> None:
        self._names: list[str] = []

    def all_passes(self) -> list[str]:
        """Return the names."""
        return list(self._names)

    def set_passes(self, passes: list[str]) -> None:
        """Replace the names."""
        self._names = list(passes)

    def append_pass(self, name: str) -> None:
        """Add a name at the end."""
        self._names.append(name)

    def insert_pass(self, index: int, name: str) -> None:
        """Add a name at `index`."""
        self._names.insert(index, name)

    def delete_pass(self, name: str) -> None:
        """Remove a name, if it is there."""
        self._names = [other for other in self._names if other != name]


def _switch(hint: str, default: bool = True) -> Any:
    def switch(self: Config, x: Any = default) -> None:
        """Note a hint for Paddle's own engine. It cannot change results, and has no effect."""
        self._hints[hint] = bool(x)

    return switch


def _is_on(hint: str) -> Any:
    def is_on(self: Config) -> bool:
        """Tell whether the hint has been given."""
        return self._hints.get(hint, False)

    return is_on


def _allows(hint: str) -> Any:
    def allow(self: Config, *settings: Any, **named: Any) -> None:
        """Note a hint for Paddle's own engine. We compute as the model says in any case."""
        self._hints[hint] = True

    return allow


def _lowers(precision: str, effect: str) -> Any:
    def enable(self: Config, ops: Collection[str] = ()) -> None:
        if ops:
            raise NotImplementedError(f"{precision} cannot be limited to some ops; give no list")
        self._hints[precision] = True

    enable.__doc__ = f"{effect}, if the processor can. A predictor warns if not."
    return enable


class Config:
    """Takes nothing, another Config, a model's folder or prefix, or its program and weights."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, *model: Any) -> None:
        self._folder = self._program_file = self._weights_file = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._is_optimised = True
        self._threads: int | None = None
        self._device: int | None = None
        self._pool_size = 100
        self._hints = {"onednn": True, "new_ir": True}
        self._passes = PassBuilder()
        if len(model) == 1 and isinstance(model[0], Config):
            vars(self).update(vars(model[0]), _hints=dict(model[0]._hints), _passes=PassBuilder())
            self._passes.set_passes(model[0]._passes.all_passes())
        elif model:
            self.set_model(*model)

    # The model.

    def set_model(self, model: PathLike, params: PathLike | None = None, /) -> None:
        """Name a folder or prefix; the program and weights files; or a folder and a prefix."""
        model, self._buffers = os.fsdecode(model), None
        self._folder = self._program_file = self._weights_file = ""
        if params is None:
            self._folder = model
        elif os.path.isdir(model) and not os.path.isfile(params):
            self._folder = os.path.join(model, os.fsdecode(params))
        else:
            self._program_file, self._weights_file = model, os.fsdecode(params)

    def set_prog_file(self, path: PathLike) -> None:
        """Name the program file."""
        self._program_file, self._buffers = os.fsdecode(path), None

    def set_params_file(self, path: PathLike) -> None:
        """Name the weights file."""
        self._weights_file = os.fsdecode(path)

    def set_model_buffer(
        self, program: bytes | str, program_size: int, params: bytes, params_size: int
    ) -> None:
        """Give the content of the program file and of the weights file, and their lengths."""
        program = program.encode() if isinstance(program, str) else program
        self._buffers = bytes(program[:program_size]), bytes((params or b"")[:params_size])

    def model_dir(self) -> str:
        """Return the folder or prefix, if one was given."""
        return self._folder

    def prog_file(self) -> str:
        """Return the name of the program file, if one was given."""
        return self._program_file

    def params_file(self) -> str:
        """Return the name of the weights file, if one was given."""
        return self._weights_file

    def model_from_memory(self) -> bool:
        """Tell whether the model was given as buffers."""
        return self._buffers is not None

    def _sources(self) -> tuple[Source, Source | None]:
        if self._buffers is None and not (self._program_file or self._folder):
            raise ValueError("the Config names no model; call set_model first")
        return self._buffers or (self._program_file or self._folder, self._weights_file or None)

    # How it runs.

    def switch_ir_optim(self, x: bool = True) -> None:
        """Choose between compiled code, and reference kernels that run op by op."""
        self._is_optimised = bool(x)

    def ir_optim(self) -> bool:
        """Tell whether the model will be compiled."""
        return self._is_optimised

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        """Use at most `count` threads. The default is `get_num_threads()`."""
        self._threads = max(operator.index(count), 1)

    def cpu_math_library_num_threads(self) -> int:
        """Return how many threads a run can use, which the machine may make fewer than were set."""
        return cores.budget().granted(self._threads)

    def _served_precisions(self) -> tuple[str, ...]:
        """Return the precisions that were asked for and can be had, and warn of the others."""
        asked = [name for name in ("bfloat16", "int8") if self._hints.get(name)]
        obstacles = {name: self._obstacle_to(name) for name in asked}
        for name, obstacle in obstacles.items():
            if obstacle:
                warnings.warn(f"the model runs in float32, not {name}: {obstacle}", stacklevel=2)
        return tuple(name for name in asked if not obstacles[name])

    def _obstacle_to(self, precision: str) -> str | None:
        if self._device is not None:
            return "that setting is for CPUs"
        if not self._is_optimised or (host := target.host()) is None:
            return "it is not compiled"
        if precision not in host.precisions:
            return f"this processor's instructions ({host.name}) have no such dot product"
        return None

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: Any = Float32
    ) -> None:
        """Run on a GPU. Its memory pool grows as needed, so the first size is only noted."""
        if precision_mode != PrecisionType.Float32:
            raise NotImplementedError(f"enable_use_gpu takes only Float32, not {precision_mode!r}")
        self._device, self._pool_size = gpu.checked(device_id), memory_pool_init_size_mb

    def disable_gpu(self) -> None:
        """Run on the CPU, as is the default."""
        self._device = None

    def use_gpu(self) -> bool:
        """Tell whether the model will run on a GPU."""
        return self._device is not None

    def gpu_device_id(self) -> int:
        """Return the number of the GPU that would be used."""
        return self._device or 0

    def memory_pool_init_size_mb(self) -> int:
        """Return the size that was given for the GPU's memory pool."""
        return self._pool_size

    def summary(self) -> str:
        """Return the settings that take effect, one on each line."""
        settings = {
            "model_dir": self._folder,
            "model_file": self._program_file,
            "params_file": self._weights_file,
            "model_from_memory": self.model_from_memory(),
            "ir_optim": self._is_optimised,
            "cpu_math_thread": self.cpu_math_library_num_threads(),
        }
        return "".join(f"{name}: {value}\n" for name, value in settings.items() if value != "")

    # Hints.

    def pass_builder(self) -> PassBuilder:
        """Return the list of pass names."""
        return self._passes

    def delete_pass(self, name: str) -> None:
        """Remove a name from the list of passes. Any name is accepted."""
        self._passes.delete_pass(name)

    enable_mkldnn = enable_onednn = _switch("onednn")
    disable_mkldnn = disable_onednn = _switch("onednn", False)
    mkldnn_enabled = onednn_enabled = _is_on("onednn")
    enable_mkldnn_int8 = enable_onednn_int8 = _lowers(
        "int8", "Multiply the integers of a quantized model"
    )
    mkldnn_int8_enabled = onednn_int8_enabled = _is_on("int8")
    enable_mkldnn_bfloat16 = enable_onednn_bfloat16 = _lowers(
        "bfloat16", "Round the operands of products with weights"
    )

    def set_bfloat16_op(self, ops: Collection[str]) -> None:
        """Accept only an empty list: bfloat16 cannot be limited to some ops."""
        if ops:
            raise NotImplementedError("set_bfloat16_op: bfloat16 cannot be limited to some ops")

    set_mkldnn_cache_capacity = set_onednn_cache_capacity = _allows("cache")
    set_mkldnn_op = set_onednn_op = _allows("ops")
    disable_mkldnn_fc_passes = disable_onednn_fc_passes = _allows("passes")
    set_optimization_level = set_optim_cache_dir = switch_ir_debug = _allows("passes")
    enable_memory_optim = _switch("memory")
    enable_new_executor = _switch("new_executor")
    enable_profile = _switch("profile")
    enable_new_ir, new_ir_enabled = _switch("new_ir"), _is_on("new_ir")
    disable_glog_info, glog_info_disabled = _switch("quiet"), _is_on("quiet")
    switch_use_feed_fetch_ops, use_feed_fetch_ops_enabled = _switch("feed"), _is_on("feed")
    switch_specify_input_names, specify_input_name = _switch("names"), _is_on("names")
    tensorrt_engine_enabled = _is_on("tensorrt")
