import math

import numpy as np

from piragua._src.ops import detection
from tests.ops.harness import Call, OpCase, Raises, normal, ones, uniform


def overlap(a, b, margin):
    sides = [min(a[n + 2], b[n + 2]) - max(a[n], b[n]) for n in (0, 1)]
    common = 0 if min(sides) < 0 else (sides[0] + margin) * (sides[1] + margin)
    areas = [(x[2] - x[0] + margin) * (x[3] - x[1] + margin) for x in (a, b)]
    return common / (sum(areas) - common)


def nms(boxes, scores, lowest, top_k, keep, threshold, normalized, eta, background):
    rows, index, counts = [], [], []
    for image, table in enumerate(scores):
        found = []
        for label in set(range(len(table))) - {background}:
            limit, kept = threshold, []
            ranked = [n for n in np.argsort(-table[label]) if table[label, n] > lowest]
            for n in ranked[: top_k if top_k >= 0 else None]:
                if all(overlap(*boxes[image, [n, k]], 1 - normalized) <= limit for k in kept):
                    kept.append(n)
                    limit *= eta if limit > 0.5 else 1
            found += [(-table[label, n], label, n) for n in kept]
        found = sorted(sorted(found)[: keep if keep >= 0 else None], key=lambda item: item[1])
        rows += [[label, -score, *boxes[image, n]] for score, label, n in found]
        index += [image * boxes.shape[1] + n for _, _, n in found]
        counts.append(len(found))
    return np.reshape(rows, (-1, 6)), np.array(index, int).reshape(-1, 1), np.array(counts)


def sample(image, y, x):
    height, width = image.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return 0
    down = np.maximum(1 - abs(np.arange(height) - np.clip(y, 0, height - 1)), 0)
    across = np.maximum(1 - abs(np.arange(width) - np.clip(x, 0, width - 1)), 0)
    return down @ image @ across


def regions(x, boxes, counts, rows, columns, scale, ratio, aligned):
    result = np.zeros((len(boxes), x.shape[1], rows, columns))
    for n, image in enumerate(np.repeat(x, counts, 0)):
        left, top, right, bottom = boxes[n] * scale - aligned / 2
        height = max(bottom - top, not aligned) / rows
        width = max(right - left, not aligned) / columns
        down, across = (ratio if ratio > 0 else math.ceil(side) for side in (height, width))
        for i, j, a, b in np.ndindex(rows, columns, down, across):
            at = top + (i + (a + 0.5) / down) * height, left + (j + (b + 0.5) / across) * width
            result[n, :, i, j] += sample(image, *at) / (down * across)
    return result


def boxes(*shape):
    corner = uniform(*shape, 2, low=-2, high=4)
    return np.concatenate([corner, corner + uniform(*shape, 2, low=3, high=8)], -1)


CASES = [
    OpCase(
        detection.multiclass_nms,
        nms,
        [
            Call(boxes(2, 12), uniform(2, 3, 12), 0.5, 8, 5, 0.3, True, 1.0, 0),
            Call(boxes(2, 12), uniform(2, 3, 12), 0.5, -1, -1, 0.7, False, 0.8, -1),
            Call(boxes(1, 3), uniform(1, 2, 3), 5.0, -1, -1, 0.5, True, 1.0, -1),
        ],
        [Raises(ValueError, "boxes must", ones((1, 3, 4)), ones((1, 2, 4)), 0, 1, 1, 0, 1, 1, 0)],
        dtypes=["float32"],
        gradients=0,
    ),
    OpCase(
        detection.aligned_regions,
        regions,
        [
            Call(normal(2, 2, 6, 7), boxes(3), np.array([1, 2], "int32"), 2, 3, 1.0, -1, True),
            Call(normal(2, 2, 6, 7), boxes(3), np.array([3, 0], "int32"), 2, 2, 0.5, 2, False),
        ],
        dtypes=["float32"],
        gradients=0,
    ),
]
