"""Runs the nine chapters of github.com/PaddlePaddle/book on small made-up data.

python -m tests.compat.fluid.book FOLDER [CHAPTER...]

Each script must end well, save its model, and print its predictions. The scripts are copied, and
only the sizes of the one that has no options are changed. They need matplotlib, Pillow, six,
and a NumPy from before 2.4.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.compat.fluid.small_data import stand_in

# The command, what it saves, and what it prints in the end.
CHAPTERS = [
    ("01.fit_a_line/train.py --num_epochs 30", "*/__model__", "ground truth"),
    ("02.recognize_digits/train.py --num_epochs 2", "*/__model__", "Inference result"),
    ("03.image_classification/train.py", "*/__model__", "infer results"),
    ("04.word2vec/train.py", "*/__model__", r"w\d+"),
    ("05.recommender_system/train.py", "*/__model__", "Predict Rating"),
    ("06.understand_sentiment/train_conv.py", "*/__model__", "Predict probability"),
    ("06.understand_sentiment/train_dyn_rnn.py", "*/__model__", "Predict probability"),
    ("06.understand_sentiment/train_stacked_lstm.py", "*/__model__", "Predict probability"),
    ("07.label_semantic_roles/train.py", "*/__model__", "Inference Shape"),
    ("08.machine_translation/seq2seq.py", "*/output_w", "Translated sentence"),
    ("09.gan/dc_gan.py --epoch 1 --use_gpu False --batch_size 128", "*/*_0000.png", "D-Loss"),
]
SMALLER = {"dict_size = 30000": "dict_size = 40", "_dim = 512": "_dim = 32"}


def run_script(script):
    import PIL.Image

    import piragua
    from piragua._src import download

    piragua.install_as_paddle()
    download.fetched = stand_in(os.pardir)
    PIL.Image.ANTIALIAS = PIL.Image.Resampling.LANCZOS  # its name before Pillow 10
    sys.path.insert(0, os.getcwd())
    runpy.run_path(script, run_name="__main__")


def check(book, command, saved, printed):
    path, *options = command.split()
    chapter, script = path.split("/")
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(book / chapter, Path(scratch, chapter))
        if script == "seq2seq.py":
            text = (folder / script).read_text()
            for old, new in SMALLER.items():
                text = text.replace(old, new)
            (folder / script).write_text(text)
        start = f"import {__spec__.name} as book; book.run_script({script!r})"
        paths = os.pathsep.join([str(Path(__file__).parents[3]), *sys.path[1:]])
        done = subprocess.run(
            [sys.executable, "-c", start, *options],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": paths, "MPLBACKEND": "agg"},
            text=True,
            capture_output=True,
        )
        is_good = (
            not done.returncode and any(folder.glob(saved)) and re.search(printed, done.stdout)
        )
    if not is_good:
        print(done.stdout[-400:], done.stderr[-1500:])
    return bool(is_good)


def main(book, *chosen):
    failures = 0
    for command, saved, printed in CHAPTERS:
        if command.startswith(chosen or ""):
            began = time.monotonic()
            is_good = check(Path(book), command, saved, printed)
            print("ok    " if is_good else "FAILED", command, f"{time.monotonic() - began:.0f} s")
            failures += not is_good
    return failures


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
