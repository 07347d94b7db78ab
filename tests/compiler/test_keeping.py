import piragua as p
from piragua._src.compiler.runner import Runner
from piragua._src.core.meta import Meta
from piragua._src.dispatch.tracer import trace


def kept_by(function, *shapes):
    """Return the shapes of what a call holds for backward, besides its inputs."""
    metas = {str(number): Meta(shape, p.float32) for number, shape in enumerate(shapes)}
    inputs = [p.rand(shape).requires_grad_() for shape in shapes]
    runner = Runner(trace(lambda *xs: [function(*xs)], metas))
    runner(*inputs)
    (split,) = runner._splits.values()
    return [x.shape for x in split.forward(*inputs)[1:]]


def test_an_elementwise_chain_is_computed_again():
    assert kept_by(lambda x, y: (p.tanh(x * y) * p.exp(x + y)).sum(), (40, 50), (40, 50)) == []


def test_one_value_is_kept_for_all_that_follows_a_product():
    def function(x, weight):
        y = x @ weight
        return (p.sigmoid(y) * p.tanh(y) * y).sum()

    assert kept_by(function, (40, 50), (50, 60)) == [[40, 60]]
