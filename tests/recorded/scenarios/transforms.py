"""Transforms of each kind of image. Recording those of arrays needs OpenCV."""

import random

import numpy as np
from PIL import Image

from tests.recorded.recording import scenario

CORNERS = [[0, 0], [5, 0], [5, 4], [0, 4]], [[1, 0], [4.2, 1], [5, 3.3], [0.4, 4]]
CALLS = {
    "shorter side": lambda t: t.Resize(3),
    "nearest": lambda t: t.Resize((7, 4), "nearest"),
    "bilinear": lambda t: t.Resize((3, 8)),
    "bicubic": lambda t: t.Resize((7, 4), "bicubic"),
    "pad": lambda t: t.Pad((1, 0)),
    "edge": lambda t: t.Pad((0, 1, 2, 0), padding_mode="edge"),
    "reflect": lambda t: t.Pad((2, 0, 0, 1), padding_mode="reflect"),
    "center": lambda t: t.CenterCrop((2, 5)),
    "center_crop": lambda t: lambda x: t.center_crop(x, 3),
    "crop": lambda t: lambda x: t.crop(x, 1, 2, 3, 2),
    "hflip": lambda t: t.hflip,
    "vflip": lambda t: t.vflip,
    "brightness": lambda t: lambda x: t.adjust_brightness(x, 1.3),
    "contrast": lambda t: lambda x: t.adjust_contrast(x, 0.6),
    "hue": lambda t: lambda x: t.adjust_hue(x, -0.3),
    "grey": lambda t: t.Grayscale(),
    "three greys": lambda t: t.Grayscale(3),
    "to_grayscale": lambda t: t.to_grayscale,
    "affine": lambda t: lambda x: t.affine(x, 21, (1, -1), 1.2, (9, -14)),
    "smooth affine": lambda t: lambda x: t.affine(x, -40, (0, 1), 0.9, 7, "bilinear"),
    "rotate": lambda t: lambda x: t.rotate(x, 33, center=(2, 1), fill=(0, 1, 0)),
    "expand": lambda t: lambda x: t.rotate(x, -70, "bilinear", True),
    "perspective": lambda t: lambda x: t.perspective(x, *CORNERS, "bilinear"),
    "erase": lambda t: lambda x: t.erase(x, 1, 2, 2, 3, 1),
    "transpose": lambda t: t.Transpose(),
    "normalize": lambda t: t.Compose([t.ToTensor(), t.Normalize([0.1, 0.2, 0.3], 0.01)]),
    "channels last": lambda t: t.ToTensor("HWC"),
    "random flips": lambda t: t.Compose([t.RandomHorizontalFlip(), t.RandomVerticalFlip()] * 3),
    "random crop": lambda t: t.RandomCrop((3, 9), 1, True),
    "random resized": lambda t: t.RandomResizedCrop(3),
    "random fallback": lambda t: t.RandomResizedCrop(3, (2, 3), (2, 3)),
    "random brightness": lambda t: t.BrightnessTransform(0.4),
    "random contrast": lambda t: t.ContrastTransform(0.4),
    "random saturation": lambda t: t.SaturationTransform(0.4),
    "random jitter": lambda t: t.ColorJitter(0.3, 0.3, 0.3),
    "random hue": lambda t: t.HueTransform(0.4),
    "random affine": lambda t: t.RandomAffine(30, (0.4, 0.4), (0.8, 1.2), (-9, 9, -5, 5)),
    "random rotation": lambda t: t.RandomRotation(80),
    "random perspective": lambda t: t.RandomPerspective(1, 0.6, "bilinear"),
    "random erasing": lambda t: t.RandomErasing(1, value=(0, 1, 1)),
}
NOT_FOR_TENSORS = {
    "lanczos": lambda t: t.Resize((7, 4), "lanczos"),
    "symmetric": lambda t: t.Pad((2, 0), padding_mode="symmetric"),
    "colour": lambda t: t.Pad((1, 0), (9, 8, 7)),
    "cubic rotation": lambda t: lambda x: t.rotate(x, 20, "bicubic"),
    "to_rgb": lambda t: t.Normalize([9, 8, 7], 0.5, "HWC", True),
}
ONLY_FOR_ARRAYS = {
    "area": lambda t: t.Resize((2, 4), "area"),
    "area enlarged": lambda t: t.Resize((7, 4), "area"),
}


def pixels():
    return np.random.RandomState(0).randint(0, 256, (5, 6, 3)).astype("uint8")


def outcome(paddle, make, image):
    random.seed(3)
    np.random.seed(3)
    result = make(paddle.vision.transforms)(image)
    array = np.asarray(result)
    kind = [isinstance(result, cls) for cls in (Image.Image, paddle.Tensor)]
    # Every fourth value reaches each channel, and keeps the record small.
    return [kind, str(array.dtype), array.shape, array.ravel()[::4].astype(float)]


@scenario(CALLS | NOT_FOR_TENSORS, atol=1e-5)
def pictures(paddle, make):
    return outcome(paddle, make, Image.fromarray(pixels()))


FOR_ARRAYS = {  # Paddle turns an array the wrong way in `affine`
    name: make for name, make in (CALLS | NOT_FOR_TENSORS).items() if "affine" not in name
}


@scenario(FOR_ARRAYS | ONLY_FOR_ARRAYS, atol=1)  # OpenCV rounds in fixed point
def arrays(paddle, make):
    return outcome(paddle, make, pixels())


@scenario(CALLS, atol=1e-5)
def tensors(paddle, make):
    return outcome(paddle, make, paddle.vision.transforms.to_tensor(pixels()))
