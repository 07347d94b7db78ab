import numpy as np
from scipy.special import logsumexp

import piragua
from piragua._src.ops.nn import attention
from piragua._src.ops.nn.blocked_attention import blocked_attention, blocked_attention_grad
from tests.ops.harness import Call, OpCase, Raises, normal


def mixed(query, key, value, sees, scale=None, cap=0.0, bias=0.0):
    """One head, a query at a time. Return the mixed values and the log-normalisers."""
    scores = query.astype(float) @ key.T * (scale or query.shape[1] ** -0.5) + bias
    scores = cap * np.tanh(scores / cap) if cap else scores
    totals = np.array([logsumexp(row[seen]) for row, seen in zip(scores, sees, strict=True)])
    return np.where(sees, np.exp(scores - totals[:, None]), 0) @ value, totals


def dot_product(query, key, value, attn_mask=None, is_causal=False, scale=None):
    result = np.zeros((*query.shape[:3], value.shape[3]))
    sees, bias = np.ones((query.shape[1], key.shape[1]), bool), 0.0
    if attn_mask is not None:
        sees, bias = (attn_mask, 0.0) if attn_mask.dtype == bool else (sees, attn_mask)
    sees = np.tril(sees) if is_causal else sees
    for row, head in np.ndindex(len(query), query.shape[2]):
        shared = head * key.shape[2] // query.shape[2]
        operands = query[row, :, head], key[row, :, shared], value[row, :, shared]
        result[row, :, head] = mixed(*operands, sees, scale, bias=bias)[0]
    return result


def packed(query, key, value, rows, columns, *_, causal=False, window_size=(-1, -1), softcap=0.0):
    result, totals = np.zeros(query.shape), np.zeros(query.shape[1::-1])
    before, after = (99 if reach < 0 else reach for reach in window_size)
    for n, head in np.ndindex(len(rows) - 1, query.shape[1]):
        own, others = slice(*rows[n : n + 2]), slice(*columns[n : n + 2])
        operands = query[own, head], key[others, head], value[others, head]
        sees = np.ones((len(operands[0]), len(operands[1])), bool)
        shift = sees.shape[1] - sees.shape[0]
        sees = np.triu(np.tril(sees, shift + (0 if causal else after)), shift - before)
        result[own, head], totals[head, own] = mixed(*operands, sees, cap=softcap)
    return result, totals


def sparse(query, key, value, offsets, columns, key_padding_mask=None, attn_mask=None):
    result = np.zeros(query.shape)
    for at in np.ndindex(query.shape[:2]):
        sees = np.zeros((query.shape[2],) * 2, bool)
        for row, listed in enumerate(np.split(columns[at], offsets[at][1:])[:-1]):
            sees[row, listed] = True
        if attn_mask is not None:
            sees &= (attn_mask != 0) & (key_padding_mask[at[0]] != 0)
        result[at] = mixed(query[at], key[at], value[at], sees)[0]
    return result


def _blocked_operands(query, key, value, sees, bias):
    operands = query, key, value, piragua.full([], 0.5), sees, bias, None, None
    return *operands, -np.inf, False, 2


def in_blocks(*args):
    result, peaks, totals = blocked_attention(*_blocked_operands(*args))
    return result, peaks + totals.log()


def by_head(query, key, value, sees, bias):
    heads = [mixed(x, key[0], value[0], sees, 0.5, bias=bias) for x in query]
    return tuple(map(np.stack, zip(*heads, strict=True)))


def value_gradient(*args):
    """Of the sum of the mixed values."""
    results = blocked_attention(*_blocked_operands(*args))
    seeds = piragua.ones_like(results[0]), piragua.zeros_like(results[2])
    return blocked_attention_grad(*seeds, *results, *_blocked_operands(*args), False)[2]


def summed_weights(query, key, value, sees, bias):
    weights = by_head(query, key, np.eye(len(sees.T))[None], sees, bias)[0]
    return np.broadcast_to(weights.sum((0, 1))[:, None], value.shape)


def int32(*values):
    return np.array(values, "int32")


GROUPED = normal(2, 2, 4, 2), normal(2, 3, 2, 2), normal(2, 3, 2, 1)
PACKED = normal(3, 2, 2), normal(5, 2, 2), normal(5, 2, 2), int32(0, 1, 3), int32(0, 2, 5), 2, 3
PATTERN = int32([[0, 2, 3, 5], [0, 1, 3, 4]]), int32([[0, 2, 1, 0, 1], [1, 0, 1, 1, 2]])
SPARSE = *(normal(1, 2, 3, 2) for _ in range(3)), *PATTERN
SEES = np.array([[True, True, False], [False, True, True]])
BLOCKED = (*(normal(*x).astype("float32") for x in [(2, 2, 4), (1, 3, 4), (1, 3, 2)]), SEES)
BLOCKED += (normal(3).astype("float32"),)

CASES = [
    OpCase(in_blocks, by_head, [Call(*BLOCKED)], is_saved=False),
    OpCase(value_gradient, summed_weights, [Call(*BLOCKED)], is_saved=False),
    OpCase(
        attention.scaled_dot_product_attention,
        dot_product,
        [
            Call(*GROUPED, normal(2, 3), scale=0.5),
            Call(*GROUPED, SEES, is_causal=True),
        ],
        errors=[
            Raises(AssertionError, "heads", normal(1, 2, 3, 2), *GROUPED[1:]),
            Raises(AssertionError, "heads", *GROUPED, enable_gqa=False),
            Raises(ValueError, "batch, position", normal(2, 2), normal(2, 2), normal(2, 2)),
        ],
        gradients=1,
    ),
    OpCase(
        attention.flash_attention_v3_varlen,
        packed,
        [Call(*PACKED, causal=True), Call(*PACKED, window_size=(0, 1), softcap=0.7)],
        errors=[Raises(NotImplementedError, "qv", *PACKED, qv=normal(1))],
        gradients=1,
    ),
    OpCase(
        attention.sparse_attention,
        sparse,
        [Call(*SPARSE), Call(*SPARSE, int32([1, 1, 0]), int32([1, 1, 1], [0, 1, 1], [0, 1, 1]))],
        gradients=1,
    ),
]
