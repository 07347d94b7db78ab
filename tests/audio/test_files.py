"""WAV files, and the data sets that are made of them."""

import io
import wave

import numpy as np
import pytest

import piragua
from piragua import audio


def test_samples_survive_a_file(tmp_path):
    path, sound = str(tmp_path / "a.wav"), [[0.0, 0.5, -1.0], [0.25, -0.5, 0.125]]
    audio.save(path, piragua.to_tensor(sound), 8000)
    loaded, rate = audio.load(path)
    assert (loaded.tolist(), rate) == (sound, 8000)
    assert audio.load(path, 1, 1, False, False)[0].tolist() == [[16384, -16384]]
    found = audio.info(path)
    assert (found.num_samples, found.num_channels, found.bits_per_sample) == (3, 2, 16)
    assert audio.load(path, frame_offset=2)[0].tolist() == [[-1.0], [0.125]]
    assert audio.load(path, frame_offset=9)[0].shape == [2, 0]


def test_loud_samples_are_clipped_and_never_wrap(tmp_path):
    audio.save(tmp_path / "a.wav", piragua.to_tensor([[1.0, 7.0, -7.0]], "float64"), 8000)
    assert audio.load(tmp_path / "a.wav", normalize=False)[0].tolist() == [[32767, 32767, -32768]]


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_each_width_has_its_own_scale(width):
    stream, half = io.BytesIO(), 2 ** (8 * width - 2)
    stored = [x.to_bytes(width, "little", signed=True) for x in (half, -2 * half)]
    with wave.open(stream, "wb") as file:
        file.setparams((1, width, 8000, 2, "NONE", ""))
        file.writeframes(bytes([192, 0]) if width == 1 else b"".join(stored))
    assert audio.load(io.BytesIO(stream.getvalue()))[0].tolist() == [[0.5, -1.0]]


def test_other_formats_are_refused(tmp_path):
    for content in (b"", b"RIFF", b"fLaC" + bytes(40)):
        with pytest.raises(ValueError, match="not a WAV file"):
            audio.load(io.BytesIO(content))
    with pytest.raises(TypeError, match="floats or int16"):
        audio.save(tmp_path / "a.wav", piragua.ones([1, 2], "int64"), 8000)
    with pytest.raises(NotImplementedError, match="soundfile"):
        audio.backends.set_backend("soundfile")
    assert not list(tmp_path.iterdir())


def test_data_sets_hold_one_fold_out(tmp_path, monkeypatch):
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    home, sound = tmp_path / ".cache/paddle/dataset", piragua.zeros([1, 64])
    sounds, moods = audio.datasets.ESC50, audio.datasets.TESS
    for name in ("a_one_sad.wav", "a_two_fear.wav"):
        for dataset in (sounds, moods):
            audio.save(home / dataset.audio_path / name, sound, 8000)
    (home / sounds.meta).parent.mkdir()
    (home / sounds.meta).write_text("header\na_one_sad.wav,1,49,x\na_two_fear.wav,2,7,y\n")
    ((samples, label),) = sounds("dev", 1)
    assert (samples.shape, sounds.label_list[label]) == ([64], "Hand saw")
    ((spectrum, label),) = moods("train", 2, 1, "spectrogram", n_fft=16, hop_length=8)
    assert (spectrum.shape, moods.label_list[label]) == ([9, 9], "fear")


def test_windows_under_pytorchs_names():
    np.testing.assert_allclose(piragua.hann_window(4), [0, 0.5, 1, 0.5], atol=1e-7)
    np.testing.assert_allclose(piragua.hamming_window(3, False, 0.6, 0.1), [0.5, 0.7, 0.5])
    np.testing.assert_allclose(piragua.kaiser_window(5, False, 2.0), np.kaiser(5, 2), 1e-6)
    window = piragua.bartlett_window(2, dtype="float64", requires_grad=True)
    assert (window.tolist(), window.dtype, window.stop_gradient) == ([0, 1], piragua.float64, False)
