"""Draw the charts in docs/ from the output of `run.py --json`. Later files override earlier."""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path

import decoding
import inference
import pages
import steps
import training
from cases import SUITE
from processes import HERE
from table import figure

# Middle tones on no background read on light and dark pages, whatever the system's theme is.
STYLE = """
text { font: 12px system-ui, -apple-system, "Segoe UI", sans-serif; fill: #768390 }
.heading { font-size: 14px; font-weight: 600 }
.name { font-weight: 600 }
.label { text-anchor: end }
rect { fill: #768390; fill-opacity: 0.45 }
.ours { fill: #159a8c; fill-opacity: 1; font-weight: 600 }
line { stroke: #768390; stroke-dasharray: 2 3 }
"""
WIDTH, RIGHT = 840, 460  # of the picture, and where its second panel starts
TOP, LINE, LONGEST = 52, 16, 260  # the first row, the distance between bars, and the longest bar

# For each bar of a model: the columns whose best time it shows.
BARS = {
    "piragua": ["piragua"],
    "OpenVINO": ["OpenVINO"],
    "ONNX Runtime": ["ONNX Runtime"],
    "Paddle": ["Paddle", "Paddle, oneDNN"],
}
_MEAN = inference.MEAN, inference.OVER_FASTEST
# For each bar of the second panel: its table, row and column.
GAINS = {
    "These five in float32": ("inference", *_MEAN),
    "These five at AVX2": ("inference-avx2", *_MEAN),
    "These five in bfloat16": ("inference-bfloat16", *_MEAN),
    "These five in int8": ("inference-int8", *_MEAN),
    "Decoding in float32": ("decoding", "float32", decoding.RATIO),
    "Whole OCR pages, against Paddle": ("pages", pages.TIME, pages.RATIO),
    "Start to first OCR result, against Paddle": ("pages", pages.WARM, pages.RATIO),
    "The same with an empty cache": ("pages", pages.EMPTY, pages.RATIO),
}

# The same for training.
STEP_BARS = {
    "piragua": training.OURS[1:],
    "piragua, eager": training.OURS[:1],
    "PyTorch": training.TORCH,
    "Paddle": training.PADDLE,
}
STEP_GAINS = {
    "Seven models, compiled": ("training", training.MEAN, training.COMPILED),
    "Seven models, eager": ("training", training.MEAN, training.EAGER),
    "Second derivatives, compiled": ("training", steps.PHYSICS, training.COMPILED),
    "Second derivatives, eager": ("training", steps.PHYSICS, training.EAGER),
    "Elementwise chain, compiled": ("training", steps.CHAIN, training.COMPILED),
    "Elementwise chain, eager": ("training", steps.CHAIN, training.EAGER),
    "Ops on 8 elements": ("training", steps.SMALL, training.EAGER),
    "Ops on 8 elements, on the tape": ("training", steps.SMALL_TAPED, training.EAGER),
}
# For each chart: the table of its first panel, that panel's rows and bars, and the second panel.
CHARTS = {
    "inference": (list(map(str, SUITE.values())), BARS, GAINS),
    "training": (list(steps.MODELS)[:5], STEP_BARS, STEP_GAINS),
}
HEIGHT = TOP + len(SUITE) * (len(BARS) + 2) * LINE - LINE


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def _bar(x: float, y: float, length: float, value: str, style: str) -> Iterator[str]:
    """Draw a bar beside the baseline `y`, with its value at its end."""
    yield f'<rect x="{x}" y="{y - 10}" width="{length:.0f}" height="12" rx="2" class="{style}"/>'
    yield _text(x + length + 6, y, value, style)


def _times(table: dict, names: list[str], bars: dict) -> Iterator[str]:
    yield _text(0, 20, f"{table['title']} (shorter is faster)", "heading")
    for number, name in enumerate(names):
        y, row = TOP + number * (len(bars) + 2) * LINE, table["rows"].get(name, {})
        yield _text(0, y, name, "name")
        best = {
            label: min((row[column] for column in columns if column in row), default=0)
            for label, columns in bars.items()
        }
        for label, time in best.items():
            y, style = y + LINE, "ours" if label.startswith("piragua") else ""
            yield _text(100, y, label, f"label {style}")
            length = time and LONGEST * time / max(best.values())
            yield from _bar(108, y, length, figure(time) if time else "no result", style)


def _gains(tables: dict, places: dict) -> Iterator[str]:
    gains = {
        label: gain
        for label, (table, row, column) in places.items()
        if (gain := tables.get(table, {"rows": {}})["rows"].get(row, {}).get(column))
    }
    unit = (WIDTH - RIGHT - 50) / max([1, *gains.values()])
    yield _text(RIGHT, 20, "Over the fastest peer (dashes mark 1×)", "heading")
    for number, (label, gain) in enumerate(gains.items()):
        y, level = TOP + number * (HEIGHT - TOP - 2 * LINE) // (len(places) - 1), RIGHT + unit
        yield _text(RIGHT, y, f"{label}: {gain:.2f}×", "name")
        yield from _bar(RIGHT, y + LINE + 2, unit * gain, "", "ours")
        yield f'<line x1="{level:.0f}" x2="{level:.0f}" y1="{y + 4}" y2="{y + LINE + 10}"/>'


def draw(tables: dict, chart: str) -> str:
    """Return one of `CHARTS` as SVG."""
    names, bars, places = CHARTS[chart]
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" role="img">',
        f"<title>The speed of {chart} on piragua and on its peers</title>",
        f"<style>{STYLE}</style>",
        *_times(tables[chart], names, bars),
        *_gains(tables, places),
        "</svg>\n",
    ]
    return "\n".join(parts)


def main() -> None:
    """Read the results, and write the charts that they have tables for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--output", type=Path, default=HERE.parent / "docs", metavar="FOLDER")
    options, tables = parser.parse_args(), {}
    for path in options.results:
        try:
            tables |= json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            parser.error(f"cannot read {path}: {error}")
    if not CHARTS.keys() & tables.keys():
        parser.error("the results have no `training` table, and no float32 `inference` table")
    for chart in CHARTS.keys() & tables.keys():
        (options.output / f"{chart}.svg").write_text(draw(tables, chart), encoding="utf-8")


if __name__ == "__main__":
    main()
