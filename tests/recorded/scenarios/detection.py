"""The ops of detectors, and their gradients."""

import numpy as np

from tests.recorded.recording import scenario


class Inputs:
    def __init__(self, paddle):
        self.paddle, self.random, self.trained = paddle, np.random.RandomState(0), []

    def fixed(self, values, dtype="float32"):
        return self.paddle.to_tensor(np.array(values, dtype))

    def uniform(self, *shape, low=0.0, high=1.0):
        return self.fixed(self.random.uniform(low, high, shape))

    def weights(self, *shape, scale=1):
        self.trained.append(self.fixed(self.random.normal(size=shape) * scale))
        self.trained[-1].stop_gradient = False
        return self.trained[-1]

    def boxes(self, *shape, scale=1):
        corner = self.random.uniform(-2, 5, (*shape, 2))
        sides = self.random.uniform(0.5, 7, (*shape, 2))
        return self.fixed(np.concatenate([corner, corner + sides], -1) * scale)

    def regions(self, channels):
        return self.weights(2, channels, 4, 5), self.boxes(3), self.fixed([2, 1], "int32")

    def proposals(self):
        maps = self.uniform(2, 2, 2, 3), self.uniform(2, 8, 2, 3, low=-1)
        return *maps, self.fixed([[8, 9], [6, 7]]), self.boxes(2, 3, 2), self.uniform(2, 3, 2, 4)

    def yolo(self):
        present = self.fixed([[1, 1, 1, 0]] * 2).unsqueeze(2)
        truth = self.uniform(2, 4, 4, low=0.1, high=0.9) * present
        return self.weights(2, 14, 2, 2), truth, self.fixed([[0, 1, 1, 0]] * 2, "int32")


ANCHORS = [2, 3, 5, 4, 7, 7]
CALLS = {
    "nms": lambda ops, x: ops.nms(x.boxes(20), 0.2),
    "nms by score": lambda ops, x: ops.nms(x.boxes(20), 0.2, x.uniform(20)),
    "nms by category": lambda ops, x: ops.nms(
        x.boxes(21), 0.1, x.uniform(21), x.fixed([0, 1, 2] * 7, "int64"), [0, 2], 6
    ),
    "matrix_nms": lambda ops, x: ops.matrix_nms(
        x.boxes(2, 9), x.uniform(2, 3, 9), 0.2, 0.3, 6, 5, return_index=True
    ),
    "matrix_nms gaussian": lambda ops, x: ops.matrix_nms(
        x.boxes(1, 6), x.uniform(1, 2, 6), 0.2, 0.3, -1, -1, True, 1.5, -1, False
    ),
    "roi_align": lambda ops, x: ops.RoIAlign((2, 3), 2.0)(*x.regions(1)),
    "roi_align sampled": lambda ops, x: ops.roi_align(*x.regions(1), 2, 0.8, 2, False),
    "roi_pool": lambda ops, x: ops.RoIPool((2, 3), 0.8)(*x.regions(2)),
    "psroi_pool": lambda ops, x: ops.PSRoIPool((2, 1), 0.7)(*x.regions(4)),
    "deform": lambda ops, x: ops.deform_conv2d(
        *(x.weights(1, 4, 3, 4), x.weights(1, 8, 3, 2), x.weights(2, 2, 2, 1), x.weights(2)),
        *((1, 2), (1, 0), (2, 1), 2, 2, x.weights(1, 4, 3, 2)),
    ),
    "deform from rest": lambda ops, x: ops.deform_conv2d(
        x.weights(1, 1, 2, 3), x.weights(1, 18, 2, 3, scale=0), x.weights(1, 1, 3, 3), padding=1
    ),
    "prior_box": lambda ops, x: ops.prior_box(
        x.uniform(1, 1, 1, 2),
        x.uniform(1, 3, 9, 12),
        [2.0],
        [4.0],
        [2.0, 0.5],
        flip=True,
        clip=True,
    ),
    "prior_box in steps": lambda ops, x: ops.prior_box(
        *(x.uniform(1, 1, 2, 1), x.uniform(1, 3, 9, 12), [2.0, 3.0], [4.0, 5.0], [3.0]),
        *([1.0, 2.0, 3.0, 4.0], False, False, [3.0, 4.0], 0.25, True),
    ),
    "encode": lambda ops, x: ops.box_coder(
        x.boxes(3), x.uniform(3, 4), x.boxes(2), box_normalized=False
    ),
    "decode": lambda ops, x: ops.box_coder(
        x.boxes(2), [0.1, 0.1, 0.2, 0.2], x.uniform(2, 3, 4), "decode_center_size", False, 1
    ),
    "proposals": lambda ops, x: ops.generate_proposals(
        *x.proposals(), 9, 4, 0.3, return_rois_num=True
    ),
    "proposals in pixels": lambda ops, x: ops.generate_proposals(
        *x.proposals(), 0, 5, 0.7, 2, 0.8, True, True
    ),
    "no proposals": lambda ops, x: ops.generate_proposals(
        *x.proposals(), min_size=99, return_rois_num=True
    ),
    "distribute": lambda ops, x: ops.distribute_fpn_proposals(
        x.boxes(9, scale=40), 2, 5, 4, 224, True, x.fixed([4, 5], "int32")
    ),
    "yolo_box": lambda ops, x: ops.yolo_box(
        *(x.uniform(1, 24, 2, 2, low=-2, high=2), x.fixed([[20, 30]], "int32"), ANCHORS, 2, 0.4, 4),
        *(True, None, 1.1, True, 0.3),
    ),
    "yolo_loss": lambda ops, x: ops.yolo_loss(*x.yolo(), ANCHORS, [1, 0], 2, 0.3, 4),
    "yolo_loss scored": lambda ops, x: ops.yolo_loss(
        *x.yolo(), ANCHORS, [1, 2], 2, 0.4, 4, x.uniform(2, 4), False, None, 1.2
    ),
}


@scenario(CALLS, atol=1e-5)
def ops(paddle, call):
    inputs = Inputs(paddle)
    result = call(paddle.vision.ops, inputs)
    if inputs.trained:
        (result * inputs.uniform(*result.shape)).sum().backward()
    dtypes = [str(getattr(x, "dtype", "")) for x in (result if type(result) is tuple else [result])]
    return [result, dtypes, [x.grad.flatten() for x in inputs.trained]]
