import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import piragua
from piragua import sparse, to_tensor
from piragua._src.runtime.interpreter import Interpreter
from tests.ops.harness import assert_close, program_of


def scattered(seed, *shape):
    generator = np.random.default_rng(seed)
    return generator.normal(size=shape) * (generator.random(shape) < 0.4)


def with_duplicates(x):
    whole = x.to_sparse_coo(x.ndim)
    indices, half = whole.indices(), whole.values() / 2
    both = piragua.concat([indices.flip(1), indices], 1), piragua.concat([half.flip(0), half])
    return sparse.sparse_coo_tensor(*both, x.meta.shape, stop_gradient=x.stop_gradient)


FORMS = {
    "coo": lambda x: x.to_sparse_coo(x.ndim),
    "hybrid": lambda x: x.to_sparse_coo(2),
    "csr": lambda x: x.to_sparse_csr(),
    "duplicates": with_duplicates,
}
# Each takes the way to make a tensor sparse and two tensors; its twin takes the two alone.
CALLS = {
    "sin": (lambda s, x, y: sparse.sin(s(x)), lambda x, y: x.sin()),
    "subtract": (lambda s, x, y: sparse.subtract(s(x), s(y)), lambda x, y: x - y),
    "multiply": (lambda s, x, y: sparse.multiply(s(x), s(y)), lambda x, y: x * y),
    "sum": (lambda s, x, y: sparse.sum(s(x), 1), lambda x, y: x.sum(1)),
    "sum_last": (
        lambda s, x, y: sparse.sum(s(x), -1, None, True),
        lambda x, y: x.sum(-1, None, True),
    ),
    "transpose": (
        lambda s, x, y: sparse.transpose(s(x), [2, 0, 1]),
        lambda x, y: x.transpose([2, 0, 1]),
    ),
    "reshape": (lambda s, x, y: sparse.reshape(s(x), [-1, 2]), lambda x, y: x.reshape([-1, 2])),
    "slice": (
        lambda s, x, y: sparse.slice(s(x), [1, -1], [1, -3], [9, 3]),
        lambda x, y: x[:, 1:, -3:3],
    ),
    "matmul": (lambda s, x, y: sparse.matmul(s(x), y.mT), lambda x, y: x @ y.mT),
    "matmul_sparse": (lambda s, x, y: sparse.matmul(s(x), s(y.mT)), lambda x, y: x @ y.mT),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", CALLS)
def test_functions_match_their_dense_twins(name, form):
    arrays, (function, twin) = [scattered(0, 2, 3, 4), scattered(1, 2, 3, 4)], CALLS[name]
    x, y = to_tensor(arrays[0], stop_gradient=False), to_tensor(arrays[1])
    result, expected = function(FORMS[form], x, y).to_dense(), twin(x, y)
    assert_close(result, expected)
    found, wanted = (piragua.grad(each.square().sum(), x)[0] for each in (result, expected))
    assert_close(found * x, wanted * x)
    program = program_of(lambda x, y: [function(FORMS[form], x, y).to_dense()], arrays, True)
    assert_close(Interpreter(program)(x, y)[0], expected)


def test_csr_parts_match_scipy():
    matrix = scipy.sparse.csr_array(scattered(2, 5, 6))
    made = to_tensor(matrix.toarray()).to_sparse_csr()
    assert_close(made.crows(), matrix.indptr)
    assert_close(made.cols(), matrix.indices)
    given = sparse.sparse_csr_tensor(matrix.indptr, matrix.indices, matrix.data, matrix.shape)
    for each in (given, pickle.loads(pickle.dumps(given)), copy.deepcopy(given)):
        assert each.is_sparse_csr()
        assert_close(each.numpy(), matrix.toarray())
    vector = np.arange(6.0)
    assert_close(sparse.mv(given, to_tensor(vector)), matrix @ vector)


def test_masked_products():
    x, y, mask = scattered(0, 3, 5), scattered(1, 5, 4), scattered(2, 3, 4)
    a, b, c = (to_tensor(each) for each in (x, y, mask))
    assert_close(sparse.masked_matmul(a, b, c.to_sparse_csr()).numpy(), x @ y * (mask != 0))
    total = sparse.addmm(c.to_sparse_csr(), a.to_sparse_csr(), b.to_sparse_csr(), 2, 3)
    assert_close(total.numpy(), 2 * mask + 3 * x @ y)


def test_pca_centers_the_columns():
    x = scattered(3, 9, 4)
    u, values, v = sparse.pca_lowrank(to_tensor(x).to_sparse_coo(2), 4)
    assert_close(u * values @ v.T, x - x.mean(0))


def test_memory_follows_the_entries():
    size = 10**9
    x = sparse.sparse_coo_tensor([[5, size - 1], [size - 1, 5]], [2.0, 3.0], [size, size])
    y = sparse.add(sparse.matmul(x, x), sparse.transpose(sparse.square(x), [1, 0]))
    y = sparse.slice(sparse.reshape(y, [size // 2, -1]), [0], [0], [10])
    assert sparse.sum(y).values().tolist() == [15.0]


def test_a_leaf_has_a_sparse_gradient():
    x = sparse.sparse_coo_tensor([[0, 1], [1, 0]], [1.0, 2.0], stop_gradient=False)
    sparse.square(x).backward()
    assert x.grad.numpy().tolist() == [[0, 2], [4, 0]]


def test_a_tensor_without_entries():
    x = piragua.zeros([2, 3]).to_sparse_csr()
    assert (x.nnz(), x.crows().tolist()) == (0, [0, 0, 0])
    assert not sparse.matmul(sparse.add(x, x), sparse.transpose(x, [1, 0])).numpy().any()
    assert sparse.sparse_coo_tensor([[], []], [], [2, 2]).numpy().tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sparse.sparse_coo_tensor([[0], [3]], [1.0], [9, 3]), "indices must lie"),
        (lambda: sparse.sparse_coo_tensor([[-1]], [1.0], [3]), "indices must lie"),
        (lambda: sparse.sparse_coo_tensor([[0, 1]], [1.0]), "got 2 indices"),
        (lambda: sparse.sparse_csr_tensor([0, 2, 1], [0], [1.0], [2, 2]), "steps of crows"),
        (lambda: sparse.sin(piragua.ones([2])), "must be a sparse tensor"),
        (lambda: piragua.ones([2]).to_sparse_coo(1).exp(), "to_dense"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_to_static_takes_captures_and_returns_sparse_tensors():
    fixed = scattered(0, 4, 4)
    captured = to_tensor(fixed).to_sparse_csr()
    function = piragua.jit.to_static(lambda y: sparse.matmul(captured, y), full_graph=True)
    for seed in (1, 2, 3):
        y = scattered(seed, 4, 3)
        assert_close(function(to_tensor(y).to_sparse_coo(2)).numpy(), fixed @ y)
