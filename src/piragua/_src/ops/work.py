"""When generated code pays for an eager call: the `Payoff`s that several families share.

Below these amounts of work, NumPy is done before a plan has started. Those for a GPU are estimates
of where a plan's time in Python is less than the passes over memory that it saves.
"""

from __future__ import annotations

from collections.abc import Callable

from piragua._src.core import dtypes
from piragua._src.core.sizes import Size
from piragua._src.dispatch.copying import MIN_COPIED, empty
from piragua._src.dispatch.primitive import Payoff, Workload
from piragua._src.dispatch.tensor import Array

MIN_STREAMED = 1 << 16  # elements of the largest tensor
MIN_STREAMED_ON_GPU = 1 << 22  # elements of all tensors
MIN_REVISITED = 1 << 13  # elements of all tensors
MIN_INDEXED = 1 << 14  # elements that are looked up, sorted or scanned
_MAX_SHORT_ROW = 8
_HOST_INTEGERS = dtypes.int32, dtypes.int64  # on shorter ones, NumPy's vectors hold more lanes


def is_on_floats(call: Workload) -> bool:
    """Tell whether the call is on floats, and on a GPU not empty."""
    if call.device is not None:
        return call.result.dtype in dtypes.FLOATS and all(call.counts)
    return any(meta.dtype in dtypes.FLOATS for meta in call.operands)


def streams_on_host(call: Workload) -> bool:
    """Tell whether one pass over memory is long enough, and runs on the host."""
    if call.device is not None or max(call.counts) < MIN_STREAMED:
        return False
    return is_on_floats(call) or any(meta.dtype in _HOST_INTEGERS for meta in call.operands)


def streams(call: Workload) -> bool:
    """Tell whether one pass over memory is long enough."""
    if call.device is None:
        return streams_on_host(call)
    return is_on_floats(call) and sum(call.counts) >= MIN_STREAMED_ON_GPU


def revisits(call: Workload) -> bool:
    """Tell whether there is enough data for an op whose reference kernel makes many passes."""
    return is_on_floats(call) and sum(call.counts) >= MIN_REVISITED


def revisits_on_host(call: Workload) -> bool:
    """Do what `revisits` does, for an op that has generated code only for CPUs."""
    return call.device is None and revisits(call)


def has_work_on_host(call: Workload, count: Size) -> bool:
    """Tell whether `count` elements are enough for a CPU's kernel that takes integers too."""
    return call.device is None and all(call.counts) and count >= MIN_INDEXED


def short_rows(call: Workload) -> list[Size]:
    """Return the length of the first operand's rows, if it is so short that loops on it cost."""
    return [n for n in call.operands[0].shape[1:][-1:] if n <= _MAX_SHORT_ROW]


def copying(kernel: Callable[..., Array]) -> Payoff:
    """Return the payoff of an op that only moves data, and so is made of native copies."""
    return Payoff(lambda call: call.device is None and call.counts[-1] >= MIN_COPIED, kernel=kernel)


def new_result(call: Workload) -> Array:
    """Return the memory for the result of a call on the host."""
    return empty(tuple(map(int, call.result.shape)), call.result.dtype.numpy)


def channels_and_weight(call: Workload) -> list[Size]:
    """Return the lengths that a kernel on images is specialised on."""
    weight = call.args.get("weight")
    axis = -1 if call.args["channels_last"] else 1
    return [*(weight.shape if weight else ()), *(meta.shape[axis] for meta in call.operands)]


STREAMING = Payoff(streams)
MANY_PASSES = Payoff(revisits)
WINDOWS = Payoff(revisits, channels_and_weight)
GATHERING = Payoff(lambda call: has_work_on_host(call, call.result.numel), short_rows)
INDEXING = Payoff(lambda call: has_work_on_host(call, max(call.counts)), short_rows)
