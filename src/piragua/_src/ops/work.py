"""When generated code pays for an eager call: the `Payoff`s that several families share.

Below these amounts of work, NumPy is done before a plan has started. Those for a GPU are estimates
of where a plan's time in Python is less than the passes over memory that it saves.
"""

from __future__ import annotations

from piragua._src.core import dtypes
from piragua._src.core.sizes import Size
from piragua._src.dispatch.primitive import Payoff, Workload

MIN_STREAMED = 1 << 16  # elements of the largest tensor
MIN_STREAMED_ON_GPU = 1 << 22  # elements of all tensors
MIN_REVISITED = 1 << 13  # elements of all tensors
_HOST_FLOATS = dtypes.float32, dtypes.float64, dtypes.bfloat16


def is_on_floats(call: Workload) -> bool:
    """Tell whether the call is on floats that generated code has, and on a GPU not empty."""
    if call.device is not None:
        return call.result.dtype in dtypes.FLOATS and all(call.counts)
    return any(meta.dtype in _HOST_FLOATS for meta in call.operands)


def streams_on_host(call: Workload) -> bool:
    """Tell whether one pass over memory is long enough, and runs on the host."""
    return call.device is None and is_on_floats(call) and max(call.counts) >= MIN_STREAMED


def streams(call: Workload) -> bool:
    """Tell whether one pass over memory is long enough."""
    if call.device is None:
        return streams_on_host(call)
    return is_on_floats(call) and sum(call.counts) >= MIN_STREAMED_ON_GPU


def revisits(call: Workload) -> bool:
    """Tell whether there is enough data for an op whose reference kernel makes many passes."""
    return is_on_floats(call) and sum(call.counts) >= MIN_REVISITED


def channels_and_weight(call: Workload) -> list[Size]:
    """Return the lengths that a kernel on images is specialised on."""
    weight = call.args.get("weight")
    axis = -1 if call.args["channels_last"] else 1
    return [*(weight.shape if weight else ()), *(meta.shape[axis] for meta in call.operands)]


STREAMING = Payoff(streams)
MANY_PASSES = Payoff(revisits)
WINDOWS = Payoff(revisits, channels_and_weight)
