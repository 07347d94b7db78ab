import itertools
import math

import numpy as np
from scipy.special import expit

from piragua._src.dispatch.devices import free
from piragua._src.ops.detection import boxes as priors
from piragua._src.ops.detection import deformable, greedy, proposals, sensitive, suppression, yolo
from piragua._src.ops.detection import regions as pooling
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


def plain_nms(boxes, threshold, scores=None, labels=None, categories=None, top_k=None):
    kept = []
    for n in range(len(boxes)) if scores is None else np.argsort(-scores):
        rivals = [k for k in kept if labels is None or labels[k] == labels[n]]
        is_wanted = labels is None or labels[n] in categories
        if is_wanted and all(overlap(boxes[n], boxes[k], 0) <= threshold for k in rivals):
            kept.append(n)
    return np.array(kept[:top_k], int)


def matrix_nms(boxes, scores, lowest, after, top_k, keep, gaussian, sigma, background, *_):
    def decay(amount):
        return math.exp(-sigma * amount**2) if gaussian else 1 - amount

    rows, index, counts = [], [], []
    for image, table in enumerate(scores):
        found = []
        for label in set(range(len(table))) - {background}:
            ranked = [n for n in np.argsort(-table[label]) if table[label, n] > lowest][:top_k]
            for rank, n in enumerate(ranked):
                factors = [1]
                for earlier, k in enumerate(ranked[:rank]):
                    own = [overlap(*boxes[image, [k, m]], 0) for m in ranked[:earlier]]
                    factors.append(decay(overlap(*boxes[image, [n, k]], 0)) / decay(max([0, *own])))
                found.append((table[label, n] * min(factors), label, n))
        found = [item for item in sorted(found, reverse=True) if item[0] > after][:keep]
        rows += [[label, score, *boxes[image, n]] for score, label, n in found]
        index += [[image * boxes.shape[1] + n] for _, _, n in found]
        counts.append(len(found))
    return np.array(rows), np.array(counts), np.array(index)


def window(start, side, number, cells):
    ends = math.floor(start + side * number / cells), math.ceil(start + side * (number + 1) / cells)
    return slice(*np.maximum(ends, 0))


def peaks(x, boxes, counts, size, scale):
    result = np.zeros((len(boxes), x.shape[1], *size))
    for (n, image), (i, j) in itertools.product(enumerate(x.repeat(counts, 0)), np.ndindex(size)):
        left, top, right, bottom = np.round(boxes[n] * scale)
        rows = window(top, bottom - top + 1, i, size[0])
        cell = image[:, rows, window(left, right - left + 1, j, size[1])]
        result[n, :, i, j] = cell.max((1, 2)) if cell.size else 0
    return result


def sensitive_means(x, boxes, counts, size, scale):
    result = np.zeros((len(boxes), x.shape[1] // math.prod(size), *size))
    for (n, image), (i, j) in itertools.product(enumerate(x.repeat(counts, 0)), np.ndindex(size)):
        left, top, right, bottom = (np.round(boxes[n]) + np.array([0, 0, 1, 1])) * scale
        own = image[i * size[1] + j :: math.prod(size)]
        cell = own[:, window(top, bottom - top, i, size[0]), window(left, right - left, j, size[1])]
        result[n, :, i, j] = cell.mean((1, 2)) if cell.size else 0
    return result


def deformed(x, offset, weight, bias, stride, padding, dilation, parts, groups, mask):
    result = np.zeros((len(x), len(weight), *offset.shape[2:])) + bias[:, None, None]
    depth, *kernel = weight.shape[1:]
    for n, out, i, j, c, a, b in np.ndindex(*result.shape, depth, *kernel):
        channel = out // (len(weight) // groups) * depth + c
        tap = (channel // (x.shape[1] // parts) * kernel[0] + a) * kernel[1] + b
        y = i * stride - padding + a * dilation + offset[n, 2 * tap, i, j]
        z = j * stride - padding + b * dilation + offset[n, 2 * tap + 1, i, j]
        down = np.maximum(1 - abs(np.arange(x.shape[2]) - y), 0)
        across = np.maximum(1 - abs(np.arange(x.shape[3]) - z), 0)
        value = down @ x[n, channel] @ across * mask[n, tap, i, j]
        result[n, out, i, j] += weight[out, c, a, b] * value
    return result


def centred(box):
    return np.array([box[0] + box[2], box[1] + box[3]]) / 2, box[2:] - box[:2]


def decoded(prior, offsets):
    centre, sides = centred(prior)
    centre, sides = centre + offsets[:2] * sides, sides * np.exp(offsets[2:])
    return np.array([*(centre - sides / 2), *(centre + sides / 2)])


def coded(prior, variance, target, kind):
    def encoded(prior, box):
        (centre, sides), (new_centre, new_sides) = centred(prior), centred(box)
        return np.array([*((new_centre - centre) / sides), *np.log(new_sides / sides)])

    pairs = list(enumerate(prior))
    if kind == "encode_center_size":
        return np.array([[encoded(p, box) / variance[n] for n, p in pairs] for box in target])
    return np.array([[decoded(p, row[n] * variance[n]) for n, p in pairs] for row in target])


def prior_boxes(features, image, low, high, ratios):
    sides = [(low, low), *[(low * r**0.5, low / r**0.5) for r in ratios], [(low * high) ** 0.5] * 2]
    result = np.zeros((*features.shape[2:], len(sides), 4))
    for i, j, n in np.ndindex(result.shape[:3]):
        centre = np.array([j + 0.5, i + 0.5]) / features.shape[:1:-1]
        half = np.array(sides[n]) / image.shape[:1:-1] / 2
        result[i, j, n] = *(centre - half), *(centre + half)
    return result, np.broadcast_to([0.1, 0.1, 0.2, 0.2], result.shape)


def proposed(scores, deltas, sizes, anchors, variances, before, after, threshold, least, **_):
    rows, counts = [], []
    for table, moves, (height, width) in zip(scores, deltas, sizes, strict=True):
        found = []
        for a, i, j in sorted(np.ndindex(table.shape), key=lambda at: -table[at])[:before]:
            box = decoded(anchors[i, j, a], moves[4 * a : 4 * a + 4, i, j] * variances[i, j, a])
            box = box.clip(0, [width, height] * 2)
            if min(centred(box)[1]) >= least and all(
                overlap(box, k, 0) <= threshold for k in found
            ):
                found.append([*box, table[a, i, j]])
        rows += found[:after] or [[0.0] * 5]
        counts.append(len(found[:after]) or 1)
    return np.array(rows)[:, :4], np.array(rows)[:, 4:], np.array(counts)


def distributed(boxes, lowest, highest, level, scale, rois_num):
    sides = np.sqrt([math.prod(centred(box)[1]) for box in boxes])
    levels = np.floor(level + np.log2(sides / scale)).clip(lowest, highest)
    chosen = [levels == n for n in range(lowest, highest + 1)]
    restore = np.argsort(np.argsort(levels, kind="stable"))[:, None]
    counts = [[part.sum() for part in np.split(c, np.cumsum(rois_num)[:-1])] for c in chosen]
    return [boxes[c] for c in chosen], restore, [np.array(row) for row in counts]


def yolo_boxes(x, sizes, anchors, classes, threshold, ratio, clip):
    fields = x.reshape(len(x), -1, 5 + classes, *x.shape[2:]).transpose(0, 1, 3, 4, 2)
    result, grid = np.zeros((*fields.shape[:4], 4 + classes)), np.array(x.shape[:1:-1])
    for n, a, i, j in np.ndindex(fields.shape[:4]):
        cell, whole = fields[n, a, i, j], sizes[n, ::-1]
        centre = (expit(cell[:2]) + np.array([j, i])) / grid * whole
        half = np.exp(cell[2:4]) * anchors[2 * a : 2 * a + 2] / (grid * ratio) * whole / 2
        if expit(cell[4]) >= threshold:
            scores = expit(cell[4]) * expit(cell[5:])
            result[n, a, i, j] = *(centre - half), *(centre + half), *scores
    return np.split(result.reshape(len(x), -1, 4 + classes), [4], 2)


def yolo_losses(x, truth, labels, anchors, mask, classes, threshold, ratio):
    def entropy(logit, target):
        return np.sum(np.logaddexp(0, logit) - logit * target)

    def corners(centre, sides):
        return [*(centre - sides / 2), *(centre + sides / 2)]

    length, losses = x.shape[2], np.zeros(len(x))
    priors = np.reshape(anchors, (-1, 2)) / (length * ratio)
    fields = x.reshape(len(x), len(mask), -1, length, length).transpose(0, 1, 3, 4, 2)
    for n, image in enumerate(fields):
        chosen = set()
        for box, label in zip(truth[n], labels[n], strict=True):
            best = np.argmax([overlap([0, 0, *box[2:]], [0, 0, *prior], 0) for prior in priors])
            if best in mask:
                (j, i), a = (box[:2] * length).astype(int), mask.index(best)
                chosen.add((a, i, j))
                cell, target = image[a, i, j], np.where(np.arange(classes) == label, 39, 1) / 40
                place = entropy(cell[:2], box[:2] * length % 1)
                place += abs(cell[2:4] - np.log(box[2:] / priors[best])).sum()
                losses[n] += place * (2 - box[2] * box[3]) + entropy(cell[5:], target)
        for a, i, j in np.ndindex(image.shape[:3]):
            cell = image[a, i, j]
            centre = (expit(cell[:2]) + np.array([j, i])) / length
            box = corners(centre, np.exp(cell[2:4]) * priors[mask[a]])
            near = max(overlap(box, corners(t[:2], t[2:]), 0) for t in truth[n]) > threshold
            if (a, i, j) in chosen or not near:
                losses[n] += entropy(cell[4], (a, i, j) in chosen)
    return losses


def with_fixed(function, *arrays):
    """Return `function` with the arguments after the first bound, since they get no gradient."""

    def bound(x, *args):
        return function(x, *(arrays if isinstance(x, np.ndarray) else map(free, arrays)), *args)

    return bound


def gradient_case(function, reference, fixed, samples, errors=()):
    pair = with_fixed(function, *fixed), with_fixed(reference, *fixed)
    return OpCase(*pair, samples, errors, ["float32"], name=function.__name__)


def align(x, boxes, counts, size, scale):
    return regions(x, boxes, counts, *size, scale, -1, True)


def spread(cells, boxes, counts, shape, *options):
    basis = np.eye(math.prod(shape)).reshape(-1, *shape)
    columns = [regions(x, boxes, counts, *cells.shape[2:], *options) for x in basis]
    return np.reshape([np.vdot(column, cells) for column in columns], shape)


def multiclass_nms(bboxes, scores, *options):
    """The op has no gradient, so its callers detach. On the tape it would be taken apart."""
    return suppression.multiclass_nms(bboxes.detach(), scores.detach(), *options)


def survivors(scores, boxes, lowest, background, tried, most, measure, threshold):
    result = np.full((*scores.shape[:2], most), -1)
    for image, label in np.ndindex(scores.shape[:2]):
        row = scores[image, label]
        ranked = [n for n in np.argsort(-row) if row[n] > lowest and label != background][:tried]
        kept = np.array(ranked, int)[plain_nms(boxes[image, ranked], threshold, top_k=most)]
        result[image, label, : len(kept)] = kept
    return result


def decays(order, boxes, measure, sigma):
    rows = matrix_nms(boxes, 1 - np.argsort(order) / 10, 0, 0, None, None, False, 0, -1)[0]
    scores = [rows[rows[:, 2] == boxes[0, n, 0], 1][0] for n in order[0, 0]]
    return np.reshape(scores / (1 - np.arange(order.size) / 10), order.shape)


def spread_cells(cells, images, rows, columns, shape):
    result = np.zeros(shape)
    for box, channel, i, j in np.ndindex(cells.shape):
        down, across = (slice(*np.maximum(at, 0)) for at in (rows[:, box, i], columns[:, box, j]))
        result[images[box], channel, i, j, down, across] += cells[box, channel, i, j]
    return result


BOUNDS = np.array([[[0, 1], [-1, 3], [2, 0]], [[2, 9], [1, 2], [3, 4]]])
COUNTS = np.array([1, 2], "int32")
ANCHORS = [3, 4, 8, 6, 9, 12]
CASES = [
    OpCase(
        sensitive.spread_cells,
        spread_cells,
        [
            Call(
                normal(3, 2, 2, 2), np.array([1, 0, 1]), BOUNDS, BOUNDS[:, ::-1], (2, 2, 2, 2, 3, 4)
            )
        ],
        dtypes=["float32"],
    ),
    OpCase(
        greedy.survivors,
        survivors,
        [Call(uniform(2, 3, 12), boxes(2, 12), 0.4, 1, 8, 4, "corners", 0.3)],
        [Raises(ValueError, "boxes must", ones((1, 2, 3)), ones((1, 2, 4)), 0, 0, 1, 1)],
        dtypes=["float32"],
        gradients=0,
        is_saved=False,
    ),
    OpCase(
        greedy.decays,
        decays,
        [Call(np.array([[[2, 0, 3, 1]]]), boxes(1, 4), "corners", None)],
        dtypes=["float32"],
        gradients=0,
        is_saved=False,
    ),
    OpCase(
        suppression.nms,
        plain_nms,
        [
            Call(boxes(12), 0.3),
            Call(boxes(0), 0.3),
            Call(boxes(12), 0.3, uniform(12), top_k=2),
            Call(boxes(12), 0.2, uniform(12), np.arange(12) % 3, [2, 0, 7]),
        ],
        [Raises(ValueError, "boxes must", ones((3, 5)))],
        dtypes=["float32"],
        gradients=0,
    ),
    OpCase(
        suppression.matrix_nms,
        matrix_nms,
        [
            Call(boxes(2, 7), uniform(2, 3, 7), 0.4, 0.5, 5, 6, gaussian, 2.0, 0, True, True)
            for gaussian in (False, True)
        ],
        dtypes=["float32"],
        gradients=0,
    ),
    *[
        gradient_case(*pair, [boxes(3), COUNTS], [Call(normal(2, 8, 6, 7), (2, 2), 0.7)])
        for pair in [
            (pooling.roi_align, align),
            (pooling.roi_pool, peaks),
            (sensitive.psroi_pool, sensitive_means),
        ]
    ],
    gradient_case(
        pooling.spread_regions,
        spread,
        [boxes(3), COUNTS],
        [Call(normal(3, 1, 2, 1), (2, 1, 3, 2), 0.5, 1, True)],
    ),
    OpCase(
        deformable.deform_conv2d,
        deformed,
        [
            Call(*arrays, 2, 1, 2, 2, 2, uniform(2, 12, 3, 2))
            for arrays in [(normal(2, 4, 5, 6), normal(2, 24, 3, 2), normal(2, 2, 2, 3), normal(2))]
        ],
        [Raises(ValueError, "offset must", *map(ones, [(1, 1, 3, 3), (1, 8, 3, 3), (1, 1, 2, 2)]))],
        dtypes=["float32"],
    ),
    OpCase(
        priors.box_coder,
        coded,
        [
            Call(boxes(3), uniform(3, 4), boxes(2), "encode_center_size"),
            Call(boxes(3), uniform(3, 4), normal(2, 3, 4), "decode_center_size"),
        ],
        [Raises(ValueError, "code_type", ones((1, 4)), None, ones((1, 4)), "encode")],
        dtypes=["float32"],
    ),
    OpCase(
        priors.prior_box,
        prior_boxes,
        [Call(normal(1, 1, 2, 3), normal(1, 3, 8, 9), 2.0, 5.0, [2.0, 3.0])],
        gradients=0,
    ),
    OpCase(
        proposals.generate_proposals,
        proposed,
        [
            Call(*arrays, uniform(2, 3, 2, 4, high=0.4), 9, 4, 0.5, least, return_rois_num=True)
            for arrays in [
                (uniform(2, 2, 2, 3), normal(2, 8, 2, 3), 9 + uniform(2, 2), boxes(2, 3, 2))
            ]
            for least in (3.0, 99.0)
        ],
        dtypes=["float32"],
        gradients=0,
    ),
    OpCase(
        proposals.distribute_fpn_proposals,
        distributed,
        [Call(boxes(7) * uniform(7, 1, high=5), 2, 5, 3, 9, rois_num=np.array([3, 4], "int32"))],
        dtypes=["float32"],
        gradients=0,
    ),
    OpCase(
        yolo.yolo_box,
        yolo_boxes,
        [Call(normal(2, 21, 2, 3), np.array([[9, 8], [6, 7]], "int32"), ANCHORS, 2, 0.4, 4, False)],
        [Raises(ValueError, "x must", ones((1, 20, 2, 2)), ones((1, 2)), ANCHORS, 2, 0.4, 4)],
        dtypes=["float32"],
    ),
    gradient_case(
        yolo.yolo_loss,
        yolo_losses,
        [uniform(2, 4, 4, low=0.1, high=0.9), np.arange(8, dtype="int32").reshape(2, 4) % 2],
        [Call(normal(2, 14, 3, 3), ANCHORS, [1, 0], 2, 0.3, 4)],
    ),
    OpCase(
        multiclass_nms,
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
        pooling.aligned_regions,
        regions,
        [
            Call(normal(2, 2, 6, 7), boxes(3), np.array([1, 2], "int32"), 2, 3, 1.0, -1, True),
            Call(normal(2, 2, 6, 7), boxes(3), np.array([3, 0], "int32"), 2, 2, 0.5, 2, False),
        ],
        dtypes=["float32"],
        gradients=0,
    ),
]
