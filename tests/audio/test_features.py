import numpy as np
import pytest
import scipy.fft

from piragua import to_tensor
from piragua.audio import features, functional
from tests.ops.harness import assert_close


@pytest.mark.parametrize(
    ("htk", "hertz", "mels"),
    [(False, [0.0, 500.0, 6400.0], [0.0, 7.5, 42.0]), (True, [6300.0], [2595.0])],
)
def test_the_mel_scales(htk, hertz, mels):
    for convert, given, wanted in [
        (functional.hz_to_mel, hertz, mels),
        (functional.mel_to_hz, mels, hertz),
    ]:
        assert_close(convert(to_tensor(given), htk), wanted)
        assert [convert(each, htk) for each in given] == pytest.approx(wanted)


def test_slaney_filters_have_an_area_of_one():
    filters = functional.compute_fbank_matrix(8000, 8000, 10)
    assert_close(filters.sum(1), np.ones(10), 1e-4)


def test_mfcc_matches_its_definition():
    wave = np.random.default_rng(0).normal(size=(1, 200))
    layer = features.MFCC(8000, 5, 64, 16, center=False, n_mels=8, top_db=9.0, dtype="float64")
    frames = np.lib.stride_tricks.sliding_window_view(wave[0], 64)[::16] * np.hanning(65)[:-1]
    filters = functional.compute_fbank_matrix(8000, 64, 8, 50, dtype="float64").numpy()
    levels = 10 * np.log10(filters @ np.abs(np.fft.rfft(frames)).T ** 2)
    expected = scipy.fft.dct(np.maximum(levels, levels.max() - 9), axis=0, norm="ortho")[:5]
    assert_close(layer(to_tensor(wave))[0], expected)


@pytest.mark.parametrize("window", ["nowhere", "kaiser", 3])
def test_a_bad_window_is_refused(window):
    with pytest.raises(ValueError, match="window"):
        functional.get_window(window, 8)
