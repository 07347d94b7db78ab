"""Tables of where the time went."""

from __future__ import annotations

import collections
import enum
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from piragua._src.profiler.events import Span, TracerEventType

SortedKeys = enum.Enum(
    "SortedKeys", "CPUTotal CPUAvg CPUMax CPUMin GPUTotal GPUAvg GPUMax GPUMin", start=0
)
SummaryView = enum.Enum(
    "SummaryView",
    "DeviceView OverView ModelView DistributedView KernelView OperatorView MemoryView "
    "MemoryManipulationView UDFView",
    start=0,
)

_NANOSECONDS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1}
_COLUMNS: dict[str, Callable[[Any], Any]] = {
    "Total": sum,
    "Avg": statistics.fmean,
    "Max": max,
    "Min": min,
}
_NOT_USERS = (TracerEventType.Operator, TracerEventType.ProfileStep, TracerEventType.Optimization)
# The row of a span in each view. The other views are of GPUs and clusters, and so are empty.
_ROW_OF: dict[SummaryView, Callable[[Span], str | None]] = {
    SummaryView.OverView: lambda span: span.kind.name,
    SummaryView.OperatorView: lambda span: span.name if span.kind is _NOT_USERS[0] else None,
    SummaryView.UDFView: lambda span: None if span.kind in _NOT_USERS else span.name,
}


def print_summary(
    spans: Sequence[Span],
    sorted_by: SortedKeys,
    thread_sep: bool,
    time_unit: str,
    views: Iterable[SummaryView],
) -> None:
    """Print a table for each view that has rows."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if time_unit not in _NANOSECONDS:
        raise ValueError(f"time_unit must be s, ms, us or ns, not {time_unit!r}")
    key = _COLUMNS[sorted_by.name[3:]]
    for view in filter(_ROW_OF.__contains__, views):
        rows = collections.defaultdict(list)
        for span in spans:
            if name := _ROW_OF[view](span):
                label = f"{name} (thread {span.thread})" if thread_sep else name
                rows[label].append(span.length / _NANOSECONDS[time_unit])
        table = Table("Name", "Calls", *_COLUMNS, title=f"{view.name}, in {time_unit}")
        for name, times in sorted(rows.items(), key=lambda r: key(r[1]), reverse=key is not min):
            figures = (f"{column(times):.3f}" for column in _COLUMNS.values())
            table.add_row(Text(name), str(len(times)), *figures)
        if rows:
            Console().print(table)
