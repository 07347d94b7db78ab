"""Declaring an op, calling it, and choosing its kernel."""

from __future__ import annotations

import functools
import importlib
import inspect
import pickle
import pkgutil
import pydoc
import warnings

import numpy as np
import pytest

import piragua as paddle
from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OPS, Axis, OpDef, cache, op, public
from piragua._src.dispatch.attributes import as_axes, as_sizes
from piragua._src.dispatch.kernels import Kernel
from piragua._src.dispatch.opdef import op_of
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import Tracer, trace


@pytest.fixture
def mirror():
    @op(name="test.mirror", accepts=dtypes.FLOATS)
    def mirror(x: Meta, axis: Axis = -1) -> Meta:
        return x

    yield mirror
    del OPS[mirror.name]


def flipped(x, axis):
    return np.flip(x, axis).copy()


def test_keywords_aliases_name_and_out(mirror):
    mirror.reference(flipped)
    x, out = paddle.to_tensor([[1.0, 2.0]]), paddle.zeros([1, 2])
    assert mirror(x, 1, "a name").tolist() == mirror(input=x, dim=-1).tolist() == [[2, 1]]
    assert mirror(x, out=out) is out and out.tolist() == [[2, 1]]
    assert list(inspect.signature(mirror).parameters) == ["x", "axis", "name", "out"]


def test_public_gives_a_function_the_same_conventions():
    function = public(lambda x, axis=0: axis)
    assert (function(None, dim=2, name="a"), function(None, 3, "a")) == (2, 3)
    with pytest.raises(ValueError, match="both axis and dim"):
        function(None, axis=1, dim=1)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda f, x: f(x.long()), TypeError, "mirror: x is int64"),
        (lambda f, x: f(x, 1), IndexError, "mirror: axis 1 is out of range"),
        (lambda f, x: f(x, 0.5), TypeError, "mirror: axis must be made of integers"),
        (lambda f, x: f([1.0]), TypeError, "mirror: x must be a Tensor"),
        (lambda f, x: f(x, side=1), TypeError, "mirror: unexpected .* 'side'"),
    ],
)
def test_errors_are_the_same_in_both_modes(mirror, call, error, words):
    x = paddle.ones([2])
    with pytest.raises(error, match=words):
        call(mirror, x)
    with pytest.raises(error, match=words):
        trace(lambda x: call(mirror, x), {"x": x.meta})


def test_the_latest_kernel_that_applies_is_chosen(mirror):
    mirror.reference(flipped)
    x = paddle.to_tensor([1.0, 2.0])
    assert mirror(x).tolist() == [2, 1]
    mirror.register(Kernel(lambda x, axis: x * 0, dtypes={dtypes.float32}))
    mirror.register(Kernel(lambda x, axis: x * 9, backend="gpu"))
    assert (mirror(x).tolist(), mirror(x.double()).tolist()) == ([0, 0], [2, 1])


def test_a_kernel_must_obey_the_meta_rule(mirror):
    mirror.reference(lambda x, axis: x[:1])
    with pytest.raises(RuntimeError, match=r"gave shape \[1\], not \[2\]"):
        mirror(paddle.ones([2]))


def test_a_decomposition_stands_in_for_kernel_and_gradient(mirror):
    mirror.decomposition(paddle.flip)
    x = paddle.ones([2], requires_grad=True)
    mirror(x).backward(paddle.to_tensor([1.0, 2.0]))
    assert x.grad.tolist() == [2, 1]


def test_the_tape_keeps_only_what_a_rule_names(mirror):
    mirror.reference(flipped)
    mirror.vjp("x")(lambda grad, axis: mirror(grad, axis))
    x = paddle.ones([2], requires_grad=True)
    assert not mirror(x).grad_fn.kept and list(x.exp().grad_fn.kept) == [~0]  # its first result


def test_the_cache_drops_entries_singly_and_keeps_code_that_is_in_use(mirror, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 64)
    mirror.reference(flipped)
    cache.clear()
    large = paddle.ones([256, 256])
    large.exp()
    (compiled,) = [x for x in cache.entries.values() if isinstance(x, cache.Costly)]
    for length in range(200):
        mirror(paddle.from_numpy(np.empty((0, length))))
        assert len(cache.entries) == 64 or length < 32
        large.exp()
    assert compiled in cache.entries.values()


def public_ops():
    modules = [paddle, paddle.linalg, paddle.nn.functional, paddle.static.nn, paddle.vision.ops]
    return [x for owner in (*modules, paddle.Tensor) for x in vars(owner).values() if op_of(x)]


def test_public_ops_are_plain_functions():
    functions = public_ops()
    assert len(functions) > 200
    for function in functions:
        assert inspect.isfunction(function)
        assert pickle.loads(pickle.dumps(function)) is function
    assert list(inspect.signature(paddle.sqrt).parameters) == ["x", "name", "out"]
    assert "def sqrt(" in inspect.getsource(paddle.sqrt)
    assert "sqrt(x, name=None, *, out=None)" in pydoc.render_doc(
        paddle.sqrt, renderer=pydoc.plaintext
    )
    wrapper = functools.wraps(paddle.sqrt)(lambda x: x)
    assert (wrapper.__name__, wrapper.__doc__) == ("sqrt", paddle.sqrt.op.__doc__)


@pytest.mark.parametrize("owner", [paddle, paddle.nn.functional, paddle.Tensor])
def test_public_functions_and_methods_can_be_pickled(owner):
    for name, function in vars(owner).items():
        if inspect.isfunction(function) and not name.startswith("_"):
            assert pickle.loads(pickle.dumps(function)) is function


def test_no_public_module_holds_an_op_object():
    found = pkgutil.walk_packages(paddle.__path__, "piragua.")
    for name in [module.name for module in found if "._" not in module.name]:
        held = vars(importlib.import_module(name))
        assert [key for key, x in held.items() if isinstance(x, OpDef)] == [], name


def test_modes_stack_in_one_order_however_they_are_entered():
    tracer = Tracer()
    with tracer.active(), paddle.amp.auto_cast(), paddle.profiler.Profiler(on_trace_ready=id):
        assert state.modes == (state.amp, tracer, state.profiler)
        with using(amp=None):
            assert state.modes == (tracer, state.profiler)
    assert state.modes == ()


def test_overflow_is_silent():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (paddle.ones([1]) / 0).item() == np.inf


def test_sizes_and_axes_come_in_many_forms():
    assert as_sizes([np.int8(1), paddle.to_tensor([2, 3]), range(2)]) == (1, 2, 3, 0, 1)
    assert (as_axes([], 2), as_axes([-1, 0], 3)) == ((0, 1), (0, 2))
    with pytest.raises(ValueError, match="twice"):
        as_axes([0, -2], 2)


def test_an_array_or_a_number_may_be_on_the_left():
    x = paddle.to_tensor([2.0])
    assert [(np.ones(1, "float32") - x).item(), (3**x).item(), (+x).item()] == [-1, 9, 2]
