"""Published data sets of labelled sounds."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from piragua._src.audio import features
from piragua._src.audio.files import load
from piragua._src.core.errors import require
from piragua._src.data.datasets import Dataset
from piragua._src.dispatch import Tensor
from piragua._src.download import cache_folder, get_path_from_url
from piragua._src.nn.layer import Layer

__all__ = ["ESC50", "TESS"]

_FEATURES: dict[str, Callable[..., Layer] | None] = {
    "raw": None,
    "spectrogram": lambda sr, **options: features.Spectrogram(**options),
    "melspectrogram": features.MelSpectrogram,
    "logmelspectrogram": features.LogMelSpectrogram,
    "mfcc": features.MFCC,
}


class _Sounds(Dataset[tuple[Tensor, int]]):
    """Sounds in folds. The fold `split` is held out of "train", and is all of any other mode."""

    archive: Mapping[str, str]
    audio_path: ClassVar[str]

    def __init__(
        self,
        mode: str,
        split: int,
        feat_type: str,
        archive: Mapping[str, str] | None,
        **options: Any,
    ) -> None:
        require(feat_type in _FEATURES, "feat_type", feat_type, f"one of {list(_FEATURES)}")
        self.archive, self.feat_type = archive or self.archive, feat_type
        self.sample_rate, self.feat_config = options.pop("sample_rate", None), options
        self._extractors: dict[int, Layer] = {}
        home = cache_folder("dataset")
        if not (home / self.audio_path).is_dir():
            get_path_from_url(self.archive["url"], home, self.archive["md5"])
        chosen = [row for row in self._listed(home) if (row[2] != split) == (mode == "train")]
        self.files = [str(file) for file, _, _ in chosen]
        self.labels = [label for _, label, _ in chosen]

    def _listed(self, home: Path) -> Sequence[tuple[Path, int, int]]:
        """Return each file with its label and its fold."""
        raise NotImplementedError

    def __getitem__(self, idx: int) -> tuple[Tensor, int]:
        sound, rate = load(self.files[idx])
        self.sample_rate = rate
        if (make := _FEATURES[self.feat_type]) is not None:
            if rate not in self._extractors:
                self._extractors[rate] = make(rate, **self.feat_config)
            sound = self._extractors[rate](sound)
        return sound.squeeze(0), self.labels[idx]

    def __len__(self) -> int:
        return len(self.files)


class ESC50(_Sounds):
    """2,000 everyday sounds of 50 kinds in five folds, as samples or as the features `feat_type`.

    Other keywords go to the layer that computes the features.
    """

    archive: Mapping[str, str] = {
        "url": "https://paddleaudio.bj.bcebos.com/datasets/ESC-50-master.zip",
        "md5": "7771e4b9d86d0945acce719c7a59305a",
    }
    audio_path = "ESC-50-master/audio"
    meta = "ESC-50-master/meta/esc50.csv"
    label_list: ClassVar[list[str]] = re.split(
        r";\s+",
        """Dog; Rooster; Pig; Cow; Frog; Cat; Hen; Insects (flying); Sheep; Crow; Rain; Sea waves;
        Crackling fire; Crickets; Chirping birds; Water drops; Wind; Pouring water; Toilet flush;
        Thunderstorm; Crying baby; Sneezing; Clapping; Breathing; Coughing; Footsteps; Laughing;
        Brushing teeth; Snoring; Drinking, sipping; Door knock; Mouse click; Keyboard typing;
        Door, wood creaks; Can opening; Washing machine; Vacuum cleaner; Clock alarm; Clock tick;
        Glass breaking; Helicopter; Chainsaw; Siren; Car horn; Engine; Train; Church bells;
        Airplane; Fireworks; Hand saw""",
    )

    def __init__(
        self,
        mode: str = "train",
        split: int = 1,
        feat_type: str = "raw",
        archive: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        require(split in range(1, 6), "split", split, "from 1 to 5")
        super().__init__(mode, split, feat_type, archive, **kwargs)

    def _listed(self, home: Path) -> list[tuple[Path, int, int]]:
        _, *rows = csv.reader((home / self.meta).read_text(encoding="utf-8").splitlines())
        folder = home / self.audio_path
        return [(folder / name, int(label), int(fold)) for name, fold, label, *_ in rows]


class TESS(_Sounds):
    """2,800 spoken words in seven moods and `n_folds` folds, with the options of `ESC50`."""

    archive: Mapping[str, str] = {
        "url": "https://bj.bcebos.com/paddleaudio/datasets/TESS_Toronto_emotional_speech_set.zip",
        "md5": "1465311b24d1de704c4c63e4ccc470c7",
    }
    audio_path = "TESS_Toronto_emotional_speech_set"
    label_list: ClassVar[list[str]] = ["angry", "disgust", "fear", "happy", "neutral", "ps", "sad"]

    def __init__(
        self,
        mode: str = "train",
        n_folds: int = 5,
        split: int = 1,
        feat_type: str = "raw",
        archive: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        require(split in range(1, n_folds + 1), "split", split, f"from 1 to {n_folds}")
        self._n_folds = n_folds
        super().__init__(mode, split, feat_type, archive, **kwargs)

    def _listed(self, home: Path) -> list[tuple[Path, int, int]]:
        files = sorted((home / self.audio_path).rglob("*.wav"))
        return [
            (file, self.label_list.index(file.stem.rpartition("_")[2]), number % self._n_folds + 1)
            for number, file in enumerate(files)
        ]
