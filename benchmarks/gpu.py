"""Times a GPU beside PyTorch: memory bandwidth, a fused chain with its gradients, and two models.

    python benchmarks/gpu.py [bandwidth] [chain] [models] [scaling] [--small]

It needs `piragua[cuda]` or `piragua[cuda13]`, and PyTorch for CUDA in the same environment. Every
result is compared with PyTorch's before it is timed. Both keep float32 products in full precision.
`scaling` times the two models on more and more of the CPU's cores instead.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional as G

import piragua as p
import piragua.nn.functional as F
from piragua.static import InputSpec

Run = Callable[[], list]
TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # which only `--small` accepts


def wait() -> None:
    """Wait for all that either library has queued."""
    p.device.synchronize()
    if TORCH_DEVICE == "cuda":
        torch.cuda.synchronize()


def seconds(run: Run, rounds: int = 7, least: float = 0.05) -> float:
    """Return the median time of a call, when calls are queued back to back."""

    def timed(count: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            run()
        wait()
        return (time.perf_counter() - start) / count

    timed(4)  # it compiles, and records its graphs
    count = max(1, int(least / timed(2)))
    return statistics.median(timed(count) for _ in range(rounds))


def check(ours: Run, theirs: Run, tolerance: float = 1e-3) -> None:
    """Refuse to time results that differ by more than a share of the largest."""
    for mine, other in zip(ours(), theirs(), strict=True):
        wanted = other.detach().float().cpu().numpy()
        limit = tolerance * np.abs(wanted).max()
        np.testing.assert_allclose(mine.astype("float32").numpy(), wanted, rtol=0, atol=limit)


def inputs(*shapes: tuple[int, ...]) -> tuple[list, list]:
    """Return the same random tensors for piragua and for PyTorch."""
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, np.float32) + np.float32(0.5) for shape in shapes]
    return list(map(p.to_tensor, arrays)), [torch.from_numpy(x).to(TORCH_DEVICE) for x in arrays]


def bandwidth(is_small: bool) -> None:
    """Print the share of a plain copy's bandwidth that fused kernels reach."""
    rows, columns = (64, 256) if is_small else (1 << 16, 1 << 11)
    ours, theirs = inputs((rows, columns), (rows, columns))
    size, spare = 4 * rows * columns, torch.empty_like(theirs[0])
    peak = 2 * size / seconds(lambda: [spare.copy_(theirs[0])])
    print(f"A copy moves {peak / 1e9:.0f} GB/s. Floor 75%, target 90%.")
    cases = {  # the tensors that it must move, and the function in each library
        "tanh(x * y + 1) * x": (3, lambda x, y: (x * y + 1).tanh() * x, None),
        "sum of all x * y": (2, lambda x, y: (x * y).sum(), None),
        "sums of rows": (2, lambda x, y: (x * y).sum(1), None),
        "sums of columns": (2, lambda x, y: (x * y).sum(0), None),
        "softmax(x + y)": (3, lambda x, y: F.softmax(x + y), lambda x, y: G.softmax(x + y, -1)),
        "layer_norm(x + y)": (
            3,
            lambda x, y: F.layer_norm(x + y, columns),
            lambda x, y: G.layer_norm(x + y, [columns]),
        ),
    }
    for name, (moved, function, in_torch) in cases.items():
        fused, in_torch = p.jit.to_static(function, full_graph=True), in_torch or function
        runs = (lambda f=fused: [f(*ours)]), (lambda f=in_torch: [f(*theirs)])
        check(*runs)
        shares = [moved * size / seconds(run) / peak for run in runs]
        print(f"  {name:22} {shares[0]:4.0%}   eager PyTorch {shares[1]:4.0%}")


def chain(is_small: bool) -> None:
    """Print the speed of a chain of ops and its backward pass."""
    shape = (64, 256) if is_small else (1 << 13, 1 << 11)
    ours, theirs = inputs(shape, shape, shape)
    for mine, other in zip(ours, theirs, strict=True):
        mine.stop_gradient, other.requires_grad = False, True

    def in_piragua(x: p.Tensor, y: p.Tensor, z: p.Tensor) -> p.Tensor:
        return F.cosine_similarity(p.stanh(p.fmax(p.atan2(x, y), z)), y, 1).sum()

    def in_torch(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        squashed = 1.7159 * torch.tanh(0.67 * torch.fmax(torch.atan2(x, y), z))
        return G.cosine_similarity(squashed, y, 1).sum()

    def step(function: Callable, grad: Callable, operands: list) -> Run:
        return lambda: [loss := function(*operands), *grad(loss, operands)]

    run = step(p.jit.to_static(in_piragua, full_graph=True), p.grad, ours)
    print("atan2, fmax, stanh and cosine similarity, with backward:")
    peers = {"eager PyTorch (floor 2×)": in_torch, "torch.compile (target 1×)": None}
    for name, function in peers.items():
        other = step(function or torch.compile(in_torch), torch.autograd.grad, theirs)
        check(run, other, 1e-2)  # near a tie, fmax may choose the other operand
        mine = seconds(run)
        print(f"  {1e3 * mine:.3f} ms, {seconds(other) / mine:.2f}× {name}")


class Bert(p.nn.Layer):
    """BERT-base, from token numbers to hidden states."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.words, self.norm = p.nn.Embedding(30522, 768), p.nn.LayerNorm(768)
        self.places = self.create_parameter([128, 768])
        self.layers = p.nn.Sequential(
            *(p.nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu") for _ in range(depth))
        )

    def forward(self, tokens: p.Tensor) -> p.Tensor:
        """Return a vector for each token."""
        return self.layers(self.norm(self.words(tokens) + self.places[: tokens.shape[1]]))


def bert_in_torch(w: dict, tokens: torch.Tensor) -> torch.Tensor:
    """Do what `Bert` does with the weights `w`, on PyTorch's fused attention."""

    def linear(x: torch.Tensor, name: str) -> torch.Tensor:
        return G.linear(x, w[f"{name}.weight"].T, w[f"{name}.bias"])

    def norm(x: torch.Tensor, name: str) -> torch.Tensor:
        return G.layer_norm(x, [768], w[f"{name}.weight"], w[f"{name}.bias"])

    x = norm(G.embedding(tokens, w["words.weight"]) + w["places"][: tokens.shape[1]], "norm")
    for layer in (name.removesuffix(".norm1.bias") for name in w if name.endswith(".norm1.bias")):
        parts = (linear(x, f"{layer}.self_attn.{part}_proj") for part in "qkv")
        heads = [part.unflatten(2, (12, 64)).transpose(1, 2) for part in parts]
        mixed = G.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = norm(x + linear(mixed, f"{layer}.self_attn.out_proj"), f"{layer}.norm1")
        hidden = G.gelu(linear(x, f"{layer}.linear1"))
        x = norm(x + linear(hidden, f"{layer}.linear2"), f"{layer}.norm2")
    return x


def resnet_in_torch(w: dict, images: torch.Tensor) -> torch.Tensor:
    """Do what ResNet-50 does with the weights `w`."""

    def unit(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        weight = w[f"{conv}.weight"]
        moments = (w[f"{norm}.{name}"] for name in ("_mean", "_variance", "weight", "bias"))
        return G.batch_norm(G.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *moments)

    x = G.max_pool2d(unit(images, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for block in (name.removesuffix("conv3.weight") for name in w if name.endswith("conv3.weight")):
        is_first = block.endswith(".0.")
        stride = 2 if is_first and block != "layer1.0." else 1
        y = unit(x, f"{block}conv1", f"{block}bn1").relu_()
        y = unit(y, f"{block}conv2", f"{block}bn2", stride).relu_()
        x = unit(x, f"{block}downsample.0", f"{block}downsample.1", stride) if is_first else x
        x = unit(y, f"{block}conv3", f"{block}bn3").add_(x).relu_()
    return G.linear(x.mean((2, 3)), w["fc.weight"].T, w["fc.bias"])


def predictor_of(layer: p.nn.Layer, example: np.ndarray, threads: int = 0) -> p.inference.Predictor:
    """Return a layer saved and loaded for any batch, on `threads` of the CPU or else the GPU."""
    with tempfile.TemporaryDirectory() as folder:
        p.jit.save(layer, f"{folder}/model", [InputSpec([None, *example.shape[1:]], example.dtype)])
        config = p.inference.Config(f"{folder}/model.json", f"{folder}/model.pdiparams")
        if threads:
            config.set_cpu_math_library_num_threads(threads)
        else:
            config.enable_use_gpu(100, 0)
        return p.inference.create_predictor(config)


def networks(is_small: bool) -> list[tuple[str, p.nn.Layer, Callable, np.ndarray]]:
    """Return each model's name, its layer with random weights, PyTorch's form, and a batch."""
    generator, side = np.random.default_rng(0), 32 if is_small else 224
    images = generator.standard_normal((32, 3, side, side), np.float32)
    tokens = generator.integers(30522, size=(32, 8 if is_small else 128))
    return [
        ("ResNet-50", p.vision.models.resnet50().eval(), resnet_in_torch, images),
        ("BERT-base", Bert(1 if is_small else 12).eval(), bert_in_torch, tokens),
    ]


def race(
    predictor: p.inference.Predictor, in_torch: Callable, data: np.ndarray, device: str
) -> tuple[float, float]:
    """Return the seconds that a predictor and PyTorch take on a batch that is on their device."""
    x, other = p.to_tensor(data), torch.from_numpy(data).to(device)
    runs = (lambda: predictor.run([x])), (lambda: [in_torch(other)])
    with torch.inference_mode():
        check(*runs)
        return seconds(runs[0]), seconds(runs[1])


def with_weights(in_torch: Callable, layer: p.nn.Layer, device: str) -> Callable:
    """Return PyTorch's form of a model, with the weights of `layer`."""
    state = layer.state_dict().items()
    return partial(in_torch, {key: torch.from_numpy(x.numpy()).to(device) for key, x in state})


def models(is_small: bool) -> None:
    """Print the speed of inference on the GPU."""
    print("Inference against eager PyTorch. Floor 1×, target 1.5×.")
    for name, layer, in_torch, data in networks(is_small):
        predictor, peer = predictor_of(layer, data), with_weights(in_torch, layer, TORCH_DEVICE)
        for batch in (1, 2 if is_small else 32):
            mine, theirs = race(predictor, peer, data[:batch], TORCH_DEVICE)
            print(f"  {name}, batch {batch:2}: {1e3 * mine:7.2f} ms, {theirs / mine:.2f}×")


def scaling(is_small: bool) -> None:
    """Print what each doubling of the CPU's threads gains in inference."""
    cores = len(os.sched_getaffinity(0))
    print(f"Inference on a CPU with {cores} cores: the time, and the speed-up over one thread.")
    p.set_device("cpu")
    for name, layer, in_torch, data in networks(is_small):
        peer, alone = with_weights(in_torch, layer, "cpu"), {}
        for threads in (1 << n for n in range(cores.bit_length())):
            torch.set_num_threads(threads)
            predictor = predictor_of(layer, data, threads)
            for batch in (1, 2 if is_small else 8):
                times = race(predictor, peer, data[:batch], "cpu")
                pairs = zip(times, alone.setdefault(batch, times), strict=True)
                mine, theirs = (f"{1e3 * now:8.2f} ms, {one / now:5.2f}×" for now, one in pairs)
                print(f"  {name}, batch {batch}, threads {threads:2}: {mine}; PyTorch {theirs}")


def main() -> None:
    """Run the parts that the command line names, or all."""
    parts = {part.__name__: part for part in (bandwidth, chain, models, scaling)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--small", action="store_true", help="tiny sizes, to see that it runs")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}")
    if TORCH_DEVICE != "cuda" and not options.small:
        parser.error("PyTorch finds no GPU")
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    print(p.device.cuda.get_device_name(), "with PyTorch", torch.__version__)
    for name in options.parts or parts:
        p.set_device("gpu")
        parts[name](options.small)


if __name__ == "__main__":
    main()
