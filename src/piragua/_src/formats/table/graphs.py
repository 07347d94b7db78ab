"""Segments and message passing."""

from __future__ import annotations

from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import reads
from piragua._src.formats.kinds import Text
from piragua._src.formats.rows import attr, first_present, legacy, slot
from piragua._src.geometric import messages

_POOLS = {
    "SUM": messages.segment_sum,
    "MEAN": messages.segment_mean,
    "MAX": messages.segment_max,
    "MIN": messages.segment_min,
}


@reads("segment_pool", results=2)
def _segment_pool(x: Tensor, segment_ids: Tensor, *, pooltype: Text = "SUM") -> Any:
    if pooltype not in _POOLS:
        raise ValueError(f"pooltype must be one of {', '.join(_POOLS)}, not {pooltype!r:.40}")
    return _POOLS[pooltype](x, segment_ids)


@reads("send_u_recv", results=2)
def _send_u_recv(x: Tensor, src: Tensor, dst: Tensor, out_size: Any, *, reduce_op: Text) -> Any:
    return messages.send_u_recv(x, src, dst, reduce_op.lower(), out_size)


@reads("send_ue_recv", results=2)
def _send_ue_recv(
    x: Tensor,
    y: Tensor,
    src: Tensor,
    dst: Tensor,
    out_size: Any,
    *,
    message_op: Text,
    reduce_op: Text,
) -> Any:
    return messages.send_ue_recv(x, y, src, dst, message_op.lower(), reduce_op.lower(), out_size)


@reads("send_uv")
def _send_uv(x: Tensor, y: Tensor, src: Tensor, dst: Tensor, *, message_op: Text) -> Any:
    return messages.send_uv(x, y, src, dst, message_op.lower())


legacy("segment_pool")
_EDGES: dict[str, Any] = {
    "src": slot("Src_index"),
    "dst": slot("Dst_index"),
    "out_size": first_present(slot("Out_size"), attr("out_size")),
    "reduce_op": first_present(attr("reduce_op"), attr("pool_type")),  # renamed in 2.4
}
legacy("graph_send_recv", "send_u_recv", **_EDGES)
legacy("graph_send_ue_recv", "send_ue_recv", **_EDGES)
legacy("graph_send_uv", "send_uv", src=slot("src_index"), dst=slot("dst_index"), outputs=["out"])
