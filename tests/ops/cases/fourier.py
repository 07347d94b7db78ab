import numpy as np
import scipy.fft

from piragua import fft, signal
from tests.ops.harness import Call, OpCase, Raises, complexes, normal, ones


def transforms(name, draw):
    def case(suffix, *samples, errors=()):
        full = name + suffix
        return OpCase(getattr(fft, full), getattr(scipy.fft, full), samples, errors, ["float32"])

    return [
        case(
            "",
            Call(draw(6)),
            Call(draw(4, 2), 7, 0, "ortho"),
            errors=[
                Raises(ValueError, "norm must be", ones(4), norm="sideways"),
                Raises(ValueError, "must be positive", ones(4), 0),
            ],
        ),
        case("2", Call(draw(2, 3, 4), (2, 5), norm="forward")),
        case(
            "n",
            Call(draw(5, 2, 3), axes=(2, 0)),
            errors=[Raises(ValueError, "distinct axes", ones((4, 4)), axes=(0, -2))],
        ),
    ]


def stft(x, n_fft, hop_length, window):
    padded = np.pad(x, [(0, 0), (n_fft // 2, n_fft // 2)], "reflect")
    starts = range(0, padded.shape[1] - n_fft + 1, hop_length)
    return np.stack([np.fft.rfft(padded[:, at : at + n_fft] * window) for at in starts], -1)


def overlap_add(x, hop_length):
    *batch, length, count = x.shape
    total = np.zeros((*batch, (count - 1) * hop_length + length))
    for n in range(count):
        total[..., n * hop_length :][..., :length] += x[..., n]
    return total


CASES = [
    *transforms("fft", normal),
    *transforms("ifft", complexes),
    *transforms("rfft", normal),
    *transforms("irfft", complexes),
    *transforms("hfft", complexes),
    *transforms("ihfft", normal),
    OpCase(fft.fftshift, np.fft.fftshift, [Call(normal(3, 4)), Call(normal(5, 2), 0)]),
    OpCase(fft.ifftshift, np.fft.ifftshift, [Call(normal(3, 4))]),
    OpCase(signal.stft, stft, [Call(normal(2, 11), 4, 3, window=normal(4))], dtypes=["float32"]),
    OpCase(signal.overlap_add, overlap_add, [Call(normal(2, 4, 3), 2), Call(normal(2, 3), 3)]),
]
