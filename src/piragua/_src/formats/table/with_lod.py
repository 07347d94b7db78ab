"""Legacy ops that pass a LoD on, though ours of the same meaning do not. This is imported last."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Tensor
from piragua._src.formats.rows import ROWS
from piragua._src.ops.lod import like_rows_of


def _pass_lod_on(name: str, keeps_rows: bool) -> None:
    row = ROWS[name]

    @functools.wraps(row.form.function)
    def apply(x: Tensor, *args: Any, **attrs: Any) -> Any:
        def like_x(y: Tensor) -> Tensor:
            has_rows = keeps_rows or y.meta.shape[:1] == x.meta.shape[:1]
            return like_rows_of(y, x) if has_rows else y

        results = row.form.function(x, *args, **attrs)
        return tree_map(like_x, results) if x.meta.lod else results

    ROWS[name] = row._replace(form=dataclasses.replace(row.form, function=apply))


for _name in (
    *("top_k", "argsort", "cos_sim", "bilinear_tensor_product"),
    *("fill_zeros_like", "fill_any_like", "cross_entropy", "cross_entropy2"),
    "softmax_with_cross_entropy",
):
    _pass_lod_on(_name, keeps_rows=True)
for _name in ("pad", "top_k_v2", *(f"reduce_{x}" for x in ("sum", "mean", "max", "min", "prod"))):
    _pass_lod_on(_name, keeps_rows=False)
