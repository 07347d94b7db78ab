"""`onnx.export`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from piragua._src.formats.onnx import require_onnx
from piragua._src.jit.saving import forward_build

_PADDLES_DEFAULT = 9  # older than any that is written, and so taken for no choice


def export(
    layer: Any,
    path: str | os.PathLike[str],
    input_spec: Any = None,
    opset_version: int = _PADDLES_DEFAULT,
    *,
    output_spec: Any = None,
    input_names_after_prune: Sequence[str] | None = None,
    auto_upgrade_opset: bool = True,
    enable_onnx_checker: bool = True,
    verbose: bool = False,
    **configs: Any,
) -> None:
    """Write a Layer or a function, in evaluation mode, to `path.onnx`.

    A size that is None in `input_spec` stays unknown. The file has opset 20, or `opset_version` if
    that is given. If the model needs a later one, it gets that with `auto_upgrade_opset`.
    """
    if configs:
        raise NotImplementedError(f"onnx.export: no support for {', '.join(sorted(configs))}")
    prefix = os.fspath(path)
    if not os.path.basename(prefix):
        raise ValueError(f"onnx.export: the path must end in a name for the file, not {prefix!r}")
    require_onnx("onnx.export")
    from piragua._src.formats.onnx.checking import check_structure
    from piragua._src.formats.onnx.saving import save_onnx

    given = layer, input_spec, output_spec, input_names_after_prune
    try:  # the tape would take a recurrent layer apart
        program = forward_build(*given, is_taped=False)()
    except Exception:  # the model may compute a gradient; any other error comes again
        program = None
    program = program or forward_build(*given)()
    opset = None if opset_version == _PADDLES_DEFAULT else opset_version
    version = save_onnx(program, f"{prefix}.onnx", opset, auto_upgrade_opset)
    if enable_onnx_checker:
        check_structure(f"{prefix}.onnx")
    if verbose:
        print(f"Wrote {prefix}.onnx, with opset {version}")
