import gzip
import io
import os
import pickle
import struct

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from piragua import vision
from piragua.vision import datasets
from tests.vision.files import picture, saved, tar_of

DIGITS = np.random.default_rng(0).integers(0, 256, (3, 28, 28), "uint8")
IMAGES = struct.pack(">4I", 0x803, 3, 28, 28) + DIGITS.tobytes()
LABELS = struct.pack(">2I", 0x801, 3) + bytes([7, 0, 9])


def test_mnist_reads_plain_and_gzipped_files(tmp_path):
    paths = saved(tmp_path / "i", gzip.compress(IMAGES)), saved(tmp_path / "l.gz", LABELS)
    image, label = datasets.MNIST(*paths)[2]
    assert (image.mode, label.dtype, label.tolist()) == ("L", np.int64, [9])
    np.testing.assert_array_equal(image, DIGITS[2])
    image, _ = datasets.MNIST(*paths, transform=lambda x: x / 2, backend="cv2")[1]
    np.testing.assert_array_equal(image, DIGITS[1] / np.float32(2), strict=True)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (LABELS, "IDX file of images"),
        (IMAGES[:-1], "length"),
        (gzip.compress(IMAGES)[:99], "ended"),
    ],
    ids=["swapped", "short", "short gzip"],
)
def test_mnist_names_a_damaged_file(tmp_path, images, cause):
    with pytest.raises(ValueError, match=f"cannot load .*bad: .*{cause}"):
        datasets.MNIST(saved(tmp_path / "bad", images), saved(tmp_path / "l", LABELS))


def test_missing_files_are_downloaded_into_paddles_cache(site, tmp_path):
    class Local(datasets.FashionMNIST):
        URL_PREFIX = f"{site.url}/"
        TEST_IMAGE_MD5 = site.publish("t10k-images-idx3-ubyte.gz", gzip.compress(IMAGES))
        TEST_LABEL_MD5 = site.publish("t10k-labels-idx1-ubyte.gz", gzip.compress(LABELS))

    with pytest.raises(AssertionError, match="image_path must be given"):
        Local(download=False)
    assert len(Local(mode="Test")) == 3
    assert len(os.listdir(tmp_path / ".cache/paddle/dataset/fashion-mnist")) == 2


def batch(first, key=b"labels"):
    pixels = np.repeat(np.arange(first, first + 6, dtype="uint8"), 1024).reshape(2, 3072)
    return pickle.dumps({b"data": pixels, key: [first, first + 1]}, 2)


def test_cifar(tmp_path):
    ten = {"c/data_batch_2": batch(2), "c/._data_batch_1": b"junk", "c/data_batch_1": batch(0)}
    dataset = datasets.Cifar10(saved(tmp_path / "ten", tar_of(ten | {"c/test_batch": batch(8)})))
    assert [label.tolist() for _, label in dataset] == [0, 1, 2, 3]
    assert dataset[1][0].getpixel((31, 0)) == (3, 4, 5)
    hundred = saved(tmp_path / "hundred", tar_of({"c/test": batch(50, "fine_labels")}))
    image, label = datasets.Cifar100(hundred, "test", backend="cv2")[1]
    assert (image.shape, image.dtype, label) == ((32, 32, 3), np.float32, 51)
    with pytest.raises(ValueError, match="no file named data_batch"):
        datasets.Cifar10(hundred)


def test_cifar_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    archive = saved(tmp_path / "c", tar_of({"data_batch_1": pickle.dumps(Trap())}))
    with pytest.raises(ValueError, match="could run code"):
        datasets.Cifar10(archive)
    assert not (tmp_path / "made").exists()


def test_flowers_are_read_without_extracting(tmp_path):
    photos = {f"jpg/image_0000{n}.jpg": picture((n, 0, 0)) for n in (1, 2, 3)}
    savemat(tmp_path / "l.mat", {"labels": [5, 6, 102]})
    savemat(tmp_path / "s.mat", {"tstid": [3, 1], "trnid": [2]})
    files = saved(tmp_path / "f.tgz", tar_of(photos)), tmp_path / "l.mat", tmp_path / "s.mat"
    dataset = pickle.loads(pickle.dumps(datasets.Flowers(*files)))
    assert [(x.getpixel((0, 0))[0], y.tolist()) for x, y in dataset] == [(3, [102]), (1, [5])]
    assert len(os.listdir(tmp_path)) == 3
    with pytest.raises(ValueError, match="variable valid"):
        datasets.Flowers(*files, mode="valid")


def test_voc(tmp_path):
    members = {
        "VOC2012/ImageSets/Main/val.txt": b"other",
        "VOC2012/ImageSets/Segmentation/val.txt": b"\xef\xbb\xbfa\r\n\r\n",
        "VOC2012/ImageSets/Segmentation/train.txt": b"b",
        "VOC2012/JPEGImages/a.jpg": picture((1, 2, 3)),
        "VOC2012/JPEGImages/b.jpg": "a.jpg",
        "VOC2012/SegmentationClass/a.png": picture(4, mode="L"),
    }
    archive = saved(tmp_path / "voc", tar_of(members, "w"))
    ((image, label),) = datasets.VOC2012(archive, "valid", backend="cv2")
    assert (image[0, 0].tolist(), label.tolist()) == ([1, 2, 3], [[4] * 4] * 2)
    with pytest.raises(ValueError, match=r"no file JPEGImages/b\.jpg"):
        datasets.VOC2012(archive, "test")


def test_folders(tmp_path):
    for name in ("dog/b.PNG", "dog/deep/a.png", "cat/z.png", "cat/notes.txt"):
        saved(tmp_path / name, picture(9, mode="L"))
    (tmp_path / "dog/deep/loop").symlink_to(tmp_path / "dog")
    dataset = datasets.DatasetFolder(tmp_path, transform=np.shape)
    assert (dataset.classes, dataset.targets, dataset[1]) == (
        ["cat", "dog"],
        [0, 1, 1],
        ((2, 4, 3), 1),
    )
    chosen = datasets.ImageFolder(
        tmp_path, os.path.basename, is_valid_file=lambda x: "b.P" not in x
    )
    assert list(chosen) == [["z.png"], ["a.png"]]
    with pytest.raises(RuntimeError, match="no samples"):
        datasets.ImageFolder(tmp_path, extensions=[".gif"])


def test_backends(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    path = saved(tmp_path / "a.png", picture((1, 2, 3), exif=turned))
    assert vision.image_load(path, "cv2").tolist() == [[[3, 2, 1]] * 2] * 4
    assert vision.image_load(path, "tensor")[:, 0, 0].tolist() == [1, 2, 3]
    vision.set_image_backend("cv2")
    try:
        assert datasets.ImageFolder(tmp_path)[0][0][0, 0].tolist() == [1, 2, 3]
    finally:
        vision.set_image_backend("pil")
    with pytest.raises(ValueError, match="backend must"):
        vision.set_image_backend("opencv")


def test_jpeg_files_become_tensors(tmp_path):
    content = picture((200, 90, 10), "JPEG")
    data = vision.ops.read_file(saved(tmp_path / "a", content))
    expected = np.array(Image.open(io.BytesIO(content))).transpose(2, 0, 1)
    np.testing.assert_array_equal(vision.ops.decode_jpeg(data).numpy(), expected, strict=True)
    assert vision.ops.decode_jpeg(data, "gray").shape == [1, 2, 4]
    with pytest.raises(ValueError, match="not a whole JPEG"):
        vision.ops.decode_jpeg(data[:99])
