"""Convolutions, pools and matrix products, with their gradients, on masks and huge fills.

Each result is compared with float64. Its error may be a small part of the sum of its own terms'
magnitudes, which is the same function of the operands' magnitudes.
"""

import dataclasses
import functools
import os
from collections.abc import Callable

import numpy as np

import piragua as p
import piragua.nn.functional as F
from piragua._src.autograd.engine import gradients
from piragua._src.dispatch import wrap
from tests.fuzz.fuzzers import _machines
from tests.fuzz.fuzzers._machines import on_numpy, pick

QUICK = 12
PLAIN = 3e-5  # of the terms' magnitudes, for a sum in any order
# Winograd's method, as `docs/compiler.md` bounds it.
OF_PEAK, OF_TERMS = 1e-4, 2e-3


@dataclasses.dataclass
class Case:
    function: Callable
    shapes: list  # of the images, and of the weight if there is one
    channel_axis: int
    may_transform: bool = False
    selects: bool = False  # its gradient depends on the images' order, and not on their size


def convolution(g, is_square=False):
    is_transposed, layout = g.random() < 0.35, pick(g, "NCHW", "NHWC")
    if is_square:
        groups, inputs, outputs = pick(g, 1, 1, 1, 2), pick(g, 16, 24, 33, 70), pick(g, 16, 20, 72)
        size, stride = pick(g, (3, 3), (3, 3), (5, 5)), 1
    else:
        channels = (1, 3, 10), (1, 20, 17), (2, 4, 6), (20, 1, 1), (5, 1, 1), (4, 2, 2)
        groups, inputs, outputs = pick(g, *channels)
        size, stride = pick(g, (1, 1), (2, 2), (3, 3), (2, 5), (5, 5)), pick(g, 1, 1, 2, 3)
    dilation = pick(g, 1, 1, 1, 2) if stride == 1 else 1
    paddings = pick(g, [1] * 4, [0] * 4, g.integers(0, 4, 4).tolist())
    options = {"stride": stride, "dilation": dilation, "groups": groups, "data_format": layout}
    if is_transposed:
        options["output_padding"] = int(g.integers(stride))
    ends = (inputs * groups, outputs) if is_transposed else (outputs * groups, inputs)
    operation = F.conv2d_transpose if is_transposed else F.conv2d
    function = functools.partial(operation, padding=paddings, **options)
    shape, axis = _images(g, inputs * groups, layout, 9)
    may_transform = min(inputs, outputs) >= 16 and (is_square or size in ((3, 3), (5, 5)))
    return Case(function, [shape, (*ends, *size)], axis, may_transform)


def pooling(g):
    layout, size, stride = pick(g, "NCHW", "NHWC"), pick(g, 2, 3), pick(g, 1, 2, 3)
    options = {"kernel_size": size, "stride": stride, "padding": pick(g, 0, 1)}
    operation, options = pick(
        g,
        (F.max_pool2d, options),
        (F.avg_pool2d, options | {"exclusive": pick(g, False, True)}),
        (F.adaptive_avg_pool2d, {"output_size": [3, 2]}),
    )
    shape, axis = _images(g, pick(g, 3, 16, 21), layout, 4)
    images = (0, 1, 2, 3) if layout == "NCHW" else (0, 3, 1, 2)

    def function(x):
        return operation(x.transpose(images), **options).transpose(np.argsort(images).tolist())

    return Case(function, [shape], axis, selects=operation is F.max_pool2d)


def product(g):
    rows, depth, columns = (int(g.integers(2, 70)) for _ in range(3))
    flips = pick(g, False, True), pick(g, False, True)
    left, right = (rows, depth)[:: 1 - 2 * flips[0]], (depth, columns)[:: 1 - 2 * flips[1]]
    return Case(lambda x, y: p.matmul(x, y, *flips), [(2, *left), right], 0)


def _images(g, channels, layout, shortest):
    batch, height, width = int(g.integers(1, 4)), *g.integers(shortest, 30, 2).tolist()
    if layout == "NCHW":
        return (batch, channels, height, width), 1
    return (batch, height, width, channels), 3


def region(g, shape, channel_axis):
    """Return the index of a box, of stripes or of one place, in all channels or in some."""
    kind, index = pick(g, "box", "box", "stripes", "point"), []
    for axis, length in enumerate(shape):
        start, stop = sorted(g.choice(length + 1, 2, replace=False))
        if axis in (0, channel_axis) and g.random() < 0.6:
            index.append(slice(None))
        elif kind == "stripes":
            index.append(slice(start % 2, None, pick(g, 1, 2, 3, 4)))
        else:
            index.append(slice(start, stop if kind == "box" else start + 1))
    return tuple(index)


def values(g, shape, channel_axis, fills):
    array = g.normal(size=shape) * pick(g, 1, 1, 1e-7, 100)
    array = pick(g, array, array, np.maximum(array, 0), np.ones(shape), np.zeros(shape))
    for _ in range(g.integers(3)):
        array[region(g, shape, channel_axis)] = pick(g, 0, 0, 1, *fills)
    if g.random() < 0.3:
        inside = np.zeros(shape, bool)
        inside[region(g, shape, channel_axis)] = True
        array = np.where(inside, array, 0)
    return array


def filters(g, shape):
    """Return a weight, and whether it is dense."""
    kind = pick(g, "normal", "normal", "normal", "ones", "cross", "diagonal", "broken")
    array = np.ones(shape) if kind == "ones" else g.normal(size=shape) / 8
    if kind == "cross":
        array[..., ::2, ::2] = 0
    elif kind == "diagonal":
        array *= np.eye(*shape[:2]).reshape(*shape[:2], *[1] * (len(shape) - 2))
    elif kind == "broken":
        array.flat[g.integers(array.size)] = pick(g, np.nan, np.inf, -np.inf)
    return array, kind not in ("cross", "diagonal")


def with_gradients(function):
    def both(seed, *inputs):
        with p.enable_grad():
            for x in inputs:
                x.stop_gradient = False
            result = function(*inputs)
            return [result, *gradients([result], inputs, [seed])]

    return both


def magnitudes(array):
    return np.where(np.isfinite(array), np.abs(array), 0)


def allowances(case, function, arrays, is_dense):
    """Return the error that each result may have. `arrays` starts with the result's gradient."""
    sizes = list(map(magnitudes, arrays))
    if case.selects:
        return [0, PLAIN * on_numpy(function, [sizes[0], arrays[1]])[1]]
    terms = on_numpy(function, sizes)
    allowed = [PLAIN * x for x in terms]
    if not case.may_transform:
        return allowed
    peaks = [np.broadcast_to(x.max(case.channel_axis, keepdims=True), x.shape) for x in sizes[:2]]
    loose = on_numpy(function, [*peaks, np.full_like(sizes[2], sizes[2].mean())])
    allowed[2] = OF_TERMS * terms[2] + 3 * OF_PEAK * loose[2]
    if is_dense:
        allowed[:2] = (x + OF_PEAK * y for x, y in zip(allowed[:2], loose, strict=False))
    return allowed


def compare(name, result, wanted, allowed):
    assert result.shape == wanted.shape, name
    with np.errstate(all="ignore"):
        is_same = (result == wanted) | (np.isnan(result) & np.isnan(wanted))
        is_wrong = ~(is_same | (np.abs(result - wanted) <= allowed))
    if is_wrong.any():
        at = tuple(np.argwhere(is_wrong)[0].tolist())
        raise AssertionError(
            f"{name}: {is_wrong.sum()} of {is_wrong.size} are wrong; "
            f"at {at}, {result[at]} stands for {wanted[at]}"
        )


def check(seed):
    g = np.random.default_rng(seed)
    square = functools.partial(convolution, is_square=True)
    case = pick(g, square, square, square, convolution, convolution, pooling, product)(g)
    dtype = pick(g, *["float32"] * 7, "float64")
    broken = (np.nan, np.inf, -np.inf) if g.random() < 0.4 else ()
    inputs = [values(g, case.shapes[0], case.channel_axis, (-1e9, 1e4, 300, 1e20, *broken))]
    is_dense = True
    if case.shapes[1:]:
        weight, is_dense = filters(g, case.shapes[1])
        inputs.append(weight)
    (plain,) = on_numpy(case.function, [np.ones(x.shape) for x in inputs])
    slopes = values(g, plain.shape, case.channel_axis, (-1e9, 1e4, *broken))
    if len(inputs) > 1 and g.random() < 0.4:  # a loss that leaves out what the fills reach
        is_fill = (~(np.abs(inputs[0]) < 1e3)).astype(float)
        (reach,) = on_numpy(case.function, [is_fill, np.ones(inputs[1].shape)])
        slopes[reach > 0] = 0
    arrays = [x.astype(dtype) for x in (slopes, *inputs)]
    exact, function = [x.astype(float) for x in arrays], with_gradients(case.function)
    expected, allowed = on_numpy(function, exact), allowances(case, function, exact, is_dense)
    names = "result", "input's gradient", "weight's gradient"
    for name, *triple in zip(names, run(g, case, arrays), expected, allowed, strict=False):
        compare(f"the {name} of {case}", *triple)


def run(g, case, arrays):
    """Return the result, and unless the weight is a constant the gradients."""
    function, way = with_gradients(case.function), pick(g, "kernels", "kernels", "program", "eager")
    if way == "eager":
        return [x._array for x in function(*map(wrap, arrays))]
    has_finite_weight = all(np.isfinite(x).all() for x in arrays[2:])
    shapes = [list(x.shape) for x in arrays]
    if g.random() < 0.5:
        for shape in shapes[:2]:
            shape[:] = (n if axis == case.channel_axis else -1 for axis, n in enumerate(shape))
    if arrays[2:] and g.random() < 0.3:
        weight = wrap(arrays[2])
        function, arrays, shapes = (lambda x: case.function(x, weight)), arrays[1:2], shapes[1:2]
    results = None
    if way == "kernels" and has_finite_weight and os.name == "posix":
        machine = pick(g, *_machines.machines())
        results = _machines.between_guard_pages(function, arrays, shapes, machine, g)
    return results or _machines.as_program(function, arrays, shapes, pick(g, 1, 2))
