"""Random transforms.

They draw from `random` and `numpy.random` in Paddle's order, so seeded runs see the same images.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import SettingError
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.mutation import overwrite
from piragua._src.ops.basic import as_type, full
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import positions
from piragua._src.ops.random import rand, randn
from piragua._src.vision.transforms import drawing, functional, tensors
from piragua._src.vision.transforms.fixed import Compose, Keys, Transform
from piragua._src.vision.transforms.functional import size_of

__all__ = [
    "BrightnessTransform",
    "ColorJitter",
    "ContrastTransform",
    "HueTransform",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomPerspective",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "SaturationTransform",
]


def _share(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise AssertionError(f"{name} must lie between 0 and 1, but is {value}")
    return value


def _ordered(name: str, ends: Sequence[float], low: float = 0, high: float = math.inf) -> Any:
    if len(ends) != 2 or not low <= ends[0] <= ends[1] <= high:
        raise SettingError(f"{name} must be a range within {low} to {high}, but is {ends}")
    return ends


def _angles(name: str, value: Any, *lengths: int) -> tuple[float, ...]:
    if np.ndim(value) == 0 and value >= 0:
        return -value, value
    if np.ndim(value) == 0 or len(value) not in lengths:
        raise ValueError(f"{name} must be a range, or a number that is not negative, not {value}")
    return tuple(value)


def _rectangles(img: Any, scale: Any, ratio: Any) -> Iterator[tuple[int, int]]:
    """Yield a few pairs of sides, with a share of the image's area and a ratio in these ranges."""
    for _ in range(drawing.ATTEMPTS):
        area = np.random.uniform(*scale) * math.prod(size_of(img))
        aspect = math.exp(np.random.uniform(*np.log(ratio)))
        yield round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))


class _DrawnInPython(Transform):
    """A transform that refuses a Program, which would keep one draw for all of its runs."""

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        if any(isinstance(item, Symbolic) for item in inputs[: len(self.keys)]):
            name = type(self).__name__
            raise NotImplementedError(f"{name} cannot be part of a Program; apply it to the data")


class _Flip(Transform):
    _flip: Callable[[Any], Any]

    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        self.prob = _share("prob", prob)

    def _apply_image(self, img: Any) -> Any:
        if isinstance(img, Symbolic):
            return where(rand([]) < self.prob, self._flip(img), img)
        return self._flip(img) if random.random() < self.prob else img


class RandomHorizontalFlip(_Flip):
    """Swaps left and right, with the probability `prob`."""

    _flip = staticmethod(functional.hflip)


class RandomVerticalFlip(_Flip):
    """Swaps top and bottom, with the probability `prob`."""

    _flip = staticmethod(functional.vflip)


class RandomCrop(Transform):
    """Pads an image, and keeps a rectangle of `size` from anywhere in it."""

    def __init__(
        self,
        size: Any,
        padding: Any = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.pad_if_needed = functional.as_size(size), pad_if_needed
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _get_param(self, img: Any, output_size: Any) -> tuple[Any, ...]:
        (width, height), (rows, columns) = size_of(img), output_size
        room = height - rows, width - columns
        if any(isinstance(gap, int) and gap < 0 for gap in room):
            raise ValueError(f"cannot crop {rows} by {columns} pixels from {height} by {width}")
        if isinstance(img, Symbolic):
            corner = (drawing.up_to(full((), gap, dtypes.int64)) for gap in room)
            return *map(as_size, corner), *output_size
        return *(random.randint(0, gap) if any(room) else 0 for gap in room), *output_size

    def _apply_image(self, img: Any) -> Any:
        if self.padding is not None:
            img = functional.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            lacking = np.maximum(np.subtract(self.size[::-1], size_of(img)), 0)
            img = functional.pad(img, lacking, self.fill, self.padding_mode)
        return functional.crop(img, *self._get_param(img, self.size))


class RandomResizedCrop(Transform):
    """Resizes a random rectangle: `scale` bounds its share of the area, and `ratio` its shape."""

    def __init__(
        self,
        size: Any,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.interpolation = functional.as_size(size), interpolation
        self.scale, self.ratio = _ordered("scale", scale), _ordered("ratio", ratio)

    def _rectangle(self, img: Any) -> tuple[Any, ...]:
        width, height = tensors.known_size(img) if isinstance(img, Symbolic) else size_of(img)
        most_rows = min(height, max(round(width / self.ratio[0]), 1))
        most_columns = min(width, max(round(height * self.ratio[1]), 1))
        if isinstance(img, Symbolic):
            most = most_columns, most_rows
            across, down = drawing.rectangle((width, height), self.scale, self.ratio, 0, most)
            corner = drawing.up_to(height - down), drawing.up_to(width - across)
            return tuple(map(as_size, (*corner, down, across)))
        for columns, rows in _rectangles(img, self.scale, self.ratio):
            if 0 < columns <= width and 0 < rows <= height:
                top = random.randint(0, height - rows)
                return top, random.randint(0, width - columns), rows, columns
        return (height - most_rows) // 2, (width - most_columns) // 2, most_rows, most_columns

    def _apply_image(self, img: Any) -> Any:
        part = functional.crop(img, *self._rectangle(img))
        return functional.resize(part, self.size, self.interpolation)


class _Jitter(_DrawnInPython):
    _adjust: Callable[[Any, float], Any]
    _neutral, _bounds = 1, (0.0, math.inf)

    def __init__(self, value: Any, keys: Keys = None) -> None:
        super().__init__(keys)
        if np.ndim(value) == 0:
            low = self._neutral - value
            value = [max(low, 0) if self._neutral else low, self._neutral + value]
        ends = _ordered(f"{type(self).__name__}: the factor", value, *self._bounds)
        self.value = None if ends[0] == ends[1] == self._neutral else ends

    def _apply_image(self, img: Any) -> Any:
        return img if self.value is None else self._adjust(img, random.uniform(*self.value))


class BrightnessTransform(_Jitter):
    """Scales the brightness by a factor in the range `value`, or within `value` of 1."""

    _adjust = staticmethod(functional.adjust_brightness)


class ContrastTransform(_Jitter):
    """Scales the contrast by a factor in the range `value`, or within `value` of 1."""

    _adjust = staticmethod(functional.adjust_contrast)


def _saturate(img: Any, factor: float) -> Any:
    if isinstance(img, np.ndarray):  # training in Paddle sees this wider spread on arrays
        factor = np.random.uniform(max(0, 1 - factor), 1 + factor)
    return functional.adjust_saturation(img, factor)


class SaturationTransform(_Jitter):
    """Scales the saturation by a factor in the range `value`, or within `value` of 1."""

    _adjust = staticmethod(_saturate)


class HueTransform(_Jitter):
    """Turns the hues by a share of the circle in the range `value`, or within `value` of 0."""

    _adjust = staticmethod(functional.adjust_hue)
    _neutral, _bounds = 0, (-0.5, 0.5)


class ColorJitter(Transform):
    """Changes brightness, contrast, saturation and hue, in a random order."""

    def __init__(
        self,
        brightness: Any = 0,
        contrast: Any = 0,
        saturation: Any = 0,
        hue: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.brightness, self.contrast = brightness, contrast
        self.saturation, self.hue = saturation, hue
        self._parts()

    def _parts(self) -> list[_Jitter]:
        kinds = BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform
        values = self.brightness, self.contrast, self.saturation, self.hue
        return [kind(x) for kind, x in zip(kinds, values, strict=True) if x is not None]

    def _apply_image(self, img: Any) -> Any:
        parts = self._parts()
        random.shuffle(parts)
        return Compose(parts)(img)


class RandomAffine(_DrawnInPython):
    """Turns, scales and shears within ranges, and moves by up to the shares `translate`."""

    def __init__(
        self,
        degrees: Any,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Any = None,
        interpolation: str = "nearest",
        fill: Any = 0,
        center: Sequence[float] | None = None,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if translate is not None and (
            len(translate) != 2 or not 0 <= min(translate) <= max(translate) <= 1
        ):
            raise ValueError(f"translate must be two shares between 0 and 1, not {translate}")
        if scale is not None and (len(scale) != 2 or min(scale) <= 0):
            raise ValueError(f"scale must be two positive numbers, not {scale}")
        self.degrees, self.translate, self.scale = _angles("degrees", degrees, 2), translate, scale
        self.shear = None if shear is None else _angles("shear", shear, 2, 4)
        self.interpolation, self.fill, self.center = interpolation, fill or 0, center

    def _apply_image(self, img: Any) -> Any:
        angle, move, shear = random.uniform(*self.degrees), [0, 0], [0.0, 0.0]
        if self.translate is not None:
            move = [int(random.uniform(-x, x)) for x in np.multiply(self.translate, size_of(img))]
        scale = 1.0 if self.scale is None else random.uniform(*self.scale)
        for axis, ends in enumerate(np.reshape(self.shear or (), (-1, 2))):
            shear[axis] = random.uniform(*ends)
        options = self.interpolation, self.fill, self.center
        return functional.affine(img, angle, move, scale, shear, *options)


class RandomRotation(Transform):
    """Turns anticlockwise by an angle in the range `degrees`, or within `degrees` of 0."""

    def __init__(
        self,
        degrees: Any,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees, self.interpolation = _angles("degrees", degrees, 2), interpolation
        self.expand, self.center, self.fill = expand, center, fill

    def _apply_image(self, img: Any) -> Any:
        draw: Any = drawing.uniform if isinstance(img, Symbolic) else random.uniform
        angle = draw(*self.degrees)
        return functional.rotate(
            img, angle, self.interpolation, self.expand, self.center, self.fill
        )


class RandomPerspective(_DrawnInPython):
    """With the probability `prob`, moves corners up to `distortion_scale` of the way inwards."""

    def __init__(
        self,
        prob: float = 0.5,
        distortion_scale: float = 0.5,
        interpolation: str = "nearest",
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.prob, self.interpolation, self.fill = _share("prob", prob), interpolation, fill
        self.distortion_scale = _share("distortion_scale", distortion_scale)

    def get_params(self, width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
        """Return the corners of an image, and where they are to go."""

        def moved(length: int, is_far: int) -> int:
            reach = int(distortion_scale * (length // 2)) + 1
            return int(
                random.uniform(length - reach, length) if is_far else random.uniform(0, reach)
            )

        corners = (0, 0), (1, 0), (1, 1), (0, 1)
        starts = [[x * (width - 1), y * (height - 1)] for x, y in corners]
        return starts, [[moved(width, x), moved(height, y)] for x, y in corners]

    def _apply_image(self, img: Any) -> Any:
        if random.random() >= self.prob:
            return img
        points = self.get_params(*size_of(img), self.distortion_scale)
        return functional.perspective(img, *points, self.interpolation, self.fill)


class RandomErasing(Transform):
    """With the probability `prob`, fills a rectangle with `value`, or with noise for "random"."""

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if isinstance(value, str) and value != "random":
            raise ValueError(f'value must be numbers or "random", not {value!r}')
        self.scale, self.ratio = _ordered("scale", scale, 0, 1), _ordered("ratio", ratio)
        self.prob, self.value, self.inplace = _share("prob", prob), value, inplace

    def _filling(self, img: Any, rows: int, columns: int) -> Any:
        if not isinstance(self.value, str):
            is_tensor = isinstance(img, Tensor)
            return tensors.per_channel(self.value, img) if is_tensor else np.ravel(self.value)
        if isinstance(img, Tensor):
            return as_type(randn([img.meta.shape[-3], rows, columns]), img.dtype)
        return np.random.normal(size=(rows, columns, np.atleast_3d(img).shape[2])) * 255

    def _erased_in_a_program(self, img: Tensor) -> Tensor:
        size, is_inside = tensors.known_size(img)[::-1], rand([]) < self.prob
        sides = drawing.rectangle(size, self.scale, self.ratio, 1, (0, 0))
        for side, length, trailing in zip(sides, size, (1, 0), strict=True):
            start, places = drawing.up_to(length - side), positions(length, trailing)
            is_inside = is_inside & (places >= start) & (places < start + side)
        erased = where(is_inside, self._filling(img, *size), img)
        return overwrite(img, erased) if self.inplace else erased

    def _apply_image(self, img: Any) -> Any:
        if isinstance(img, Symbolic):
            return self._erased_in_a_program(img)
        if random.random() >= self.prob:
            return img
        width, height = size_of(img)
        for rows, columns in _rectangles(img, self.scale, self.ratio):
            if rows < height and columns < width:
                value = self._filling(img, rows, columns)
                top, left = (np.random.randint(gap + 1) for gap in (height - rows, width - columns))
                return functional.erase(img, top, left, rows, columns, value, self.inplace)
        return img
