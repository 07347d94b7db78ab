"""What Paddle's recorded values do not cover."""

import numpy as np
import pytest
from PIL import Image

import piragua
from piragua.vision import transforms

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), "uint8")
GREY = PIXELS[..., 0]
IMAGES = {
    "array": PIXELS,
    "grey array": GREY,
    "one channel": PIXELS[..., :1],
    "picture": Image.fromarray(PIXELS),
    "grey picture": Image.fromarray(GREY),
    "tensor": piragua.to_tensor(PIXELS.transpose(2, 0, 1)),
    "batch": piragua.to_tensor(PIXELS.transpose(2, 0, 1)[None]),
}
each_image = pytest.mark.parametrize("image", IMAGES.values(), ids=IMAGES)


@each_image
def test_changes_that_cancel(image):
    corners = [[0, 0], [7, 0], [7, 5], [0, 5]]
    results = [
        transforms.hflip(transforms.vflip(transforms.vflip(transforms.hflip(image)))),
        transforms.center_crop(transforms.Pad((1, 2), padding_mode="reflect")(image), (6, 8)),
        transforms.affine(image, 0, (0, 0), 1, 0, "bilinear"),
        transforms.perspective(image, corners, corners),
        transforms.functional.adjust_saturation(image, 1),
        transforms.resize(image, (6, 8)),
    ]
    for result in results:
        np.testing.assert_array_equal(np.asarray(result), np.asarray(image), strict=True)


@each_image
def test_one_number_fills_every_channel(image):
    assert (np.asarray(transforms.affine(image, 0, (9, 0), 1, 0, fill=7)) == 7).all()
    assert (np.asarray(transforms.crop(transforms.pad(image, 1, 7), 0, 0, 1, 9)) == 7).all()
    assert (np.asarray(transforms.erase(image, 0, 0, 6, 8, 7)) == 7).all()


@each_image
def test_affine_turns_about_its_center(image):
    turned = transforms.affine(image, 180, (0, 0), 1, 0, center=(3, 1))
    np.testing.assert_array_equal(turned, transforms.rotate(image, 180, center=(3, 1)))


def test_affine_moves_an_array_as_it_does_a_picture():
    pixels = np.arange(9 * 12, dtype="uint8").reshape(9, 12)
    motion = 21, (1, -1), 1.2, (9, -14)
    expected = transforms.affine(Image.fromarray(pixels), *motion)
    np.testing.assert_array_equal(transforms.affine(pixels, *motion), expected)


@each_image
def test_noise_keeps_the_shape(image):
    np.random.seed(0)
    erased = np.asarray(transforms.RandomErasing(1, (0.2, 0.3), value="random")(image))
    assert erased.shape == np.asarray(image).shape
    assert 0 < (erased != np.asarray(image)).mean() < 0.5


def test_to_rgb_reverses_the_channels():
    result = transforms.normalize(PIXELS.transpose(2, 0, 1), [0], [1], to_rgb=True)
    np.testing.assert_array_equal(result[2], GREY)


def test_a_subclass_sees_its_keys_and_params():
    class Shift(transforms.BaseTransform):
        def _get_params(self, inputs):
            return len(inputs)

        def _apply_boxes(self, boxes):
            return boxes + self.params

    assert Shift(["boxes", "boxes"])((1, 2, "rest")) == (4, 5, "rest")
    with pytest.raises(NotImplementedError, match="_apply_depth"):
        Shift(["depth"])


def test_a_program_draws_anew_or_refuses():
    def traced(transform):
        return piragua.jit.to_static(lambda x: transform(x), full_graph=True)

    piragua.seed(0)
    image = piragua.arange(4.0).reshape([1, 2, 2])
    for transform, count in [
        (transforms.RandomCrop(1), 4),
        (transforms.RandomVerticalFlip(), 2),
        (transforms.RandomResizedCrop(3, (0.25, 0.25), (1, 1)), 4),
        (transforms.RandomErasing(1, (0.25, 0.25), (1, 1), 9), 2),
        (transforms.RandomRotation(180), 4),
    ]:
        run = traced(transform)
        assert len({run(image)[0, 0, 0].item() for _ in range(40)}) == count
    with pytest.raises(NotImplementedError, match="RandomAffine cannot"):
        traced(transforms.RandomAffine(9))(image)
    wide, turn = (
        piragua.rand([2, 4, 7]),
        transforms.RandomRotation((30, 30), "bilinear", False, (1, 2)),
    )
    np.testing.assert_allclose(traced(turn)(wide), turn(wide), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda: transforms.hflip([[1]]), TypeError, "not list"),
        (lambda: transforms.resize(PIXELS, 0), ValueError, "cannot resize"),
        (lambda: transforms.resize(PIXELS, 2, "box"), ValueError, "interpolation of an array"),
        (lambda: transforms.Resize((1, 2, 3)), TypeError, "size must"),
        (lambda: transforms.RandomCrop(7)(PIXELS), ValueError, "7 by 7 pixels from 6 by 8"),
        (lambda: transforms.ColorJitter(hue=0.6), ValueError, "HueTransform"),
        (lambda: transforms.Pad((1, 2, 3)), ValueError, "padding must"),
    ],
)
def test_bad_options(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call()
