import itertools

import numpy as np
from scipy import special, stats

from piragua._src.ops.basic import from_array
from piragua._src.ops.nn import alignment
from piragua.nn import functional
from tests.ops.harness import Call, OpCase, Raises, integers, normal, ones, uniform

REDUCE = {"mean": np.mean, "sum": np.sum, "none": np.asarray}


def case(name, reference, *samples, **options):
    return OpCase(getattr(functional, name), reference, samples, name=name, **options)


def loss(name, each, *arguments, errors=(), **keywords):
    """An entry for every reduction of the losses that `each` gives."""

    def reference(*args, reduction, **kwargs):
        return REDUCE[reduction](each(*args, **kwargs))

    samples = [Call(*arguments, reduction=reduction, **keywords) for reduction in REDUCE]
    return case(name, reference, *samples, errors=errors)


def with_label(name, reference, label, *samples, **keywords):
    """An entry whose label is a constant, since no gradient reaches it."""

    def function(x, **kwargs):
        constant = from_array(label.astype(x.dtype.numpy))
        return getattr(functional, name)(x, constant, **keywords, **kwargs)

    return OpCase(
        function,
        lambda x, **kwargs: reference(x, label, **kwargs),
        samples,
        name=f"{name}_of_label",
    )


def classes(*shape, count=4):
    return integers(*shape, low=0, high=count)


def signs(*shape):
    return np.sign(normal(*shape))


def entropy(x, label, weight=None, ignore_index=-100, reduction="mean", axis=-1, **options):
    scores = special.log_softmax(x, axis) if options.get("use_softmax", True) else np.log(x)
    return likelihood(np.moveaxis(scores, axis, 1), label, weight, ignore_index, reduction)


def likelihood(x, label, weight=None, ignore_index=-100, reduction="mean"):
    losses, weights = np.zeros(label.shape), np.zeros(label.shape)
    for at in np.ndindex(label.shape):
        if label[at] != ignore_index:
            weights[at] = 1 if weight is None else weight[label[at]]
            losses[at] = -weights[at] * x[(at[0], label[at], *at[1:])]
    return losses.sum() / weights.sum() if reduction == "mean" else REDUCE[reduction](losses)


def soft_entropy(x, label, weight=None, label_smoothing=0):
    label = label * (1 - label_smoothing) + label_smoothing / x.shape[-1]
    weights = None if weight is None else label @ weight
    return np.average(-(label * special.log_softmax(x, -1)).sum(-1), weights=weights)


def binary(chance, label, weight=1, pos_weight=1):
    return -weight * (pos_weight * label * np.log(chance) + (1 - label) * np.log1p(-chance))


def focal(x, label):
    chance = special.expit(x)
    return (binary(chance, label) * np.where(label, (1 - chance) ** 2 / 4, chance**2 * 0.75)).sum()


def triplet(x, positive, negative, p=2, swap=False):
    def distance(a, b):
        return np.linalg.norm(a - b + 1e-6, p, -1)

    far = np.minimum(distance(x, negative), distance(positive, negative) if swap else np.inf)
    return np.maximum(distance(x, positive) - far + 1, 0)


def cosine_embedding(a, b, label):
    cosine = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return np.where(label == 1, 1 - cosine, np.maximum(cosine, 0))


def hinges(row, right, p=1):
    wrong = np.delete(row, right)
    return sum((np.maximum(1 - row[each] + wrong, 0) ** p).sum() for each in right) / len(row)


def multi_margin(x, label, p, weight):
    return [hinges(row, [right], p) * weight[right] for row, right in zip(x, label, strict=True)]


def multi_label_margin(x, label):
    listed = (list(itertools.takewhile(lambda each: each >= 0, row)) for row in label)
    return list(map(hinges, x, listed))


def dice(x, label):
    truth = np.eye(x.shape[-1])[label[..., 0]]
    return np.mean(1 - 2 * (x * truth).sum((1, 2)) / ((x + truth).sum((1, 2)) + 1e-5))


def npair(anchor, positive, labels):
    alike = labels[:, None] == labels
    penalty = 0.002 / 4 * (anchor**2 + positive**2).sum() / len(labels)
    return soft_entropy(anchor @ positive.T, alike / alike.sum(1, keepdims=True)) + penalty


def arcface(x, label, scale):
    moved = np.where(np.eye(x.shape[1])[label], np.cos(np.arccos(x) + 0.5), x)
    return entropy(moved * scale, label, reduction="none")[:, None]


def tree_loss(x, label, count, weight, bias):
    losses = np.full((len(x), 1), (count - 1).bit_length() * np.log(2))
    for row, node in enumerate(label + count):
        while node > 1:
            node, turn = divmod(node, 2)
            chance = special.expit(x[row] @ weight[node - 1] + bias[node - 1])
            losses[row] += binary(chance, turn) - np.log(2)
    return losses


def adaptive(x, label, head_weight, tail_weights, cutoffs):
    head = special.log_softmax(x @ head_weight, 1)
    parts = [head[:, : cutoffs[0]]]
    for n, (first, second) in enumerate(tail_weights, cutoffs[0]):
        parts.append(head[:, [n]] + special.log_softmax(x @ first @ second, 1))
    chosen = np.hstack(parts)[range(len(x)), label]
    return chosen, -chosen.mean()


def ctc(logits, labels, frames, counts):
    """Try every sequence of symbols."""
    losses = []
    for n, chances in enumerate(special.softmax(logits, 2).swapaxes(0, 1)):
        total = 0
        for path in itertools.product(range(logits.shape[2]), repeat=frames[n]):
            if [each for each, _ in itertools.groupby(path) if each] == [*labels[n, : counts[n]]]:
                total += chances[range(frames[n]), path].prod()
        losses.append(-np.log(total) if total else 0.0)
    return np.array(losses)


def transducer(scores, labels, frames, counts, fastemit_lambda):
    def onwards(n, t, u):
        if t == frames[n]:
            return float(u == counts[n])
        chances = np.exp(scores[n, t, u])
        emitting = chances[labels[n, u]] * onwards(n, t, u + 1) if u < counts[n] else 0
        return emitting + chances[0] * onwards(n, t + 1, u)

    return [-np.log(onwards(n, 0, 0)) for n in range(len(scores))]


def shares_of_paths(scores, steps, ends):
    shares = np.zeros_like(scores)
    for jumps in itertools.product(range(2), repeat=steps[0]):
        if sum(jumps) < ends.shape[1] and ends[0, sum(jumps)]:
            taken = (jumps, range(steps[0]), 0, np.cumsum(jumps))
            shares[taken] += np.exp(scores[taken].sum())
    return shares / shares[:, 0].sum()


def traced_back(ids, parents):
    result = np.empty_like(ids)
    for sample, beam in np.ndindex(ids.shape[1:]):
        at = beam
        for step in reversed(range(len(ids))):
            result[step, sample, beam], at = ids[step, sample, at], parents[step, sample, at]
    return result


SHARES = special.softmax(normal(3, 4), -1)
BITS = np.array([[0.0, 1.0, 1.0], [1.0, 0.0, 0.0]])
CTC = (
    normal(4, 4, 3),
    np.array([[1, 1], [2, 1], [2, -7], [2, 2]], "int32"),
    np.array([4, 3, 2, 2]),
    np.array([2, 2, 0, 2]),
)
RNNT = (normal(2, 3, 3, 3), np.array([[1, 2], [2, 9]]), np.array([3, 2]), np.array([2, 1]))
CASES = [
    case(
        "cross_entropy",
        entropy,
        Call(normal(5, 4), classes(5)),
        Call(normal(3, 4), np.array([1, -100, 3]), uniform(4)),
        Call(normal(2, 4, 3), classes(2, 3), ignore_index=1, axis=1),
        Call(normal(2, 3, 4), classes(2, 3), uniform(4), 2, "none"),
        Call(SHARES, classes(3), reduction="sum", use_softmax=False),
        Call(np.array([[0, -200, -np.inf]]), np.array([1])),
        errors=[
            Raises(ValueError, "one class", ones((2, 3)), ones((2, 3))),
            Raises(ValueError, "reduction", ones((2, 3)), ones(2, "int64"), reduction="all"),
            Raises(ValueError, "weights", ones((2, 3)), ones(2, "int64"), ones(2)),
        ],
    ),
    with_label(
        "cross_entropy",
        soft_entropy,
        SHARES,
        Call(normal(3, 4)),
        Call(normal(3, 4), weight=uniform(4), label_smoothing=0.2),
        soft_label=True,
    ),
    OpCase(
        lambda x, label: functional.cross_entropy(x, label, axis=0, label_smoothing=0.1),
        lambda x, label: soft_entropy(x.T, np.eye(4)[label], None, 0.1),
        [Call(normal(4, 3), classes(3))],
        name="smoothed_cross_entropy",
    ),
    case(
        "softmax_with_cross_entropy",
        lambda x, label, **_: (
            entropy(x, label[:, 0], reduction="none")[:, None],
            special.softmax(x, 1),
        ),
        Call(normal(3, 4), np.array([[1], [-100], [3]]), return_softmax=True),
    ),
    case(
        "nll_loss",
        likelihood,
        Call(normal(3, 4), np.array([1, -100, 3])),
        Call(normal(2, 4, 3), classes(2, 3), uniform(4), 0),
        Call(normal(2, 4, 3), classes(2, 3), reduction="none"),
    ),
    case("dice_loss", dice, Call(uniform(2, 3, 4), classes(2, 3, 1))),
    case("npair_loss", npair, Call(normal(4, 3), normal(4, 3), np.array([0, 1, 0, 2]))),
    loss("margin_cross_entropy", arcface, uniform(3, 4, low=-0.9, high=0.9), classes(3), scale=4),
    case(
        "hsigmoid_loss", tree_loss, Call(normal(5, 2), np.arange(5), 5, normal(4, 2), normal(4, 1))
    ),
    case(
        "adaptive_log_softmax_with_loss",
        adaptive,
        Call(
            normal(4, 3),
            np.array([6, 0, 5, 1]),
            normal(3, 4),
            [[normal(3, 2), normal(2, 2)], [normal(3, 1), normal(1, 3)]],
            [2, 4, 7],
        ),
    ),
    case(
        "label_smooth",
        lambda x, prior=0.25: 0.9 * x + 0.1 * prior,
        Call(SHARES),
        Call(SHARES, uniform(1, 4)),
    ),
    case(
        "class_center_sample",
        lambda label, *_: np.unique(label, return_inverse=True)[::-1],
        Call(np.array([7, 1, 7, 3]), 9, 2),
    ),
    case("square_error_cost", lambda x, y: (x - y) ** 2, Call(normal(2, 3), normal(2, 3))),
    loss("mse_loss", lambda x, y: (x - y) ** 2, normal(2, 3), normal(3)),
    loss("l1_loss", lambda x, y: abs(x - y), normal(2, 3), normal(2, 3)),
    loss(
        "smooth_l1_loss",
        lambda x, y, delta: special.huber(delta, x - y),
        normal(9),
        normal(9),
        delta=0.7,
        errors=[Raises(ValueError, "must be equal", ones((2, 1)), ones(2))],
    ),
    with_label("log_loss", binary, BITS, Call(uniform(2, 3, high=0.9)), epsilon=0),
    with_label(
        "binary_cross_entropy",
        binary,
        SHARES,
        Call(uniform(3, 4, high=0.9), weight=uniform(4)),
        reduction="none",
    ),
    with_label(
        "binary_cross_entropy_with_logits",
        lambda x, *args, **kwargs: binary(special.expit(x), *args, **kwargs).mean(),
        SHARES,
        Call(normal(3, 4), weight=uniform(3, 1), pos_weight=uniform(4)),
    ),
    with_label("sigmoid_focal_loss", focal, BITS, Call(normal(2, 3))),
    with_label(
        "kl_div",
        lambda x, label: special.rel_entr(label, np.exp(x)).sum() / len(x),
        BITS / 2,
        Call(normal(2, 3)),
        Call(np.where(BITS, -1, -np.inf)),
        reduction="batchmean",
    ),
    with_label(
        "multi_label_soft_margin_loss",
        lambda x, label, weight: binary(special.expit(x), label, weight).mean(),
        BITS,
        Call(normal(2, 3), weight=uniform(3)),
    ),
    loss("soft_margin_loss", lambda x, y: np.logaddexp(0, -x * y), normal(5) * 200, signs(5)),
    loss(
        "poisson_nll_loss",
        lambda x, y, full: (
            np.exp(x) - x * y + (y > 1) * np.log(np.sqrt(2 * np.pi * y) * (y / np.e) ** y)
        ),
        normal(6),
        uniform(6, high=4),
        full=True,
    ),
    loss(
        "gaussian_nll_loss",
        lambda x, y, variance, full: -stats.norm.logpdf(y, x, np.sqrt(variance)[:, None]),
        normal(2, 3),
        normal(2, 3),
        uniform(2),
        full=True,
    ),
    loss(
        "margin_ranking_loss",
        lambda x, y, sign, margin: np.maximum(margin - sign * (x - y), 0),
        *(normal(6), normal(6), signs(6)),
        margin=0.5,
    ),
    loss(
        "hinge_embedding_loss",
        lambda x, y: np.where(y == 1, x, np.maximum(1 - x, 0)),
        normal(8),
        signs(8).astype(int),
    ),
    loss(
        "cosine_embedding_loss", cosine_embedding, normal(6, 3), normal(6, 3), signs(6).astype(int)
    ),
    loss("triplet_margin_loss", triplet, *normal(3, 5, 4), p=3, swap=True),
    loss("triplet_margin_with_distance_loss", triplet, *normal(3, 5, 4)),
    loss("multi_margin_loss", multi_margin, normal(3, 4), classes(3), p=2, weight=uniform(4)),
    loss(
        "multi_label_margin_loss",
        multi_label_margin,
        normal(3, 4),
        np.array([[3, 0, -1, 1], [-1, 2, 2, 2], [1, 2, 0, -1]]),
    ),
    case(
        "pairwise_distance",
        lambda x, y, p=2: np.linalg.norm(x - y + 1e-6, p, -1),
        Call(normal(3, 4), normal(4)),
        Call(normal(4), normal(4), np.inf),
    ),
    case(
        "ctc_loss",
        lambda *args, reduction: (
            ctc(*args) if reduction == "none" else np.mean(ctc(*args) / np.maximum(args[3], 1))
        ),
        Call(*CTC, reduction="none"),
        Call(*CTC, reduction="mean"),
        gradients=1,
    ),
    case(
        "rnnt_loss",
        lambda *args, **kwargs: np.mean(transducer(*args, **kwargs)),
        Call(*RNNT, fastemit_lambda=0),
        gradients=1,
    ),
    OpCase(
        alignment.path_shares,
        shares_of_paths,
        [Call(normal(2, 4, 1, 3), np.array([3]), np.array([[False, True, True]]))],
        gradients=0,
    ),
    case(
        "sequence_mask",
        lambda x, width=None: (np.arange(width or x.max()) < x[..., None]).astype(int),
        Call(classes(2, 3)),
        Call(classes(3), 6),
    ),
    case("gather_tree", traced_back, Call(integers(4, 2, 3), classes(4, 2, 3, count=3))),
]
