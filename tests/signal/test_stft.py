import numpy as np
import pytest

from piragua import fft, signal, to_tensor
from tests.ops.harness import assert_close

WAVE = np.random.default_rng(0).normal(size=(2, 61))


@pytest.mark.parametrize("n_fft", [12, 15])
@pytest.mark.parametrize("options", [{}, {"normalized": True}, {"onesided": False}])
def test_istft_undoes_stft(n_fft, options):
    framing = n_fft, 3, 10, to_tensor(np.hamming(10))
    spectrum = to_tensor(WAVE).stft(*framing, **options)
    assert_close(spectrum.istft(*framing, length=61, **options), WAVE)


def test_windows_that_leave_gaps_are_refused():
    spectrum = signal.stft(to_tensor(WAVE), 8, 8)
    with pytest.raises(ValueError, match="overlapping"):
        signal.istft(spectrum, 8, 8, window=to_tensor(np.hanning(8)))


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies(n):
    assert_close(fft.fftfreq(n, 0.3), np.fft.fftfreq(n, 0.3))
    assert_close(fft.rfftfreq(n, 0.3), np.fft.rfftfreq(n, 0.3))
