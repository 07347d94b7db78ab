"""Members of `Tensor` that are not ops, and the gradients that user code takes part in."""

import numpy as np

from tests.recorded.recording import scenario


def counting(paddle, *shape, stop_gradient=True):
    array = np.arange(1, np.prod(shape) + 1, dtype="float32").reshape(shape)
    return paddle.to_tensor(array, stop_gradient=stop_gradient)


MEMBERS = {
    "diagonal": lambda x: x(2, 3).fill_diagonal_(0, 1),
    "tall diagonal": lambda x: x(7, 2).fill_diagonal_(0, wrap=True),
    "low diagonal": lambda x: x(5, 3).fill_diagonal_(0, -1),
    "cube diagonal": lambda x: x(2, 2, 2).fill_diagonal_(0),
    "diagonal tensor": lambda x: x(3, 2).fill_diagonal_tensor(-x(2), -1),
    "softmax": lambda x: [x(*shape).softmax() for shape in [(2,), (2, 2), (2, 1, 2)]],
    "repeat": lambda x: [x(2).repeat(2, 1), x(2).repeat([2])],
    "resize": lambda x: [x(2, 3).resize_([4]), x(3).resize_([2, 2], True)],
    "set": lambda x: [x(1).set_(), x(1).set_(x(6), [2], [2], 4), x(1).set_(x(2, 2))],
    "copy": lambda x: [x(2).copy_(-x(2)), x(2).copy_(x(3))],
    "split": lambda x: x(2, 3).split_with_sizes([1, 2], 1),
    "new": lambda x: [x(1).new_zeros(1, 2), x(1).new_full([2], 3), x(1).long().new_ones([1])],
    "strides": lambda x: [x(2, 3).T.strides, x(2, 3).stride(-2), x(2, 3).T.is_contiguous()],
    "to": lambda x: [str(x(1).to(*to).dtype) for to in [["cpu", "int32"], [x(1).double()]]],
    "short": lambda x: [str(getattr(x(1), n)().dtype) for n in ("char", "short", "long", "cfloat")],
    "place": lambda x: [str(x(1).device), x(1).get_device(), x(1).is_cuda, x(1).layout],
    "apply": lambda x: [x(2).apply(lambda t: t * 2), x(2).apply_(lambda t: t + 1)],
    "format": lambda x: [f"{x(2).sum()}", f"{x(2).mean():.2f}", str(x(2, 3).shape)],
}


@scenario(MEMBERS)
def member(paddle, call):
    return call(lambda *shape: counting(paddle, *shape))


@scenario()
def constructors(paddle):
    made = [paddle.Tensor([1, 2]), paddle.Tensor(np.arange(2)), paddle.Tensor()]
    made += [paddle.LongTensor([1, 2]), paddle.DoubleTensor([[1]])]
    return made, [str(x.dtype) for x in made], paddle.Tensor(2, 3).shape


@scenario()
def hooks(paddle):
    x = counting(paddle, 3, stop_gradient=False)
    y = x * x
    y.register_hook(lambda grad: grad * 2)
    y.register_hook(lambda grad: grad + 1)
    y.retain_grads()
    x.register_hook(lambda grad: grad * 100).remove()
    x.register_hook(lambda grad: -grad)
    (y * x).sum().backward()
    return x.grad, y.grad


@scenario()
def backward_after_an_update(paddle):
    x = counting(paddle, 2, stop_gradient=False)
    y = x * x
    y.backward(retain_graph=True)
    paddle.optimizer.SGD(0.1, parameters=[x]).step()
    y.backward(retain_graph=True)
    x.set_value(np.array([5, 7], "float32"))
    y.backward()
    return x.grad


@scenario()
def higher_orders(paddle):
    x = counting(paddle, 2, stop_gradient=False)
    found = [paddle.tanh(x / 2) * x]
    for _ in range(3):
        found += paddle.grad(found[-1], x, create_graph=True)
    return found


@scenario({"plain": (None, (3,)), "batched": (0, (2, 3))})
def derivatives(paddle, case):
    x = counting(paddle, *case[1], stop_gradient=False)
    y = paddle.tanh(x / 4) * x.sum(-1, keepdim=True)
    jacobian = paddle.autograd.jacobian(y, x, case[0])
    hessian = paddle.autograd.hessian((y * y).sum(-1, keepdim=True), x, case[0])
    return jacobian.shape, jacobian[:], jacobian[1], hessian.shape, hessian[:]
