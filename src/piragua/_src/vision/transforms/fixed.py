"""The base of transforms, and those that draw no random numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from piragua._src.dispatch import Tensor
from piragua._src.ops.basic import transpose
from piragua._src.vision.transforms import functional

__all__ = [
    "BaseTransform",
    "CenterCrop",
    "Compose",
    "Grayscale",
    "Normalize",
    "Pad",
    "Resize",
    "ToTensor",
    "Transpose",
]

Keys: TypeAlias = "Sequence[str] | None"
Given = TypeVar("Given")
Made = TypeVar("Made")


class Compose(Generic[Given, Made]):
    """Applies `transforms` in turn."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        """Pass `data` through each transform."""
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        lines = "".join(f"\n    {transform}" for transform in self.transforms)
        return f"{type(self).__name__}({lines}\n)"


class BaseTransform(Generic[Given, Made]):
    """Transforms an image, or a tuple whose items `keys` names; any further items stay as they are.

    A subclass defines `_apply_image`, and likewise for "boxes", "mask", "coords" or a key of its
    own. What its `_get_params` returns for the whole tuple is in `params` while they run.
    """

    def __init__(self, keys: Keys = None) -> None:
        if not (keys is None or isinstance(keys, Sequence)):
            raise ValueError(f"keys must be a sequence, not {type(keys).__name__}")
        self.keys = ("image",) if keys is None else keys
        self.params: Any = None
        for key in self.keys:
            if self._get_apply(key) is None:
                raise NotImplementedError(f"{type(self).__name__} has no _apply_{key}")

    def __call__(self, inputs: Any) -> Any:
        """Return the transformed image or tuple."""
        inputs = inputs if isinstance(inputs, tuple) else (inputs,)
        self.params = self._get_params(inputs)
        outputs = [self._get_apply(key)(item) for key, item in zip(self.keys, inputs, strict=False)]
        outputs += inputs[len(outputs) :]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        return None

    def _get_apply(self, key: str) -> Any:
        return getattr(self, f"_apply_{key}", None)

    def _apply_image(self, img: Any) -> Any:
        raise NotImplementedError(
            f"{type(self).__name__} does not define what all of {self.keys} do"
        )

    _apply_boxes = _apply_mask = _apply_coords = _apply_image


Transform: TypeAlias = BaseTransform[Any, Any]


class ToTensor(Transform):
    """Makes a tensor of an image, and scales bytes to floats up to 1."""

    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys)
        self.data_format = data_format

    def _apply_image(self, img: Any) -> Any:
        return functional.to_tensor(img, self.data_format)


class Resize(Transform):
    """Resizes to a height and a width. One integer sets the shorter side, and keeps the shape."""

    def __init__(self, size: Any, interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys)
        functional.as_size(size)
        self.size, self.interpolation = size, interpolation

    def _apply_image(self, img: Any) -> Any:
        return functional.resize(img, self.size, self.interpolation)


class CenterCrop(Transform):
    """Keeps the middle of an image."""

    def __init__(self, size: Any, keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = functional.as_size(size)

    def _apply_image(self, img: Any) -> Any:
        return functional.center_crop(img, self.size)


class Normalize(Transform):
    """Takes `mean` from each channel and divides by `std`. One number stands for three channels."""

    def __init__(
        self,
        mean: Any = 0.0,
        std: Any = 1.0,
        data_format: str = "CHW",
        to_rgb: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.mean, self.std = ([x] * 3 if np.isscalar(x) else x for x in (mean, std))
        self.data_format, self.to_rgb = data_format, to_rgb

    def _apply_image(self, img: Any) -> Any:
        return functional.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)


class Transpose(Transform):
    """Reorders the axes, by default to put the channels first. A PIL image becomes an array."""

    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, img: Any) -> Any:
        if isinstance(img, Tensor):
            return transpose(img, self.order)
        return np.atleast_3d(img).transpose(self.order)


class Pad(Transform):
    """Adds a border: one width, one across and one down, or left, top, right and bottom."""

    def __init__(
        self, padding: Any, fill: Any = 0, padding_mode: str = "constant", keys: Keys = None
    ) -> None:
        super().__init__(keys)
        functional.as_sides(padding, padding_mode)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _apply_image(self, img: Any) -> Any:
        return functional.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(Transform):
    """Keeps the grey levels, in one channel or in three equal ones."""

    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, img: Any) -> Any:
        return functional.to_grayscale(img, self.num_output_channels)
