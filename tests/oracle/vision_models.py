"""Runs vision models on either framework, from weights that depend only on names and shapes.

python vision_models.py FILE writes Paddle's outcomes.
"""

import pickle
import sys
import zlib

import numpy as np

SMALL = {"num_classes": 7}
CASES = {  # the function or class, its options, and the side of the image
    "lenet": ("LeNet", {}, 28),
    "alexnet": ("alexnet", SMALL, 224),
    "vgg11 with norms": ("vgg11", {"batch_norm": True, **SMALL}, 32),
    **{f"vgg{n}": (f"vgg{n}", {"num_classes": 0}, 32) for n in (13, 16, 19)},
    **{f"resnet{n}": (f"resnet{n}", SMALL, 33) for n in (18, 34, 50, 101, 152)},
    **{
        name: (name, SMALL, 32)
        for name in ("resnext50_32x4d", "resnext50_64x4d", "wide_resnet50_2")
    },
    "resnet features": ("resnet18", {"num_classes": 0, "with_pool": False}, 40),
    **{
        f"mobilenet_{name} at {scale}": (f"mobilenet_{name}", {"scale": scale}, 40)
        for name in ("v1", "v2", "v3_small", "v3_large")
        for scale in (0.35, 1.0, 1.25)
    },
    **{f"densenet{n}": (f"densenet{n}", {"dropout": 0.1}, 32) for n in (121, 161, 169, 201, 264)},
    **{f"squeezenet1_{n}": (f"squeezenet1_{n}", SMALL, 64) for n in (0, 1)},
    **{
        f"shufflenet_{name}": (f"shufflenet_v2_{name}", SMALL, 40)
        for name in ("x0_25", "x0_33", "x0_5", "x1_0", "x1_5", "x2_0", "swish")
    },
    "googlenet": ("googlenet", SMALL, 224),
    "inception_v3": ("inception_v3", SMALL, 80),
}
_NOISE = np.random.RandomState(0).normal(size=100_003).astype("float32")


def weights_for(key, shape):
    values = np.resize(np.roll(_NOISE, zlib.crc32(key.encode())), shape)
    if len(shape) > 1:
        return values / np.float32(np.sqrt(shape[0] if len(shape) == 2 else np.prod(shape[1:])))
    return values / 10 + key.endswith(("weight", "variance"))


def outcome(paddle, name, options, side):
    """Return each weight's names and shape, the spread that it starts with, and the outputs."""
    with paddle.utils.unique_name.guard():
        model = getattr(paddle.vision.models, name)(**options)
    state = model.state_dict()
    layout = [(key, x.name, list(x.shape)) for key, x in state.items()]
    spreads = [float(x.numpy().std()) for x in state.values() if np.prod(x.shape) > 500]
    model.set_state_dict({key: weights_for(key, shape) for key, _, shape in layout})
    model.eval()
    images = np.resize(_NOISE, (2, 1 if name == "LeNet" else 3, side, side))
    with paddle.no_grad():
        outputs = model(paddle.to_tensor(images))
    return layout, spreads, [x.numpy() for x in (outputs if type(outputs) is tuple else [outputs])]


if __name__ == "__main__":
    import paddle

    with open(sys.argv[1], "wb") as file:
        pickle.dump({label: outcome(paddle, *case) for label, case in CASES.items()}, file)
