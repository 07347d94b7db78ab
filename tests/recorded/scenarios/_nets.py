"""Equal weights and data for both frameworks."""

import numpy as np


def normal(*shape, seed=0):
    return np.random.RandomState([seed, *shape]).normal(size=shape).astype("float32")


def with_weights(layer, spread=0.4):
    """Return `layer` with weights that depend only on their order and shapes."""
    for seed, parameter in enumerate(layer.parameters()):
        if not parameter.stop_gradient:
            parameter.set_value(normal(*parameter.shape, seed=seed + 1) * spread)
    return layer


def described(layer):
    return repr(layer), [(key, x.name, list(x.shape)) for key, x in layer.state_dict().items()]


def with_gradients(layer, outputs, x):
    """Return the outputs, the gradient of `x`, and the size of each weight's gradient."""
    sum(((y + 0.5) * (y + 0.5)).sum() for y in outputs).backward()
    grads = [p.grad for p in layer.parameters() if not p.stop_gradient]
    return outputs, x.grad, [grad.abs().sum() for grad in grads]
