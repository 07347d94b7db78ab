"""Which results share memory with their operand, and the dtypes and lengths of new tensors."""

import numpy as np
import pytest

import piragua as pg

VIEWS = {
    "transpose": lambda x: x.transpose(0, 1),
    "reshape": lambda x: x.reshape([2, 8]),
    "flatten": pg.flatten,
    "unsqueeze": lambda x: x.unsqueeze(0),
    "unbind": lambda x: x.unbind()[1],
    "diagonal": pg.diagonal,
    "narrow": lambda x: x.narrow(1, 1, 2),
    "detach": lambda x: x.detach(),
    "astype": lambda x: x.astype("float32"),
    "unfold": lambda x: x.unfold(1, 2, 1),
    "as_strided": lambda x: x.T.as_strided([2, 2], [1, 2]),
    "view": lambda x: x.view("int32"),
}
COPIES = {
    "expand": lambda x: x.expand([4, 4]),
    "split": lambda x: x.split(1)[0],
    "chunk": lambda x: x.chunk(2)[0],
    "tensor_split": lambda x: x.tensor_split(2)[0],
    "unstack": lambda x: x.unstack()[0],
    "flip": lambda x: x.flip([]),
    "roll": lambda x: x.roll(0),
    "cast": lambda x: x.cast("float32"),
    "tile": lambda x: x.tile([1]),
    "concat": lambda x: pg.concat([x]),
    "diag": pg.diag,
    "repeat_interleave": lambda x: x.repeat_interleave(1),
    "pad": lambda x: pg.nn.functional.pad(x, [0, 0]),
    "einsum": lambda x: pg.einsum("ij->ji", x),
    "matrix_power": lambda x: x.matrix_power(1),
}


@pytest.mark.parametrize("name", [*VIEWS, *COPIES])
def test_a_write_reaches_the_operand_only_through_a_view(name):
    x = pg.ones([4, 4])
    (VIEWS | COPIES)[name](x).zero_()
    assert (x.numpy() == 0).any() == (name in VIEWS)


@pytest.mark.parametrize("name", VIEWS)
def test_a_write_through_a_view_leaves_the_gradient_its_old_operand(name):
    x, weight = pg.ones([4, 4]), pg.ones([4, 4], requires_grad=True)
    loss = (x * weight).sum()
    VIEWS[name](x).zero_()
    loss.backward()
    assert (weight.grad.numpy() == 1).all()


def test_strides_count_in_memory_order():
    x = pg.arange(12).reshape([3, 4]).T
    assert x.as_strided([2, 2], [1, 2], 8).tolist() == [[1, 3], [2, 4]]
    with pytest.raises(ValueError, match="gaps"):
        x[::2].as_strided([2], [1])


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, pg.float32),
        (np.float64(1.5), pg.float64),
        (np.float16(1.5), pg.float16),
        ([np.float64(1.5)], pg.float32),
        (np.zeros(2), pg.float64),
        (np.zeros(2, "uint16"), pg.bfloat16),
        ([1, True], pg.int64),
        (1j, pg.complex64),
    ],
)
def test_the_dtype_of_data(data, dtype):
    assert pg.to_tensor(data).dtype is dtype


def test_arange_counts_in_the_precision_of_its_result():
    assert len(pg.arange(1, 1.3, 0.1)) == 3
    assert len(pg.arange(1, 1.3, 0.1, "float64")) == 4
    assert pg.arange(0.5, 3.2, 1.5, "int64").tolist() == [0, 1, 2]


def test_filling_a_diagonal():
    for wrap in (False, True):
        expected = np.zeros((8, 3))
        np.fill_diagonal(expected, 2, wrap)
        assert pg.zeros([8, 3]).fill_diagonal_(2, wrap=wrap).tolist() == expected.tolist()
    assert pg.zeros([2, 3]).fill_diagonal_(1, 1).tolist() == [[0, 1, 0], [0, 0, 1]]
    assert pg.zeros([2, 2, 2]).fill_diagonal_(1).flatten().tolist() == [1, 0, 0, 0, 0, 0, 0, 1]
    assert pg.ones([2, 2]).fill_diagonal_tensor_(pg.arange(2.0)).tolist() == [[0, 1], [1, 1]]


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match="negative"):
        pg.repeat_interleave(pg.ones([2]), pg.to_tensor([1, -1]))


@pytest.mark.parametrize("name", ["hstack", "vstack", "dstack", "column_stack"])
def test_stacking_takes_the_rows_of_a_tensor(name):
    x = np.arange(6).reshape(2, 3)
    assert getattr(pg, name)(pg.to_tensor(x)).tolist() == getattr(np, name)(list(x)).tolist()
