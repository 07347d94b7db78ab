"""Paddle's global flags. Each is honoured, held to one value, or only remembered."""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from piragua._src.core.errors import SettingError
from piragua._src.core.flag_hints import HINTS
from piragua._src.core.process_state import side_effect

__all__ = ["disable_signal_handler", "get_flags", "set_flags"]

# These would change what a script does, or promise some output, so they can have only this value.
_FIXED: dict[str, Any] = {
    "alloc_fill_value": -1,
    "dump_api_and_gradnode_python_stack_dir": "",
    "dump_api_python_stack_path": "",
    "dump_grad_node_forward_stack_path": "",
    "enable_dump_main_program": False,
    "logging_pir_py_code_dir": "",
    "print_ir": False,
    "print_sub_graph_dir": "",
    "save_static_runtime_data": False,
    "set_to_1d": False,
    "static_executor_perfstat_filepath": "",
    "tensor_md5_checksum_output_path": "",
    "use_stride_kernel": True,
}
_HONOURED: dict[str, Any] = {
    "amp_on_cpu": False,  # Paddle does not have this one
    "check_nan_inf": False,
    "check_nan_inf_level": 0,
    "low_precision_op_list": 0,
}
_CHECKING = {"FLAGS_check_nan_inf", "FLAGS_low_precision_op_list"}
_TRUTHS = {
    **dict.fromkeys(["1", "t", "true", "y", "yes", "on"], True),
    **dict.fromkeys(["0", "f", "false", "n", "no", "off"], False),
}
_values = {f"FLAGS_{name}": value for name, value in (HINTS | _FIXED | _HONOURED).items()}


def get_flags(flags: str | Iterable[str]) -> dict[str, Any]:
    """Return the value of a flag, or of each of several, by name."""
    if not isinstance(flags, (str, list, tuple)):
        raise TypeError(f"get_flags: needs a name or a list of names, not {type(flags).__name__}")
    names = [flags] if isinstance(flags, str) else flags
    for name in names:
        if name not in _values:
            raise ValueError(f"there is no flag {name!r:.60}")
    return {name: _values[name] for name in names}


@side_effect
def set_flags(flags: Mapping[str, Any]) -> None:
    """Give flags new values. If one is refused, none changes."""
    if not isinstance(flags, dict):
        raise TypeError(f"set_flags: needs a dict, not {type(flags).__name__}")
    before = get_flags(list(flags))
    given = {name: _converted(name, flags[name], type(old)) for name, old in before.items()}
    changed = {name for name, old in before.items() if given[name] != old}
    for name in changed:
        if name.removeprefix("FLAGS_") in _FIXED:
            raise NotImplementedError(f"{name} can only be {before[name]!r}")
    _values.update(given)
    if changed & _CHECKING:  # the checker works on tensors, so it lies above this module
        importlib.import_module("piragua._src.amp.checking").follow_flags()


def _converted(name: str, value: Any, kind: type) -> Any:
    try:
        return _TRUTHS[value.lower()] if kind is bool and isinstance(value, str) else kind(value)
    except (KeyError, TypeError, ValueError):
        raise SettingError(f"{name} must be of type {kind.__name__}, not {value!r:.60}") from None


def read_environment() -> None:
    """Set each flag that is also an environment variable. One that is refused gives a warning."""
    for name in [name for name in os.environ if name in _values and os.environ[name]]:
        try:
            set_flags({name: os.environ[name]})
        except (NotImplementedError, SettingError) as error:
            warnings.warn(f"an environment variable is ignored: {error}", stacklevel=2)


def disable_signal_handler() -> None:
    """Leave signals to Python and to other libraries, which piragua does anyway."""
