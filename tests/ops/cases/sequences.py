"""Each function runs on tensors that are given offsets, and its reference on lists of sequences."""

import functools
import itertools

import numpy as np

from piragua._src import control
from piragua._src.autograd.engine import gradients
from piragua._src.control.sequences import ragged_gru, ragged_lstm, ragged_viterbi
from piragua._src.ops import arrays, ragged, sequences
from piragua._src.ops.basic import from_array
from piragua._src.ops.lod import levels_of
from tests.ops.harness import Call, OpCase, Raises, integers, normal, ones

LENGTHS = ([2, 1, 3], [0, 2, 0, 0, 4, 0], [6])
ANY_LENGTHS = (*LENGTHS, [0, 0])


def offsets(lengths):
    return np.array([0, *itertools.accumulate(lengths)], np.int64)


def marked(x, lengths):
    return sequences.lod_reset(x, target_lod=offsets(lengths).tolist())


def cut(x, lengths):
    return np.split(x, offsets(lengths)[1:-1])


def with_offsets(result):
    return [result, *levels_of(result)]


def joined(parts):
    return [np.concatenate(parts), offsets(map(len, parts))]


def mapping(function, reference, shape=(2,), draw=normal, name="", **options):
    """The entry of a function that makes one sequence of each."""
    return OpCase(
        lambda x, lengths: with_offsets(function(marked(x, lengths))),
        lambda x, lengths: joined([reference(part) for part in cut(x, lengths)]),
        [Call(draw(sum(lengths), *shape), lengths) for lengths in ANY_LENGTHS],
        name=name or function.__name__,
        **options,
    )


def softmax(part):
    weights = np.exp(part - part.max(initial=-np.inf))
    return weights / weights.sum()


POOLS = {
    "sum": lambda part: part.sum(0),
    "average": lambda part: part.mean(0),
    "sqrt": lambda part: part.sum(0) / len(part) ** 0.5,
    "max": lambda part: part.max(0),
    "min": lambda part: part.min(0),
    "first": lambda part: part[0],
    "last": lambda part: part[-1],
}


def pool(x, lengths, kind):
    return np.stack([POOLS[kind](p) if len(p) else np.full(2, 7.0) for p in cut(x, lengths)])


def windows(part, start, length, padding=0):
    padded = np.pad(part, [(9, 9), (0, 0)], constant_values=padding)
    return np.stack([padded[9 + start + n :][: len(part)] for n in range(length)], 1)


def pad(x, value, lengths, maxlen=None):
    padded = np.full((len(lengths), maxlen or max(lengths), 2), value)
    for row, part in zip(padded, cut(x, lengths), strict=True):
        row[: len(part)] = part
    return padded, np.array(lengths)


def scatter(x, index, updates, lengths):
    x = x.copy()
    np.add.at(x, (np.repeat(range(len(lengths)), lengths), index[:, 0]), updates[:, 0])
    return x


def expand(x, own, counts):
    pairs = zip(cut(x, own), counts, strict=True)
    return joined([part for part, count in pairs for _ in range(count)])


def reference_of(counts):
    return marked(from_array(np.zeros(sum(counts))), counts)


def through_an_array(x, y):
    """Use every op on arrays: those of the gradient too, since a loop keeps its arrays."""
    y = y * 1
    y.stop_gradient = False
    array = control.create_array(x.dtype, [x, y])

    def body(i):
        control.array_append(array, control.array_read(array, -1) * y)
        return [i + 1]

    control.while_loop(lambda i: i < 2, body, [from_array(np.array(0))])
    control.array_pop(array, 1)
    result = control.tensor_array_to_tensor(array, 0)[0] * control.array_read(array, 0)[:1]
    return result, gradients([result], [y], create_graph=True)[0]


def sum_of_arrays(x, y):
    both = [arrays.array_write(arrays.create_array(x.dtype), part, 0) for part in (x, y)]
    return arrays.array_read(arrays.array_add(*both), 0)


FILTER, TAPS = normal(6, 4), normal(3, 2)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gru(x, edges, gate_weight, candidate_weight):
    states = []
    for part in cut(x, np.diff(edges)):
        state = np.zeros(2)
        for row in part:
            update, reset = np.split(sigmoid(row[:4] + state @ gate_weight), 2)
            candidate = np.tanh(row[4:] + (reset * state) @ candidate_weight)
            states.append(state := (1 - update) * state + update * candidate)
    return np.array(states)


def lstm(x, edges, weight, peepholes):
    rows = []
    for part in cut(x, np.diff(edges)):
        state = memory = np.zeros(1)
        for row in part:
            candidate, admit, forget, release = row + state @ weight
            news = sigmoid(admit + peepholes[0] * memory) * np.tanh(candidate)
            memory = sigmoid(forget + peepholes[1] * memory) * memory + news
            state = sigmoid(release + peepholes[2] * memory) * np.tanh(memory)
            rows.append((state, memory))
    return [np.array(column) for column in zip(*rows, strict=True)]


def best_tags(emission, edges, transition):
    def score(part, path):
        steps = transition[2:][path[:-1], path[1:]].sum() + part[range(len(part)), path].sum()
        return transition[0, path[0]] + steps + transition[1, path[-1]]

    tags = []
    for part in filter(len, cut(emission, np.diff(edges))):
        paths = map(list, itertools.product(range(3), repeat=len(part)))
        tags += max(paths, key=functools.partial(score, part))
    return np.array(tags)[:, None]


FALLING = np.array([0, 3, 2, 4])

CASES = [
    OpCase(
        lambda x, edges, *weights: ragged_gru(
            x, edges, None, *weights, "tanh", "sigmoid", False, False
        ),
        gru,
        [Call(normal(3, 6), offsets([2, 0, 1]), normal(2, 4), normal(2, 2))],
        [
            Raises(
                ValueError, "input must have the shape", ones((4, 5)), FALLING, *[ones((2, 2))] * 2
            )
        ],
        name="ragged_gru",
    ),
    OpCase(ragged_viterbi, best_tags, [Call(normal(6, 3), offsets([2, 0, 4]), normal(5, 3))]),
    OpCase(
        lambda x, edges, *weights: ragged_lstm(
            x, edges, None, None, *weights, None, "sigmoid", "tanh", "tanh", "", 0, 0, False
        ),
        lstm,
        [Call(normal(3, 4), offsets([2, 0, 1]), normal(1, 4), normal(3, 1))],
        name="ragged_lstm",
    ),
    OpCase(
        ragged.ragged_pool,
        lambda x, edges, kind, pad_value: pool(x, np.diff(edges), kind.lower()),
        [Call(normal(6, 2), offsets(LENGTHS[1]), kind.upper(), 7.0) for kind in POOLS],
        [Raises(ValueError, "must be a matrix", ones(4), FALLING, "SUM", 0.0)],
    ),
    OpCase(
        ragged.ragged_softmax,
        lambda x, edges: np.concatenate([softmax(part) for part in cut(x, np.diff(edges))]),
        [Call(normal(6), offsets(lengths)) for lengths in LENGTHS],
        [Raises(TypeError, "must be int64", ones(4), FALLING.astype("int32"))],
    ),
    OpCase(
        ragged.checked_offsets,
        lambda edges, rows, count: edges,
        [Call(offsets([2, 0, 4]), 6, 3)],
        [Raises(ValueError, "expected 2 sequences, not 3", FALLING, 4, 2)],
    ),
    mapping(
        sequences.sequence_softmax,
        softmax,
        (1,),
    ),
    mapping(sequences.sequence_reverse, lambda part: part[::-1]),
    mapping(
        lambda x: sequences.sequence_reshape(x, 2),
        lambda part: part.reshape(-1, 2),
        (4,),
        name="sequence_reshape",
    ),
    mapping(
        lambda x: sequences.sequence_enumerate(x, 3, -1),
        lambda part: windows(part, 0, 3, -1)[..., 0],
        (1,),
        integers,
        name="sequence_enumerate",
    ),
    mapping(
        lambda x: sequences.sequence_erase(x, [0, 2]),
        lambda part: part[~np.isin(part[:, 0], [0, 2])],
        (1,),
        lambda *shape: integers(*shape, low=0, high=4),
        name="sequence_erase",
    ),
    mapping(
        lambda x: sequences.sequence_conv(x, from_array(FILTER), 3, -1),
        lambda part: windows(part, -1, 3).reshape(-1, 6) @ FILTER,
        name="sequence_conv",
        dtypes=(),
    ),
    mapping(
        lambda x: sequences.row_conv(x, from_array(TAPS)),
        lambda part: (windows(part, 0, 3) * TAPS).sum(1),
        name="row_conv",
        dtypes=(),
    ),
    OpCase(
        sequences.row_conv,
        lambda x, taps: np.stack([(windows(part, 0, 3) * taps).sum(1) for part in x]),
        [Call(normal(2, 4, 2), TAPS)],
        name="row_conv_of_a_batch",
    ),
    OpCase(
        lambda x, lengths, kind: sequences.sequence_pool(marked(x, lengths), kind, pad_value=7),
        pool,
        [Call(normal(sum(n), 2), n, kind) for kind in POOLS for n in ANY_LENGTHS[1::2]],
        [Raises(ValueError, "pool_type must be", ones((2, 2)), [2], "median")],
        name="sequence_pool",
    ),
    OpCase(
        lambda x, own, counts: with_offsets(
            sequences.sequence_expand(marked(x, own), reference_of(counts))
        ),
        expand,
        [Call(normal(4, 2), [1, 0, 3], [2, 3, 1]), Call(normal(4), [2, 2], [0, 2])],
        name="sequence_expand",
    ),
    OpCase(
        lambda x, counts: sequences.sequence_expand(x, reference_of(counts)),
        lambda x, counts: np.repeat(x, counts, 0),
        [Call(normal(3, 2), [2, 0, 3])],
        name="sequence_expand_of_rows",
    ),
    OpCase(
        lambda x, counts: with_offsets(sequences.sequence_expand_as(x, reference_of(counts))),
        lambda x, counts: [np.repeat(x, counts, 0), offsets(counts)],
        [Call(normal(3, 2), [2, 0, 3])],
        name="sequence_expand_as",
    ),
    OpCase(
        lambda x, m, y, n: with_offsets(sequences.sequence_concat([marked(x, m), marked(y, n)])),
        lambda x, m, y, n: joined([*map(np.concatenate, zip(cut(x, m), cut(y, n), strict=True))]),
        [Call(normal(3, 2), [2, 0, 1, 0], normal(4, 2), [1, 3, 0, 0])],
        name="sequence_concat",
    ),
    OpCase(
        lambda x, n, *where: with_offsets(sequences.sequence_slice(marked(x, n), *where)),
        lambda x, n, *where: joined(
            [part[a : a + b] for part, (a,), (b,) in zip(cut(x, n), *where, strict=True)]
        ),
        [Call(normal(6, 2), [2, 0, 4], np.array([[1], [0], [1]]), np.array([[1], [0], [3]]))],
        name="sequence_slice",
    ),
    OpCase(
        lambda x, n, maxlen=None: sequences.sequence_pad(
            marked(x, n), from_array(np.array([9.0])), maxlen
        ),
        lambda x, n, maxlen=None: pad(x, 9.0, n, maxlen),
        [*(Call(normal(sum(n), 2), n) for n in ANY_LENGTHS), Call(normal(3, 2), [1, 2], 4)],
        name="sequence_pad",
    ),
    OpCase(
        lambda x, length: with_offsets(sequences.sequence_unpad(x, length)),
        lambda x, length: joined([row[:n] for row, n in zip(x, length, strict=True)]),
        [Call(normal(3, 4, 2), np.array([2, 0, 4]))],
        name="sequence_unpad",
    ),
    OpCase(
        lambda x, index, updates, n: sequences.sequence_scatter(x, marked(index, n), updates),
        scatter,
        [Call(normal(3, 4), np.array([[1], [1], [3], [0]]), normal(4, 1), [3, 0, 1])],
        name="sequence_scatter",
    ),
    OpCase(
        through_an_array,
        lambda x, y: (np.concatenate([x, y**2, y**3]) * x[:1], (2 * y + 3 * y**2) * x[:1]),
        [Call(normal(2, 3), normal(2, 3))],
        gradients=0,
    ),
    OpCase(sum_of_arrays, np.add, [Call(normal(2), normal(2))]),
]
