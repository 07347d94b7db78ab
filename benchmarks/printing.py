"""Seeded text, printed for the OCR models to read."""

import random

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WORDS = (
    "Amber barge canoe Delta estuary ferry Gravel harbour island jetty Kayak lantern mooring North "
    "oar pontoon Quay rapids sluice Timber upstream valley Wharf six yards Zinc 12 307 48.50 1969"
)


def page(width: int, height: int, seed: int, points: tuple[int, int] = (22, 44)) -> np.ndarray:
    """Return an RGB page with lines of any length, in font sizes within `points`."""
    generator, sheet = random.Random(seed), Image.new("RGB", (width, height), "white")
    top = 20
    while top + 2 * points[1] < height:
        font = ImageFont.load_default(generator.randint(*points))
        words = _words(generator, font, generator.uniform(0.3, 0.9) * width)
        ImageDraw.Draw(sheet).text((20, top), words, "black", font)
        top += generator.randint(2 * font.size, 4 * font.size)
    return np.array(sheet)


def line(width: int, height: int, seed: int) -> np.ndarray:
    """Return an RGB strip that one line fills."""
    generator, strip = random.Random(seed), Image.new("RGB", (width, height), "white")
    font = ImageFont.load_default(generator.randint(height // 2, 3 * height // 4))
    words = _words(generator, font, width - 16)
    ImageDraw.Draw(strip).text((8, height / 2), words, "black", font, "lm")
    return np.array(strip)


def _words(generator: random.Random, font: ImageFont.FreeTypeFont, room: float) -> str:
    words = generator.choices(WORDS.split(), k=30)
    while len(words) > 1 and font.getlength(" ".join(words)) > room:
        words.pop()
    return " ".join(words)
