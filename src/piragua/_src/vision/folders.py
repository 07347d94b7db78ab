"""Datasets of the image files in a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from PIL import Image

from piragua._src.data.datasets import Dataset
from piragua._src.vision.images import get_image_backend, rgb_array

__all__ = ["DatasetFolder", "ImageFolder"]

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def default_loader(path: str) -> Any:
    """Return a file in red, green and blue: an array if the backend is "cv2", else a PIL image."""
    if get_image_backend() == "cv2":
        return rgb_array(path)
    with Image.open(path) as image:
        return image.convert("RGB")


def _files(root: str) -> Iterator[str]:
    """Yield the files below `root`, in order. Links are followed, unless they lead back up."""
    found, above = [], {root: {os.path.realpath(root)}}
    for folder, children, names in os.walk(root, followlinks=True):
        found.append((folder, sorted(names)))
        real = {name: os.path.realpath(os.path.join(folder, name)) for name in children}
        children[:] = [name for name in children if real[name] not in above[folder]]
        above |= {os.path.join(folder, name): above[folder] | {real[name]} for name in children}
    return (os.path.join(folder, name) for folder, names in sorted(found) for name in names)


class _Folder(Dataset[Any]):
    def __init__(
        self,
        root: str | os.PathLike[str],
        loader: Callable[[str], Any] | None = None,
        extensions: Sequence[str] | None = None,
        transform: Callable[[Any], Any] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        self.root, self.loader, self.transform = root, loader or default_loader, transform
        self.extensions = [extensions] if isinstance(extensions, str) else extensions
        self.extensions = IMG_EXTENSIONS if self.extensions is None else self.extensions
        endings = tuple(ending.lower() for ending in self.extensions)

        def is_wanted(path: str) -> bool:
            return path.lower().endswith(endings) and (is_valid_file is None or is_valid_file(path))

        folder = os.path.expanduser(root)
        self.samples = self._found(folder, is_wanted)
        if not self.samples:
            raise RuntimeError(f"found no samples in {folder} that end in {', '.join(endings)}")

    def _found(self, folder: str, is_wanted: Callable[[str], bool]) -> list[Any]:
        return list(filter(is_wanted, _files(folder)))

    def _read(self, path: str) -> Any:
        sample = self.loader(path)
        return sample if self.transform is None else self.transform(sample)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Folder):
    """The files below `root` that have one of `extensions` and pass `is_valid_file`.

    A sample is a list of one image.
    """

    def __getitem__(self, index: int) -> list[Any]:
        return [self._read(self.samples[index])]


class DatasetFolder(_Folder):
    """Like `ImageFolder`, but each folder in `root` is a class; a sample is image and class."""

    def _find_classes(self, folder: str) -> tuple[list[str], dict[str, int]]:
        classes = sorted(entry.name for entry in os.scandir(folder) if entry.is_dir())
        return classes, {name: number for number, name in enumerate(classes)}

    def _found(self, folder: str, is_wanted: Callable[[str], bool]) -> list[Any]:
        self.classes, self.class_to_idx = self._find_classes(folder)
        samples = []
        for name, number in sorted(self.class_to_idx.items()):
            samples += [(x, number) for x in super()._found(os.path.join(folder, name), is_wanted)]
        self.targets = [number for _, number in samples]
        return samples

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, target = self.samples[index]
        return self._read(path), target
