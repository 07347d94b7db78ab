"""Runs the calls that come on standard input, in the package that the first argument names.

The package is imported once. A forked child does the work, so a crash or a hang costs one fork.
"""

import importlib
import json
import math
import os
import resource
import signal
import sys
import warnings

import numpy as np

# For one call. piragua imports libraries and compiles kernels on first use.
CPU_SECONDS = {"paddle": 0.5, "piragua": 30}[sys.argv[1]]
WALL_SECONDS = 120  # for a call that blocks
MEMORY_BYTES = 16 << 30  # a size computed from garbage must not exhaust the machine

paddle = importlib.import_module(sys.argv[1])
NAMES = {"paddle": paddle, "F": paddle.nn.functional, "nan": math.nan, "inf": math.inf}


def flattened(result):
    if isinstance(result, (list, tuple)):
        return [leaf for part in result for leaf in flattened(part)]
    return [result]


def described(value):
    """Return the dtype, shape and elements of a result, as JSON can hold them."""
    if not isinstance(value, paddle.Tensor):
        value = 0 if value is None else value
        return {"dtype": np.asarray(value).dtype.kind, "shape": [], "values": [value]}
    dtype = str(value.dtype).rpartition(".")[2]
    array = (value.astype("float32") if dtype == "bfloat16" else value).numpy().flatten()
    parts = np.concatenate([array.real, array.imag]) if np.iscomplexobj(array) else array
    return {"dtype": dtype, "shape": list(value.shape), "values": parts.tolist()}


def turns(x, angle):
    """Return `exp(0), exp(1j * angle), exp(2j * angle), ...` in the shape and dtype of `x`."""
    values = np.exp(1j * angle * np.arange(math.prod(x.shape))).reshape(x.shape)
    return paddle.to_tensor(values if x.is_complex() else values.real).astype(x.dtype)


def gradients(results, leaves):
    """Send `turns` back through each result, and describe what each leaf gets."""
    taped = [x for x in results if isinstance(x, paddle.Tensor) and not x.stop_gradient]
    taped = [x for x in taped if x.is_floating_point() or x.is_complex()]
    if taped:
        paddle.autograd.backward(taped, [turns(x, 1) for x in taped])
    return [described(paddle.zeros_like(x) if x.grad is None else x.grad) for x in leaves]


def outcome(source):
    """Run `source`, whose last line is the call, and return its results and gradients."""
    *setup, call = source.splitlines()
    scope, found = dict(NAMES, turns=turns), {}
    try:
        exec("\n".join(setup), scope)
        tensors = [x for x in scope.values() if isinstance(x, paddle.Tensor)]
        leaves = [x for x in tensors if x.is_leaf and not x.stop_gradient]
        results = flattened(eval(call, scope))
        found["results"] = [described(x) for x in results]
        found["gradients"] = gradients(results, leaves) if leaves else []
    except Exception as error:
        found["error"] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return found


def serve(replies):
    """Answer calls until the input ends (status 0) or a fresh child is asked for (status 1)."""
    for line in sys.stdin:
        if (source := json.loads(line)) is None:
            return 1
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        reply = json.dumps(outcome(source))
        signal.alarm(0)
        print(reply, file=replies, flush=True)
    return 0


def main():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the package prints must not mix with the replies
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    paddle.disable_signal_handler()
    if paddle.__name__ == "piragua":  # a warning from NumPy would reach the user
        warnings.simplefilter("error", RuntimeWarning)
    while True:
        if os.fork() == 0:
            os._exit(serve(replies))
        if (status := os.waitstatus_to_exitcode(os.wait()[1])) == 0:
            return
        print(json.dumps({"error": f"crashed or hung ({status})"}), file=replies, flush=True)


if __name__ == "__main__":
    main()
