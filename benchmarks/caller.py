"""The child's side of the `ops` suite: it makes the inputs of a call, and repeats the call."""

import faulthandler
import functools
import importlib
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from calls import Call, Shape

MAX_SECONDS = 6  # for a new call; the process then ends. Paddle's gradient of `max` takes minutes.


class Caller:
    """Makes calls in a framework's own process."""

    def __init__(self, package: str) -> None:
        self._api = importlib.import_module(package)
        self._is_torch = package == "torch"
        self._job: Callable[[], list[Any]] = list

    def __call__(self, new: tuple[Call, Shape, bool] | None = None) -> float | str | None:
        """Repeat the last call. For a `new` one, return its checksum, or why there is none."""
        if new is None:
            self._job()
            return None
        faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
        try:
            self._job = self._prepare(*new)
            results = [self._job() for _ in range(2)][-1]
        except Exception as error:  # whatever a framework raises, the sweep goes on
            return repr(error)[:200]
        finally:
            faulthandler.cancel_dump_traceback_later()
        arrays = [result.detach().numpy() for result in results if result is not None]
        return float(sum(np.abs(array.astype(np.float64)).sum() for array in arrays))

    def _prepare(self, call: Call, shape: Shape, has_backward: bool) -> Callable[[], list[Any]]:
        source = call.torch if self._is_torch else call.paddle
        if source is None:
            raise NotImplementedError("it has no such op")
        inputs = Inputs(self._api, self._is_torch, shape, has_backward)
        code = compile(source, "<call>", "eval")
        names = {name: getattr(inputs, name) for name in code.co_names if hasattr(Inputs, name)}
        forward = partial(eval, code, names)
        if not has_backward:
            return lambda: [forward()]
        result = forward()
        if "float" not in str(result.dtype):  # though Paddle passes a gradient through some casts
            raise TypeError("only floats have a gradient")
        grad = inputs.tensor(_normal(tuple(result.shape), seed=9)).to(result.dtype)
        differentiate = self._api.autograd.grad if self._is_torch else self._api.grad
        gradients = partial(differentiate, allow_unused=True)
        return lambda: gradients([forward()], inputs.trained, [grad])


@functools.lru_cache(maxsize=32)
def _normal(shape: Shape, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


class Inputs:
    """What the names in a call stand for. Each is seeded, and made when a call first uses it."""

    def __init__(self, api: Any, is_torch: bool, shape: Shape, is_trained: bool) -> None:
        self._api, self._is_torch, self._shape, self._is_trained = api, is_torch, shape, is_trained
        self._weights: dict[Shape, Any] = {}
        self.trained: list[Any] = []

    def tensor(self, array: np.ndarray) -> Any:
        """Return a tensor without a gradient."""
        return self._api.tensor(array) if self._is_torch else self._api.to_tensor(array)

    def _floats(self, array: np.ndarray) -> Any:
        tensor = self.tensor(array)
        if self._is_trained:
            tensor.requires_grad = True
            self.trained.append(tensor)
        return tensor

    def _integers(self, limit: int, shape: Shape, seed: int) -> Any:
        return self.tensor(np.random.default_rng(seed).integers(0, limit, shape))

    p = property(lambda self: self._api)
    F = property(lambda self: self._api.nn.functional)
    attention = property(lambda self: self.F.scaled_dot_product_attention)
    channels = property(lambda self: self._shape[1])

    # Floats. `u` lies between 0 and 1.
    x = cached_property(lambda self: self._floats(_normal(self._shape, 0)))
    y = cached_property(lambda self: self._floats(_normal(self._shape, 1)))
    u = cached_property(lambda self: self._floats(0.5 + 0.4 * np.sin(_normal(self._shape, 2))))
    row = cached_property(lambda self: self._floats(_normal(self._shape[1:], 3)))
    column = cached_property(lambda self: self._floats(_normal((self._shape[0], 1), 4)))
    per_channel = cached_property(lambda self: self._floats(_normal(self._shape[1:2], 5)))
    ordered = cached_property(lambda self: self.tensor(np.sort(_normal((100,), 6))))

    # Masks and indices.
    mask = cached_property(lambda self: self.tensor(_normal(self._shape, 7) > 0))
    i = cached_property(lambda self: self._integers(self._shape[1], self._shape, 0))
    j = cached_property(lambda self: self._integers(self._shape[1], self._shape, 1))
    rows = cached_property(lambda self: self._integers(self._shape[0], self._shape[:1], 2))
    columns = cached_property(lambda self: self._integers(self._shape[1], self._shape[1:2], 3))
    labels = cached_property(lambda self: self._integers(self._shape[1], self._shape[:1], 4))

    @property
    def conv2d_transpose(self) -> Callable[..., Any]:
        """The function, which the frameworks name differently."""
        return self.F.conv_transpose2d if self._is_torch else self.F.conv2d_transpose

    @cached_property
    def statistics(self) -> list[Any]:
        """A running mean and variance for each channel."""
        return [self.tensor(np.ones(self.channels, np.float32)) for _ in range(2)]

    @cached_property
    def grid(self) -> Any:
        """A place in the image for each pixel."""
        batch, _, *lengths = self._shape
        return self._floats(np.sin(_normal((batch, *lengths, 2), 8)))

    @cached_property
    def definite(self) -> Any:
        """Symmetric matrices whose eigenvalues are 1 or more."""
        x, size = _normal(self._shape, 0), self._shape[-1]
        return self._floats(x @ x.swapaxes(-1, -2) / size + np.eye(size, dtype=np.float32))

    def weight(self, *shape: int) -> Any:
        """Return the one weight of this shape."""
        if shape not in self._weights:
            self._weights[shape] = self._floats(_normal(shape, 10))
        return self._weights[shape]
