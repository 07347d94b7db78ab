"""Published datasets. Their archives are read where they lie, and never extracted."""

from __future__ import annotations

import gzip
import io
import math
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from piragua._src.core import dtypes
from piragua._src.data.datasets import Dataset
from piragua._src.dispatch import Array
from piragua._src.download import LARGEST_MEMBER, File, dataset_file, loading, members_of
from piragua._src.formats.pickles import read_pickle
from piragua._src.vision.images import chosen_backend

__all__ = ["MNIST", "VOC2012", "Cifar10", "Cifar100", "FashionMNIST", "Flowers"]

Transform: TypeAlias = "Callable[[Any], Any] | None"

_SITE = "https://dataset.bj.bcebos.com"


class _Published(Dataset[Any]):
    NAME: str  # of the folder in the cache

    def __init__(
        self, mode: str, modes: Collection[str], transform: Transform, download: bool, backend: Any
    ) -> None:
        if mode.lower() not in modes:
            raise AssertionError(f"mode must be one of {list(modes)}, not {mode!r}")
        self.mode, self.transform, self._may_download = mode.lower(), transform, download
        self.backend = chosen_backend(backend, ("pil", "cv2"))
        self.dtype = dtypes.default_float().label

    def _file(self, option: str, given: File, url: str, md5sum: str) -> Path:
        return dataset_file(option, given, self._may_download, url, md5sum, self.NAME)

    def _finished(self, image: Any) -> Any:
        """Return a PIL image or an array in the form of the backend, transformed."""
        if self.backend == "cv2":
            image = np.array(image)
        elif isinstance(image, np.ndarray):
            image = Image.fromarray(image.astype(np.uint8))
        image = image if self.transform is None else self.transform(image)
        return image if self.backend == "pil" else image.astype(self.dtype)


def _read_idx(path: Path, rank: int) -> Array:
    """Return the bytes in an IDX file, which may be gzipped."""
    with loading(path), path.open("rb") as file:
        stream: Any = gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file  # noqa: SIM115
        header = stream.read(4 + 4 * rank)
        if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, 8, rank]):
            raise ValueError(f"it is not an IDX file of {'labels' if rank == 1 else 'images'}")
        shape = np.frombuffer(header[4:], ">u4").tolist()
        count = math.prod(shape)
        if count > LARGEST_MEMBER:
            raise ValueError(f"it claims more than {LARGEST_MEMBER} bytes")
        if len(data := stream.read(count + 1)) != count:
            raise ValueError(f"its length does not fit its shape, {shape}")
        return np.frombuffer(bytearray(data), np.uint8).reshape(shape)


class MNIST(_Published):
    """Handwritten digits: a grey image of 28 by 28 pixels, and a label of shape [1]."""

    NAME = "mnist"
    URL_PREFIX = f"{_SITE}/mnist/"
    TRAIN_IMAGE_MD5 = "f68b3c2dcbeaaa9fbdd348bbdeb94873"
    TRAIN_LABEL_MD5 = "d53e105ee54ea40749a09fcbcd1e9432"
    TEST_IMAGE_MD5 = "9fb629c4189551a2d022fa330f9573f3"
    TEST_LABEL_MD5 = "ec29112dd5afa0611ce80d1b7f02629c"

    def __init__(
        self,
        image_path: File = None,
        label_path: File = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, ("train", "test"), transform, download, backend)
        stem = self.URL_PREFIX + ("train" if self.mode == "train" else "t10k")
        sums = [getattr(self, f"{self.mode.upper()}_{part}_MD5") for part in ("IMAGE", "LABEL")]
        images = self._file("image_path", image_path, f"{stem}-images-idx3-ubyte.gz", sums[0])
        labels = self._file("label_path", label_path, f"{stem}-labels-idx1-ubyte.gz", sums[1])
        pixels, classes = _read_idx(images, 3), _read_idx(labels, 1)
        if len(pixels) != len(classes):
            raise ValueError(
                f"{images} has {len(pixels)} images, but {labels} {len(classes)} labels"
            )
        self.image_path, self.label_path, self._shape = str(images), str(labels), pixels.shape[1:]
        # Scripts cut, join and scale these two lists.
        self.images = list(pixels.reshape(len(pixels), math.prod(self._shape)).astype(np.float32))
        self.labels = list(classes.astype(np.int64)[:, None])

    def __getitem__(self, idx: int) -> tuple[Any, Array]:
        image = np.reshape(self.images[idx], self._shape)
        return self._finished(image), np.array(self.labels[idx], np.int64)

    def __len__(self) -> int:
        return len(self.labels)


class FashionMNIST(MNIST):
    """Ten kinds of clothes, in the form of `MNIST`."""

    NAME = "fashion-mnist"
    URL_PREFIX = f"{_SITE}/fashion_mnist/"
    TRAIN_IMAGE_MD5 = "8d4fb7e6c68d591d4c3dfef9ec88bf0d"
    TRAIN_LABEL_MD5 = "25c81989df183df01b3e8a0aad5dffbe"
    TEST_IMAGE_MD5 = "bef4ecab320f06d8554ea6380940ec79"
    TEST_LABEL_MD5 = "bb300cfdad3c16e7a12a480ee83cd310"


def _cifar_batch(name: str, content: bytes) -> list[tuple[Array, int]]:
    batch = read_pickle(io.BytesIO(content))
    items = batch.items() if isinstance(batch, dict) else ()
    fields = {key.decode("latin1") if isinstance(key, bytes) else key: x for key, x in items}
    pixels, labels = fields.get("data"), fields.get("labels", fields.get("fine_labels"))
    is_labelled = isinstance(labels, (list, np.ndarray)) and isinstance(pixels, np.ndarray)
    if not is_labelled or np.shape(pixels) != (len(labels), 3072):  # type: ignore[arg-type]
        raise ValueError(f"{name} is not a batch of 32 by 32 images and their labels")
    return list(zip(pixels, labels, strict=True))  # type: ignore[arg-type]


class Cifar10(_Published):
    """Colour images of 32 by 32 pixels in 10 classes, each with a label of shape []."""

    NAME = "cifar"
    data_url = f"{_SITE}/cifar/cifar-10-python.tar.gz"
    data_md5 = "c58f30108f718f92721af3b95e74349a"
    _batches = ("data_batch", "test_batch")

    def __init__(
        self,
        data_file: File = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, ("train", "test"), transform, download, backend)
        path = self._file("data_file", data_file, self.data_url, self.data_md5)
        self.data_file, start = str(path), self._batches[self.mode == "test"]
        with loading(path):
            members = members_of(path, lambda member: member.name.startswith(start))
            batches = {at.name: _cifar_batch(at.name, content) for at, content in members}
            if not batches:
                raise ValueError(f"it has no file named {start}")
        self.data = [sample for name in sorted(batches) for sample in batches[name]]

    def __getitem__(self, idx: int) -> tuple[Any, Array]:
        pixels, label = self.data[idx]
        image = np.reshape(pixels, (3, 32, 32)).transpose(1, 2, 0)
        return self._finished(image), np.array(label, np.int64)

    def __len__(self) -> int:
        return len(self.data)


class Cifar100(Cifar10):
    """Like `Cifar10`, with 100 classes."""

    data_url = f"{_SITE}/cifar/cifar-100-python.tar.gz"
    data_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    _batches = ("train", "test")


def _files_in(path: Path, names: Collection[str], folder: str) -> dict[str, bytes]:
    """Return the bytes of files in one folder of an archive. Workers need no open handle then."""
    with loading(path):
        members = members_of(path, lambda at: at.name in names and at.parent.name == folder)
        found = {at.name: content for at, content in members}
        if missing := sorted(set(names) - set(found)):
            raise ValueError(f"it has no file {folder}/{missing[0]}")
    return found


def _matlab_row(path: Path, name: str) -> Array:
    from scipy.io import loadmat

    with loading(path), path.open("rb") as stream:
        try:
            return np.ravel(loadmat(stream)[name]).astype(np.int64)
        except Exception:  # SciPy fails on a damaged file in many ways
            raise ValueError(f"it is not a MATLAB file with the variable {name}") from None


class Flowers(_Published):
    """Photographs of 102 kinds of flower. A label has the shape [1], and counts from 1."""

    NAME = "flowers"
    URL_PREFIX = "http://paddlemodels.bj.bcebos.com/flowers/"
    DATA_MD5 = "52808999861908f626f3c1f4e79d11fa"
    LABEL_MD5 = "e0620be6f572b9609742df49c70aed4d"
    SETID_MD5 = "a5357ecc9cb78c4bef273ce3793fc85c"

    def __init__(
        self,
        data_file: File = None,
        label_file: File = None,
        setid_file: File = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        # Paddle trains on the largest part.
        parts = {"train": "tstid", "valid": "valid", "test": "trnid"}
        super().__init__(mode, parts, transform, download, backend)
        site = self.URL_PREFIX
        data = self._file("data_file", data_file, f"{site}102flowers.tgz", self.DATA_MD5)
        labels = self._file("label_file", label_file, f"{site}imagelabels.mat", self.LABEL_MD5)
        sets = self._file("setid_file", setid_file, f"{site}setid.mat", self.SETID_MD5)
        self.labels = _matlab_row(labels, "labels")
        self.indexes = _matlab_row(sets, parts[self.mode])
        if not ((self.indexes >= 1) & (self.indexes <= len(self.labels))).all():
            raise ValueError(f"{sets} lists images for which {labels} has no label")
        self._files = _files_in(data, {f"image_{n:05}.jpg" for n in self.indexes}, "jpg")

    def __getitem__(self, idx: int) -> tuple[Any, Array]:
        number = self.indexes[idx]
        image = Image.open(io.BytesIO(self._files[f"image_{number:05}.jpg"]))
        return self._finished(image), self.labels[[number - 1]]

    def __len__(self) -> int:
        return len(self.indexes)


class VOC2012(_Published):
    """Photographs, each with an image of its pixels' classes.

    As in Paddle, "train" is the list `trainval`, "valid" is `val`, and "test" is `train`.
    """

    NAME = "voc2012"
    data_url = f"{_SITE}/voc/VOCtrainval_11-May-2012.tar"
    data_md5 = "6cd6e144f989b92b3379bac3b3de84fd"

    def __init__(
        self,
        data_file: File = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        lists = {"train": "trainval.txt", "valid": "val.txt", "test": "train.txt"}
        super().__init__(mode, lists, transform, download, backend)
        path = self._file("data_file", data_file, self.data_url, self.data_md5)
        (listing,) = _files_in(path, [lists[self.mode]], "Segmentation").values()
        stems, self.data_file = listing.decode("utf-8-sig").split(), str(path)
        self.data, self.labels = ([stem + end for stem in stems] for end in (".jpg", ".png"))
        self._files = _files_in(path, set(self.data), "JPEGImages")
        self._files |= _files_in(path, set(self.labels), "SegmentationClass")

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        names = self.data[idx], self.labels[idx]
        image, label = (Image.open(io.BytesIO(self._files[name])) for name in names)
        classes = label if self.backend == "pil" else np.array(label, self.dtype)
        return self._finished(image), classes

    def __len__(self) -> int:
        return len(self.data)
