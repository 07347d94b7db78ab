"""The in-place forms of activations."""

from piragua._src.ops.nn import activation
from piragua._src.ops.nn.softmax import softmax
from piragua._src.tensor.in_place import in_place

__all__ = ["elu_", "hardtanh_", "leaky_relu_", "relu_", "softmax_", "tanh_", "thresholded_relu_"]

elu_ = in_place(activation.elu, __name__)
hardtanh_ = in_place(activation.hardtanh, __name__)
leaky_relu_ = in_place(activation.leaky_relu, __name__)
relu_ = in_place(activation.relu, __name__)
softmax_ = in_place(softmax, __name__)
tanh_ = in_place(activation.tanh, __name__)
thresholded_relu_ = in_place(activation.thresholded_relu, __name__)
